//! What only a Tsetlin machine can tell: its votes, and the rules behind them.

use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::Rules;
use tabmill_table::Features;

use crate::{Input, Model, PredictOptions};

/// From [`Model::votes`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Votes {
    /// For each row, the sum for each class, or else for each output.
    pub sums: Vec<i32>,
    /// As for predictions.
    pub notes: Vec<Note>,
}

/// From [`Model::rules`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FiredRules {
    /// For each row, the position among [`Model::terms`] of each rule that votes on it, and how many
    /// times its weight counts: once, unless it is fuzzy.
    pub rows: Vec<Vec<(usize, u32)>>,
    /// As for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// Whether its terms are rules that vote.
    pub fn has_rules(&self) -> bool {
        self.predictor.rules().is_some()
    }

    /// The shape of the image that a row is, if it is one.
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
            self.ask_rules(input, options, observer, |rules, features, notes, context| {
                let (_, seat) = self.policy.place(
                    &self.manifest.family,
                    &self.predictor.demand(features),
                    context,
                )?;
                let votes = rules.votes(features, &seat, context);
                notes.extend(seat.notes());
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
            self.ask_rules(input, options, observer, |rules, features, _, context| {
                rules.fired(features, context)
            })?;
        Ok(FiredRules { rows, notes })
    }

    fn ask_rules<T>(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
        ask: impl Fn(&dyn Rules, &Features<'_>, &mut Vec<Note>, &Context<'_>) -> Result<Vec<T>>,
    ) -> Result<(Vec<T>, Vec<Note>)> {
        let rules = self.predictor.rules().ok_or_else(|| {
            Error::parameter(format!(
                "a {} model has no rules that vote. Fit the family tsetlin",
                self.manifest.family
            ))
        })?;
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            let mut all = Vec::new();
            let notes = self.for_each_batch(input, options, &context, |features, _, notes| {
                ask(rules, features, notes, &context).map(|found| all.extend(found))
            })?;
            Ok((all, notes))
        })
    }
}
