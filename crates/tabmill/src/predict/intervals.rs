//! Prediction intervals for regression, and prediction sets for classification.

use tabmill_auto::Conformal;
use tabmill_base::math::exp;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::{Target, Task};
use tabmill_table::Features;

use crate::{Model, PredictOptions};

impl Model {
    /// The target, with any `threshold` in place of the model's own.
    pub(crate) fn target_with_threshold(&self, threshold: Option<f64>) -> Result<Target> {
        check_probability("the threshold", threshold)?;
        let mut target = self.manifest.target.clone();
        if threshold.is_some() && target.task != Task::Binary {
            return Err(Error::parameter(format!(
                "a threshold is for two classes, and this is a {} model. Leave it out",
                target.task
            )));
        }
        target.decision.threshold = threshold.or(target.decision.threshold);
        Ok(target)
    }

    /// Checks that the model can give the threshold, intervals and sets that the options ask for.
    /// Returns notes on what may make their coverage inexact.
    pub(crate) fn check_uncertainty_options(&self, options: &PredictOptions) -> Result<Vec<Note>> {
        let task = self.task();
        let task_error = |purpose: &str| {
            Err(Error::parameter(format!("{purpose}, and this is a {task} model. Leave it out")))
        };
        self.target_with_threshold(options.threshold)?;
        check_probability("the interval's level", options.interval)?;
        if options.interval.is_some() && task != Task::Regression {
            return task_error("intervals are for regression");
        }
        check_probability("the set's level", options.label_set)?;
        if options.label_set.is_some() && !task.has_classes() {
            return task_error("sets are for classification");
        }
        // A Gaussian process takes its intervals from its posterior, not from held-out errors.
        let conformal_level = options.interval.filter(|_| self.predictor.posterior().is_none());
        let Some(miss_probability) = conformal_level
            .map(|level| (1.0 - level) / 2.0)
            .or(options.label_set.map(|level| 1.0 - level))
        else {
            return Ok(Vec::new());
        };
        if options.rounds.is_some() {
            return Err(Error::parameter(
                "intervals and sets are calibrated for the model with all its rounds. Leave \
                 rounds out",
            ));
        }
        if self.routed().is_some() && self.conformal().is_err() {
            return Ok(Vec::new());
        }
        let conformal = self.conformal()?;
        let mut notes = Vec::new();
        if !conformal.resolves(miss_probability) {
            let message = format!(
                "the coverage was calibrated on only {}, which is too few for this level. Lower \
                 it, or train on more rows",
                count(conformal.rows, "held-out row")
            );
            notes.push(Note::new("uncertain_coverage", message));
        }
        notes.extend(
            self.manifest.validation.order_by.as_ref().filter(|_| self.routed().is_none()).map(
                |column| {
                    let message = format!(
                        "the coverage was calibrated on rows earlier in {}. It holds \
                for later rows only if their errors have the same distribution",
                        quoted(column)
                    );
                    Note::new("uncertain_coverage", message).with_column(column)
                },
            ),
        );
        Ok(notes)
    }

    fn conformal(&self) -> Result<&Conformal> {
        self.manifest.validation.conformal.as_ref().ok_or_else(|| {
            Error::parameter(
                "the model held out no rows, so its errors are not known. Train it with early \
                 stopping, cv or a validation table. If it was imported or distilled, use a model \
                 from fit instead",
            )
        })
    }

    /// The lower and upper end of the prediction interval at `level`, for each row and target.
    pub(crate) fn intervals(
        &self,
        features: &Features<'_>,
        responses: &[f64],
        level: f64,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        if self.predictor.posterior().is_some() {
            return self.posterior_intervals(features, level, context);
        }
        let log_scales = self.error_scale_model.as_ref().map(|model| {
            model.predict(features, features.rows(), &DeviceHandle::default(), context)
        });
        let factors: Option<Vec<f64>> =
            log_scales.transpose()?.map(|scales| scales.into_iter().map(exp).collect());
        let target = &self.manifest.target;
        let intervals = |conformal: &Conformal| {
            conformal.intervals(target, responses, factors.as_deref(), level)
        };
        // A forecaster of very few rows has intervals only for later ones.
        let mut ends = self.conformal().map_or(vec![f64::NAN; 2 * responses.len()], intervals);
        if let Some(routed) = self.routed() {
            routed.replace_intervals(&mut ends, features, target, responses, level, context)?;
        }
        if ends.iter().any(|end| end.is_nan()) {
            self.conformal()?;
        }
        Ok(ends)
    }

    pub(crate) fn label_sets(
        &self,
        features: &Features<'_>,
        responses: &[f64],
        level: f64,
    ) -> Result<Vec<bool>> {
        let classes = self.classes().len();
        let mut sets = self.conformal()?.sets(classes, responses, level);
        if let Some(routed) = self.routed() {
            routed.replace_sets(&mut sets, features, classes, responses, level);
        }
        Ok(sets)
    }
}

pub(super) fn check_probability(name: &str, value: Option<f64>) -> Result<()> {
    match value {
        Some(value) if !(value > 0.0 && value < 1.0) => Err(Error::parameter(format!(
            "{name} is {value}. Give a number between 0 and 1, such as 0.9"
        ))),
        _ => Ok(()),
    }
}
