//! A term that is being boosted, with each training row's cell.

use tabmill_learn::Training;

use crate::linear::sign;
use crate::sheet::{Axis, Term};

pub struct Grid {
    pub term: Term,
    pub cells: Vec<u16>,
    /// Of a curve: the way that it must go, or 0.
    pub sign: f64,
}

impl Grid {
    pub fn new(axes: Vec<Axis>, training: Training<'_>) -> Self {
        let features = training.examples.features;
        let sign = sign(training, axes[0].feature);
        let term = Term::new(Vec::new(), axes, training.target.outputs());
        Self {
            cells: term
                .locate(features, features.rows())
                .into_iter()
                .map(|own| own.0 as u16)
                .collect(),
            term,
            sign,
        }
    }

    pub fn size(&self) -> usize {
        self.term.rows.len()
    }
}

/// Writes the sums of the `slopes` in each of so many `cells`.
pub fn histogram(
    cells: impl Iterator<Item = u16>,
    slopes: &[[f64; 2]],
    size: usize,
    sums: &mut Vec<[f64; 2]>,
) {
    sums.clear();
    sums.resize(size, [0.0; 2]);
    for (cell, own) in cells.zip(slopes) {
        let sum = &mut sums[usize::from(cell)];
        *sum = [sum[0] + own[0], sum[1] + own[1]];
    }
}
