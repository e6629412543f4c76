//! Distillation, for `store_rows=false`: a process that interpolates the fitted one's scores at
//! synthetic points, and so holds no training row.

use std::sync::Arc;

use faer::Mat;
use tabmill_base::{Error, Result};

use super::synthetic::PointGenerator;
use super::{BACKGROUND_ROWS, GaussianProcess};
use crate::backend::Backend;
use crate::data::TrainingData;
use crate::solver::ski::Grid;
use crate::solver::{Solver, SolverConfig, SolverKind};

/// With only one point for each row, a function with little noise loses about a tenth of its
/// accuracy.
const POINTS_PER_ROW: usize = 4;
const MAX_POINTS: usize = 2048;
/// The noise variance of the interpolation, as a fraction of the kernel's. A class's score is not
/// quite a function that the kernel can give, and would oscillate between the points with less.
const REGRESSION_NUGGET: f64 = 1e-8;
const CLASSIFICATION_NUGGET: f64 = 1e-4;

impl GaussianProcess {
    /// The result has no variances, since those dip at the training rows and would reveal them.
    pub fn distilled(self, data: &TrainingData, backend: Backend<'_>) -> Result<Self> {
        let generator = PointGenerator::new(&self.space.inputs, data, backend.context.simd);
        let points = Arc::new(generator.covering(POINTS_PER_ROW, MAX_POINTS, backend.context)?);
        let background = generator.representative(BACKGROUND_ROWS, backend.context)?;
        let scores = self.scores((*points).as_ref(), backend)?;
        let mut residuals = Mat::zeros(points.nrows(), self.outputs());
        for (row, scores) in scores.chunks(self.outputs()).enumerate() {
            let mut priors = vec![0.0; scores.len()];
            self.add_mean_and_rescale(&mut priors, |column| points[(row, column)]);
            for (output, output_scale) in self.metadata.output_scales.iter().enumerate() {
                residuals[(row, output)] =
                    (scores[output] - priors[output]) / (self.metadata.target_scale * output_scale);
            }
        }

        let config = SolverConfig {
            kind: SolverKind::Cholesky,
            is_float32: false,
            grid: Grid::default(),
            ..self.solver.config.clone()
        };
        let solver = Solver { config, sites: points.clone(), ..self.solver.clone() };
        let signal_variance =
            solver.covariance.diagonal((*points).as_ref()).into_iter().fold(1e-290, f64::max);
        let nugget = if data.is_classification { CLASSIFICATION_NUGGET } else { REGRESSION_NUGGET };
        let precisions = vec![1.0 / (nugget * signal_variance); points.nrows()];
        let factor = solver.factorise(&points, precisions, backend)?.ok_or_else(|| {
            Error::data("the kernel matrix of the synthetic points cannot be solved. Set gp.store_rows=true")
        })?;
        Ok(Self {
            weights: factor.solve(residuals, backend)?.solved.weights,
            sites: solver.covariance.embed((*points).as_ref()),
            solver,
            background,
            covariance_caches: Vec::new(),
            ..self
        })
    }

    pub(super) fn is_distilled(&self) -> bool {
        self.covariance_caches.is_empty()
    }
}
