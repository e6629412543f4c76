//! The rows that the trials of a fit are scored on.

use std::collections::HashMap;

use tabmill_base::text::count;
use tabmill_base::{Error, Note, Result};
use tabmill_learn::{Effort, FitInput, ValidationPolicy, checked_kfold_split, describe_folds};

/// Fewer rows cannot tell learners apart.
const MIN_ROWS_FOR_SEARCH: usize = 20;
const HOLDOUT_FRACTION: f64 = 0.1;
const MAX_HOLDOUT_ROWS: usize = 50_000;
const DEFAULT_PERIODS: usize = 3;
/// The fraction of the earliest rows that is only trained on.
const FIRST_TRAIN_FRACTION: f64 = 0.5;
const MAX_ROWS_FOR_PERIODS: usize = 200_000;

/// What the options `cv` and `order_by` say of the splits. Snapshots hash its serialised form.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub enum SplitScheme {
    /// Rows are assigned at random.
    #[default]
    #[serde(rename = "Free")]
    Random,
    /// The rows of each fold.
    Folds(Vec<Vec<usize>>),
    /// The time of each row.
    Times(Vec<f64>),
    /// The rows of each split.
    Splits(Vec<TrainTest>),
}

/// One split, as sorted positions among the training rows.
#[derive(Clone, Debug)]
pub struct TrainTest {
    /// The rows to train on.
    pub train: Vec<usize>,
    /// The rows to score.
    pub test: Vec<usize>,
}

impl serde::Serialize for TrainTest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [&self.train, &self.test].serialize(serializer)
    }
}

/// The splits of one fit, as sorted positions among the training rows.
pub enum Splits {
    /// Each fold is scored by a model of all other rows. With no fold there is no score.
    Folds(Vec<Vec<usize>>),
    /// Each period is scored by a model of the earlier rows.
    TimeSeries(Vec<TrainTest>),
    /// The splits that the user chose.
    Predefined(Vec<TrainTest>),
    /// The last validation table is scored.
    ValidationTable,
}

/// How a search of this `effort` holds out some of its `rows`. A snapshot must keep its folds.
pub fn search_validation_policy(
    effort: Effort,
    rows: usize,
    is_resuming_first_release: bool,
) -> ValidationPolicy {
    let folds =
        |max_folds| ValidationPolicy { folds: Some(2..=max_folds), ..ValidationPolicy::NONE };
    let holdout = ValidationPolicy {
        max_rows: MAX_HOLDOUT_ROWS,
        ..ValidationPolicy::holdout(HOLDOUT_FRACTION)
    };
    match (effort, rows) {
        (_, ..MIN_ROWS_FOR_SEARCH) => ValidationPolicy::NONE,
        (Effort::Fast, ..=30_000) => folds(4),
        (Effort::Fast, _) | (_, 200_001..) => holdout,
        (Effort::Balanced, 100_001..) if !is_resuming_first_release => holdout,
        (_, ..=50_000) => folds(6),
        _ => folds(4),
    }
}

impl Splits {
    /// The splits that the user asked for, through a `scheme`, a `fold_count` or a validation
    /// table. Without any of these, `policy` decides.
    pub fn new(
        input: FitInput<'_>,
        scheme: &SplitScheme,
        fold_count: Option<usize>,
        policy: &ValidationPolicy,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        Ok(match (scheme, fold_count) {
            (SplitScheme::Times(times), _) => Self::TimeSeries(periods(times, fold_count)?),
            (SplitScheme::Splits(splits), _) => Self::Predefined(splits.clone()),
            (SplitScheme::Folds(folds), _) => Self::Folds(folds.clone()),
            (_, Some(count)) => Self::Folds(checked_kfold_split(
                input.target,
                input.train.labels,
                count,
                input.seed,
            )?),
            _ if !input.valid.is_empty() => Self::ValidationTable,
            _ => Self::Folds(policy.split(input, notes)),
        })
    }

    /// Whether no row is scored.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Folds(folds) if folds.is_empty())
    }

    /// The folds that a learner trains in one call; none for other kinds of split.
    pub fn folds(&self) -> &[Vec<usize>] {
        if let Self::Folds(folds) = self { folds } else { &[] }
    }

    /// The training rows that are scored, split after split.
    pub fn scored_rows(&self) -> Vec<usize> {
        match self {
            Self::TimeSeries(splits) | Self::Predefined(splits) => {
                splits.iter().flat_map(|split| &split.test).copied().collect()
            }
            _ => self.folds().concat(),
        }
    }

    /// The same splits of a `sample` of sorted rows, as positions in the sample.
    pub fn within(&self, sample: &[usize]) -> Result<Self> {
        let restrict = |rows: &Vec<usize>| {
            let kept: Vec<usize> =
                rows.iter().filter_map(|row| sample.binary_search(row).ok()).collect();
            let is_usable = !kept.is_empty() && kept.len() < sample.len();
            is_usable.then_some(kept).ok_or_else(|| Error::data("the sample leaves a split empty"))
        };
        let restrict_splits = |splits: &[TrainTest]| -> Result<Vec<TrainTest>> {
            let restricted = splits.iter().map(|split| {
                Ok(TrainTest { train: restrict(&split.train)?, test: restrict(&split.test)? })
            });
            restricted.collect()
        };
        Ok(match self {
            Self::Folds(folds) => Self::Folds(folds.iter().map(restrict).collect::<Result<_>>()?),
            Self::TimeSeries(splits) => Self::TimeSeries(restrict_splits(splits)?),
            Self::Predefined(splits) => Self::Predefined(restrict_splits(splits)?),
            Self::ValidationTable => Self::ValidationTable,
        })
    }

    /// The number of models that one trial trains.
    pub fn fits(&self) -> usize {
        match self {
            Self::TimeSeries(splits) | Self::Predefined(splits) => splits.len() + 1,
            _ => self.folds().len().max(1),
        }
    }

    /// Describes the scored `rows`, to complete "scored on ...".
    pub fn describe(&self, rows: usize) -> String {
        let held_out = count(rows, "held-out row");
        match self {
            Self::Folds(folds) => describe_folds(rows, folds.len()),
            Self::TimeSeries(periods) => format!(
                "the latest {} in {}, each predicted from earlier rows alone",
                count(rows, "row"),
                count(periods.len(), "period")
            ),
            Self::Predefined(splits) => {
                format!("{held_out} in {} given by cv", count(splits.len(), "split"))
            }
            Self::ValidationTable => format!("{} of the validation table", count(rows, "row")),
        }
    }
}

/// Expanding-window splits of rows with these `times`. Rows of the same time stay together.
pub fn periods(times: &[f64], count: Option<usize>) -> Result<Vec<TrainTest>> {
    let is_large = times.len() > MAX_ROWS_FOR_PERIODS;
    let first =
        if is_large && count.is_none() { 1.0 - HOLDOUT_FRACTION } else { FIRST_TRAIN_FRACTION };
    let count = count.unwrap_or(if is_large { 1 } else { DEFAULT_PERIODS });
    let mut sorted = times.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let Some(&second_time) = sorted.iter().find(|&&time| time > sorted[0]) else {
        return Err(Error::data(
            "the column to order by has one value in all rows. Choose one that tells earlier from later",
        ));
    };
    let start_of = |period: usize| {
        let fraction = first + (1.0 - first) * period as f64 / count as f64;
        sorted[(fraction * sorted.len() as f64) as usize].max(second_time)
    };
    let mut starts: Vec<f64> = (0..count).map(start_of).collect();
    starts.dedup();
    let split = |period: usize| {
        let is_before_end =
            |row: &usize| starts.get(period + 1).is_none_or(|&end| times[*row] < end);
        let (train, test) =
            (0..times.len()).filter(is_before_end).partition(|&row| times[row] < starts[period]);
        TrainTest { train, test }
    };
    Ok((0..starts.len()).map(split).collect())
}

/// For each of some `times`, the number of its block. The blocks follow each other, and are of about
/// equal size. Rows of the same time stay together.
pub fn time_blocks(times: &[f64], count: usize) -> Vec<u32> {
    let mut sorted = times.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let block =
        |time: &f64| count * sorted.partition_point(|earlier| earlier < time) / sorted.len();
    times.iter().map(|time| block(time) as u32).collect()
}

/// A group number for each of some `keys`. A row without a key is a group by itself.
pub fn groups_of(keys: &[f64]) -> Vec<u32> {
    let mut first_rows = HashMap::new();
    let group = |(row, key): (u32, &f64)| {
        if key.is_nan() { row } else { *first_rows.entry(key.to_bits()).or_insert(row) }
    };
    (0..).zip(keys).map(group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_is_later_than_all_that_it_is_predicted_from() {
        let times: Vec<f64> = (0..100).map(|row| f64::from(row * 37 % 20)).collect();
        let splits = periods(&times, None).unwrap();
        assert_eq!(splits.iter().map(|split| split.test.len()).collect::<Vec<_>>(), [15, 15, 20]);
        for TrainTest { train, test } in splits {
            assert!(train.iter().all(|&a| test.iter().all(|&b| times[a] < times[b])));
        }
        assert!(periods(&[3.0; 9], None).is_err());
    }

    #[test]
    fn schemes_serialise_as_released_snapshots_hashed_them() {
        let split = TrainTest { train: vec![0, 1], test: vec![2] };
        let schemes = [SplitScheme::Random, SplitScheme::Splits(vec![split])];
        let text = tabmill_learn::parameters::json!(schemes).to_string();
        assert_eq!(text, r#"["Free",{"Splits":[[[0,1],[2]]]}]"#);
    }
}
