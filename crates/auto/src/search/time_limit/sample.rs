//! A search on a stratified sample of the training rows, weighted to stand for all of them.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use tabmill_base::text::count;
use tabmill_base::{Note, Progress, Result};
use tabmill_learn::{FitInput, LabelledData, Labels, Target, complement_rows};
use tabmill_table::Rows;

use crate::Splits;
use crate::search::result::SearchResult;
use crate::search::run::{Job, Outcome};

/// No sample is smaller.
pub const MIN_ROWS: usize = 250;
/// The splits may claim one in so many rows of a sample that would otherwise miss them.
const ROWS_PER_CLAIMED_ROW: usize = 4;
/// Weights that are all this close to 1 are not worth having.
const WEIGHT_TOLERANCE: f64 = 0.1;

/// Runs the `job` on about so many `rows`.
pub fn run(job: Job<'_>, rows: usize, has_fallback: bool) -> Result<Outcome> {
    let sample = Sample::new(rows, job.input.target, job.input.train.labels, job.splits);
    let splits = job.splits.within(&sample.rows)?;
    let line = format!("a sample of {}, to keep the time limit", count(sample.rows.len(), "row"));
    job.context.report(Progress::Planned(&line));
    let mut outcome = job.input.with_rows(&sample.rows, |sampled| {
        let data = LabelledData { labels: &sample.labels, ..sampled.train };
        let input = FitInput { train: data, valid: job.input.valid, ..sampled };
        Job { input, splits: &splits, ..job }.run(has_fallback)
    })?;
    if let Some(SearchResult { validation: Some(validation), .. }) = &mut outcome.result {
        validation.rows.iter_mut().for_each(|row| *row = sample.rows[*row]);
    }
    Ok(outcome)
}

/// Notes that the model is of a sample, unless it is of `all_rows`.
pub fn add_note(result: &mut SearchResult, all_rows: usize, was_interrupted: bool) {
    if result.rows == all_rows {
        return;
    }
    let sample = format!(
        "the model was trained on a sample of {}, out of {}",
        count(result.rows, "row"),
        count(all_rows, "row")
    );
    result.notes.retain(|note| !["time_limit", "interrupted"].contains(&&*note.code));
    result.notes.push(match was_interrupted {
        true => Note::new("interrupted", format!("the search was interrupted, and {sample}")),
        false => Note::new(
            "time_limit",
            format!("to keep the time limit, {sample}. Give more time to use them all"),
        ),
    });
}

struct Sample {
    /// Sorted positions among the training rows.
    rows: Vec<usize>,
    labels: Labels,
}

impl Sample {
    /// About `size` rows, with some of each stratum and some from both sides of each split.
    fn new(size: usize, target: &Target, labels: &Labels, splits: &Splits) -> Self {
        let strata = strata(target, labels);
        let mut members = vec![Vec::new(); strata.iter().max().map_or(0, |last| last + 1)];
        strata.iter().enumerate().for_each(|(row, &stratum)| members[stratum].push(row));
        let draw = |rows: &Vec<usize>| {
            Rows::List(rows).stratified_sample((rows.len() * size).div_ceil(labels.rows()))
        };
        let mut rows: Vec<usize> = members.iter().flat_map(draw).collect();
        let sides = sides(splits, labels.rows());
        let min_per_side = size.div_ceil(ROWS_PER_CLAIMED_ROW * sides.len().max(1));
        for side in &sides {
            if rows.iter().filter(|row| side.binary_search(row).is_ok()).count() < min_per_side {
                rows.extend(Rows::List(side).stratified_sample(min_per_side));
            }
        }
        if target.task.has_classes() {
            rows.extend(rows_for_every_fold_to_learn_from(
                &rows,
                &members,
                &strata,
                splits.folds(),
            ));
        }
        rows.sort_unstable();
        rows.dedup();

        // Rare strata were rounded up, which would make them look more common than they are.
        let mut drawn = vec![0.0; members.len()];
        rows.iter().for_each(|&row| drawn[strata[row]] += 1.0);
        let fraction = rows.len() as f64 / labels.rows() as f64;
        let weight = |row: usize| fraction * members[strata[row]].len() as f64 / drawn[strata[row]];
        let mut sampled = labels.select(&rows);
        if rows.iter().any(|&row| (weight(row) - 1.0).abs() > WEIGHT_TOLERANCE) {
            sampled.weights =
                Some(rows.iter().map(|&row| weight(row) * labels.weight(row)).collect());
        }
        Self { rows, labels: sampled }
    }
}

/// A further row of each class whose `sampled` rows all lie in one fold. That fold's model would
/// otherwise give the class no probability at all.
fn rows_for_every_fold_to_learn_from(
    sampled: &[usize],
    members: &[Vec<usize>],
    classes: &[usize],
    folds: &[Vec<usize>],
) -> Vec<usize> {
    let fold_of = |row: usize| folds.iter().position(|fold| fold.binary_search(&row).is_ok());
    let mut folds_of_class = vec![BTreeSet::new(); members.len()];
    for &row in sampled {
        folds_of_class[classes[row]].insert(fold_of(row));
    }
    let outside = |(rows, folds): (&Vec<usize>, &BTreeSet<Option<usize>>)| {
        let only_fold = (*folds.first().filter(|_| folds.len() == 1)?)?;
        rows.iter().copied().find(|&row| fold_of(row) != Some(only_fold))
    };
    members.iter().zip(&folds_of_class).filter_map(outside).collect()
}

/// Each row's class, or else its event and its side of the median, since a target may be mostly one value.
fn strata(target: &Target, labels: &Labels) -> Vec<usize> {
    if target.task.has_classes() {
        return labels.targets.iter().map(|&class| class as usize).collect();
    }
    let median =
        *labels.targets.clone().select_nth_unstable_by(labels.rows() / 2, f64::total_cmp).1;
    let stratum = |row: usize| {
        let side = match labels.targets[row].total_cmp(&median) {
            Ordering::Less => 0,
            Ordering::Equal => 1,
            Ordering::Greater => 2,
        };
        2 * side + usize::from(labels.events.get(row) == Some(&true))
    };
    (0..labels.rows()).map(stratum).collect()
}

/// The lists of rows of which a sample must have some.
fn sides(splits: &Splits, rows: usize) -> Vec<Vec<usize>> {
    match splits {
        Splits::TimeSeries(splits) | Splits::Predefined(splits) => {
            splits.iter().flat_map(|split| [split.train.clone(), split.test.clone()]).collect()
        }
        _ => match splits.folds() {
            [holdout] => vec![holdout.clone(), complement_rows(holdout, rows)],
            folds => folds.to_vec(),
        },
    }
}
