//! A few points that stand for all: randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber 2022),
//! in blocks. It gives the inducing points, and the iterative solvers' preconditioner.

use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par};
use tabmill_base::memory::{fallibly, refused};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};

use crate::covariance::Covariance;
use crate::inputs::select;
use crate::linear::{add_product, add_tall_product, pivoted_cholesky, split_rows};
use crate::real::dot;

const MOST_AT_ONCE: usize = 64;
/// So many points are drawn for each that is taken; the least explained of them win.
const CANDIDATES: usize = 2;
const GREEDY_CANDIDATES: usize = 128;
/// A greedy pivot is left this share, at least, of what any point outside its block is.
const GREED: f64 = 0.8;
/// A pivot far smaller than its block's best would magnify rounding.
const LEAST_SHARE_OF_BEST: f64 = 1e-3;
/// Less than this share of a point's variance is rounding.
const ROUNDING: f64 = 1e-12;

pub struct Goal {
    pub most: usize,
    /// So many are first taken where the least is explained, and not at random.
    pub greedy: usize,
    /// It stops once the unexplained variances, times their importance, sum to less.
    pub enough: f64,
    pub seed: u64,
}

pub struct LowRank {
    pub pivots: Vec<usize>,
    /// A row for each point, whose inner products are close to the kernel, and never above it.
    pub factor: Mat<f64>,
}

pub fn low_rank(
    covariance: &Covariance,
    points: MatRef<'_, f64>,
    importance: &[f64],
    goal: Goal,
    context: &Context<'_>,
) -> Result<LowRank> {
    let count = points.nrows();
    let most = goal.most.min(points.nrows());
    let simd = context.simd;
    let all = covariance.embed::<f64>(points);
    let prior = covariance.diagonal(points);
    let mut left = prior.clone();
    let mut pivots = Vec::new();
    let mut factor = Mat::zeros(count, 0);
    fallibly(|| factor.try_reserve(count, most))
        .map_err(|_| refused(8 * count * most, "a low-rank kernel matrix"))?;
    let stream = Stream::new(goal.seed, Purpose::Pivots);
    while pivots.len() < most && dot(&left, importance) > goal.enough {
        let done = pivots.len();
        let wanted = (done / 2).clamp(8, MOST_AT_ONCE).min(most - done);
        let (drawn, least) = match done < goal.greedy {
            true => least_explained(&left),
            false => {
                (draw(&left, importance, CANDIDATES * wanted, stream.branch(done as u64)), 0.0)
            }
        };
        let candidates = select(all.as_ref(), &drawn);
        let known = select(factor.as_ref(), &drawn);
        let mut among = covariance.between([&candidates; 2], simd);
        add_product(among.as_mut(), known.as_ref(), known.transpose(), -1.0);
        let best = drawn.iter().map(|&own| left[own]).fold(0.0, f64::max);
        let (mut taken, corner) =
            pivoted_cholesky(among.as_mut(), least.max(best * LEAST_SHARE_OF_BEST));
        taken.truncate(wanted);
        if taken.is_empty() {
            break;
        }
        let corner = select(corner.subcols(0, taken.len()), &taken);
        let mut fresh = covariance.matrix([&all, &select(candidates.as_ref(), &taken)], context)?;
        let known = select(known.as_ref(), &taken);
        add_tall_product(fresh.as_mut(), [factor.as_ref(), known.transpose()], -1.0, context)?;
        let sharing = context.for_work(count * taken.len() * taken.len() / 4);
        sharing.for_each(split_rows(fresh.as_mut(), 2048), |(_, part), _| {
            solve_lower_triangular_in_place(corner.as_ref(), part.transpose_mut(), Par::Seq);
        })?;
        for place in 0..taken.len() {
            left.iter_mut()
                .zip(fresh.col_as_slice(place))
                .for_each(|(left, own)| *left -= own * own);
        }
        left.iter_mut()
            .zip(&prior)
            .filter(|own| *own.0 < ROUNDING * own.1)
            .for_each(|own| *own.0 = 0.0);
        factor.resize_with(count, done + taken.len(), |_, _| 0.0);
        factor.subcols_mut(done, taken.len()).copy_from(fresh);
        pivots.extend(taken.iter().map(|&own| drawn[own]));
    }
    Ok(LowRank { pivots, factor })
}

/// The places that have most `left`, and what a pivot among them must have.
fn least_explained(left: &[f64]) -> (Vec<usize>, f64) {
    let mut places = (0..left.len()).collect::<Vec<_>>();
    let last = GREEDY_CANDIDATES.min(left.len()) - 1;
    places.select_nth_unstable_by(last, |&a, &b| left[b].total_cmp(&left[a]).then(a.cmp(&b)));
    let least = GREED * left[places[last]];
    places.truncate(last + 1);
    places.sort_unstable();
    (places, least)
}

/// Up to `count` distinct places, drawn in proportion to the product of the two.
fn draw(left: &[f64], importance: &[f64], count: usize, stream: Stream) -> Vec<usize> {
    let running = left.iter().zip(importance).scan(0.0, |sum, (left, importance)| {
        *sum += left * importance;
        Some(*sum)
    });
    let running: Vec<f64> = running.collect();
    let place = |own: usize| {
        let point = stream.unit(own as u64) * running[running.len() - 1];
        running.partition_point(|&sum| sum <= point).min(running.len() - 1)
    };
    let mut drawn: Vec<usize> = (0..count).map(place).collect();
    drawn.sort_unstable();
    drawn.dedup();
    drawn
}
