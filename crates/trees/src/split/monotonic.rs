//! Scores splits under monotonic constraints, which bound and order the values of the leaves.

use tabmill_base::math::int_to_float;
use tabmill_learn::Direction;

use super::{MIN_RELATIVE_GAIN, SplitParams, SplitScorer};
use crate::histogram::quantize::GradientSums;

#[derive(Clone, Copy)]
pub struct MonotonicScorer<'a> {
    params: SplitParams,
    bounds: [f64; 2],
    directions: &'a [Option<Direction>],
    /// 1 if the current column is constrained to increase, -1 if to decrease, and otherwise 0.
    sign: f64,
    /// The score that a split must exceed. Bounds can make it negative, so it is subtracted from
    /// every score.
    unsplit: f64,
}

impl<'a> MonotonicScorer<'a> {
    pub fn new(params: SplitParams, bounds: [f64; 2], directions: &'a [Option<Direction>]) -> Self {
        Self { params, bounds, directions, sign: 0.0, unsplit: 0.0 }
    }

    /// The Newton step, clamped to the node's bounds.
    #[inline(always)]
    pub fn step(self, sums: GradientSums) -> f64 {
        let step = -int_to_float(sums.gradient)
            / (int_to_float(sums.hessian) + self.params.l2_regularization);
        let [low, high] = self.bounds;
        if step < low {
            low
        } else if step > high {
            high
        } else {
            step
        }
    }

    /// Twice the loss reduction from taking that step.
    #[inline(always)]
    fn loss_reduction(self, sums: GradientSums) -> f64 {
        let step = self.step(sums);
        let hessian = int_to_float(sums.hessian) + self.params.l2_regularization;
        -step * (2.0 * int_to_float(sums.gradient) + hessian * step)
    }
}

impl SplitScorer for MonotonicScorer<'_> {
    #[inline(always)]
    fn params(self) -> SplitParams {
        self.params
    }

    #[inline(always)]
    fn at_node(self, total: GradientSums) -> (Self, f64) {
        let reduction = self.loss_reduction(total);
        (Self { unsplit: reduction + reduction.abs() * MIN_RELATIVE_GAIN, ..self }, 0.0)
    }

    #[inline(always)]
    fn at_column(self, column: usize) -> Self {
        let sign = self.directions[column]
            .map_or(0.0, |direction| if direction == Direction::Up { 1.0 } else { -1.0 });
        Self { sign, ..self }
    }

    #[inline(always)]
    fn split_score(self, left: GradientSums, right: GradientSums) -> f64 {
        let gain = self.loss_reduction(left) + self.loss_reduction(right) - self.unsplit;
        let is_in_order = self.sign * (self.step(right) - self.step(left)) >= 0.0;
        if self.params.allow(left, right) & is_in_order & (gain > 0.0) { gain } else { 0.0 }
    }
}
