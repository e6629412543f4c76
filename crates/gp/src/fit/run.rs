//! One fit from start to end: optimise the hyperparameters, condition on the rows, and check.

use tabmill_base::text::count;
use tabmill_base::{Error, Note, Progress, Result};

use super::optimizer::Optimizer;
use super::{Hyperparameters, Inference, Job};
use crate::solver::SolverKind;

impl Job<'_> {
    /// Optimises the hyperparameters, from `warm_start` if given, and then conditions on the rows.
    pub fn run(
        &self,
        warm_start: Option<&Hyperparameters>,
        notes: &mut Vec<Note>,
    ) -> Result<(Hyperparameters, Inference)> {
        let initial = self.initial_hyperparameters()?;
        let optimizer = Optimizer::new(self, &initial);
        let mut hyperparameters = warm_start.unwrap_or(&initial).clone();
        if warm_start.is_none() && optimizer.has_free_parameters() {
            hyperparameters = optimizer.optimise_on_subsample(hyperparameters)?;
        }
        let mut setup = self.setup(&hyperparameters)?;
        if optimizer.has_free_parameters() {
            let hit_max_iter;
            (hyperparameters, hit_max_iter) = optimizer.optimise(&setup, &hyperparameters)?;
            if hit_max_iter {
                let steps = count(self.learner.parameters.max_iter, "step");
                notes.push(Note::new(
                    "round_limit",
                    format!("the likelihood was still increasing after {steps}. Raise max_iter"),
                ));
            }
            if setup.config.kind == SolverKind::Ski {
                setup = self.setup(&hyperparameters)?;
            }
        }
        if optimizer.has_free_parameters() && self.is_past_deadline() {
            notes.push(Note::new("time_limit", "the time limit cut the search for a kernel short"));
        }
        self.backend.context.report(Progress::Stage("solving"));
        let mut inference = self.infer(&setup, &hyperparameters, false)?.ok_or_else(|| {
            Error::data(
                "the kernel matrix cannot be solved: its values or its distances are too large. \
                 Rescale the columns, or give hyperparameters in their units",
            )
        })?;
        if self.data.is_classification && self.space.is_normalized && !self.is_past_deadline() {
            self.apply_variational_correction(&mut inference)?;
        }
        notes.extend(self.check_numerics(&hyperparameters, &inference));
        notes.extend(self.check_inducing_points(&hyperparameters, &inference)?);
        Ok((hyperparameters, inference))
    }
}
