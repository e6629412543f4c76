//! How sure a prediction is: intervals for numbers, and sets for classes.

use tabmill_auto::Conformal;
use tabmill_base::math::exp;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::Seat;
use tabmill_learn::Task;
use tabmill_table::Features;

use crate::{Model, PredictOptions};

impl Model {
    /// Fails unless it can give the threshold, intervals and sets that are asked for. Returns what limits them.
    pub(crate) fn check_ranges(&self, options: &PredictOptions) -> Result<Vec<Note>> {
        let task = self.task();
        let asked = [
            (
                "the threshold",
                options.threshold,
                task == Task::Binary,
                "a threshold is for two classes",
            ),
            (
                "the interval's level",
                options.interval,
                task == Task::Regression,
                "intervals are for regression",
            ),
            ("the set's level", options.label_set, task.has_classes(), "sets are for classes"),
        ];
        for (name, value, suits, purpose) in asked {
            match value {
                Some(own) if !(own > 0.0 && own < 1.0) => {
                    return Err(Error::parameter(format!(
                        "{name} is {own}. Give a number between 0 and 1, such as 0.9"
                    )));
                }
                Some(_) if !suits => {
                    return Err(Error::parameter(format!(
                        "{purpose}, and this is a {task} model. Leave it out"
                    )));
                }
                _ => {}
            }
        }
        let of_interval = options.interval.filter(|_| self.predictor.posterior().is_none());
        let Some(chance) = of_interval
            .map(|level| (1.0 - level) / 2.0)
            .or(options.label_set.map(|level| 1.0 - level))
        else {
            return Ok(Vec::new());
        };
        if options.rounds.is_some() {
            return Err(Error::parameter(
                "the errors were measured after all rounds. Leave rounds out",
            ));
        }
        let conformal = self.conformal()?;
        let mut notes = Vec::new();
        if !conformal.resolves(chance) {
            let message = format!(
                "the errors are known on only {}, which is too few for this level. Lower it, or train on more",
                count(conformal.rows, "held-out row")
            );
            notes.push(Note::new("uncertain_coverage", message));
        }
        notes.extend(self.manifest.evidence.order_by.as_ref().map(|own| {
            let message = format!("the errors were measured on rows earlier in {}. Later ones are covered as often only if they are alike", quoted(own));
            Note::new("uncertain_coverage", message).about(own)
        }));
        Ok(notes)
    }

    fn conformal(&self) -> Result<&Conformal> {
        self.manifest.evidence.conformal.as_ref().ok_or_else(|| {
            Error::parameter("the model held out no rows, so its errors are not known. Train it with early stopping, cv or a validation table")
        })
    }

    /// For each row and target, the two ends between which a new observation lies with the chance `level`.
    pub(crate) fn intervals(
        &self,
        (features, responses): (&Features<'_>, &[f64]),
        level: f64,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        if self.predictor.posterior().is_some() {
            return self.posterior_intervals(features, level, context);
        }
        let sizes = self
            .sizer
            .as_ref()
            .map(|own| own.predict(features, features.rows(), &Seat::default(), context));
        let factors: Option<Vec<f64>> =
            sizes.transpose()?.map(|all| all.into_iter().map(exp).collect());
        Ok(self.conformal()?.intervals(&self.manifest.target, responses, factors.as_deref(), level))
    }

    pub(crate) fn label_sets(&self, responses: &[f64], level: f64) -> Result<Vec<bool>> {
        Ok(self.conformal()?.sets(self.classes().len(), responses, level))
    }
}
