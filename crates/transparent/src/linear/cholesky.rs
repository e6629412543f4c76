//! A Cholesky factor that leaves out each unknown which the earlier ones determine.

use tabmill_base::{Context, Result};

/// Of an unknown's own diagonal. Less is rounding.
const LEAST_PIVOT: f64 = 1e-11;

pub struct Factor {
    /// The unknowns that it solves for, each with its line up to the diagonal.
    lines: Vec<(usize, Vec<f64>)>,
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

impl Factor {
    /// `lower` has each line of a symmetric matrix up to the diagonal.
    pub fn new(
        lower: &[Vec<f64>],
        unknowns: impl Iterator<Item = usize>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut factor = Self { lines: Vec::new() };
        for unknown in unknowns {
            context.check()?;
            let mut line = factor.forward(&lower[unknown]);
            let diagonal = lower[unknown][unknown];
            let pivot = diagonal - dot(&line, &line);
            if pivot > LEAST_PIVOT * diagonal {
                line.push(pivot.sqrt());
                factor.lines.push((unknown, line));
            }
        }
        Ok(factor)
    }

    pub fn unknowns(&self) -> impl Iterator<Item = usize> {
        self.lines.iter().map(|own| own.0)
    }

    fn forward(&self, right: &[f64]) -> Vec<f64> {
        let mut solved = Vec::with_capacity(self.lines.len() + 1);
        for (unknown, line) in &self.lines {
            solved.push((right[*unknown] - dot(line, &solved)) / line[solved.len()]);
        }
        solved
    }

    /// With 0 for what was left out.
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let mut rest = self.forward(right);
        let mut solved = vec![0.0; right.len()];
        for (place, (unknown, line)) in self.lines.iter().enumerate().rev() {
            let own = rest[place] / line[place];
            rest[..place].iter_mut().zip(line).for_each(|(rest, entry)| *rest -= own * entry);
            solved[*unknown] = own;
        }
        solved
    }

    /// The quadratic form of the inverse.
    pub fn variance(&self, mixture: &[f64]) -> f64 {
        let solved = self.forward(mixture);
        dot(&solved, &solved)
    }
}
