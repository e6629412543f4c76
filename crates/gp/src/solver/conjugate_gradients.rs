//! Preconditioned conjugate gradients on many right-hand sides at once.

use faer::{Mat, MatRef};
use tabmill_base::Result;

use super::column_dots;

pub type LinearMap<'a> = &'a dyn Fn(MatRef<'_, f64>) -> Result<Mat<f64>>;

/// The progress of one right-hand side b.
#[derive(Clone, Default)]
pub struct CgState {
    /// rᵀ M⁻¹ r at the start, for the residual r and the preconditioner M.
    pub initial_residual: f64,
    /// rᵀ M⁻¹ r now. If M never exceeds the matrix, it bounds the error of `quadratic_form`.
    pub residual: f64,
    /// bᵀx, which rises towards its limit with each step.
    pub quadratic_form: f64,
    /// The coefficients of each step: its length α, and the weight β of its direction in the next.
    steps: Vec<[f64; 2]>,
}

pub struct CgResult {
    pub solutions: Mat<f64>,
    pub residuals: Mat<f64>,
    pub states: Vec<CgState>,
}

/// Iterates until each column's residual is at most its `tolerance`, or for `max_iter` steps.
pub fn solve(
    matrix: LinearMap<'_>,
    precondition: LinearMap<'_>,
    mut residuals: Mat<f64>,
    tolerance: &dyn Fn(usize, &CgState) -> f64,
    max_iter: usize,
) -> Result<CgResult> {
    let (size, count) = residuals.shape();
    let mut solutions = Mat::zeros(size, count);
    let mut directions = precondition(residuals.as_ref())?;
    let initial_state =
        |residual| CgState { initial_residual: residual, residual, ..CgState::default() };
    let mut states: Vec<_> = column_dots(residuals.as_ref(), directions.as_ref())
        .into_iter()
        .map(initial_state)
        .collect();
    let mut active: Vec<usize> = (0..count).collect();
    for _ in 0..max_iter {
        active.retain(|&column| states[column].residual > tolerance(column, &states[column]));
        if active.is_empty() {
            break;
        }
        let active_columns = |full: &Mat<f64>| {
            Mat::from_fn(size, active.len(), |row, index| full[(row, active[index])])
        };
        let steps = active_columns(&directions);
        let images = matrix(steps.as_ref())?;
        let alphas: Vec<f64> = (active.iter().zip(column_dots(steps.as_ref(), images.as_ref())))
            .map(|(&column, curvature)| states[column].residual / curvature)
            .collect();
        for (index, (&column, &alpha)) in active.iter().zip(&alphas).enumerate() {
            add_scaled(solutions.col_as_slice_mut(column), steps.col_as_slice(index), alpha);
            add_scaled(residuals.col_as_slice_mut(column), images.col_as_slice(index), -alpha);
        }
        drop(images);
        let remaining = active_columns(&residuals);
        let preconditioned = precondition(remaining.as_ref())?;
        for (index, residual) in
            column_dots(remaining.as_ref(), preconditioned.as_ref()).into_iter().enumerate()
        {
            let state = &mut states[active[index]];
            let direction = directions.col_as_slice_mut(active[index]);
            let beta = residual / state.residual;
            direction.copy_from_slice(preconditioned.col_as_slice(index));
            add_scaled(direction, steps.col_as_slice(index), beta);
            state.steps.push([alphas[index], beta]);
            state.quadratic_form += alphas[index] * state.residual;
            state.residual = residual;
        }
    }
    Ok(CgResult { solutions, residuals, states })
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

impl CgState {
    /// Estimates bᵀ log(A) b by Lanczos quadrature, for the preconditioned matrix A and vector b.
    ///
    /// The steps give a tridiagonal T, of whose logarithm the first entry is wanted. As
    /// log x = ∫ 1/(1+t) - 1/(x+t) dt, that is an integral of a continued fraction, which the
    /// trapezoid rule in log t gives to rounding.
    pub fn log_quadrature(&self) -> f64 {
        const STEP: f64 = 0.5;
        let first_entry_of_inverse = |shift: f64| {
            (0..self.steps.len()).rev().fold(0.0, |inner, index| {
                let [alpha, beta] = self.steps[index];
                let before = index
                    .checked_sub(1)
                    .map_or(0.0, |previous| self.steps[previous][1] / self.steps[previous][0]);
                1.0 / (shift + 1.0 / alpha + before - beta / (alpha * alpha) * inner)
            })
        };
        if self.steps.is_empty() {
            return 0.0;
        }
        let shifts = (-80..140).map(|index| (f64::from(index) * STEP).exp());
        let sum: f64 =
            shifts.map(|shift| shift * (1.0 / (1.0 + shift) - first_entry_of_inverse(shift))).sum();
        self.initial_residual * STEP * sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::scaled_rows;

    #[test]
    fn a_diagonal_system_gives_its_solution_and_its_log_determinant() {
        let diagonal = [1.0, 2.5, 40.0, 700.0, 1e4];
        let matrix: LinearMap<'_> = &|values| Ok(scaled_rows(values, &diagonal));
        let rhs = Mat::from_fn(5, 2, |_, column| column as f64);
        let run = solve(matrix, &|values| Ok(values.to_owned()), rhs, &|_, _| 1e-24, 50).unwrap();
        for (row, value) in diagonal.iter().enumerate() {
            assert!((run.solutions[(row, 1)] * value - 1.0).abs() < 1e-10);
            assert_eq!(run.solutions[(row, 0)], 0.0);
        }
        let expected: f64 = diagonal.iter().map(|value| value.ln()).sum();
        assert!((run.states[1].log_quadrature() - expected).abs() < 1e-8);
    }
}
