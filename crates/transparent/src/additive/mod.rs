//! Generalised additive models with pairwise interactions (Lou et al. 2012 and 2013).
//!
//! Each fold is a [`bag`], which boosts the same terms in small [`steps`]. The [`booster`] fits the
//! main effects first and then the best [`pairs`], and the model is the mean of the bags.

mod bag;
mod binned_term;
mod booster;
mod pairs;
mod standard_errors;
mod steps;

use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::Domain::{Fraction, Integer, NonNegative};
use tabmill_learn::{FitInput, FitResult, Learner, ValidationPolicy, complement_rows};

use self::booster::BoostResult;
use crate::memory;
use crate::validation::Validation;

/// With fewer rows, none are held out for early stopping.
const MIN_ROWS_FOR_BAGS: usize = 20;
const MAX_ROWS_FOR_MANY_BAGS: usize = 50_000;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The factor by which each boosting step is shrunk.
        learning_rate: f64 = 0.08, Fraction;
        /// The maximum number of bins of a numeric column.
        max_bins: usize = 255, Integer(2, 255);
        /// The maximum number of pairwise interactions. Unset, it is twice the number of columns,
        /// up to 30.
        n_pairs: Option<usize> = null, Integer(0, 1000);
        /// The maximum number of bins of a column in an interaction.
        max_pair_bins: usize = 32, Integer(2, 64);
        /// The number of bags (one for each fold), unless `cv` sets the folds. Unset, it is 8, or 3
        /// above 50,000 rows.
        n_bags: Option<usize> = null, Integer(2, 100);
        /// Each step is shrunk towards 0 as if by this many extra rows on each side of its split.
        l2_regularization: f64 = 5.0, NonNegative;
        /// The number of initial smoothing rounds, whose steps are spread over many bin edges.
        smoothing_rounds: usize = 100, Integer(0, 1_000_000);
        /// The maximum number of rounds for the main effects, and again for the interactions.
        max_rounds: usize = 2000, Integer(1, 1_000_000);
        /// Either stage ends after this many rounds without a better held-out loss.
        n_iter_no_change: usize = 30, Integer(1, 1_000_000);
    }
}

impl Parameters {
    fn bags(&self, rows: usize) -> usize {
        self.n_bags.unwrap_or(if rows > MAX_ROWS_FOR_MANY_BAGS { 3 } else { 8 })
    }

    fn pairs(&self, features: usize) -> usize {
        self.n_pairs.unwrap_or((2 * features).min(30))
    }
}

impl Learner for Parameters {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        let features = input.train.features;
        let outputs = input.target.outputs();
        let bags = input.folds.len().max(self.bags(features.len()));
        let terms = features.width() + self.pairs(features.width());
        let bytes_per_bag = 40 * outputs * features.len()
            + 24 * outputs * terms * self.max_bins
            + 2 * self.pairs(features.width()) * features.len();
        memory::check_budget("additive", input, 2 * terms * features.len() + bags * bytes_per_bag)
    }

    /// One fold for each bag. With few rows there are fewer bags, or none.
    fn validation_policy(&self, input: FitInput<'_>) -> ValidationPolicy {
        let rows = input.train.labels.rows();
        let folds = (rows >= MIN_ROWS_FOR_BAGS).then(|| 2..=self.bags(rows));
        ValidationPolicy { folds, ..ValidationPolicy::NONE }
    }

    fn fit(
        &self,
        input: FitInput<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<FitResult> {
        let validation = Validation::new(input);
        // Without folds to serve as bags, the training rows are divided into bags of their own.
        let train = |subset: FitInput<'_>| {
            let bags = self.validation_policy(subset).split(subset, &mut Vec::new());
            booster::run(self, subset, &bags, context)
        };
        let (BoostResult { model, scores, history, pairs }, remark) = match validation.folds {
            [_, _, ..] => (
                booster::run(self, input, validation.folds, context)?,
                " with early stopping; the model is the mean of the folds, with interactions that \
                 were chosen again on all rows",
            ),
            folds => {
                let mut result = input.with_rows(
                    &complement_rows(&folds.concat(), input.train.labels.rows()),
                    train,
                )?;
                result.scores = validation.scores(std::slice::from_ref(&result.model), context)?;
                (result, "")
            }
        };
        let used = Self { n_pairs: Some(pairs), ..self.clone() };
        let history =
            Vec::from_iter((!history.is_empty()).then(|| ("held_out".to_owned(), history)));
        validation
            .finish(model, scores, remark, &used, context)
            .map(|result| FitResult { history, ..result })
    }
}
