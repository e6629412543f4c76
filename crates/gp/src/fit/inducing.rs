//! Choosing the inducing points.
//!
//! Points that explain most of the prior variance crowd where the rows do, and leave the edges of a
//! smooth function uncovered; the least explained points are all outliers. So a pool is drawn both
//! ways, and then pruned by backward elimination of the points that the targets need least.

use faer::{Mat, MatRef};
use tabmill_base::{Context, Result};

use crate::covariance::Covariance;
use crate::data::TrainingData;
use crate::inputs::{Points, select_rows};
use crate::linalg::{LowerTriangular, column, gram, inner_products, multiply, scale_rows};
use crate::plan::inducing_pool_size;
use crate::real::dot;
use crate::solver::pivoted_cholesky::{LowRank, PivotOptions, low_rank};

/// The floor on a row's noise, as a fraction of the largest prior variance.
const MIN_NOISE: f64 = 1e-8;

/// Chooses up to `n_inducing` of the points of `data`. `noise` is the variance of rows that have no
/// known one.
pub fn choose(
    covariance: Covariance,
    data: &TrainingData,
    noise: f64,
    n_inducing: usize,
    seed: u64,
    context: &Context<'_>,
) -> Result<Points> {
    let points = (*data.points).as_ref();
    let signal_variance = covariance.diagonal(points).into_iter().fold(1e-290, f64::max);
    let covariance = covariance.rescaled(signal_variance.sqrt());
    let max_rank = inducing_pool_size(n_inducing);
    let options = PivotOptions { max_rank, n_greedy: max_rank / 2, tolerance: 0.0, seed };
    let LowRank { mut pivots, mut factor } =
        low_rank(&covariance, points, &data.weights, options, context)?;
    if pivots.len() > n_inducing {
        // Class labels inform the log odds about as well as observations with a noise variance of
        // 4.
        let noise = |row| {
            if data.is_classification {
                4.0
            } else {
                *data.noise_variances.get(row).unwrap_or(&noise)
            }
        };
        let sqrt_precisions: Vec<f64> = (0..data.rows())
            .map(|row| (data.weights[row] / (noise(row) / signal_variance).max(MIN_NOISE)).sqrt())
            .collect();
        let target_means: Vec<f64> =
            (0..data.targets.ncols()).map(|output| data.target_mean(output)).collect();
        let targets = Mat::from_fn(data.rows(), target_means.len(), |row, output| {
            (data.targets[(row, output)] - target_means[output]) / signal_variance.sqrt()
                * sqrt_precisions[row]
        });
        let diagonal_block = select_rows(factor.as_ref(), &pivots);
        scale_rows(factor.as_mut(), &sqrt_precisions);
        if let Some(WhitenedPosterior { directions, mean }) =
            whitened_posterior(diagonal_block, factor.as_ref(), targets.as_ref(), context)?
        {
            pivots = eliminate_backward(directions, mean, n_inducing, context)?
                .into_iter()
                .map(|survivor| pivots[survivor])
                .collect();
        }
    }
    pivots.resize(pivots.len().clamp(1, n_inducing), 0);
    Ok(select_rows(points, &pivots))
}

/// The posterior over the pool's weights, in coordinates where its covariance is the identity.
struct WhitenedPosterior {
    /// A column for each point: the direction along which its weight is read off.
    directions: Mat<f64>,
    /// A column for each output.
    mean: Mat<f64>,
}

fn whitened_posterior(
    diagonal_block: Mat<f64>,
    factor: MatRef<'_, f64>,
    targets: MatRef<'_, f64>,
    context: &Context<'_>,
) -> Result<Option<WhitenedPosterior>> {
    let mut directions = Mat::identity(diagonal_block.nrows(), diagonal_block.nrows());
    let precision = gram(factor, context)? + &directions;
    let Some(posterior) =
        LowerTriangular::from_dense(precision.as_ref(), context)?.factorise(context)?
    else {
        return Ok(None);
    };
    LowerTriangular::from_dense(diagonal_block.as_ref(), context)?.apply_in_parallel(
        directions.as_mut(),
        context,
        LowerTriangular::solve_lower,
    )?;
    let mut mean = inner_products(factor, targets, context)?;
    posterior.apply_in_parallel(directions.as_mut(), context, LowerTriangular::solve_lower)?;
    posterior.apply_in_parallel(mean.as_mut(), context, LowerTriangular::solve_lower)?;
    Ok(Some(WhitenedPosterior { directions, mean }))
}

/// Drops points one by one, and returns the indices of the `n_inducing` that remain.
///
/// Dropping a point fixes its weight at 0. That projects its direction out of all the others, and
/// lowers the log likelihood by the square of the mean's component along it.
fn eliminate_backward(
    mut directions: Mat<f64>,
    mean: Mat<f64>,
    n_inducing: usize,
    context: &Context<'_>,
) -> Result<Vec<usize>> {
    let mut remaining: Vec<usize> = (0..directions.ncols()).collect();
    let mut weights = multiply(mean.transpose(), directions.as_ref());
    let mut squared_norms: Vec<f64> =
        directions.col_iter().map(|direction| direction.squared_norm_l2()).collect();
    while remaining.len() > n_inducing {
        context.check()?;
        let cost = |index: usize| {
            weights.col(remaining[index]).squared_norm_l2() / squared_norms[remaining[index]]
        };
        let cheapest = (0..remaining.len())
            .map(|index| (cost(index), index))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let dropped = remaining.remove(cheapest.map_or(0, |(_, index)| index));
        let dropped_direction = column(directions.as_ref(), dropped).to_vec();
        let dropped_weight = column(weights.as_ref(), dropped).to_vec();
        context.simd.run(
            #[inline(always)]
            || {
                for &point in &remaining {
                    let direction = directions.col_as_slice_mut(point);
                    let projection = dot(direction, &dropped_direction) / squared_norms[dropped];
                    direction
                        .iter_mut()
                        .zip(&dropped_direction)
                        .for_each(|(value, removed)| *value -= projection * removed);
                    squared_norms[point] = dot(direction, direction);
                    let pairs = weights.col_as_slice_mut(point).iter_mut().zip(&dropped_weight);
                    pairs.for_each(|(value, removed)| *value -= projection * removed);
                }
            },
        );
    }
    Ok(remaining)
}
