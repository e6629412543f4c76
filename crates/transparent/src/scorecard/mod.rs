//! Scorecards: a logistic regression on each bin's weight of evidence, rounded to whole points.

mod bins;

use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::Domain::{AtLeast, Boolean, Fraction, Integer};
use tabmill_learn::{FitInput, FitResult, Learner, Points, Task, TermKind, ValidationPolicy};

use crate::linear::{Design, solve};
use crate::memory;
use crate::term_model::{Term, TermModel};
use crate::validation::{self, Validation};

/// The precision of the normal prior on each column's coefficient. The coefficients would all be 1
/// if the columns were independent.
const PRIOR_PRECISION: f64 = 2.0;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The points of a row that has the base odds.
        base_points: usize = 600, Integer(0, 1_000_000);
        /// The odds against the positive class at the base points.
        base_odds: f64 = 50.0, AtLeast(0.001);
        /// The increase in points that doubles the odds against the positive class.
        points_to_double: usize = 20, Integer(1, 1_000_000);
        /// The maximum number of bins of a column, besides the one for missing values.
        max_bins: usize = 8, Integer(2, 64);
        /// The minimum fraction of the rows in one of those bins. A column keeps a smaller bin if
        /// it is highly significant, and the column would otherwise be lost.
        min_bin_share: f64 = 0.03, Fraction;
        /// The maximum number of columns on the card. Those with the highest information value are
        /// tried.
        max_columns: usize = 50, Integer(1, 2000);
        /// Whether further fits are made to give a held-out score.
        held_out_score: bool = true, Boolean;
    }
}

impl Parameters {
    fn fit_card(&self, input: FitInput<'_>, context: &Context<'_>) -> Result<TermModel> {
        let mut design = Design::new(TermKind::Points, input);
        let mut candidates = context
            .map(input.schema.features().enumerate(), |(feature, column), _| {
                bins::bin_feature(self, input, feature, column)
            })?;
        candidates.sort_by(|a, b| b.information_value.total_cmp(&a.information_value));
        let informative =
            candidates.into_iter().filter(|candidate| candidate.information_value > 0.0);
        for candidate in informative.take(self.max_columns) {
            design.add_scaled(candidate.term, input.train.features);
        }
        let coefficients = solve(
            &design,
            PRIOR_PRECISION * design.likelihood.total_weight() / design.likelihood.rows as f64,
            context,
        )?
        .coefficients;

        let scale = Points::new(
            self.base_points as f64,
            self.base_odds,
            self.points_to_double as f64,
            1 - input.target.positive_class(),
        );
        let mut terms =
            vec![Term::intercept(&[scale.score_at_zero()
                + scale.nearest_points(coefficients[0]) * scale.score_per_point()])];
        for (mut term, coefficient) in design.terms.into_iter().zip(coefficients).skip(1) {
            term.values.iter_mut().for_each(|value| {
                *value = (coefficient * *value / scale.score_per_point()).round()
                    * scale.score_per_point()
                    + 0.0
            });
            terms.extend((!term.is_zero()).then_some(term));
        }
        let mut model = TermModel::new(TermKind::Points, terms);
        model.points = Some(scale);
        Ok(model)
    }
}

impl Learner for Parameters {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        let task = input.target.task;
        let features = input.train.features;
        if task != Task::Binary {
            return Err(Error::parameter(format!(
                "a scorecard is for two classes, and the task is {task}. Choose additive or glm"
            )));
        }
        memory::check_budget(
            "scorecard",
            input,
            8 * features.len() * (12 + features.width().min(self.max_columns)),
        )
    }

    fn validation_policy(&self, input: FitInput<'_>) -> ValidationPolicy {
        validation::policy(input, self.held_out_score)
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let validation = Validation::new(input);
        let mut models = validation.fit_each(|fold| self.fit_card(fold, context))?;
        let scores = validation.scores(&models, context)?;
        let remark = validation.refit_remark(false);
        validation.finish(models.pop().expect("one is of all rows"), scores, &remark, self, context)
    }
}
