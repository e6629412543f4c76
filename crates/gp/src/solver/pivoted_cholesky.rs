//! A low-rank approximation of a kernel matrix, by blocked randomly pivoted Cholesky (Chen,
//! Epperly, Tropp and Webber 2022). It gives the inducing points, and the iterative solvers'
//! preconditioner.

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par};
use tabmill_base::memory::{allocation_error, fallibly};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};

use crate::covariance::Covariance;
use crate::inputs::select_rows;
use crate::linalg::{add_product, add_tall_product, pivoted_cholesky, split_rows};
use crate::real::dot;

const MAX_BLOCK_SIZE: usize = 64;
/// This many points are drawn for each pivot. Those with the largest residual variance are taken.
const OVERSAMPLING: usize = 2;
const GREEDY_CANDIDATES: usize = 128;
/// A greedy pivot's residual variance is at least this fraction of that of any point outside its
/// block.
const GREEDY_THRESHOLD: f64 = 0.8;
/// A pivot far smaller than its block's best would magnify rounding.
const MIN_FRACTION_OF_BEST: f64 = 1e-3;
/// A residual below this fraction of a point's prior variance is rounding error.
const ROUNDING: f64 = 1e-12;

pub struct PivotOptions {
    pub max_rank: usize,
    /// This many pivots are first taken by largest residual variance, and the rest at random.
    pub n_greedy: usize,
    /// It stops once the weighted sum of the residual variances is below this.
    pub tolerance: f64,
    pub seed: u64,
}

pub struct LowRank {
    pub pivots: Vec<usize>,
    /// L, with a row for each point. L Lᵀ approximates the kernel matrix from below.
    pub factor: Mat<f64>,
}

pub fn low_rank(
    covariance: &Covariance,
    points: MatRef<'_, f64>,
    weights: &[f64],
    options: PivotOptions,
    context: &Context<'_>,
) -> Result<LowRank> {
    let count = points.nrows();
    let max_rank = options.max_rank.min(points.nrows());
    let simd = context.simd;
    let embedded = covariance.embed::<f64>(points);
    let prior = covariance.diagonal(points);
    let mut residuals = prior.clone();
    let mut pivots = Vec::new();
    let mut factor = Mat::zeros(count, 0);
    fallibly(|| factor.try_reserve(count, max_rank))
        .map_err(|_| allocation_error(8 * count * max_rank, "a low-rank kernel matrix"))?;
    let stream = Stream::new(options.seed, Purpose::Pivots);
    while pivots.len() < max_rank && dot(&residuals, weights) > options.tolerance {
        let rank = pivots.len();
        let block_size = (rank / 2).clamp(8, MAX_BLOCK_SIZE).min(max_rank - rank);
        let (drawn, threshold) = match rank < options.n_greedy {
            true => largest_residuals(&residuals),
            false => (
                draw(&residuals, weights, OVERSAMPLING * block_size, stream.branch(rank as u64)),
                0.0,
            ),
        };
        let candidates = select_rows(embedded.as_ref(), &drawn);
        let factor_rows = select_rows(factor.as_ref(), &drawn);
        let mut schur_complement = covariance.serial_matrix(&candidates, &candidates, simd);
        add_product(schur_complement.as_mut(), factor_rows.as_ref(), factor_rows.transpose(), -1.0);
        let best = drawn.iter().map(|&point| residuals[point]).fold(0.0, f64::max);
        let (mut taken, diagonal_block) =
            pivoted_cholesky(schur_complement.as_mut(), threshold.max(best * MIN_FRACTION_OF_BEST));
        taken.truncate(block_size);
        if taken.is_empty() {
            break;
        }
        let diagonal_block = select_rows(diagonal_block.subcols(0, taken.len()), &taken);
        let mut new_columns =
            covariance.matrix(&embedded, &select_rows(candidates.as_ref(), &taken), context)?;
        let factor_rows = select_rows(factor_rows.as_ref(), &taken);
        add_tall_product(
            new_columns.as_mut(),
            factor.as_ref(),
            factor_rows.transpose(),
            -1.0,
            context,
        )?;
        let context = context.for_work(count * taken.len() * taken.len() / 4);
        context.for_each(split_rows(new_columns.as_mut(), 2048), |(_, part), _| {
            solve_lower_triangular_in_place(
                diagonal_block.as_ref(),
                part.transpose_mut(),
                Par::Seq,
            );
        })?;
        for index in 0..taken.len() {
            residuals
                .iter_mut()
                .zip(new_columns.col_as_slice(index))
                .for_each(|(residual, value)| *residual -= value * value);
        }
        residuals
            .iter_mut()
            .zip(&prior)
            .filter(|(residual, prior)| **residual < ROUNDING * *prior)
            .for_each(|(residual, _)| *residual = 0.0);
        factor.resize_with(count, rank + taken.len(), |_, _| 0.0);
        factor.subcols_mut(rank, taken.len()).copy_from(new_columns);
        pivots.extend(taken.iter().map(|&candidate| drawn[candidate]));
    }
    Ok(LowRank { pivots, factor })
}

/// Returns the points with the largest residuals, and the threshold for a pivot among them.
fn largest_residuals(residuals: &[f64]) -> (Vec<usize>, f64) {
    let mut indices = (0..residuals.len()).collect::<Vec<_>>();
    let last = GREEDY_CANDIDATES.min(residuals.len()) - 1;
    indices.select_nth_unstable_by(last, |&a, &b| {
        residuals[b].total_cmp(&residuals[a]).then(a.cmp(&b))
    });
    let threshold = GREEDY_THRESHOLD * residuals[indices[last]];
    indices.truncate(last + 1);
    indices.sort_unstable();
    (indices, threshold)
}

/// Draws up to `count` distinct points, in proportion to residual times weight.
fn draw(residuals: &[f64], weights: &[f64], count: usize, stream: Stream) -> Vec<usize> {
    let cumulative = residuals.iter().zip(weights).scan(0.0, |sum, (residual, weight)| {
        *sum += residual * weight;
        Some(*sum)
    });
    let cumulative: Vec<f64> = cumulative.collect();
    let draw_one = |draw: usize| {
        let point = stream.unit(draw as u64) * cumulative[cumulative.len() - 1];
        cumulative.partition_point(|&sum| sum <= point).min(cumulative.len() - 1)
    };
    let mut drawn: Vec<usize> = (0..count).map(draw_one).collect();
    drawn.sort_unstable();
    drawn.dedup();
    drawn
}
