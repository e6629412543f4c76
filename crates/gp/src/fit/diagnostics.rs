//! Notes that tell the user when an approximation or the arithmetic has limited a fit.

use tabmill_base::{Note, Result};

use super::{Hyperparameters, Inference, Job};
use crate::data::sample_rows;
use crate::solver::SolverKind;

/// A grid whose error is above this fraction of the noise gets a note.
const COARSE_GRID_ERROR: f64 = 0.02;
/// The number of rows at which the inducing points are checked.
const CHECKED_ROWS: usize = 192;

impl Job<'_> {
    /// Warns of too few inducing points. The exact posterior variance at a training row is always
    /// below that row's noise, so any excess is due to the approximation.
    pub(super) fn check_inducing_points(
        &self,
        hyperparameters: &Hyperparameters,
        inference: &Inference,
    ) -> Result<Option<Note>> {
        let Inference { solver, target_scale, jitter, covariance_caches, .. } = inference;
        let data = self.data;
        if solver.config.kind != SolverKind::Sparse || data.is_classification {
            return Ok(None);
        }
        let points =
            data.select(&sample_rows(data.rows(), CHECKED_ROWS, solver.config.seed)).points;
        let prior: f64 = solver.covariance.diagonal((*points).as_ref()).iter().sum();
        let explained = covariance_caches[0]
            .explained_covariance((*points).as_ref(), false, self.backend)?
            .sum();
        let noise = hyperparameters.noise * data.rows() as f64 / data.total_weight() + jitter;
        let ratio =
            (prior - explained) / points.nrows() as f64 * target_scale * target_scale / noise;
        let message = format!(
            "the variance that the inducing points do not explain is {ratio:.1} times the noise \
             variance, so standard deviations are too large and means too smooth. Raise \
             n_inducing"
        );
        Ok((ratio > 1.0).then(|| Note::new("few_inducing_points", message)))
    }

    /// Warns of a fallback to `f64`, of jitter, of a failure to converge and of a coarse grid.
    pub(super) fn check_numerics(
        &self,
        hyperparameters: &Hyperparameters,
        inference: &Inference,
    ) -> Vec<Note> {
        let Inference { solver, target_scale, jitter, .. } = inference;
        let mut notes = Vec::new();
        if self.plan.config.is_float32 && !solver.config.is_float32 {
            let message = "float32 is too coarse for so little noise, so the host used float64";
            notes.push(Note::new("float64_used", message));
        }
        if *jitter > 0.0 {
            let message = format!(
                "the noise is too small for numerical stability, so a jitter of {jitter:.1e} was \
                 added to its variance. Give at least that much noise"
            );
            notes.push(Note::new("jitter", message));
        }
        if !inference.is_converged {
            let message = match self.data.is_classification {
                true => {
                    "Newton's method did not converge, so the probabilities are inexact. Give the \
                     kernel a smaller variance"
                }
                false => {
                    "conjugate gradients did not converge, so the predicted means are inexact. \
                     Raise max_cg_iter or preconditioner_rank"
                }
            };
            notes.push(Note::new("not_converged", message));
        }
        let error = solver.config.grid.error(
            &solver.covariance,
            &self.space.inputs,
            self.backend.context.simd,
        );
        let ratio = error * target_scale * target_scale / (hyperparameters.noise + jitter);
        if ratio > COARSE_GRID_ERROR {
            let message = format!(
                "the grid is coarse for this kernel: its error is {ratio:.2} times the noise's variance. \
                 Raise grid_size, or choose the solver cg"
            );
            notes.push(Note::new("coarse_grid", message));
        }
        notes
    }
}
