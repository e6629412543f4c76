//! The innermost loops: the kernel between one point and a *strip* of up to [`STRIP`] others.
//! They are written so that the compiler vectorises them.

use std::ops::Range;

use tabmill_base::math::ln;

use super::{Covariance, Embedded, Leaf, Transform};
use crate::kernel::KernelType;
use crate::real::Real;

/// The maximum number of points in a strip, chosen so that its scratch space fits the L1 cache.
pub const STRIP: usize = 256;
/// Beyond this squared distance every Matérn kernel is 0, and its polynomial must not overflow.
pub const MAX_MATERN_SQUARED_DISTANCE: f64 = 1e6;

/// Each leaf's values and squared distances along a strip.
pub struct Scratch<T> {
    pub(super) values: Vec<[T; STRIP]>,
    pub(super) distances: Vec<[T; STRIP]>,
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self { values: Vec::new(), distances: Vec::new() }
    }
}

impl<T: Real> Scratch<T> {
    #[inline(always)]
    pub(super) fn reserve(&mut self, n_leaves: usize) {
        if self.values.len() < n_leaves {
            self.values.resize(n_leaves, [T::ZERO; STRIP]);
            self.distances.resize(n_leaves, [T::ZERO; STRIP]);
        }
    }
}

/// The `rows` of `points`, and the row `other` of `others` that they are compared with.
pub struct Strip<'a, T> {
    pub points: &'a Embedded<T>,
    pub rows: Range<usize>,
    pub others: &'a Embedded<T>,
    pub other: usize,
}

impl<T: Real> Strip<'_, T> {
    /// Returns the strip's coordinates on one axis, and the other point's.
    #[inline(always)]
    pub fn axis(&self, axis: usize) -> (&[T], T) {
        (&self.points.col_as_slice(axis)[self.rows.clone()], self.others[(self.other, axis)])
    }
}

/// Replaces each value of `out` by `update` of it and its operand.
#[inline(always)]
pub fn zip_update<T: Real>(out: &mut [T], operands: &[T], update: impl Fn(T, T) -> T) {
    out.iter_mut().zip(operands).for_each(
        #[inline(always)]
        |(value, &operand)| *value = update(*value, operand),
    );
}

/// Returns √(2ν) r, the argument of a Matérn kernel, from the squared distance r².
#[inline(always)]
pub fn matern_argument<T: Real>(squared: T, twice_nu: f64) -> T {
    (squared.capped_at(T::from_f64(MAX_MATERN_SQUARED_DISTANCE)) * T::from_f64(twice_nu))
        .square_root()
}

impl Leaf {
    /// Evaluates the leaf at squared `distances`. For `linear` they are inner products instead.
    #[inline(always)]
    pub(super) fn evaluate<T: Real>(&self, distances: &[T], out: &mut [T]) {
        let pairs = out.iter_mut().zip(distances);
        match self.kind {
            KernelType::Rbf | KernelType::Periodic => {
                for (out, &squared) in pairs {
                    *out = (squared * T::from_f64(0.5)).exp_neg();
                }
            }
            KernelType::Matern12 => {
                for (out, &squared) in pairs {
                    *out = matern_argument(squared, 1.0).exp_neg();
                }
            }
            KernelType::Matern32 => {
                for (out, &squared) in pairs {
                    let s = matern_argument(squared, 3.0);
                    *out = (T::ONE + s) * s.exp_neg();
                }
            }
            KernelType::Matern52 => {
                for (out, &squared) in pairs {
                    let s = matern_argument(squared, 5.0);
                    *out = (T::ONE + s + s * s * T::from_f64(1.0 / 3.0)) * s.exp_neg();
                }
            }
            KernelType::RationalQuadratic => {
                let alpha = self.alpha;
                let inverse_two_alpha = 0.5 / self.alpha;
                for (out, &squared) in pairs {
                    *out = T::from_f64(alpha * ln(1.0 + squared.to_f64() * inverse_two_alpha))
                        .exp_neg();
                }
            }
            KernelType::Linear => out.copy_from_slice(distances),
        }
    }
}

impl Covariance {
    /// Adds the contribution of one axis to a leaf's `distances`.
    #[inline(always)]
    pub(super) fn add_axis<T: Real>(
        &self,
        leaf: &Leaf,
        axis: usize,
        strip: &Strip<'_, T>,
        distances: &mut [T],
    ) {
        let (values, other) = strip.axis(axis);
        let cap = T::from_f64(self.axes[axis].cap);
        let squared = |value: T| (value - other) * (value - other);
        match (leaf.kind, self.axes[axis].transform) {
            (_, Transform::Angle) => {}
            (KernelType::Linear, Transform::Category) => {
                zip_update(distances, values, |sum, value| {
                    sum + T::ONE - squared(value).capped_at(cap)
                });
            }
            (KernelType::Linear, _) => {
                zip_update(distances, values, |sum, value| sum + value * other)
            }
            (_, Transform::Category) => {
                zip_update(distances, values, |sum, value| sum + squared(value).capped_at(cap))
            }
            _ => zip_update(distances, values, |sum, value| sum + squared(value)),
        }
    }

    /// Computes each leaf's distances and values along a strip, into `scratch`.
    #[inline(always)]
    pub(super) fn evaluate_leaves<T: Real>(&self, strip: &Strip<'_, T>, scratch: &mut Scratch<T>) {
        scratch.reserve(self.leaves.len());
        let length = strip.rows.len();
        for (index, leaf) in self.leaves.iter().enumerate() {
            let distances = &mut scratch.distances[index][..length];
            distances.fill(T::ZERO);
            for axis in leaf.axes.clone() {
                self.add_axis(leaf, axis, strip, distances);
            }
            leaf.evaluate(distances, &mut scratch.values[index][..length]);
        }
    }

    /// Computes the kernel's values along a strip.
    #[inline(always)]
    pub(super) fn evaluate_strip<T: Real>(
        &self,
        strip: &Strip<'_, T>,
        scratch: &mut Scratch<T>,
        out: &mut [T],
    ) {
        self.evaluate_leaves(strip, scratch);
        self.add_terms(scratch, out);
    }

    /// Combines the leaves' values into the kernel's. It overwrites the distances in `scratch`.
    #[inline(always)]
    pub(super) fn add_terms<T: Real>(&self, scratch: &mut Scratch<T>, out: &mut [T]) {
        for (index, term) in self.terms.iter().enumerate() {
            let variance = T::from_f64(term.variance);
            let values = &scratch.values;
            let first = &values[term.leaves[0]];
            let others = &term.leaves[1..];
            if others.is_empty() && index == 0 {
                zip_update(out, first, |_, value| variance * value);
                continue;
            }
            let product = &mut scratch.distances[0][..out.len()];
            zip_update(product, first, |_, value| variance * value);
            for &leaf in others {
                zip_update(product, &values[leaf], |product, value| product * value);
            }
            if index == 0 {
                out.copy_from_slice(product)
            } else {
                zip_update(out, product, |sum, value| sum + value)
            }
        }
    }
}
