//! A process without its training rows: the function through its scores at made-up points.

use std::sync::Arc;

use faer::Mat;
use tabmill_base::{Error, Result};

use super::{BACKGROUND_ROWS, Process};
use crate::fit::Data;
use crate::machine::Machine;
use crate::made_up::Generator;
use crate::solver::ski::Grid;
use crate::solver::{Kind, Method, Solver};

/// With one for each row, a function that has little noise loses about a tenth of its accuracy.
const POINTS_PER_ROW: usize = 4;
const MAX_POINTS: usize = 2048;
/// The variance of what the function may miss, as a share of the kernel's. A class's score is not
/// quite a function that the kernel can give, and would swing between the points.
const SLACK_OF_VALUES: f64 = 1e-8;
const SLACK_OF_CLASSES: f64 = 1e-4;

impl Process {
    /// It keeps no variances, since those dip at the training rows and so tell where they are.
    pub fn distilled(self, data: &Data, machine: Machine<'_>) -> Result<Self> {
        let generator = Generator::new(&self.space.inputs, data, machine.context.simd);
        let points = Arc::new(generator.covering(POINTS_PER_ROW, MAX_POINTS, machine.context)?);
        let background = generator.typical(BACKGROUND_ROWS, machine.context)?;
        let scores = self.scores((*points).as_ref(), machine)?;
        let mut residuals = Mat::zeros(points.nrows(), self.outputs());
        for (row, scores) in scores.chunks(self.outputs()).enumerate() {
            let mut priors = vec![0.0; scores.len()];
            self.finish(&mut priors, |column| points[(row, column)]);
            for (output, stretch) in self.facts.stretches.iter().enumerate() {
                residuals[(row, output)] =
                    (scores[output] - priors[output]) / (self.facts.unit * stretch);
            }
        }

        let method = Method {
            kind: Kind::Cholesky,
            is_single: false,
            grid: Grid::default(),
            ..self.solver.method.clone()
        };
        let solver = Solver { method, sites: points.clone(), ..self.solver.clone() };
        let signal =
            solver.covariance.diagonal((*points).as_ref()).into_iter().fold(1e-290, f64::max);
        let slack = if data.has_classes { SLACK_OF_CLASSES } else { SLACK_OF_VALUES };
        let precisions = vec![1.0 / (slack * signal); points.nrows()];
        let factor = solver.factorise(&points, precisions, machine)?.ok_or_else(|| {
            Error::data("the made-up points cannot be solved with. Set gp.store_rows=true")
        })?;
        Ok(Self {
            weights: factor.solve(residuals, machine)?.solved.weights,
            sites: solver.covariance.embed((*points).as_ref()),
            solver,
            background,
            certainties: Vec::new(),
            ..self
        })
    }

    pub(super) fn is_distilled(&self) -> bool {
        self.certainties.is_empty()
    }
}
