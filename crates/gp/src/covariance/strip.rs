//! The kernel between one point and a short run of others. These loops vectorise.

use std::ops::Range;

use tabmill_base::math::ln;

use super::{Covariance, Embedded, Leaf, Map};
use crate::kernel::Shape;
use crate::real::Real;

/// The most points in a run; all that is kept of them stays in the first-level cache.
pub const STRIP: usize = 256;
/// Beyond this squared distance every Matérn kernel is 0, and its polynomial must not overflow.
const MATERN_REACH: f64 = 1e6;

/// Room for what is known of each leaf along a strip.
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
    pub(super) fn fit(&mut self, leaves: usize) {
        if self.values.len() < leaves {
            self.values.resize(leaves, [T::ZERO; STRIP]);
            self.distances.resize(leaves, [T::ZERO; STRIP]);
        }
    }
}

/// A run of points and the one that they are compared with.
pub struct Strip<'a, T> {
    pub points: &'a Embedded<T>,
    pub rows: Range<usize>,
    pub others: &'a Embedded<T>,
    pub other: usize,
}

impl<T: Real> Strip<'_, T> {
    #[inline(always)]
    pub fn axis(&self, axis: usize) -> (&[T], T) {
        (&self.points.col_as_slice(axis)[self.rows.clone()], self.others[(self.other, axis)])
    }
}

#[inline(always)]
pub fn each<T: Real>(out: &mut [T], given: &[T], rule: impl Fn(T, T) -> T) {
    out.iter_mut().zip(given).for_each(
        #[inline(always)]
        |(own, &given)| *own = rule(*own, given),
    );
}

/// `nu` times two.
#[inline(always)]
pub fn matern_reach<T: Real>(squared: T, twice_nu: f64) -> T {
    (squared.at_most(T::of(MATERN_REACH)) * T::of(twice_nu)).root()
}

impl Leaf {
    /// Its values at squared distances; those of `linear` are the inner products themselves.
    #[inline(always)]
    pub(super) fn values<T: Real>(&self, distances: &[T], out: &mut [T]) {
        let pairs = out.iter_mut().zip(distances);
        match self.shape {
            Shape::Rbf | Shape::Periodic => {
                for (out, &squared) in pairs {
                    *out = (squared * T::of(0.5)).decay();
                }
            }
            Shape::Matern12 => {
                for (out, &squared) in pairs {
                    *out = matern_reach(squared, 1.0).decay();
                }
            }
            Shape::Matern32 => {
                for (out, &squared) in pairs {
                    let s = matern_reach(squared, 3.0);
                    *out = (T::ONE + s) * s.decay();
                }
            }
            Shape::Matern52 => {
                for (out, &squared) in pairs {
                    let s = matern_reach(squared, 5.0);
                    *out = (T::ONE + s + s * s * T::of(1.0 / 3.0)) * s.decay();
                }
            }
            Shape::RationalQuadratic => {
                let alpha = self.alpha;
                let share = 0.5 / self.alpha;
                for (out, &squared) in pairs {
                    *out = T::of(alpha * ln(1.0 + squared.wide() * share)).decay();
                }
            }
            Shape::Linear => out.copy_from_slice(distances),
        }
    }
}

impl Covariance {
    /// Adds one axis's part to a leaf's `distances`.
    #[inline(always)]
    pub(super) fn add_axis<T: Real>(
        &self,
        leaf: &Leaf,
        axis: usize,
        strip: &Strip<'_, T>,
        distances: &mut [T],
    ) {
        let (values, other) = strip.axis(axis);
        let cap = T::of(self.axes[axis].cap);
        let squared = |value: T| (value - other) * (value - other);
        match (leaf.shape, self.axes[axis].map) {
            (_, Map::Angle) => {}
            (Shape::Linear, Map::Level) => {
                each(distances, values, |sum, own| sum + T::ONE - squared(own).at_most(cap));
            }
            (Shape::Linear, _) => each(distances, values, |sum, own| sum + own * other),
            (_, Map::Level) => each(distances, values, |sum, own| sum + squared(own).at_most(cap)),
            _ => each(distances, values, |sum, own| sum + squared(own)),
        }
    }

    #[inline(always)]
    pub(super) fn measure<T: Real>(&self, strip: &Strip<'_, T>, scratch: &mut Scratch<T>) {
        scratch.fit(self.leaves.len());
        let length = strip.rows.len();
        for (place, leaf) in self.leaves.iter().enumerate() {
            let distances = &mut scratch.distances[place][..length];
            distances.fill(T::ZERO);
            for axis in leaf.axes.clone() {
                self.add_axis(leaf, axis, strip, distances);
            }
            leaf.values(distances, &mut scratch.values[place][..length]);
        }
    }

    /// The kernel's values along a strip.
    #[inline(always)]
    pub(super) fn strip<T: Real>(
        &self,
        strip: &Strip<'_, T>,
        scratch: &mut Scratch<T>,
        out: &mut [T],
    ) {
        self.measure(strip, scratch);
        self.add_terms(scratch, out);
    }

    /// The kernel's values from those of its leaves. It overwrites the distances.
    #[inline(always)]
    pub(super) fn add_terms<T: Real>(&self, scratch: &mut Scratch<T>, out: &mut [T]) {
        for (place, term) in self.terms.iter().enumerate() {
            let variance = T::of(term.variance);
            let values = &scratch.values;
            let last = &values[term.leaves[0]];
            let others = &term.leaves[1..];
            if others.is_empty() && place == 0 {
                each(out, last, |_, own| variance * own);
                continue;
            }
            let product = &mut scratch.distances[0][..out.len()];
            each(product, last, |_, own| variance * own);
            for &leaf in others {
                each(product, &values[leaf], |product, own| product * own);
            }
            if place == 0 {
                out.copy_from_slice(product)
            } else {
                each(out, product, |sum, own| sum + own)
            }
        }
    }
}
