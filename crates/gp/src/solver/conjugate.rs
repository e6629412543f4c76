//! Preconditioned conjugate gradients on many right-hand sides at once.

use faer::{Mat, MatRef};
use tabmill_base::Result;

use super::paired;

pub type Linear<'a> = &'a dyn Fn(MatRef<'_, f64>) -> Result<Mat<f64>>;

/// One right-hand side on its way.
#[derive(Clone, Default)]
pub struct Course {
    /// rᵀ M⁻¹ r, for the residual r and the preconditioner M, at the start and now. If M is never
    /// above the matrix, it bounds what bᵀx has still to gain.
    pub first: f64,
    pub left: f64,
    /// What bᵀx has gained.
    pub gained: f64,
    /// The length of each step, and the share of its direction that the next one keeps.
    steps: Vec<[f64; 2]>,
}

pub struct Run {
    pub solutions: Mat<f64>,
    pub residuals: Mat<f64>,
    pub courses: Vec<Course>,
}

/// Solves until each side's `left` is at most its `goal`, or for `most_steps`.
pub fn solve(
    [matrix, precondition]: [Linear<'_>; 2],
    mut residuals: Mat<f64>,
    goal: &dyn Fn(usize, &Course) -> f64,
    most_steps: usize,
) -> Result<Run> {
    let (size, count) = residuals.shape();
    let mut solutions = Mat::zeros(size, count);
    let mut directions = precondition(residuals.as_ref())?;
    let start = |first| Course { first, left: first, ..Course::default() };
    let mut courses: Vec<_> =
        paired(residuals.as_ref(), directions.as_ref()).into_iter().map(start).collect();
    let mut open: Vec<usize> = (0..count).collect();
    for _ in 0..most_steps {
        open.retain(|&own| courses[own].left > goal(own, &courses[own]));
        if open.is_empty() {
            break;
        }
        let of_open =
            |all: &Mat<f64>| Mat::from_fn(size, open.len(), |row, own| all[(row, open[own])]);
        let steps = of_open(&directions);
        let images = matrix(steps.as_ref())?;
        let lengths: Vec<f64> = (open.iter().zip(paired(steps.as_ref(), images.as_ref())))
            .map(|(&own, curvature)| courses[own].left / curvature)
            .collect();
        for (place, (&own, &length)) in open.iter().zip(&lengths).enumerate() {
            add_scaled(solutions.col_as_slice_mut(own), steps.col_as_slice(place), length);
            add_scaled(residuals.col_as_slice_mut(own), images.col_as_slice(place), -length);
        }
        drop(images);
        let remaining = of_open(&residuals);
        let fresh = precondition(remaining.as_ref())?;
        for (place, left) in paired(remaining.as_ref(), fresh.as_ref()).into_iter().enumerate() {
            let course = &mut courses[open[place]];
            let direction = directions.col_as_slice_mut(open[place]);
            let kept = left / course.left;
            direction.copy_from_slice(fresh.col_as_slice(place));
            add_scaled(direction, steps.col_as_slice(place), kept);
            course.steps.push([lengths[place], kept]);
            (course.gained, course.left) = (course.gained + lengths[place] * course.left, left);
        }
    }
    Ok(Run { solutions, residuals, courses })
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

impl Course {
    /// The Lanczos quadrature of bᵀ log(matrix) b, for the preconditioned matrix and side.
    ///
    /// The steps give a tridiagonal T, of whose logarithm the first entry is wanted. As
    /// log x = ∫ 1/(1+t) - 1/(x+t) dt, that is an integral of a continued fraction, which the
    /// trapezoid rule in log t gives to rounding.
    pub fn log_quadrature(&self) -> f64 {
        const STEP: f64 = 0.5;
        let corner_of_inverse = |shift: f64| {
            (0..self.steps.len()).rev().fold(0.0, |inner, place| {
                let [length, kept] = self.steps[place];
                let before =
                    place.checked_sub(1).map_or(0.0, |own| self.steps[own][1] / self.steps[own][0]);
                1.0 / (shift + 1.0 / length + before - kept / (length * length) * inner)
            })
        };
        if self.steps.is_empty() {
            return 0.0;
        }
        let shifts = (-80..140).map(|own| (f64::from(own) * STEP).exp());
        let sum: f64 =
            shifts.map(|shift| shift * (1.0 / (1.0 + shift) - corner_of_inverse(shift))).sum();
        self.first * STEP * sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linear::scaled_rows;

    #[test]
    fn a_diagonal_system_gives_its_solution_and_its_log_determinant() {
        let diagonal = [1.0, 2.5, 40.0, 700.0, 1e4];
        let matrix: Linear<'_> = &|own| Ok(scaled_rows(own, &diagonal));
        let sides = Mat::from_fn(5, 2, |_, side| side as f64);
        let run = solve([matrix, &|own| Ok(own.to_owned())], sides, &|_, _| 1e-24, 50).unwrap();
        for (row, value) in diagonal.iter().enumerate() {
            assert!((run.solutions[(row, 1)] * value - 1.0).abs() < 1e-10);
            assert_eq!(run.solutions[(row, 0)], 0.0);
        }
        let truth: f64 = diagonal.iter().map(|own| own.ln()).sum();
        assert!((run.courses[1].log_quadrature() - truth).abs() < 1e-8);
    }
}
