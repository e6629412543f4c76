//! Choosing the inducing points.
//!
//! Points that explain most of the prior's variance crowd where the rows do, and leave a smooth
//! function's edges bare; the least explained points are all outliers. So a pool is drawn both
//! ways, and those that the targets need least are dropped from it, one by one.

use faer::{Mat, MatRef};
use tabmill_base::{Context, Result};

use super::Data;
use crate::covariance::Covariance;
use crate::inputs::{Points, select};
use crate::linear::{Triangle, column, gram, inner, scale_rows, times};
use crate::real::dot;
use crate::solver::pivots::{Goal, LowRank, low_rank};

/// Dropping one takes the square of the pool's size.
const MOST_SPARE: usize = 512;
/// As a share of the largest prior variance.
const LEAST_NOISE: f64 = 1e-8;

pub fn pool_size(wanted: usize) -> usize {
    wanted + wanted.min(MOST_SPARE)
}

/// Up to `wanted` of the points of `data`, whose rows have this `noise` unless they have their own.
pub fn choose(
    covariance: Covariance,
    data: &Data,
    noise: f64,
    wanted: usize,
    seed: u64,
    context: &Context<'_>,
) -> Result<Points> {
    let points = (*data.points).as_ref();
    let signal = covariance.diagonal(points).into_iter().fold(1e-290, f64::max);
    let covariance = covariance.in_unit(signal.sqrt());
    let most = pool_size(wanted);
    let goal = Goal { most, greedy: most / 2, enough: 0.0, seed };
    let LowRank { mut pivots, mut factor } =
        low_rank(&covariance, points, &data.weights, goal, context)?;
    if pivots.len() > wanted {
        // Log odds are seen through noise of a variance of about 4.
        let noise =
            |row| if data.has_classes { 4.0 } else { *data.noises.get(row).unwrap_or(&noise) };
        let roots: Vec<f64> = (0..data.rows())
            .map(|row| (data.weights[row] / (noise(row) / signal).max(LEAST_NOISE)).sqrt())
            .collect();
        let averages: Vec<f64> = (0..data.targets.ncols()).map(|own| data.average(own)).collect();
        let targets = Mat::from_fn(data.rows(), averages.len(), |row, output| {
            (data.targets[(row, output)] - averages[output]) / signal.sqrt() * roots[row]
        });
        let corner = select(factor.as_ref(), &pivots);
        scale_rows(factor.as_mut(), &roots);
        if let Some([directions, fitted]) =
            whitened(corner, factor.as_ref(), targets.as_ref(), context)?
        {
            pivots = survivors(directions, fitted, wanted, context)?
                .into_iter()
                .map(|own| pivots[own])
                .collect();
        }
    }
    pivots.resize(pivots.len().clamp(1, wanted), 0);
    Ok(select(points, &pivots))
}

/// In coordinates where the posterior is a standard normal about the second matrix, the direction
/// that gives each point's weight.
fn whitened(
    corner: Mat<f64>,
    factor: MatRef<'_, f64>,
    targets: MatRef<'_, f64>,
    context: &Context<'_>,
) -> Result<Option<[Mat<f64>; 2]>> {
    let mut directions = Mat::identity(corner.nrows(), corner.nrows());
    let evidence = gram(factor, context)? + &directions;
    let Some(posterior) = Triangle::of(evidence.as_ref(), context)?.factorise(context)? else {
        return Ok(None);
    };
    Triangle::of(corner.as_ref(), context)?.share(
        directions.as_mut(),
        context,
        Triangle::forward,
    )?;
    let mut both = [directions, inner(factor, targets, context)?];
    both.iter_mut()
        .try_for_each(|own| posterior.share(own.as_mut(), context, Triangle::forward))?;
    Ok(Some(both))
}

/// To drop a point is to hold its weight at 0, which takes its direction out of all the others,
/// and costs the likelihood the square of what was fitted along it.
fn survivors(
    mut directions: Mat<f64>,
    fitted: Mat<f64>,
    wanted: usize,
    context: &Context<'_>,
) -> Result<Vec<usize>> {
    let mut left: Vec<usize> = (0..directions.ncols()).collect();
    let mut weights = times(fitted.transpose(), directions.as_ref());
    let mut squares: Vec<f64> = directions.col_iter().map(|own| own.squared_norm_l2()).collect();
    while left.len() > wanted {
        context.check()?;
        let cost = |place: usize| weights.col(left[place]).squared_norm_l2() / squares[left[place]];
        let cheapest =
            (0..left.len()).map(|place| (cost(place), place)).min_by(|a, b| a.0.total_cmp(&b.0));
        let dropped = left.remove(cheapest.map_or(0, |own| own.1));
        let [direction, weight] =
            [&directions, &weights].map(|own| column(own.as_ref(), dropped).to_vec());
        context.simd.run(
            #[inline(always)]
            || {
                for &point in &left {
                    let own = directions.col_as_slice_mut(point);
                    let share = dot(own, &direction) / squares[dropped];
                    own.iter_mut().zip(&direction).for_each(|(own, gone)| *own -= share * gone);
                    squares[point] = dot(own, own);
                    let pairs = weights.col_as_slice_mut(point).iter_mut().zip(&weight);
                    pairs.for_each(|(own, gone)| *own -= share * gone);
                }
            },
        );
    }
    Ok(left)
}
