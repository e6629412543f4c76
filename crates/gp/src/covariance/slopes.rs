//! Gradients. Every solver's is the sum, over pairs of points, of a weight times the kernel's
//! derivative, so no matrix of derivatives is ever stored.

use std::ops::AddAssign;

use faer::MatRef;
use tabmill_base::Simd;
use tabmill_base::math::ln;

use super::strip::{Strip, each, matern_reach};
use super::{Covariance, Embedded, Leaf, Map, STRIP, Scratch};
use crate::kernel::Shape;
use crate::linear::{column, spans};
use crate::real::{Real, dot, sum_pairs};

/// Derivatives by logarithms.
#[derive(Clone, Debug)]
pub struct Slopes {
    /// Of each free hyperparameter.
    pub free: Vec<f64>,
    /// Of a factor on the whole kernel.
    pub whole: f64,
}

impl AddAssign for Slopes {
    fn add_assign(&mut self, other: Self) {
        self.free.iter_mut().zip(other.free).for_each(|(own, other)| *own += other);
        self.whole += other.whole;
    }
}

impl Leaf {
    /// Multiplies `pulls` by -2 times the derivative of the leaf by its squared distance.
    #[inline(always)]
    fn steepen<T: Real>(&self, distances: &[T], values: &[T], pulls: &mut [T]) {
        let all = pulls.iter_mut().zip(distances).zip(values);
        match self.shape {
            Shape::Rbf | Shape::Periodic | Shape::Linear => {
                all.for_each(|((pull, _), &own)| *pull *= own)
            }
            Shape::Matern12 => {
                for ((pull, &squared), &value) in all {
                    let slope = value / matern_reach(squared, 1.0);
                    *pull *= if squared > T::of(1e-30) { slope } else { T::ZERO };
                }
            }
            Shape::Matern32 => {
                for ((pull, &squared), &value) in all {
                    *pull *= T::of(3.0) * value / (T::ONE + matern_reach(squared, 3.0));
                }
            }
            Shape::Matern52 => {
                for ((pull, &squared), &value) in all {
                    let s = matern_reach(squared, 5.0);
                    *pull *=
                        T::of(5.0) * (T::ONE + s) * value / (T::of(3.0) * (T::ONE + s) + s * s);
                }
            }
            Shape::RationalQuadratic => {
                for ((pull, &squared), &value) in all {
                    *pull *= value / (T::ONE + squared * T::of(0.5 / self.alpha));
                }
            }
        }
    }
}

impl Covariance {
    pub fn no_slopes(&self) -> Slopes {
        Slopes { free: vec![0.0; self.free], whole: 0.0 }
    }

    pub fn sum_slopes(&self, parts: Vec<Slopes>) -> Slopes {
        let mut total = self.no_slopes();
        parts.into_iter().for_each(|part| total += part);
        total
    }

    /// The gradient of the sum of `weights` times the tile that [`Self::fill`] would make.
    pub fn slopes<T: Real>(
        &self,
        [points, others]: [&Embedded<T>; 2],
        first: [usize; 2],
        weights: MatRef<'_, T>,
        simd: Simd,
    ) -> Slopes {
        let scratch = &mut Scratch::default();
        let mut slopes = self.no_slopes();
        simd.run(
            #[inline(always)]
            || {
                for own in spans(weights.nrows(), STRIP) {
                    for place in 0..weights.ncols() {
                        let rows = first[0] + own.start..first[0] + own.end;
                        let strip = Strip { points, rows, others, other: first[1] + place };
                        self.strip_slopes(
                            &strip,
                            &column(weights, place)[own.clone()],
                            scratch,
                            &mut slopes,
                        );
                    }
                }
            },
        );
        slopes
    }

    /// The gradient of the sum of `weights` times the points' prior variances.
    pub fn diagonal_slopes(&self, points: MatRef<'_, f64>, weights: &[f64]) -> Slopes {
        let mut slopes = self.no_slopes();
        for term in &self.terms {
            let alone = Self { terms: vec![term.clone()], ..self.clone() };
            let slope = dot(&alone.diagonal(points), weights);
            term.slots.iter().for_each(|&slot| slopes.free[slot] += slope);
            slopes.whole += slope;
        }
        slopes
    }

    #[inline(always)]
    fn strip_slopes<T: Real>(
        &self,
        strip: &Strip<'_, T>,
        weights: &[T],
        scratch: &mut Scratch<T>,
        slopes: &mut Slopes,
    ) {
        self.measure(strip, scratch);
        let mut part = [T::ZERO; STRIP];
        let mut pulls = [T::ZERO; STRIP];
        let part = &mut part[..weights.len()];
        let pulls = &mut pulls[..weights.len()];
        for (place, leaf) in self.leaves.iter().enumerate() {
            let values = &scratch.values[place][..weights.len()];
            let distances = &scratch.distances[place][..weights.len()];
            pulls.fill(T::ZERO);
            for term in self.terms.iter().filter(|term| term.leaves.contains(&place)) {
                each(part, weights, |_, weight| weight * T::of(term.variance));
                for &other in term.leaves.iter().filter(|&&other| other != place) {
                    each(part, &scratch.values[other], |product, own| product * own);
                }
                each(pulls, part, |sum, own| sum + own);
                if term.leaves[0] == place {
                    let slope = dot(part, values);
                    term.slots.iter().for_each(|&slot| slopes.free[slot] += slope);
                    slopes.whole += slope;
                }
            }
            if let (Shape::RationalQuadratic, Some(slot)) = (leaf.shape, leaf.slot) {
                for (own, (&squared, &value)) in part.iter_mut().zip(distances.iter().zip(values)) {
                    let x = squared.wide() * (0.5 / leaf.alpha);
                    *own = value * T::of(leaf.alpha * (x / (1.0 + x) - ln(1.0 + x)));
                }
                slopes.free[slot] += dot(part, pulls);
            }
            leaf.steepen(distances, values, pulls);
            for place in leaf.axes.clone() {
                let (values, other) = strip.axis(place);
                let axis = &self.axes[place];
                if let (Map::Angle, Some(slot)) = (axis.map, leaf.slot) {
                    let (cosines, cosine) = strip.axis(place - 2);
                    let (sines, sine) = strip.axis(place - 1);
                    each(part, sines, |_, own| own * cosine);
                    each(part, cosines, |sum, own| sum - own * sine);
                    each(part, values, |product, own| product * (own - other));
                    slopes.free[slot] += dot(part, pulls);
                } else if let Some(slot) = axis.slot {
                    let cap = T::of(axis.cap);
                    slopes.free[slot] += sum_pairs(
                        values,
                        pulls,
                        #[inline(always)]
                        |own, pull| ((own - other) * (own - other)).at_most(cap) * pull,
                    );
                }
            }
        }
    }
}
