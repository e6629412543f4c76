//! A kernel compiled for evaluation: a sum of products of base kernels, the *leaves*. Points are
//! first embedded on scaled *axes*, so that each leaf but `linear` is a function of Euclidean
//! distance.

mod column_swaps;
mod export;
mod gradient;
mod matrices;
#[cfg(test)]
mod naive;
mod products;
mod strip;
#[cfg(test)]
mod tests;

use std::f64::consts::TAU;
use std::ops::Range;

use faer::{Mat, MatRef};
pub use gradient::KernelGradient;
pub use strip::{STRIP, Scratch};
use tabmill_base::Result;

use crate::inputs::Inputs;
use crate::kernel::{self, Kernel, KernelType};
use crate::real::Real;

/// Embedded values are clamped to this, so that a sum of their squares does not overflow `f32`.
const MAX_COORDINATE: f64 = 1e15;

/// Above this alpha `rational_quadratic` equals `rbf`, and its logarithm near 1 would lose digits.
const MAX_ALPHA: f64 = 1e8;

/// Points after [`Covariance::embed`], with a row for each point and a column for each axis.
pub type Embedded<T> = Mat<T>;

/// How an axis gets its coordinate from the value of a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    /// The value itself, or the column's mean if it is missing.
    Value,
    /// 1 if the value is missing, and 0 otherwise.
    IsMissing,
    /// The code of a category. Any two categories are equally far apart.
    Category,
    /// The position on a circle, for `periodic`; missing values lie at its centre. `Cosine`, `Sine`
    /// and `Angle` are always three consecutive axes.
    Cosine,
    Sine,
    /// The unwrapped angle. It adds no distance, and is only used for the gradient of the period.
    Angle,
}

/// One coordinate of the embedded points.
#[derive(Clone, Debug)]
pub struct Axis {
    pub column: usize,
    pub transform: Transform,
    /// Radians for each unit of the column.
    angular_frequency: f64,
    column_mean: f64,
    /// What is subtracted from a value.
    origin: f64,
    scale: f64,
    /// The largest amount that this axis can add to a squared distance.
    pub cap: f64,
    /// The index of its length scale among the free hyperparameters.
    pub parameter_index: Option<usize>,
}

impl Axis {
    #[inline(always)]
    pub fn embed(&self, value: f64) -> f64 {
        let is_missing = value.is_nan();
        let unscaled = match self.transform {
            Transform::Value => (if is_missing { self.column_mean } else { value }) - self.origin,
            Transform::IsMissing => is_missing.into(),
            Transform::Category if is_missing => -1.0,
            Transform::Category => value,
            _ if is_missing => 0.0,
            Transform::Cosine => self.angle(value).cos(),
            Transform::Sine => self.angle(value).sin(),
            Transform::Angle => return self.angle(value),
        };
        (unscaled * self.scale).clamp(-MAX_COORDINATE, MAX_COORDINATE)
    }

    #[inline(always)]
    fn angle(&self, value: f64) -> f64 {
        ((value - self.origin) * self.angular_frequency).clamp(-MAX_COORDINATE, MAX_COORDINATE)
    }
}

/// A base kernel over a range of the axes.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub kind: KernelType,
    pub axes: Range<usize>,
    pub alpha: f64,
    /// The index of its period or alpha among the free hyperparameters.
    pub parameter_index: Option<usize>,
}

/// A variance times a product of leaves.
#[derive(Clone, Debug)]
pub struct Term {
    pub variance: f64,
    pub leaves: Vec<usize>,
    /// The indices, among the free hyperparameters, of the variances that it is multiplied by.
    pub variance_indices: Vec<usize>,
}

/// The sum of `terms`.
#[derive(Clone, Debug, Default)]
pub struct Covariance {
    pub axes: Vec<Axis>,
    pub leaves: Vec<Leaf>,
    pub terms: Vec<Term>,
    /// The number of free hyperparameters.
    pub n_free: usize,
}

/// The features that a kernel's columns and length scales refer to.
#[derive(Clone, Debug)]
pub struct InputSpace {
    pub inputs: Inputs,
    /// Whether `linear` sees standardised columns.
    pub is_normalized: bool,
}

impl Covariance {
    /// Compiles a kernel that has been [initialised](Kernel::initialised).
    pub fn new(kernel: &Kernel, space: &InputSpace) -> Result<Self> {
        let mut covariance = Self::default();
        covariance.terms = covariance.add(kernel, space)?;
        Ok(covariance)
    }

    /// Rescales the kernel for a target divided by `target_scale`, which keeps the solvers' numbers
    /// near one.
    pub fn rescaled(mut self, target_scale: f64) -> Self {
        self.terms.iter_mut().for_each(|term| term.variance /= target_scale * target_scale);
        self
    }

    /// Reserves `count` indices among the free hyperparameters, and returns the first.
    fn reserve_parameters(&mut self, count: usize, is_fixed: bool) -> Option<usize> {
        let first = self.n_free;
        self.n_free += if is_fixed { 0 } else { count };
        (!is_fixed).then_some(first)
    }

    /// Adds the leaves and axes of `kernel`, and returns it multiplied out as a sum of terms.
    fn add(&mut self, kernel: &Kernel, space: &InputSpace) -> Result<Vec<Term>> {
        let unit_term = |leaves| Term { variance: 1.0, leaves, variance_indices: Vec::new() };
        let mut terms = Vec::new();
        match kernel {
            Kernel::Leaf(leaf) => {
                terms.push(unit_term(vec![self.leaves.len()]));
                self.add_leaf(leaf, space)?;
            }
            Kernel::Scale { kernel, variance, is_fixed } => {
                let parameter_index = self.reserve_parameters(1, *is_fixed);
                terms = self.add(kernel, space)?;
                for term in &mut terms {
                    term.variance *= variance;
                    term.variance_indices.extend(parameter_index);
                }
            }
            Kernel::Sum(summands) => {
                for summand in summands {
                    terms.extend(self.add(summand, space)?);
                }
            }
            Kernel::Product(factors) => {
                terms.push(unit_term(Vec::new()));
                for factor in factors {
                    let next = self.add(factor, space)?;
                    let pairs =
                        terms.iter().flat_map(|left| next.iter().map(move |right| (left, right)));
                    let products = pairs.map(|(left, right)| Term {
                        variance: left.variance * right.variance,
                        leaves: [&left.leaves[..], &right.leaves].concat(),
                        variance_indices: [&left.variance_indices[..], &right.variance_indices]
                            .concat(),
                    });
                    terms = products.collect();
                }
            }
        }
        Ok(terms)
    }

    fn add_leaf(&mut self, leaf: &kernel::Leaf, space: &InputSpace) -> Result<()> {
        let start = self.axes.len();
        let lengths = &leaf.length_scales;
        let first =
            self.reserve_parameters(lengths.len(), leaf.has_fixed_length || lengths.is_empty());
        for (index, column) in
            space.inputs.resolve(leaf.columns.as_deref())?.into_iter().enumerate()
        {
            let input = &space.inputs.features[column];
            let index = if lengths.len() > 1 { index } else { 0 };
            let (origin, length) = match leaf.kind {
                KernelType::Linear if space.is_normalized => (input.mean, input.std_dev),
                KernelType::Linear => (0.0, 1.0),
                _ => (input.mean, lengths.get(index).copied().unwrap_or(1.0)),
            };
            let mut push = |transform, scale, cap| {
                let angular_frequency = TAU / leaf.extra;
                let column_mean = input.mean;
                let parameter_index = first.map(|first| first + index);
                self.axes.push(Axis {
                    column,
                    transform,
                    angular_frequency,
                    column_mean,
                    origin,
                    scale,
                    cap,
                    parameter_index,
                });
            };
            if input.is_categorical() {
                // The same distances as with one-hot encoding.
                let cap =
                    if leaf.kind == KernelType::Linear { 1.0 } else { 2.0 / (length * length) };
                push(Transform::Category, 2.0 / length, cap.min(MAX_COORDINATE));
            } else if leaf.kind == KernelType::Periodic {
                push(Transform::Cosine, 1.0 / length, f64::INFINITY);
                push(Transform::Sine, 1.0 / length, f64::INFINITY);
                push(Transform::Angle, 1.0, 0.0);
            } else {
                push(Transform::Value, 1.0 / length, f64::INFINITY);
                if input.has_missing {
                    push(Transform::IsMissing, input.std_dev / length, f64::INFINITY);
                }
            }
        }
        let parameter_index = self
            .reserve_parameters(1, leaf.has_fixed_extra || leaf.kind.extra_parameter().is_none());
        let axes = start..self.axes.len();
        self.leaves.push(Leaf {
            kind: leaf.kind,
            axes,
            alpha: leaf.extra.min(MAX_ALPHA),
            parameter_index,
        });
        Ok(())
    }

    pub fn embed<T: Real>(&self, points: MatRef<'_, f64>) -> Embedded<T> {
        Mat::from_fn(points.nrows(), self.axes.len(), |row, axis| {
            let axis = &self.axes[axis];
            T::from_f64(axis.embed(points[(row, axis.column)]))
        })
    }

    /// Returns the factor by which rounding these points' coordinates magnifies the rounding error
    /// of the kernel's values. It grows with their distance from the origin, in length scales.
    pub fn error_amplification(&self, points: MatRef<'_, f64>) -> f64 {
        let stationary = self.leaves.iter().filter(|leaf| leaf.kind != KernelType::Linear);
        let axes = stationary
            .flat_map(|leaf| &self.axes[leaf.axes.clone()])
            .filter(|axis| axis.transform == Transform::Value);
        let coordinates = axes
            .flat_map(|axis| points.col(axis.column).iter().map(|&value| axis.embed(value).abs()));
        // A coordinate is off by half an ulp, and the kernel's derivative is about a half.
        (coordinates.fold(0.0, f64::max) / 4.0).max(1.0)
    }

    /// Estimates the nanoseconds that one kernel value takes.
    pub fn cost(&self) -> usize {
        self.leaves.len() + self.axes.len() / 8 + 1
    }
}
