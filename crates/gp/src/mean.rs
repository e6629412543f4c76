//! The prior mean function: a linear combination of a few basis functions of the features.

use faer::{Mat, MatRef};

use crate::inputs::{Inputs, select_rows};
use crate::linalg::pivoted_cholesky;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mean {
    Zero,
    Constant,
    /// A constant, and a slope for each column of numbers or dates.
    Linear,
}

impl Mean {
    pub fn from_name(name: &str) -> Self {
        match name {
            "constant" => Self::Constant,
            "linear" => Self::Linear,
            _ => Self::Zero,
        }
    }

    pub fn basis_size(self, inputs: &Inputs) -> usize {
        match self {
            Self::Zero => 0,
            Self::Constant => 1,
            Self::Linear => 1 + inputs.features.len(),
        }
    }

    /// Evaluates basis function `index` at the point whose features `value` gives.
    #[inline]
    pub fn basis_function(inputs: &Inputs, index: usize, value: impl Fn(usize) -> f64) -> f64 {
        match index.checked_sub(1) {
            None => 1.0,
            Some(column) if inputs.features[column].is_categorical() => 0.0,
            Some(column) => inputs.features[column].standardise(value(column)),
        }
    }

    /// Returns the design matrix, with a row for each point and a column for each basis function.
    pub fn basis(self, inputs: &Inputs, points: MatRef<'_, f64>) -> Mat<f64> {
        Mat::from_fn(points.nrows(), self.basis_size(inputs), |row, index| {
            Self::basis_function(inputs, index, |column| points[(row, column)])
        })
    }
}

/// Solves small normal equations. A column that is collinear with the others gets a zero
/// coefficient.
pub fn least_squares(gram: MatRef<'_, f64>, rhs: MatRef<'_, f64>) -> Mat<f64> {
    use faer::linalg::triangular_solve::{
        solve_lower_triangular_in_place, solve_upper_triangular_in_place,
    };
    let largest = (0..gram.nrows()).map(|row| gram[(row, row)]).fold(0.0, f64::max);
    let (pivots, factor) = pivoted_cholesky(gram.to_owned().as_mut(), 1e-11 * largest);
    let diagonal_block = select_rows(factor.as_ref(), &pivots);
    let mut solution = select_rows(rhs, &pivots);
    solve_lower_triangular_in_place(diagonal_block.as_ref(), solution.as_mut(), faer::Par::Seq);
    solve_upper_triangular_in_place(diagonal_block.transpose(), solution.as_mut(), faer::Par::Seq);
    let mut weights = Mat::zeros(rhs.nrows(), rhs.ncols());
    pivots
        .iter()
        .enumerate()
        .for_each(|(index, &row)| weights.row_mut(row).copy_from(solution.row(index)));
    weights
}
