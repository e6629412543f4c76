//! A Cholesky factorisation that skips each unknown that is collinear with earlier ones.

use tabmill_base::{Context, Result};

/// A pivot below this fraction of its diagonal entry is only rounding error.
const MIN_PIVOT: f64 = 1e-11;

pub struct Cholesky {
    /// Each unknown that was kept, with its row of the factor up to the diagonal.
    rows: Vec<(usize, Vec<f64>)>,
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

impl Cholesky {
    /// Factorises the submatrix of `unknowns`. `lower` is the lower triangle, row by row.
    pub fn new(
        lower: &[Vec<f64>],
        unknowns: impl Iterator<Item = usize>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut factor = Self { rows: Vec::new() };
        for unknown in unknowns {
            context.check()?;
            let mut row = factor.forward(&lower[unknown]);
            let diagonal = lower[unknown][unknown];
            let pivot = diagonal - dot(&row, &row);
            if pivot > MIN_PIVOT * diagonal {
                row.push(pivot.sqrt());
                factor.rows.push((unknown, row));
            }
        }
        Ok(factor)
    }

    pub fn unknowns(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().map(|&(unknown, _)| unknown)
    }

    fn forward(&self, right_side: &[f64]) -> Vec<f64> {
        let mut solved = Vec::with_capacity(self.rows.len() + 1);
        for (unknown, row) in &self.rows {
            solved.push((right_side[*unknown] - dot(row, &solved)) / row[solved.len()]);
        }
        solved
    }

    /// Solves the system. The unknowns that were skipped are 0.
    pub fn solve(&self, right_side: &[f64]) -> Vec<f64> {
        let mut residual = self.forward(right_side);
        let mut solved = vec![0.0; right_side.len()];
        for (index, (unknown, row)) in self.rows.iter().enumerate().rev() {
            let value = residual[index] / row[index];
            residual[..index]
                .iter_mut()
                .zip(row)
                .for_each(|(residual, entry)| *residual -= value * entry);
            solved[*unknown] = value;
        }
        solved
    }

    /// The quadratic form of the inverse matrix: the variance of a `contrast` of the unknowns.
    pub fn variance(&self, contrast: &[f64]) -> f64 {
        let solved = self.forward(contrast);
        dot(&solved, &solved)
    }
}
