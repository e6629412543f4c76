//! A kernel made ready for arithmetic: a sum of products of leaves, over axes that are scaled so
//! that every leaf but `linear` is a function of plain distance.

mod matrices;
#[cfg(test)]
pub mod naive;
mod products;
mod slopes;
mod strip;
mod swaps;

use std::f64::consts::TAU;
use std::ops::Range;

use faer::{Mat, MatRef};
pub use slopes::Slopes;
pub use strip::{STRIP, Scratch};
use tabmill_base::Result;

use crate::inputs::Inputs;
use crate::kernel::{self, Kernel, Shape};
use crate::real::Real;

/// Squares of embedded values, summed, must not overflow in single precision.
const FARTHEST: f64 = 1e15;

/// From here on it is `rbf`, and a logarithm near 1 would lose its digits.
const MOST_ALPHA: f64 = 1e8;

/// One row for each point and one column for each axis.
pub type Embedded<T> = Mat<T>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map {
    /// The value, or the column's mean for a gap.
    Value,
    /// Whether it is a gap.
    Gap,
    /// Its level's code. Any two levels are equally far apart.
    Level,
    /// Its place on a circle, whose centre is where gaps lie. The three follow each other.
    Cosine,
    Sine,
    /// The angle before it is wrapped. It adds no distance, and serves the period's gradient.
    Angle,
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub column: usize,
    pub map: Map,
    /// Radians for each unit of the column.
    pace: f64,
    centre: f64,
    /// What is subtracted from a value.
    origin: f64,
    factor: f64,
    /// The most that it adds to a squared distance.
    pub cap: f64,
    /// The place of its length scale among the free hyperparameters.
    slot: Option<usize>,
}

impl Axis {
    #[inline(always)]
    pub fn embed(&self, value: f64) -> f64 {
        let is_gap = value.is_nan();
        let plain = match self.map {
            Map::Value => (if is_gap { self.centre } else { value }) - self.origin,
            Map::Gap => is_gap.into(),
            Map::Level if is_gap => -1.0,
            Map::Level => value,
            _ if is_gap => 0.0,
            Map::Cosine => self.angle(value).cos(),
            Map::Sine => self.angle(value).sin(),
            Map::Angle => return self.angle(value),
        };
        (plain * self.factor).clamp(-FARTHEST, FARTHEST)
    }

    #[inline(always)]
    fn angle(&self, value: f64) -> f64 {
        ((value - self.origin) * self.pace).clamp(-FARTHEST, FARTHEST)
    }
}

#[derive(Clone, Debug)]
pub struct Leaf {
    pub shape: Shape,
    pub axes: Range<usize>,
    pub alpha: f64,
    /// The place of its period or alpha among the free hyperparameters.
    slot: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub variance: f64,
    pub leaves: Vec<usize>,
    /// The places of the free variances that it is multiplied by.
    slots: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Covariance {
    pub axes: Vec<Axis>,
    pub leaves: Vec<Leaf>,
    pub terms: Vec<Term>,
    /// The number of free hyperparameters.
    pub free: usize,
}

/// What gives a kernel's numbers their meaning.
#[derive(Clone, Debug)]
pub struct Space {
    pub inputs: Inputs,
    /// Whether `linear` sees standardised columns.
    pub is_normalized: bool,
}

impl Covariance {
    /// Of a settled kernel.
    pub fn new(kernel: &Kernel, space: &Space) -> Result<Self> {
        let mut own = Self::default();
        own.terms = own.add(kernel, space)?;
        Ok(own)
    }

    /// For a target divided by `unit`, which keeps the solvers' numbers near one.
    pub fn in_unit(mut self, unit: f64) -> Self {
        self.terms.iter_mut().for_each(|term| term.variance /= unit * unit);
        self
    }

    fn slots(&mut self, count: usize, is_fixed: bool) -> Option<usize> {
        let first = self.free;
        self.free += if is_fixed { 0 } else { count };
        (!is_fixed).then_some(first)
    }

    fn add(&mut self, kernel: &Kernel, space: &Space) -> Result<Vec<Term>> {
        let of = |leaves| Term { variance: 1.0, leaves, slots: Vec::new() };
        let mut terms = Vec::new();
        match kernel {
            Kernel::Leaf(leaf) => {
                terms.push(of(vec![self.leaves.len()]));
                self.add_leaf(leaf, space)?;
            }
            Kernel::Scale { kernel, variance, is_fixed } => {
                let slot = self.slots(1, *is_fixed);
                terms = self.add(kernel, space)?;
                for term in &mut terms {
                    term.variance *= variance;
                    term.slots.extend(slot);
                }
            }
            Kernel::Sum(all) => {
                for own in all {
                    terms.extend(self.add(own, space)?);
                }
            }
            Kernel::Product(all) => {
                terms.push(of(Vec::new()));
                for own in all {
                    let next = self.add(own, space)?;
                    let pairs =
                        terms.iter().flat_map(|left| next.iter().map(move |right| (left, right)));
                    let products = pairs.map(|(left, right)| Term {
                        variance: left.variance * right.variance,
                        leaves: [&left.leaves[..], &right.leaves].concat(),
                        slots: [&left.slots[..], &right.slots].concat(),
                    });
                    terms = products.collect();
                }
            }
        }
        Ok(terms)
    }

    fn add_leaf(&mut self, leaf: &kernel::Leaf, space: &Space) -> Result<()> {
        let start = self.axes.len();
        let lengths = &leaf.length_scales;
        let first = self.slots(lengths.len(), leaf.has_fixed_length || lengths.is_empty());
        for (place, column) in space.inputs.find(leaf.columns.as_deref())?.into_iter().enumerate() {
            let input = &space.inputs.all[column];
            let place = if lengths.len() > 1 { place } else { 0 };
            let (origin, length) = match leaf.shape {
                Shape::Linear if space.is_normalized => (input.centre, input.spread),
                Shape::Linear => (0.0, 1.0),
                _ => (input.centre, lengths.get(place).copied().unwrap_or(1.0)),
            };
            let mut push = |map, factor, cap| {
                let pace = TAU / leaf.extra;
                let centre = input.centre;
                let slot = first.map(|own| own + place);
                self.axes.push(Axis { column, map, pace, centre, origin, factor, cap, slot });
            };
            if input.has_levels() {
                // As if each level had a column of its own.
                let cap = if leaf.shape == Shape::Linear { 1.0 } else { 2.0 / (length * length) };
                push(Map::Level, 2.0 / length, cap.min(FARTHEST));
            } else if leaf.shape == Shape::Periodic {
                push(Map::Cosine, 1.0 / length, f64::INFINITY);
                push(Map::Sine, 1.0 / length, f64::INFINITY);
                push(Map::Angle, 1.0, 0.0);
            } else {
                push(Map::Value, 1.0 / length, f64::INFINITY);
                if input.has_gaps {
                    push(Map::Gap, input.spread / length, f64::INFINITY);
                }
            }
        }
        let slot = self.slots(1, leaf.has_fixed_extra || leaf.shape.extra().is_none());
        let axes = start..self.axes.len();
        self.leaves.push(Leaf { shape: leaf.shape, axes, alpha: leaf.extra.min(MOST_ALPHA), slot });
        Ok(())
    }

    pub fn embed<T: Real>(&self, points: MatRef<'_, f64>) -> Embedded<T> {
        Mat::from_fn(points.nrows(), self.axes.len(), |row, axis| {
            let axis = &self.axes[axis];
            T::of(axis.embed(points[(row, axis.column)]))
        })
    }

    /// How much the rounding of these points' places magnifies that of the kernel's values.
    pub fn reach(&self, points: MatRef<'_, f64>) -> f64 {
        let stationary = self.leaves.iter().filter(|leaf| leaf.shape != Shape::Linear);
        let axes = stationary
            .flat_map(|leaf| &self.axes[leaf.axes.clone()])
            .filter(|axis| axis.map == Map::Value);
        let places =
            axes.flat_map(|axis| points.col(axis.column).iter().map(|&own| axis.embed(own).abs()));
        // Half a unit in the last place, on a slope of about a half.
        (places.fold(0.0, f64::max) / 4.0).max(1.0)
    }

    /// About the nanoseconds that one value takes.
    pub fn cost(&self) -> usize {
        self.leaves.len() + self.axes.len() / 8 + 1
    }
}
