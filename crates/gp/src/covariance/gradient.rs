//! Gradients with respect to the hyperparameters. For every solver the gradient is Σ Wᵢⱼ ∂Kᵢⱼ/∂θ,
//! for some weights W, so no matrix of derivatives is ever stored.

use std::ops::AddAssign;

use faer::MatRef;
use tabmill_base::Simd;
use tabmill_base::math::ln;

use super::strip::{Strip, matern_argument, zip_update};
use super::{Covariance, Embedded, Leaf, STRIP, Scratch, Transform};
use crate::kernel::KernelType;
use crate::linalg::{chunk_ranges, column};
use crate::real::{Real, dot, sum_pairs};

/// Derivatives with respect to the logarithms of the hyperparameters.
#[derive(Clone, Debug)]
pub struct KernelGradient {
    /// One for each free hyperparameter, in the order of `Kernel::visit_free`.
    pub free: Vec<f64>,
    /// The derivative for a factor that would scale the whole kernel.
    pub overall_scale: f64,
}

impl AddAssign for KernelGradient {
    fn add_assign(&mut self, other: Self) {
        self.free.iter_mut().zip(other.free).for_each(|(sum, addend)| *sum += addend);
        self.overall_scale += other.overall_scale;
    }
}

impl Leaf {
    /// Applies the chain rule: multiplies `multipliers` by -2 times the derivative of the leaf with
    /// respect to its squared distance.
    #[inline(always)]
    fn apply_distance_derivative<T: Real>(
        &self,
        distances: &[T],
        values: &[T],
        multipliers: &mut [T],
    ) {
        let entries = multipliers.iter_mut().zip(distances).zip(values);
        match self.kind {
            KernelType::Rbf | KernelType::Periodic | KernelType::Linear => {
                entries.for_each(|((multiplier, _), &value)| *multiplier *= value)
            }
            KernelType::Matern12 => {
                for ((multiplier, &squared), &value) in entries {
                    let derivative = value / matern_argument(squared, 1.0);
                    *multiplier *= if squared > T::from_f64(1e-30) { derivative } else { T::ZERO };
                }
            }
            KernelType::Matern32 => {
                for ((multiplier, &squared), &value) in entries {
                    *multiplier *=
                        T::from_f64(3.0) * value / (T::ONE + matern_argument(squared, 3.0));
                }
            }
            KernelType::Matern52 => {
                for ((multiplier, &squared), &value) in entries {
                    let s = matern_argument(squared, 5.0);
                    *multiplier *= T::from_f64(5.0) * (T::ONE + s) * value
                        / (T::from_f64(3.0) * (T::ONE + s) + s * s);
                }
            }
            KernelType::RationalQuadratic => {
                for ((multiplier, &squared), &value) in entries {
                    *multiplier *= value / (T::ONE + squared * T::from_f64(0.5 / self.alpha));
                }
            }
        }
    }
}

impl Covariance {
    pub fn zero_gradient(&self) -> KernelGradient {
        KernelGradient { free: vec![0.0; self.n_free], overall_scale: 0.0 }
    }

    pub fn sum_gradients(&self, parts: Vec<KernelGradient>) -> KernelGradient {
        let mut total = self.zero_gradient();
        parts.into_iter().for_each(|part| total += part);
        total
    }

    /// Returns the gradient of Σ Wᵢⱼ Kᵢⱼ, for `weights` W and the tile K that [`Self::fill`] makes.
    pub fn gradient<T: Real>(
        &self,
        points: &Embedded<T>,
        others: &Embedded<T>,
        offsets: [usize; 2],
        weights: MatRef<'_, T>,
        simd: Simd,
    ) -> KernelGradient {
        let scratch = &mut Scratch::default();
        let mut gradient = self.zero_gradient();
        simd.run(
            #[inline(always)]
            || {
                for tile_rows in chunk_ranges(weights.nrows(), STRIP) {
                    for index in 0..weights.ncols() {
                        let rows = offsets[0] + tile_rows.start..offsets[0] + tile_rows.end;
                        let strip = Strip { points, rows, others, other: offsets[1] + index };
                        self.add_strip_gradient(
                            &strip,
                            &column(weights, index)[tile_rows.clone()],
                            scratch,
                            &mut gradient,
                        );
                    }
                }
            },
        );
        gradient
    }

    /// Returns the gradient of the sum of `weights` times the points' prior variances.
    pub fn diagonal_gradient(&self, points: MatRef<'_, f64>, weights: &[f64]) -> KernelGradient {
        let mut gradient = self.zero_gradient();
        for term in &self.terms {
            let single_term = Self { terms: vec![term.clone()], ..self.clone() };
            let derivative = dot(&single_term.diagonal(points), weights);
            term.variance_indices
                .iter()
                .for_each(|&parameter| gradient.free[parameter] += derivative);
            gradient.overall_scale += derivative;
        }
        gradient
    }

    #[inline(always)]
    fn add_strip_gradient<T: Real>(
        &self,
        strip: &Strip<'_, T>,
        weights: &[T],
        scratch: &mut Scratch<T>,
        gradient: &mut KernelGradient,
    ) {
        self.evaluate_leaves(strip, scratch);
        let mut part = [T::ZERO; STRIP];
        let mut multipliers = [T::ZERO; STRIP];
        let part = &mut part[..weights.len()];
        let multipliers = &mut multipliers[..weights.len()];
        for (leaf_index, leaf) in self.leaves.iter().enumerate() {
            let values = &scratch.values[leaf_index][..weights.len()];
            let distances = &scratch.distances[leaf_index][..weights.len()];
            multipliers.fill(T::ZERO);
            for term in self.terms.iter().filter(|term| term.leaves.contains(&leaf_index)) {
                zip_update(part, weights, |_, weight| weight * T::from_f64(term.variance));
                for &other in term.leaves.iter().filter(|&&other| other != leaf_index) {
                    zip_update(part, &scratch.values[other], |product, value| product * value);
                }
                zip_update(multipliers, part, |sum, addend| sum + addend);
                if term.leaves[0] == leaf_index {
                    let derivative = dot(part, values);
                    term.variance_indices
                        .iter()
                        .for_each(|&parameter| gradient.free[parameter] += derivative);
                    gradient.overall_scale += derivative;
                }
            }
            if let (KernelType::RationalQuadratic, Some(parameter)) =
                (leaf.kind, leaf.parameter_index)
            {
                for (derivative, (&squared, &value)) in
                    part.iter_mut().zip(distances.iter().zip(values))
                {
                    let x = squared.to_f64() * (0.5 / leaf.alpha);
                    *derivative = value * T::from_f64(leaf.alpha * (x / (1.0 + x) - ln(1.0 + x)));
                }
                gradient.free[parameter] += dot(part, multipliers);
            }
            leaf.apply_distance_derivative(distances, values, multipliers);
            for axis_index in leaf.axes.clone() {
                let (values, other) = strip.axis(axis_index);
                let axis = &self.axes[axis_index];
                if let (Transform::Angle, Some(parameter)) = (axis.transform, leaf.parameter_index)
                {
                    let (cosines, cosine) = strip.axis(axis_index - 2);
                    let (sines, sine) = strip.axis(axis_index - 1);
                    zip_update(part, sines, |_, strip_sine| strip_sine * cosine);
                    zip_update(part, cosines, |sum, strip_cosine| sum - strip_cosine * sine);
                    zip_update(part, values, |product, value| product * (value - other));
                    gradient.free[parameter] += dot(part, multipliers);
                } else if let Some(parameter) = axis.parameter_index {
                    let cap = T::from_f64(axis.cap);
                    gradient.free[parameter] += sum_pairs(
                        values,
                        multipliers,
                        #[inline(always)]
                        |value, multiplier| {
                            ((value - other) * (value - other)).capped_at(cap) * multiplier
                        },
                    );
                }
            }
        }
    }
}
