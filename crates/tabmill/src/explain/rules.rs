//! The outputs that only a Tsetlin machine has: its votes, and the rules that cast them.

use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::RuleExplainer;
use tabmill_table::Features;

use crate::{Input, Model, PredictOptions};

/// The result of [`Model::votes`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Votes {
    /// For each row, the vote sum of each class, or else of each output.
    pub sums: Vec<i32>,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
}

/// The result of [`Model::rules`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FiredRules {
    /// For each row, the rules that vote on it. Each is its position among [`Model::terms`] and the
    /// number of times that its weight counts, which is 1 unless the rule is fuzzy.
    pub rows: Vec<Vec<(usize, u32)>>,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// Whether the model's terms are voting rules, as in a Tsetlin machine.
    pub fn has_rules(&self) -> bool {
        self.predictor.rules().is_some()
    }

    /// The image shape of a row, if the model reads rows as images.
    pub fn input_shape(&self) -> Option<Vec<usize>> {
        self.predictor.rules()?.input_shape()
    }

    /// The weighted votes of a Tsetlin machine, before they are scaled to scores.
    ///
    /// # Errors
    /// As for [`Self::predict_with`], and if the model is of another family.
    pub fn votes(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Votes> {
        let (sums, notes) =
            self.query_rules(input, options, observer, |rules, features, notes, context| {
                let (_, device) = self.policy.place(
                    &self.manifest.family,
                    &self.predictor.estimate_resources(features),
                    context,
                )?;
                let votes = rules.votes(features, &device, context);
                notes.extend(device.notes());
                votes
            })?;
        Ok(Votes { sums, notes })
    }

    /// The rules behind each row's prediction, found on the CPU.
    ///
    /// # Errors
    /// As for [`Self::votes`].
    pub fn rules(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<FiredRules> {
        let (rows, notes) =
            self.query_rules(input, options, observer, |rules, features, _, context| {
                rules.fired_rules(features, context)
            })?;
        Ok(FiredRules { rows, notes })
    }

    /// Runs `query` on each batch of a table, and concatenates the results.
    fn query_rules<T>(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
        query: impl Fn(
            &dyn RuleExplainer,
            &Features<'_>,
            &mut Vec<Note>,
            &Context<'_>,
        ) -> Result<Vec<T>>,
    ) -> Result<(Vec<T>, Vec<Note>)> {
        let rules = self.predictor.rules().ok_or_else(|| {
            Error::parameter(format!(
                "a {} model has no rules that vote. Fit the family tsetlin",
                self.manifest.family
            ))
        })?;
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            let mut results = Vec::new();
            let notes = self.for_each_batch(input, options, &context, |features, _, notes| {
                query(rules, features, notes, &context).map(|batch| results.extend(batch))
            })?;
            Ok((results, notes))
        })
    }
}
