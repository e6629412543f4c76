//! A term that is being boosted, with the cell of each training row.

use tabmill_learn::FitInput;

use crate::constraints::sign;
use crate::term_model::{Axis, Term};

pub struct BinnedTerm {
    pub term: Term,
    pub cells: Vec<u16>,
    /// The monotone constraint of a main effect: 1, -1, or 0 for none.
    pub sign: f64,
}

impl BinnedTerm {
    pub fn new(axes: Vec<Axis>, input: FitInput<'_>) -> Self {
        let features = input.train.features;
        let sign = sign(input, axes[0].feature);
        let term = Term::new(Vec::new(), axes, input.target.outputs());
        Self {
            cells: term
                .locate(features, features.rows())
                .into_iter()
                .map(|location| location.cell as u16)
                .collect(),
            term,
            sign,
        }
    }

    pub fn size(&self) -> usize {
        self.term.row_counts.len()
    }
}

/// Writes to `sums` the total gradient and hessian in each of `size` cells.
pub fn histogram(
    cells: impl Iterator<Item = u16>,
    derivatives: &[[f64; 2]],
    size: usize,
    sums: &mut Vec<[f64; 2]>,
) {
    sums.clear();
    sums.resize(size, [0.0; 2]);
    for (cell, [gradient, hessian]) in cells.zip(derivatives) {
        let sum = &mut sums[usize::from(cell)];
        *sum = [sum[0] + gradient, sum[1] + hessian];
    }
}
