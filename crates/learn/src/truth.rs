//! The rows that count, with their targets and weights.

use std::collections::HashMap;

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_table::{Coded, Column, Origin, Rows, spelling};

use crate::target::number;
use crate::{Baseline, LogLink, Target, Task};

/// With fewer rows a class can hardly be learned.
const RARE_CLASS_ROWS: usize = 10;
/// Sums of weights must not overflow.
const LARGEST_WEIGHT: f64 = 1e18;

/// The right answers for some rows.
#[derive(Clone, Debug)]
pub struct Truth {
    /// For each row its value, or the position of its class.
    pub targets: Vec<f64>,
    /// Positive weights, if there are any.
    pub weights: Option<Vec<f64>>,
    /// The scores that the rows start from, if they have any.
    pub baseline: Baseline,
    /// For each row a number that it shares with the rows that must be held out with it.
    pub groups: Option<Vec<u32>>,
}

impl Truth {
    /// The weight of one row.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// What the baseline leaves of one row's value.
    #[inline]
    pub fn residual(&self, row: usize) -> f64 {
        self.targets[row] - self.baseline.at(row, 0)
    }

    /// A copy of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let select = |values: &Vec<f64>| rows.iter().map(|&row| values[row]).collect();
        Self {
            targets: select(&self.targets),
            weights: self.weights.as_ref().map(select),
            baseline: self.baseline.select(rows),
            groups: self.groups.as_ref().map(|all| rows.iter().map(|&row| all[row]).collect()),
        }
    }
}

/// The rows of a table that have a target and a weight above zero.
pub struct Labelled {
    /// `None` if that is all of them.
    pub kept: Option<Vec<usize>>,
    /// Their targets and weights.
    pub truth: Truth,
    /// What was left out.
    pub notes: Vec<Note>,
}

impl Labelled {
    /// Reads a training target, and decides the task and the classes from the rows that count.
    pub fn infer(
        column: &Column<'_>,
        weight: Option<&Column<'_>>,
        task: Option<Task>,
        link: Option<LogLink>,
    ) -> Result<(Target, Self)> {
        let weighed = with_weight(column, weight)?;
        let (target, note) = Target::infer(column, &rows(weighed.as_deref(), column.len()), task)?;
        let target = Target { link, ..target };
        let mut labelled = Self::of_rows(&target, column, weight, weighed)?;
        if link.is_some() && labelled.truth.targets.iter().all(|&value| value == 0.0) {
            return Err(Error::data(format!(
                "the target {} is 0 in every row, so it has no logarithm to learn. Give other rows too",
                quoted(column.name())
            )));
        }
        labelled.notes.extend(note.into_iter().chain(rare_classes(&target, &labelled.truth)));
        Ok((target, labelled))
    }

    /// Reads a column of a target that is already known.
    pub fn new(target: &Target, column: &Column<'_>, weight: Option<&Column<'_>>) -> Result<Self> {
        Self::of_rows(target, column, weight, with_weight(column, weight)?)
    }

    fn of_rows(
        target: &Target,
        column: &Column<'_>,
        weight: Option<&Column<'_>>,
        mut kept: Option<Vec<usize>>,
    ) -> Result<Self> {
        let weighed = rows(kept.as_deref(), column.len());
        let mut targets = target.encode(column, &weighed)?;
        let unlabelled = targets.iter().filter(|target| target.is_nan()).count();
        let mut notes = Vec::new();
        let mut left_out = |code: &str, rows: usize, why: &str, column: &Column<'_>| {
            let message =
                format!("left out {} with {why} in {}", count(rows, "row"), quoted(column.name()));
            notes.extend(
                (rows > 0).then(|| Note::new(code, message).about(column.name()).counting(rows)),
            );
        };
        left_out("missing_target", unlabelled, "no target", column);
        if let Some(weight) = weight {
            left_out("zero_weight", column.len() - weighed.len(), "a weight of 0", weight);
        }
        if unlabelled == targets.len() {
            let name = quoted(column.name());
            return Err(Error::data(format!(
                "the target {name} has no values. Give rows that have one"
            )));
        }
        if unlabelled > 0 {
            let labelled = weighed.iter().zip(&targets).filter(|(_, target)| !target.is_nan());
            kept = Some(labelled.map(|(row, _)| row).collect());
            targets.retain(|target| !target.is_nan());
        }
        let weights = weight.map(|column| weights(column, &rows(kept.as_deref(), column.len())));
        let (weights, baseline) = (weights.transpose()?, Baseline::default());
        Ok(Self { truth: Truth { targets, weights, baseline, groups: None }, kept, notes })
    }

    /// Reads the kept rows' baseline from `columns`, of which there may be none.
    pub fn read_baseline(&mut self, target: &Target, columns: &[&Column<'_>]) -> Result<()> {
        self.truth.baseline = Baseline::read(target, columns, &self.rows(), 0)?;
        Ok(())
    }

    /// Reads the kept rows' groups, and numbers them in the order in which they first appear.
    pub fn read_groups(&mut self, column: &Column<'_>) -> Result<()> {
        let (coded, rows) = (column.to_coded(), self.rows());
        let (mut numbers, mut of_code) = (HashMap::new(), vec![None; coded.labels.len()]);
        let is_gap = |level: &String| coded.origin == Origin::File && spelling::is_missing(level);
        let mut groups = Vec::with_capacity(rows.len());
        coded.codes.visit(&rows, |code| {
            let number = || {
                let (level, next) = (coded.labels[code as usize].level(), numbers.len() as u32);
                if is_gap(&level) { Coded::MISSING } else { *numbers.entry(level).or_insert(next) }
            };
            let known = of_code.get_mut(code as usize);
            groups.push(known.map_or(Coded::MISSING, |known| *known.get_or_insert_with(number)));
        });
        if let Some(position) = groups.iter().position(|&group| group == Coded::MISSING) {
            return Err(Error::data(format!(
                "column {}, row {}: the group is missing. Give every row one",
                quoted(column.name()),
                rows.at(position) + 1
            )));
        }
        self.truth.groups = Some(groups);
        Ok(())
    }

    /// The kept rows.
    pub fn rows(&self) -> Rows<'_> {
        rows(self.kept.as_deref(), self.truth.targets.len())
    }
}

fn rows(kept: Option<&[usize]>, all: usize) -> Rows<'_> {
    kept.map_or(Rows::Span(0..all), Rows::List)
}

fn with_weight(target: &Column<'_>, weight: Option<&Column<'_>>) -> Result<Option<Vec<usize>>> {
    if target.is_empty() {
        return Err(Error::data(
            "the table has no rows. Give one with rows below the column names",
        ));
    }
    let Some(weight) = weight else { return Ok(None) };
    let kept: Vec<usize> =
        (0..weight.len()).filter(|&row| number(weight.value(row)) != Some(0.0)).collect();
    if kept.is_empty() {
        let name = quoted(weight.name());
        return Err(Error::data(format!(
            "every weight in {name} is zero. Give some rows a weight above zero"
        )));
    }
    Ok((kept.len() < weight.len()).then_some(kept))
}

fn weights(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let is_usable = |weight: &f64| *weight > 0.0 && *weight < LARGEST_WEIGHT;
    let refuse = |row: usize| {
        Error::data(format!(
            "column {}, row {}: the weight is {}. Give a number from 0 to 1e18; 0 leaves the row out",
            quoted(column.name()),
            row + 1,
            column.value(row).label().map_or("missing".to_owned(), quoted)
        ))
    };
    rows.iter()
        .map(|row| number(column.value(row)).filter(is_usable).ok_or_else(|| refuse(row)))
        .collect()
}

fn rare_classes(target: &Target, truth: &Truth) -> Option<Note> {
    if target.task == Task::Regression {
        return None;
    }
    let mut counts = vec![0; target.classes.len()];
    truth.targets.iter().for_each(|&class| counts[class as usize] += 1);
    let rare = target.class_names.iter().zip(counts).filter(|(_, rows)| *rows < RARE_CLASS_ROWS);
    let rare: Vec<&String> = rare.map(|(name, _)| name).collect();
    let message = format!(
        "{} with fewer than {RARE_CLASS_ROWS} rows cannot be learned well: {}",
        count(rare.len(), "class"),
        listed(&rare)
    );
    (!rare.is_empty())
        .then(|| Note::new("rare_classes", message).about(&target.name).counting(rare.len()))
}
