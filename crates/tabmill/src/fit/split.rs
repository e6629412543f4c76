//! The split stage: choosing the rows that are held out, for one learner and for a search alike.

use std::borrow::Cow;

use tabmill_auto::checks::Duplicates;
use tabmill_auto::{SearchMode, SplitScheme, Splits, search_validation_policy};
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{FitInput, LabelledData, Labels, Metric, ValidationPolicy, rounded_weight};

use super::dataset::Dataset;
use super::spec::FitSpec;

/// A single learner may be sharded, and finding duplicates gives every shard a hash of every row.
const MAX_ROWS_FOR_DUPLICATES: usize = 20_000_000;

/// The data as the learners get it, and its splits.
pub struct SplitData<'a> {
    data: &'a Dataset<'a>,
    /// With normalised weights, and with duplicate rows as groups.
    labels: Cow<'a, Labels>,
    eval_labels: Vec<Cow<'a, Labels>>,
    class_weights: Vec<f64>,
    pub splits: Splits,
    /// That of the options, or a single learner if the table allows no search.
    pub mode: SearchMode,
    pub notes: Vec<Note>,
}

pub fn split<'a>(
    spec: &FitSpec,
    data: &'a Dataset<'a>,
    context: &Context<'_>,
) -> Result<SplitData<'a>> {
    let train = data.train;
    if spec.options.order_by.is_some() {
        train.features.require_values("order_by")?;
    }
    let normalised = |labels: &'a Labels| {
        labels.with_fit_weights(&train.target).map_or(Cow::Borrowed(labels), Cow::Owned)
    };
    // Bins that lie on a GPU are for one learner.
    let is_binned = train.features.binned().is_some();
    let mut split = SplitData {
        data,
        labels: normalised(&train.labels),
        eval_labels: data.eval_sets.iter().map(|set| normalised(set.labels)).collect(),
        class_weights: train.class_weights.iter().copied().map(rounded_weight).collect(),
        splits: Splits::Folds(Vec::new()),
        mode: if is_binned { SearchMode::Single } else { spec.candidates.mode },
        notes: Vec::new(),
    };
    split.hold_out(spec, context)?;

    if split.splits.is_empty() && split.mode != SearchMode::Single {
        split.mode = SearchMode::Single;
        split.labels = normalised(&train.labels);
        split.hold_out(spec, context)?;
        if spec.candidates.list[1..].iter().any(|candidate| candidate.is_named) {
            let family = spec.family().name();
            let message = format!(
                "there are too few rows or groups for a search, so only {family} is trained"
            );
            split.notes.push(Note::new("family_left_out", message));
        }
    }
    Ok(split)
}

impl SplitData<'_> {
    /// Chooses the splits. Duplicate rows stay together, unless the user has arranged the rows.
    fn hold_out(&mut self, spec: &FitSpec, context: &Context<'_>) -> Result<()> {
        let train = self.data.train;
        let policy = self.validation_policy(spec)?;
        let fold_count = spec.options.fold_count();
        let is_random = matches!(train.scheme, SplitScheme::Random);
        let scores_training_rows = self.eval_labels.is_empty()
            && (policy.holds_out_rows() || fold_count.is_some() || !is_random);
        let mut notes = Vec::new();
        let is_too_large =
            self.mode == SearchMode::Single && self.labels.total_rows() > MAX_ROWS_FOR_DUPLICATES;
        if scores_training_rows
            && !is_too_large
            && let Some(duplicates) = Duplicates::find(
                LabelledData { features: &train.features, labels: &self.labels },
                context,
            )?
        {
            let are_grouped =
                is_random && self.labels.groups.is_none() && !spec.resumes_plain_learner;
            notes.push(duplicates.note(are_grouped));
            if are_grouped {
                self.labels.to_mut().groups = Some(duplicates.groups);
            }
        }
        let valid = self.eval_data();
        self.splits =
            Splits::new(self.input(&valid), &train.scheme, fold_count, &policy, &mut notes)?;
        self.notes = notes;
        Ok(())
    }

    /// A search scores all its trials on the same folds. One learner knows best what it needs.
    fn validation_policy(&self, spec: &FitSpec) -> Result<ValidationPolicy> {
        if self.mode != SearchMode::Single {
            return Ok(search_validation_policy(spec.candidates.effort, self.labels.rows()));
        }
        Ok(spec.candidates.first_learner()?.validation_policy(self.input(&self.eval_data())))
    }

    /// The validation tables, to pass to [`Self::input`].
    pub fn eval_data(&self) -> Vec<LabelledData<'_>> {
        let sets = self.data.eval_sets.iter().zip(&self.eval_labels);
        sets.map(|(set, labels)| LabelledData { features: &set.features, labels }).collect()
    }

    /// The input of the search.
    pub fn input<'s>(&'s self, valid: &'s [LabelledData<'s>]) -> FitInput<'s> {
        let given = self.data.input(valid);
        // An ensemble is chosen for good probabilities, and its threshold follows from those.
        let needs_probabilities =
            given.metric.uses_predicted_class() && self.mode != SearchMode::Single;
        FitInput {
            train: LabelledData { labels: &self.labels, ..given.train },
            class_weights: &self.class_weights,
            metric: if needs_probabilities { Metric::LogLoss } else { given.metric },
            ..given
        }
    }
}
