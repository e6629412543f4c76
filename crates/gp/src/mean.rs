//! The prior mean: a weighted sum of a few plain functions of the features.

use faer::{Mat, MatRef};

use crate::inputs::{Inputs, select};
use crate::linear::pivoted_cholesky;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mean {
    Zero,
    Constant,
    /// A constant, and a slope for each column of numbers or dates.
    Linear,
}

impl Mean {
    pub fn named(name: &str) -> Self {
        match name {
            "constant" => Self::Constant,
            "linear" => Self::Linear,
            _ => Self::Zero,
        }
    }

    pub fn width(self, inputs: &Inputs) -> usize {
        match self {
            Self::Zero => 0,
            Self::Constant => 1,
            Self::Linear => 1 + inputs.all.len(),
        }
    }

    /// The function at `place`, for a point whose features `value` gives.
    #[inline]
    pub fn function(inputs: &Inputs, place: usize, value: impl Fn(usize) -> f64) -> f64 {
        match place.checked_sub(1) {
            None => 1.0,
            Some(column) if inputs.all[column].has_levels() => 0.0,
            Some(column) => inputs.all[column].standard(value(column)),
        }
    }

    /// A row for each point and a column for each function.
    pub fn basis(self, inputs: &Inputs, points: MatRef<'_, f64>) -> Mat<f64> {
        Mat::from_fn(points.nrows(), self.width(inputs), |row, place| {
            Self::function(inputs, place, |column| points[(row, column)])
        })
    }
}

/// Solves small normal equations. A function that the others can stand for gets no weight.
pub fn least_squares(gram: MatRef<'_, f64>, sides: MatRef<'_, f64>) -> Mat<f64> {
    use faer::linalg::triangular_solve::{
        solve_lower_triangular_in_place, solve_upper_triangular_in_place,
    };
    let largest = (0..gram.nrows()).map(|own| gram[(own, own)]).fold(0.0, f64::max);
    let (pivots, factor) = pivoted_cholesky(gram.to_owned().as_mut(), 1e-11 * largest);
    let corner = select(factor.as_ref(), &pivots);
    let mut kept = select(sides, &pivots);
    solve_lower_triangular_in_place(corner.as_ref(), kept.as_mut(), faer::Par::Seq);
    solve_upper_triangular_in_place(corner.transpose(), kept.as_mut(), faer::Par::Seq);
    let mut weights = Mat::zeros(sides.nrows(), sides.ncols());
    pivots
        .iter()
        .enumerate()
        .for_each(|(place, &row)| weights.row_mut(row).copy_from(kept.row(place)));
    weights
}
