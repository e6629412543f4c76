//! The split stage: choosing the rows that are held out, for one learner and for a search alike.

use std::borrow::Cow;
use std::collections::HashSet;

use tabmill_auto::checks::Duplicates;
use tabmill_auto::{SearchMode, SplitScheme, Splits, search_validation_policy};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{
    FeatureInput, FitInput, LabelledData, Labels, Metric, Target, ValidationPolicy, rounded_weight,
};
use tabmill_table::Role;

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
    scheme: &'a SplitScheme,
    pub splits: Splits,
    /// Whether some rows must stay out of any further folds too.
    pub has_unscored_rows: bool,
    /// That of the options, or a single learner if the table allows no search.
    pub mode: SearchMode,
    pub notes: Vec<Note>,
}

/// With `shuffles_ordered_rows`, a sub-model takes care of `order_by` and the group.
pub fn split<'a>(
    spec: &FitSpec,
    data: &'a Dataset<'a>,
    shuffles_ordered_rows: bool,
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
        scheme: if shuffles_ordered_rows { &SplitScheme::Random } else { &train.scheme },
        splits: Splits::Folds(Vec::new()),
        has_unscored_rows: false,
        mode: if is_binned { SearchMode::Single } else { spec.candidates.mode },
        notes: Vec::new(),
    };
    if shuffles_ordered_rows {
        split.labels.to_mut().groups = None;
    }
    split.hold_out(spec, context)?;

    if split.splits.is_empty() && split.mode != SearchMode::Single {
        split.mode = SearchMode::Single;
        check_text_without_search(spec, data)?;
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

/// Fails if the table has text that the first family could use only in a search.
fn check_text_without_search(spec: &FitSpec, data: &Dataset<'_>) -> Result<()> {
    let capabilities = spec.family().capabilities();
    let reads_text = matches!(capabilities.features, FeatureInput::Raw | FeatureInput::Generated)
        && !capabilities.is_transparent;
    let has_text = data.train.schema.features().any(|column| column.role == Role::Text);
    if has_text && (!reads_text || spec.options.embed.is_some()) {
        return Err(Error::data(
            "there are too few rows or groups to learn from text. Add rows, or give the column another role",
        ));
    }
    Ok(())
}

/// Takes a class out of the `folds` if all its rows are one group, which no model could then predict.
fn keep_classes_of_one_group_in_training(
    folds: &mut Vec<Vec<usize>>,
    target: &Target,
    labels: &Labels,
) {
    let Some(groups) = labels.groups.as_ref().filter(|_| target.task.has_classes()) else { return };
    let mut lowest = vec![u32::MAX; target.classes.len()];
    let mut highest = vec![0; target.classes.len()];
    for (&class, &group) in labels.targets.iter().zip(groups) {
        lowest[class as usize] = lowest[class as usize].min(group);
        highest[class as usize] = highest[class as usize].max(group);
    }
    let reduce = |local: Vec<u32>, choose: fn(u32, u32) -> u32| {
        labels
            .shard
            .all_reduce(local, |a, b| a.into_iter().zip(b).map(|(a, b)| choose(a, b)).collect())
    };
    let bounds = reduce(lowest, u32::min).into_iter().zip(reduce(highest, u32::max));
    let kept: HashSet<u32> =
        bounds.filter_map(|(low, high)| (low == high).then_some(low)).collect();
    folds.iter_mut().for_each(|fold| fold.retain(|&row| !kept.contains(&groups[row])));
    folds.retain(|fold| labels.shard.any(!fold.is_empty()));
}

impl SplitData<'_> {
    /// Chooses the splits. Duplicate rows stay together, unless the user has arranged the rows.
    fn hold_out(&mut self, spec: &FitSpec, context: &Context<'_>) -> Result<()> {
        let train = self.data.train;
        // The policy is for the rows as the user gave them, before duplicates become groups.
        let policy = self.validation_policy(spec)?;
        let fold_count = spec.options.fold_count();
        let is_random = matches!(self.scheme, SplitScheme::Random);
        let scores_training_rows = self.eval_labels.is_empty()
            && (policy.holds_out_rows() || fold_count.is_some() || !is_random);
        let is_single = self.mode == SearchMode::Single;
        let is_too_large = is_single && self.labels.total_rows() > MAX_ROWS_FOR_DUPLICATES;
        let mut duplicates = None;
        if scores_training_rows && !is_too_large {
            let data = LabelledData { features: &train.features, labels: &self.labels };
            // An older snapshot holds scores for the folds as they were chosen then.
            let max_copies = spec.snapshot_origin.map_or(Duplicates::MAX_COPIES, |_| usize::MAX);
            duplicates = Duplicates::find(data, max_copies, context)?;
            duplicates =
                duplicates.filter(|found| !found.has_common_rows || spec.snapshot_origin.is_none());
        }
        let split = |data: &Self| -> Result<_> {
            let valid = data.eval_data();
            let mut notes = Vec::new();
            let splits =
                Splits::new(data.input(&valid), data.scheme, fold_count, &policy, &mut notes)?;
            Ok((splits, notes))
        };

        let may_group = is_random && self.labels.groups.is_none() && !spec.resumes_plain_learner();
        if let Some(duplicates) = duplicates.as_ref().filter(|_| may_group) {
            self.labels.to_mut().groups = Some(duplicates.groups.clone());
            // This fails if more folds are asked for than there are different rows.
            if let Ok((mut splits, _)) = split(self)
                && !splits.is_empty()
            {
                if spec.snapshot_origin.is_none()
                    && let Splits::Folds(folds) = &mut splits
                {
                    keep_classes_of_one_group_in_training(folds, &train.target, &self.labels);
                }
                self.splits = splits;
                self.notes = vec![duplicates.note(true)];
                return Ok(());
            }
            self.labels.to_mut().groups = None;
        }
        (self.splits, self.notes) = split(self)?;
        self.notes.extend(duplicates.map(|duplicates| duplicates.note(false)));
        Ok(())
    }

    /// Chooses folds that keep these `groups` whole.
    pub fn regroup(&mut self, spec: &FitSpec, groups: Vec<u32>) -> Result<()> {
        let policy = self.validation_policy(spec)?;
        self.labels.to_mut().groups = Some(groups);
        self.splits = Splits::Folds(policy.split(self.input(&[]), &mut Vec::new()));
        Ok(())
    }

    /// A search scores all its trials on the same folds. One learner knows best what it needs.
    fn validation_policy(&self, spec: &FitSpec) -> Result<ValidationPolicy> {
        if self.mode != SearchMode::Single {
            return Ok(search_validation_policy(
                spec.candidates.effort,
                self.labels.rows(),
                spec.snapshot_origin.is_some(),
            ));
        }
        let mut policy =
            spec.candidates.first_learner()?.validation_policy(self.input(&self.eval_data()));
        // The trees of an older snapshot must keep the rows that were held out from them.
        policy.large_table_fraction.take_if(|_| spec.snapshot_origin.is_some());
        Ok(policy)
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
