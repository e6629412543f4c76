//! Reading labels from a table, and leaving out the rows that cannot be trained or scored on.

use std::collections::HashMap;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result, Shard};
use tabmill_table::census::ShardRows;
use tabmill_table::{Coded, Column, Label, Rows};

use super::columns::{read_events, read_noise_variances, read_weights};
use super::groups::read_group_ids;
use super::{Baseline, Labels, SpecialColumns};
use crate::target::cells::number;
use crate::{Objective, Target, Task};

/// A class with fewer rows than this gets a warning.
const RARE_CLASS_ROWS: usize = 10;

/// The usable rows of a table: those with a target, a positive weight and any positive exposure.
pub struct LabelledRows {
    /// The indices of the usable rows, or `None` if all rows are usable.
    pub kept_rows: Option<Vec<usize>>,
    /// The labels of the usable rows.
    pub labels: Labels,
    /// Notes on the rows that were left out.
    pub notes: Vec<Note>,
    /// The rows that were left out because their class was not seen in training.
    pub unseen_classes: Option<UnseenClasses>,
}

/// Rows whose class a model was not trained on.
pub struct UnseenClasses {
    /// An error that names the first such row, for a caller that cannot leave them out.
    pub error: Error,
    /// Their fraction of the total weight of the rows that have a class.
    pub weight_fraction: f64,
}
impl UnseenClasses {
    /// Weighs the left-out `rows` of the table against the `kept` ones.
    fn new(
        error: Error,
        rows: &[usize],
        weights: Option<&Column<'_>>,
        kept: &Labels,
    ) -> Result<Self> {
        let weight = match weights {
            Some(column) => read_weights(column, &Rows::List(rows))?.iter().sum(),
            None => rows.len() as f64,
        };
        let kept_weight: f64 = (0..kept.rows()).map(|row| kept.weight(row)).sum();
        Ok(Self { error, weight_fraction: weight / (weight + kept_weight) })
    }
}

impl LabelledRows {
    /// Reads a training table, inferring the task and the classes from its usable rows.
    pub fn infer(
        columns: &SpecialColumns<Column<'_>>,
        task: Option<Task>,
        loss: Option<Objective>,
        shard: &Shard,
    ) -> Result<(Target, Self)> {
        let targets: Vec<_> = columns.targets.iter().collect();
        let weighted_rows = rows_with_weight(columns, shard)?;
        let (mut target, note) = Target::infer(
            &targets,
            ShardRows { rows: &kept_or_all(weighted_rows.as_deref(), targets[0].len()), shard },
            task,
        )?;
        target.loss = loss.unwrap_or(target.loss);
        let mut labelled =
            Self::read(&target, columns, weighted_rows, shard)?.reject_unseen_classes()?;
        labelled.check_learnable(&target)?;
        labelled.notes.extend(note.into_iter().chain(rare_classes_note(&target, &labelled.labels)));
        Ok((target, labelled))
    }

    /// Reads a table whose target is already known.
    pub fn new(target: &Target, columns: &SpecialColumns<Column<'_>>) -> Result<Self> {
        Self::read(
            target,
            columns,
            rows_with_weight(columns, &Shard::default())?,
            &Shard::default(),
        )
    }

    /// Fails if there is nothing to learn: no event, no ordered pair, or only zero counts.
    pub fn check_learnable(&self, target: &Target) -> Result<()> {
        let labels = &self.labels;
        let name = quoted(&target.names[0]);
        let problem = match target.task {
            Task::Survival if !labels.shard.any(labels.events.contains(&true)) => {
                "no row has the event, so there is no risk to learn. Give rows in which it is true"
                    .to_owned()
            }
            Task::Ranking if !has_ordered_pairs(labels) => format!(
                "no query has two rows that differ in {name}, so there is no order to learn. The \
                 query column must have the same value for all rows that are ranked together"
            ),
            _ if target.tweedie().is_some()
                && !labels.shard.any(labels.targets.iter().any(|&value| value != 0.0)) =>
            {
                format!(
                    "the target {name} is 0 in every row, which a loss with a log link cannot \
                     fit. Add rows with a target above 0"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::data(problem))
    }

    fn read(
        target: &Target,
        columns: &SpecialColumns<Column<'_>>,
        mut kept: Option<Vec<usize>>,
        shard: &Shard,
    ) -> Result<Self> {
        let table_rows = columns.targets[0].len();
        let zero_weights = table_rows - kept.as_ref().map_or(table_rows, Vec::len);
        let mut zero_exposures = 0;
        if let Some(exposed) =
            rows_with_exposure(target, columns, &kept_or_all(kept.as_deref(), table_rows))?
        {
            zero_exposures = table_rows - zero_weights - exposed.len();
            kept = Some(exposed);
        }
        let candidates = kept_or_all(kept.as_deref(), table_rows);
        let unseen = rows_of_unseen_classes(target, &columns.targets[0], &candidates);
        let mut unseen_error = None;
        // If no row has a known class, the labels are written differently, and encoding fails
        // below.
        if (1..candidates.len()).contains(&unseen.len()) {
            unseen_error = target.encode(&columns.targets[0], &Rows::List(&unseen)).err();
            kept =
                Some(candidates.iter().filter(|row| unseen.binary_search(row).is_err()).collect());
        }
        let encoded_rows = kept_or_all(kept.as_deref(), table_rows);
        let encoded = columns.targets.iter().map(|column| target.encode(column, &encoded_rows));
        let mut targets: Vec<Vec<f64>> = encoded.collect::<Result<_>>()?;
        let mut notes = Vec::new();
        let mut note_left_out = |code: &str, rows: usize, reason: &str, column: &Column<'_>| {
            notes.extend(left_out_note(code, shard.count(rows), reason, column));
        };
        let is_kept = has_targets(target, &targets);
        for (column, values) in columns.targets.iter().zip(&targets) {
            let missing = values.iter().filter(|value| value.is_nan()).count();
            note_left_out("missing_target", missing, "no target", column);
            if !shard.any(
                values.iter().zip(&is_kept).any(|(value, is_kept)| *is_kept && !value.is_nan()),
            ) {
                let name = quoted(column.name());
                return Err(unseen_error.unwrap_or_else(|| {
                    Error::data(format!("the target {name} has no values. Give rows that have one"))
                }));
            }
        }
        if let Some(weight) = &columns.weight {
            note_left_out("zero_weight", zero_weights, "a weight of 0", weight);
        }
        if let Some(exposure) = columns.baseline.first().filter(|_| target.has_exposure()) {
            note_left_out(
                "zero_exposure",
                zero_exposures,
                "a target of 0 and no exposure",
                exposure,
            );
        }
        if unseen_error.is_some() {
            note_left_out(
                "unseen_classes",
                unseen.len(),
                "a class that training did not have",
                &columns.targets[0],
            );
        }
        if is_kept.contains(&false) {
            kept = Some(
                encoded_rows
                    .iter()
                    .zip(&is_kept)
                    .filter_map(|(row, is_kept)| is_kept.then_some(row))
                    .collect(),
            );
            for values in &mut targets {
                let mut is_kept = is_kept.iter();
                values.retain(|_| is_kept.next() == Some(&true));
            }
        }
        let rows = kept_or_all(kept.as_deref(), table_rows);
        let labels = read_labels(target, columns, targets, &rows, shard.among(rows.iter()))?;
        let unseen_classes = unseen_error
            .map(|error| UnseenClasses::new(error, &unseen, columns.weight.as_ref(), &labels))
            .transpose()?;
        Ok(Self { unseen_classes, labels, kept_rows: kept, notes })
    }

    /// Fails if any row was left out because its class was not seen in training.
    pub fn reject_unseen_classes(mut self) -> Result<Self> {
        self.unseen_classes.take().map_or(Ok(self), |unseen| Err(unseen.error))
    }

    /// The usable rows.
    pub fn rows(&self) -> Rows<'_> {
        kept_or_all(self.kept_rows.as_deref(), self.labels.rows())
    }
}

/// Joins the encoded `targets` of `rows` with their weights, groups and other special columns.
fn read_labels(
    target: &Target,
    columns: &SpecialColumns<Column<'_>>,
    mut targets: Vec<Vec<f64>>,
    rows: &Rows<'_>,
    shard: Shard,
) -> Result<Labels> {
    let queries = columns
        .query
        .as_ref()
        .map(|column| read_group_ids(column, rows, &shard, "query"))
        .transpose()?;
    let groups = columns
        .group
        .as_ref()
        .map(|column| read_group_ids(column, rows, &shard, "group"))
        .transpose()?;
    Ok(Labels {
        targets: targets.remove(0),
        extra_targets: targets,
        weights: columns.weight.as_ref().map(|column| read_weights(column, rows)).transpose()?,
        noise_variances: columns
            .noise
            .as_ref()
            .map_or(Ok(Vec::new()), |column| read_noise_variances(column, rows))?,
        baseline: Baseline::read(target, &columns.baseline, rows, 0)?,
        groups: groups.or_else(|| queries.clone()),
        queries: queries.unwrap_or_default(),
        events: columns
            .event
            .as_ref()
            .map_or(Ok(Vec::new()), |column| read_events(column, rows))?,
        shard,
    })
}

/// For each row of the encoded `targets`, whether enough of them are present to train on it.
fn has_targets(target: &Target, targets: &[Vec<f64>]) -> Vec<bool> {
    let is_usable = |row: usize| {
        let is_present = |values: &Vec<f64>| !values[row].is_nan();
        // A custom loss is given the targets as they are, so none of a row's may be missing.
        if target.loss == Objective::Custom {
            targets.iter().all(is_present)
        } else {
            targets.iter().any(is_present)
        }
    };
    (0..targets[0].len()).map(is_usable).collect()
}

fn left_out_note(code: &str, rows: usize, reason: &str, column: &Column<'_>) -> Option<Note> {
    let message =
        format!("left out {} with {reason} in {}", count(rows, "row"), quoted(column.name()));
    (rows > 0).then(|| Note::new(code, message).with_column(column.name()).with_count(rows))
}

/// Whether any query has two rows of different relevance.
fn has_ordered_pairs(labels: &Labels) -> bool {
    let mut first = HashMap::new();
    let mut rows = labels.queries.iter().zip(&labels.targets);
    labels.shard.any(rows.any(|(query, target)| *first.entry(query).or_insert(target) != target))
}

fn kept_or_all(kept: Option<&[usize]>, table_rows: usize) -> Rows<'_> {
    kept.map_or(Rows::Span(0..table_rows), Rows::List)
}

/// The rows whose weight is not 0, or `None` if that is all of them.
fn rows_with_weight(
    columns: &SpecialColumns<Column<'_>>,
    shard: &Shard,
) -> Result<Option<Vec<usize>>> {
    if columns.targets[0].is_empty() {
        return Err(Error::data(
            "the table has no rows. Give one with rows below the column names",
        ));
    }
    let Some(weight) = &columns.weight else { return Ok(None) };
    let kept: Vec<usize> =
        (0..weight.len()).filter(|&row| number(weight.value(row)) != Some(0.0)).collect();
    if !shard.any(!kept.is_empty()) {
        let name = quoted(weight.name());
        return Err(Error::data(format!(
            "every weight in {name} is zero. Give some rows a weight above zero"
        )));
    }
    Ok((kept.len() < weight.len()).then_some(kept))
}

/// Those of `rows` whose label is not one of the target's classes.
fn rows_of_unseen_classes(target: &Target, column: &Column<'_>, rows: &Rows<'_>) -> Vec<usize> {
    if !target.task.has_classes() || target.encode(column, rows).is_ok() {
        return Vec::new();
    }
    let coded = column.to_coded();
    let is_unseen = |label: &Label| {
        let single_cell =
            Column::coded("", Coded::new(vec![0_u32], vec![label.clone()], coded.origin));
        target.encode(&single_cell, &Rows::Span(0..1)).is_err()
    };
    let unseen_codes: Vec<bool> = coded.labels.iter().map(is_unseen).collect();
    let mut flags = Vec::with_capacity(rows.len());
    coded.codes.visit(rows, |code| flags.push(unseen_codes.get(code as usize) == Some(&true)));
    rows.iter().zip(flags).filter_map(|(row, is_unseen)| is_unseen.then_some(row)).collect()
}

/// The `rows` that have an exposure, or `None` if that is all of them. Fails if a row with no
/// exposure has a target other than 0.
fn rows_with_exposure(
    target: &Target,
    columns: &SpecialColumns<Column<'_>>,
    rows: &Rows<'_>,
) -> Result<Option<Vec<usize>>> {
    let Some(exposure) = columns.baseline.first().filter(|_| target.has_exposure()) else {
        return Ok(None);
    };
    let is_zero_or_missing = |column: &Column<'_>, row: usize| {
        number(column.value(row)).is_some_and(|value| value == 0.0 || value.is_nan())
    };
    let (unexposed, exposed): (Vec<_>, Vec<_>) =
        rows.iter().partition(|&row| is_zero_or_missing(exposure, row));
    if let Some(&row) = unexposed.iter().find(|&&row| !is_zero_or_missing(&columns.targets[0], row))
    {
        return Err(Error::data(format!(
            "column {}, row {}: the exposure is {}, but the target is not 0. Give a number above 0",
            quoted(exposure.name()),
            row + 1,
            exposure.value(row).label().map_or("missing".to_owned(), quoted)
        )));
    }
    Ok((!unexposed.is_empty()).then_some(exposed))
}

fn rare_classes_note(target: &Target, labels: &Labels) -> Option<Note> {
    if !target.task.has_classes() {
        return None;
    }
    let mut counts = vec![0; target.classes.len()];
    labels.targets.iter().for_each(|&class| counts[class as usize] += 1);
    let rare = target
        .class_names
        .iter()
        .zip(labels.shard.sums(counts))
        .filter(|(_, rows)| *rows < RARE_CLASS_ROWS);
    let rare: Vec<&String> = rare.map(|(name, _)| name).collect();
    let message = format!(
        "{} with fewer than {RARE_CLASS_ROWS} rows cannot be learned well: {}",
        count(rare.len(), "class"),
        listed(&rare)
    );
    (!rare.is_empty()).then(|| {
        Note::new("rare_classes", message).with_column(&target.names[0]).with_count(rare.len())
    })
}
