//! Maximisation by L-BFGS with box constraints. It tolerates failed evaluations and noisy
//! gradients.

use std::collections::VecDeque;

use tabmill_base::Result;

use crate::real::dot;

const HISTORY_SIZE: usize = 30;
const MAX_LINE_SEARCH_STEPS: usize = 8;
/// The largest change that a step may make to any coordinate.
const MAX_STEP: f64 = 3.0;
/// The constant of the Armijo condition.
const SUFFICIENT_GAIN: f64 = 1e-4;
/// The constant of Wolfe's curvature condition: a step is too short if the directional derivative
/// is still above this fraction of what it was.
const WOLFE_CURVATURE: f64 = 0.9;

#[derive(Clone)]
pub struct Iterate {
    pub position: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

/// The objective and its gradient, if they could be computed.
type Evaluation = Option<(f64, Vec<f64>)>;

pub struct Lbfgs<'a> {
    /// The lower and upper bound of each coordinate.
    pub bounds: &'a [[f64; 2]],
    /// A gain in the objective that is too small to be worth a step.
    pub tolerance: f64,
    pub max_iter: usize,
    /// Returns the objective and its gradient at a position, or `None` if they cannot be computed.
    pub evaluate: &'a dyn Fn(&[f64]) -> Result<Evaluation>,
    /// Receives the number and the objective of each step, and returns whether to continue.
    pub callback: &'a dyn Fn(usize, f64) -> bool,
}

fn difference(left: &[f64], right: &[f64]) -> Vec<f64> {
    left.iter().zip(right).map(|(left, right)| left - right).collect()
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

impl Lbfgs<'_> {
    fn iterate_at(&self, position: Vec<f64>) -> Result<Option<Iterate>> {
        let evaluation = (self.evaluate)(&position)?
            .filter(|(_, gradient)| gradient.iter().all(|derivative| derivative.is_finite()));
        Ok(evaluation.map(|(value, gradient)| Iterate { position, value, gradient }))
    }

    /// Returns the best position found, and whether `max_iter` was reached before convergence.
    pub fn maximise(&self, start: Vec<f64>) -> Result<(Vec<f64>, bool)> {
        let Some(mut best) = self.iterate_at(start.clone())? else { return Ok((start, false)) };
        let mut history = VecDeque::new();
        let mut stalled_steps = 0;
        for step in 1..=self.max_iter {
            let direction = self.direction(&best, &history);
            let predicted_gain = dot(&direction, &best.gradient);
            let next = if predicted_gain > self.tolerance / 10.0 {
                self.line_search(&best, &direction)?
            } else {
                None
            };
            let Some(next) = next else {
                // The curvature history may be what misled the search, so retry without it.
                if history.is_empty() || predicted_gain <= 10.0 * self.tolerance {
                    return Ok((best.position, false));
                }
                history.clear();
                continue;
            };
            history.push_back([
                difference(&next.position, &best.position),
                difference(&best.gradient, &next.gradient),
            ]);
            if history.len() > HISTORY_SIZE {
                history.pop_front();
            }
            stalled_steps =
                if next.value - best.value < self.tolerance { stalled_steps + 1 } else { 0 };
            best = next;
            if !(self.callback)(step, best.value) || stalled_steps == 2 {
                return Ok((best.position, false));
            }
        }
        Ok((best.position, true))
    }

    /// Computes the quasi-Newton direction by the two-loop recursion, over the coordinates that
    /// are not at an active bound. `history` holds each step and its change of the gradient.
    fn direction(&self, point: &Iterate, history: &VecDeque<[Vec<f64>; 2]>) -> Vec<f64> {
        let is_at_bound = |index: usize| match point.gradient[index] > 0.0 {
            true => point.position[index] >= self.bounds[index][1],
            false => point.position[index] <= self.bounds[index][0],
        };
        let project = |vector: &Vec<f64>| -> Vec<f64> {
            vector
                .iter()
                .enumerate()
                .map(|(index, &value)| if is_at_bound(index) { 0.0 } else { value })
                .collect()
        };
        let has_positive_curvature = |[step, change]: &[Vec<f64>; 2]| {
            dot(step, change) > 1e-8 * (dot(step, step) * dot(change, change)).sqrt()
        };
        let pairs: Vec<_> = history
            .iter()
            .map(|pair| pair.each_ref().map(project))
            .filter(has_positive_curvature)
            .collect();
        let mut direction = project(&point.gradient);
        let mut alphas = Vec::new();
        for [step, change] in pairs.iter().rev() {
            let alpha = dot(step, &direction) / dot(step, change);
            add_scaled(&mut direction, change, -alpha);
            alphas.push(alpha);
        }
        let scale = match pairs.last() {
            Some([step, change]) => dot(step, change) / dot(change, change),
            None => 1.0 / dot(&direction, &direction).sqrt().max(1.0),
        };
        direction.iter_mut().for_each(|component| *component *= scale);
        for ([step, change], alpha) in pairs.iter().zip(alphas.into_iter().rev()) {
            let beta = dot(change, &direction) / dot(step, change);
            add_scaled(&mut direction, step, alpha - beta);
        }
        direction
    }

    /// Searches along `direction` for a point with a higher objective.
    fn line_search(&self, from: &Iterate, direction: &[f64]) -> Result<Option<Iterate>> {
        let mut max_length =
            MAX_STEP / direction.iter().fold(0.0, |max, component| component.abs().max(max));
        let mut length = max_length.min(1.0);
        let mut best = None::<Iterate>;
        for _ in 0..MAX_LINE_SEARCH_STEPS {
            let mut position = from.position.clone();
            add_scaled(&mut position, direction, length);
            position
                .iter_mut()
                .zip(self.bounds)
                .for_each(|(coordinate, [low, high])| *coordinate = coordinate.clamp(*low, *high));
            let step = difference(&position, &from.position);
            let predicted_gain = dot(&step, &from.gradient);
            let floor = best
                .as_ref()
                .map_or(from.value + SUFFICIENT_GAIN * predicted_gain.max(0.0), |point| {
                    point.value
                });
            match self.iterate_at(position)? {
                Some(point) if point.value > floor => {
                    let is_short = length < max_length
                        && dot(&step, &point.gradient) > WOLFE_CURVATURE * predicted_gain;
                    best = Some(point);
                    length = max_length.min(4.0 * length);
                    if !is_short {
                        break;
                    }
                }
                _ if best.is_some() || predicted_gain.abs() < self.tolerance => break,
                failed => {
                    // Backtrack to the maximum of the interpolating parabola, within limits.
                    let vertex = failed.map_or(0.0, |point| {
                        0.5 * predicted_gain / (from.value + predicted_gain - point.value)
                    });
                    length *= if vertex > 0.1 { vertex.min(0.5) } else { 0.1 };
                    max_length = length;
                }
            }
        }
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn maximise_rosenbrock(bounds: [[f64; 2]; 2], max_iter: usize) -> (Vec<f64>, bool) {
        let evaluate = |position: &[f64]| {
            let x = position[0];
            let bend = position[1] - position[0] * position[0];
            let gradient = vec![2.0 * (1.0 - x) + 400.0 * x * bend, -200.0 * bend];
            Ok((position[1] < 1.3).then_some((-(1.0 - x).powi(2) - 100.0 * bend * bend, gradient)))
        };
        let optimizer = Lbfgs {
            bounds: &bounds,
            tolerance: 1e-12,
            max_iter,
            evaluate: &evaluate,
            callback: &|_, _| true,
        };
        optimizer.maximise(vec![-1.2, 1.0]).unwrap()
    }

    #[test]
    fn it_finds_the_optimum_of_rosenbrocks_function_within_bounds() {
        for (high, optimum) in [(5.0, [1.0, 1.0]), (0.5, [0.5, 0.25])] {
            let (position, hit_max_iter) = maximise_rosenbrock([[-5.0, high], [-5.0, 5.0]], 200);
            assert!(
                !hit_max_iter
                    && difference(&position, &optimum).iter().all(|error| error.abs() < 1e-4),
                "{position:?}"
            );
        }
        assert!(maximise_rosenbrock([[-5.0, 5.0]; 2], 3).1);
    }
}
