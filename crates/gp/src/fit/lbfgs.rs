//! Limited-memory BFGS within bounds. It bears failed evaluations and estimated gradients.

use std::collections::VecDeque;

use tabmill_base::Result;

use crate::real::dot;

const MEMORY: usize = 30;
const MOST_TRIALS: usize = 8;
/// The most that a step changes any logarithm.
const LONGEST_STEP: f64 = 3.0;
const SUFFICIENT_GAIN: f64 = 1e-4;
/// A step after which the slope is still this share of what it was is too short.
const STILL_STEEP: f64 = 0.9;

#[derive(Clone)]
pub struct Point {
    pub place: Vec<f64>,
    pub height: f64,
    pub gradient: Vec<f64>,
}

type Found = Option<(f64, Vec<f64>)>;

pub struct Climb<'a> {
    pub bounds: &'a [[f64; 2]],
    /// A gain in height that is not worth a step.
    pub tolerance: f64,
    pub most_steps: usize,
    /// The height and gradient at a place, if it has any.
    pub evaluate: &'a dyn Fn(&[f64]) -> Result<Found>,
    /// Told of each step and its height. It says whether to go on.
    pub watch: &'a dyn Fn(usize, f64) -> bool,
}

fn difference(left: &[f64], right: &[f64]) -> Vec<f64> {
    left.iter().zip(right).map(|(left, right)| left - right).collect()
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

impl Climb<'_> {
    fn at(&self, place: Vec<f64>) -> Result<Option<Point>> {
        let found =
            (self.evaluate)(&place)?.filter(|own| own.1.iter().all(|slope| slope.is_finite()));
        Ok(found.map(|(height, gradient)| Point { place, height, gradient }))
    }

    /// The highest place found, and whether the steps ran out before it was a summit.
    pub fn from(&self, start: Vec<f64>) -> Result<(Vec<f64>, bool)> {
        let Some(mut best) = self.at(start.clone())? else { return Ok((start, false)) };
        let mut history = VecDeque::new();
        let mut idle_steps = 0;
        for step in 1..=self.most_steps {
            let direction = self.direction(&best, &history);
            let promise = dot(&direction, &best.gradient);
            let next =
                if promise > self.tolerance / 10.0 { self.step(&best, &direction)? } else { None };
            let Some(next) = next else {
                // What was learned of the curvature may be what misled.
                if history.is_empty() || promise <= 10.0 * self.tolerance {
                    return Ok((best.place, false));
                }
                history.clear();
                continue;
            };
            history.push_back([
                difference(&next.place, &best.place),
                difference(&best.gradient, &next.gradient),
            ]);
            if history.len() > MEMORY {
                history.pop_front();
            }
            idle_steps =
                if next.height - best.height < self.tolerance { idle_steps + 1 } else { 0 };
            best = next;
            if !(self.watch)(step, best.height) || idle_steps == 2 {
                return Ok((best.place, false));
            }
        }
        Ok((best.place, true))
    }

    /// The quasi-Newton step among the values that no bound holds back.
    fn direction(&self, point: &Point, history: &VecDeque<[Vec<f64>; 2]>) -> Vec<f64> {
        let is_held = |own: usize| match point.gradient[own] > 0.0 {
            true => point.place[own] >= self.bounds[own][1],
            false => point.place[own] <= self.bounds[own][0],
        };
        let free = |all: &Vec<f64>| -> Vec<f64> {
            all.iter()
                .enumerate()
                .map(|(own, &value)| if is_held(own) { 0.0 } else { value })
                .collect()
        };
        let is_curved = |[step, change]: &[Vec<f64>; 2]| {
            dot(step, change) > 1e-8 * (dot(step, step) * dot(change, change)).sqrt()
        };
        let pairs: Vec<_> =
            history.iter().map(|own| own.each_ref().map(free)).filter(is_curved).collect();
        let mut direction = free(&point.gradient);
        let mut shares = Vec::new();
        for [step, change] in pairs.iter().rev() {
            let share = dot(step, &direction) / dot(step, change);
            add_scaled(&mut direction, change, -share);
            shares.push(share);
        }
        let scale = match pairs.last() {
            Some([step, change]) => dot(step, change) / dot(change, change),
            None => 1.0 / dot(&direction, &direction).sqrt().max(1.0),
        };
        direction.iter_mut().for_each(|own| *own *= scale);
        for ([step, change], share) in pairs.iter().zip(shares.into_iter().rev()) {
            let back = dot(change, &direction) / dot(step, change);
            add_scaled(&mut direction, step, share - back);
        }
        direction
    }

    /// A higher point along `direction`.
    fn step(&self, from: &Point, direction: &[f64]) -> Result<Option<Point>> {
        let mut longest =
            LONGEST_STEP / direction.iter().fold(0.0, |most, own| own.abs().max(most));
        let mut length = longest.min(1.0);
        let mut found = None::<Point>;
        for _ in 0..MOST_TRIALS {
            let mut place = from.place.clone();
            add_scaled(&mut place, direction, length);
            place
                .iter_mut()
                .zip(self.bounds)
                .for_each(|(own, [low, high])| *own = own.clamp(*low, *high));
            let moved = difference(&place, &from.place);
            let promise = dot(&moved, &from.gradient);
            let floor = found
                .as_ref()
                .map_or(from.height + SUFFICIENT_GAIN * promise.max(0.0), |own| own.height);
            match self.at(place)? {
                Some(point) if point.height > floor => {
                    let is_short =
                        length < longest && dot(&moved, &point.gradient) > STILL_STEEP * promise;
                    (found, length) = (Some(point), longest.min(4.0 * length));
                    if !is_short {
                        break;
                    }
                }
                _ if found.is_some() || promise.abs() < self.tolerance => break,
                failed => {
                    // To the top of the parabola that fits, within reason.
                    let top = failed
                        .map_or(0.0, |own| 0.5 * promise / (from.height + promise - own.height));
                    length *= if top > 0.1 { top.min(0.5) } else { 0.1 };
                    longest = length;
                }
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn climb(bounds: [[f64; 2]; 2], most_steps: usize) -> (Vec<f64>, bool) {
        let evaluate = |own: &[f64]| {
            let x = own[0];
            let bend = own[1] - own[0] * own[0];
            let gradient = vec![2.0 * (1.0 - x) + 400.0 * x * bend, -200.0 * bend];
            Ok((own[1] < 1.3).then_some((-(1.0 - x).powi(2) - 100.0 * bend * bend, gradient)))
        };
        let climb = Climb {
            bounds: &bounds,
            tolerance: 1e-12,
            most_steps,
            evaluate: &evaluate,
            watch: &|_, _| true,
        };
        climb.from(vec![-1.2, 1.0]).unwrap()
    }

    #[test]
    fn a_curved_ridge_is_followed_to_its_summit_or_to_a_bound() {
        for (high, summit) in [(5.0, [1.0, 1.0]), (0.5, [0.5, 0.25])] {
            let (place, ran_out) = climb([[-5.0, high], [-5.0, 5.0]], 200);
            assert!(
                !ran_out && difference(&place, &summit).iter().all(|own| own.abs() < 1e-4),
                "{place:?}"
            );
        }
        assert!(climb([[-5.0, 5.0]; 2], 3).1);
    }
}
