//! The score of a split whose leaves' steps must stay within bounds, and perhaps in order.

use tabmill_base::math::int_to_float;
use tabmill_learn::Direction;

use super::{LEAST_RELATIVE_GAIN, Limits, Scorer};
use crate::sums::Sums;

#[derive(Clone, Copy)]
pub struct Bounded<'a> {
    limits: Limits,
    bounds: [f64; 2],
    directions: &'a [Option<Direction>],
    /// 1 if the present column's right side may not be lower, -1 if not higher, and else 0.
    sign: f64,
    /// What a split must exceed. A bound can make it negative, so scores are measured from it.
    unsplit: f64,
}

impl<'a> Bounded<'a> {
    pub fn new(limits: Limits, bounds: [f64; 2], directions: &'a [Option<Direction>]) -> Self {
        Self { limits, bounds, directions, sign: 0.0, unsplit: 0.0 }
    }

    /// The Newton step, or the bound that it would cross.
    #[inline(always)]
    pub fn step(self, sums: Sums) -> f64 {
        let step =
            -int_to_float(sums.gradient) / (int_to_float(sums.hessian) + self.limits.penalty);
        let [low, high] = self.bounds;
        if step < low {
            low
        } else if step > high {
            high
        } else {
            step
        }
    }

    /// Twice the fall in loss from that step.
    #[inline(always)]
    fn fall(self, sums: Sums) -> f64 {
        let step = self.step(sums);
        let hessian = int_to_float(sums.hessian) + self.limits.penalty;
        -step * (2.0 * int_to_float(sums.gradient) + hessian * step)
    }
}

impl Scorer for Bounded<'_> {
    #[inline(always)]
    fn limits(self) -> Limits {
        self.limits
    }

    #[inline(always)]
    fn at_node(self, total: Sums) -> (Self, f64) {
        let fall = self.fall(total);
        (Self { unsplit: fall + fall.abs() * LEAST_RELATIVE_GAIN, ..self }, 0.0)
    }

    #[inline(always)]
    fn at_column(self, column: usize) -> Self {
        let sign = self.directions[column]
            .map_or(0.0, |own| if own == Direction::Up { 1.0 } else { -1.0 });
        Self { sign, ..self }
    }

    #[inline(always)]
    fn split_score(self, left: Sums, right: Sums) -> f64 {
        let gain = self.fall(left) + self.fall(right) - self.unsplit;
        let is_in_order = self.sign * (self.step(right) - self.step(left)) >= 0.0;
        if self.limits.allow(left, right) & is_in_order & (gain > 0.0) { gain } else { 0.0 }
    }
}
