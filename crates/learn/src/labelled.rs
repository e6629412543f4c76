//! The rows that count, and the reading of their answers.

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result, Shard};
use tabmill_table::census::Counted;
use tabmill_table::{Coded, Column, Label, Rows};

use crate::groups::numbered;
use crate::target::{flag, number};
use crate::{Baseline, Objective, Target, Task, Truth, ranking};

/// With fewer rows a class can hardly be learned.
const RARE_CLASS_ROWS: usize = 10;
/// Sums of weights must not overflow.
const LARGEST_WEIGHT: f64 = 1e18;

/// The columns that say what is right for each row, or their names.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Uses<T> {
    /// One or more.
    pub targets: Vec<T>,
    /// Rows of weight 0 are left out.
    pub weight: Option<T>,
    /// None, or one for each output; or the exposure.
    pub baseline: Vec<T>,
    /// In survival, whether the event was observed.
    pub event: Option<T>,
    /// In ranking, the query.
    pub query: Option<T>,
    /// Rows that share a label here are held out together.
    pub group: Option<T>,
    /// The variance of each row's noise.
    pub noise: Option<T>,
}

impl<T> Uses<T> {
    /// Only a target.
    pub fn of(target: T) -> Self {
        Self {
            targets: vec![target],
            weight: None,
            baseline: vec![],
            event: None,
            query: None,
            group: None,
            noise: None,
        }
    }

    /// Each column, with its use in words.
    pub fn iter(&self) -> impl Iterator<Item = (&T, &'static str)> {
        let uses = [
            (&self.targets[..], "as the target"),
            (self.weight.as_slice(), "as the weight"),
            (&self.baseline, "as a baseline or exposure"),
            (self.event.as_slice(), "as the event"),
            (self.query.as_slice(), "as the query"),
            (self.group.as_slice(), "as the group"),
            (self.noise.as_slice(), "as the noise"),
        ];
        uses.into_iter().flat_map(|(all, purpose)| all.iter().map(move |own| (own, purpose)))
    }

    /// All columns, in the order of [`Self::iter`].
    pub fn into_vec(self) -> Vec<T> {
        let Self { targets, weight, baseline, event, query, group, noise } = self;
        targets
            .into_iter()
            .chain(weight)
            .chain(baseline)
            .chain(event)
            .chain(query)
            .chain(group)
            .chain(noise)
            .collect()
    }

    /// The same uses for `others`, which are in that order.
    pub fn filled<U>(&self, others: Vec<U>) -> Uses<U> {
        let others = &mut others.into_iter();
        Uses {
            targets: others.take(self.targets.len()).collect(),
            weight: self.weight.as_ref().and_then(|_| others.next()),
            baseline: others.take(self.baseline.len()).collect(),
            event: self.event.as_ref().and_then(|_| others.next()),
            query: self.query.as_ref().and_then(|_| others.next()),
            group: self.group.as_ref().and_then(|_| others.next()),
            noise: self.noise.as_ref().and_then(|_| others.next()),
        }
    }
}

/// The rows of a table that have a target, and a weight and any exposure above zero.
pub struct Labelled {
    /// `None` if that is all of them.
    pub kept: Option<Vec<usize>>,
    /// Their right answers.
    pub truth: Truth,
    /// What was left out.
    pub notes: Vec<Note>,
    /// The rows that were left out for a class that the target does not have.
    pub unseen_classes: Option<UnseenClasses>,
}

/// Rows whose class a model was not trained on.
pub struct UnseenClasses {
    /// Names the first of them, for a caller that cannot do without them.
    pub refusal: Error,
    /// Their share of the weight of the rows that have a class.
    pub share: f64,
}

impl Labelled {
    /// Reads a training table, and decides the task and the classes from the rows that count.
    pub fn infer(
        columns: &Uses<Column<'_>>,
        task: Option<Task>,
        loss: Option<Objective>,
        shard: &Shard,
    ) -> Result<(Target, Self)> {
        let targets: Vec<_> = columns.targets.iter().collect();
        let weighed = with_weight(columns, shard)?;
        let (mut target, note) = Target::infer(
            &targets,
            Counted { rows: &rows(weighed.as_deref(), targets[0].len()), shard },
            task,
        )?;
        target.loss = loss.unwrap_or(target.loss);
        let mut labelled =
            Self::of_rows(&target, columns, weighed, shard)?.without_unseen_classes()?;
        labelled.check_learnable(&target)?;
        labelled.notes.extend(note.into_iter().chain(rare_classes(&target, &labelled.truth)));
        Ok((target, labelled))
    }

    /// Reads a table whose target is already known.
    pub fn new(target: &Target, columns: &Uses<Column<'_>>) -> Result<Self> {
        Self::of_rows(target, columns, with_weight(columns, &Shard::default())?, &Shard::default())
    }

    /// Fails if the rows give the loss nothing to go by.
    pub fn check_learnable(&self, target: &Target) -> Result<()> {
        let truth = &self.truth;
        let name = quoted(&target.names[0]);
        let problem = match target.task {
            Task::Survival if !truth.shard.any(truth.events.contains(&true)) => {
                "no row has the event, so there is no risk to learn. Give rows in which it is true"
                    .to_owned()
            }
            Task::Ranking if !ranking::has_pairs(truth) => format!(
                "no query has two rows that differ in {name}, so there is no order to learn. The \
                 query must be a label that the rows of one search share"
            ),
            _ if target.link().is_some()
                && !truth.shard.any(truth.targets.iter().any(|&value| value != 0.0)) =>
            {
                format!(
                    "the target {name} is 0 in every row, so it has no logarithm to learn. Give other rows too"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::data(problem))
    }

    fn of_rows(
        target: &Target,
        columns: &Uses<Column<'_>>,
        mut kept: Option<Vec<usize>>,
        shard: &Shard,
    ) -> Result<Self> {
        let all = columns.targets[0].len();
        let zero_weights = all - kept.as_ref().map_or(all, Vec::len);
        let mut zero_exposures = 0;
        if let Some(exposed) = with_exposure(target, columns, &rows(kept.as_deref(), all))? {
            zero_exposures = all - zero_weights - exposed.len();
            kept = Some(exposed);
        }
        let candidates = rows(kept.as_deref(), all);
        let unseen = rows_of_unseen_classes(target, &columns.targets[0], &candidates);
        let mut refusal = None;
        // If no row has a known class, the labels are spelled in another way, and encoding refuses them.
        if (1..candidates.len()).contains(&unseen.len()) {
            refusal = target.encode(&columns.targets[0], &Rows::List(&unseen)).err();
            kept =
                Some(candidates.iter().filter(|row| unseen.binary_search(row).is_err()).collect());
        }
        let weighed = rows(kept.as_deref(), all);
        let encoded = columns.targets.iter().map(|column| target.encode(column, &weighed));
        let mut targets: Vec<Vec<f64>> = encoded.collect::<Result<_>>()?;
        let mut notes = Vec::new();
        let mut left_out = |code: &str, rows: usize, why: &str, column: &Column<'_>| {
            let rows = shard.count(rows);
            let message =
                format!("left out {} with {why} in {}", count(rows, "row"), quoted(column.name()));
            notes.extend(
                (rows > 0).then(|| Note::new(code, message).about(column.name()).counting(rows)),
            );
        };
        // A loss function is given the targets as they are, so it needs all of a row's.
        let needs_all = target.loss == Objective::Custom;
        let has_target = |row: usize| {
            let mut present = targets.iter().map(|values| !values[row].is_nan());
            if needs_all { present.all(|is| is) } else { present.any(|is| is) }
        };
        let counts: Vec<bool> = (0..weighed.len()).map(has_target).collect();
        for (column, values) in columns.targets.iter().zip(&targets) {
            let missing = values.iter().filter(|value| value.is_nan()).count();
            left_out("missing_target", missing, "no target", column);
            if !shard
                .any(values.iter().zip(&counts).any(|(value, is_kept)| *is_kept && !value.is_nan()))
            {
                let name = quoted(column.name());
                return Err(refusal.unwrap_or_else(|| {
                    Error::data(format!("the target {name} has no values. Give rows that have one"))
                }));
            }
        }
        if let Some(weight) = &columns.weight {
            left_out("zero_weight", zero_weights, "a weight of 0", weight);
        }
        if let Some(exposure) = columns.baseline.first().filter(|_| target.has_exposure()) {
            left_out("zero_exposure", zero_exposures, "a target of 0 and no exposure", exposure);
        }
        if refusal.is_some() {
            left_out(
                "unseen_classes",
                unseen.len(),
                "a class that training did not have",
                &columns.targets[0],
            );
        }
        if counts.contains(&false) {
            kept = Some(
                weighed.iter().zip(&counts).filter_map(|(row, is)| is.then_some(row)).collect(),
            );
            for values in &mut targets {
                let mut counts = counts.iter();
                values.retain(|_| counts.next() == Some(&true));
            }
        }
        let rows = rows(kept.as_deref(), all);
        let shard = shard.among(rows.iter());
        let queries = columns
            .query
            .as_ref()
            .map(|own| numbered(own, (&rows, &shard), "query"))
            .transpose()?;
        let groups = columns
            .group
            .as_ref()
            .map(|own| numbered(own, (&rows, &shard), "group"))
            .transpose()?;
        let truth = Truth {
            targets: targets.remove(0),
            further: targets,
            weights: columns.weight.as_ref().map(|own| read_weights(own, &rows)).transpose()?,
            noises: columns.noise.as_ref().map_or(Ok(Vec::new()), |own| noises(own, &rows))?,
            baseline: Baseline::read(target, &columns.baseline, &rows, 0)?,
            groups: groups.or_else(|| queries.clone()),
            queries: queries.unwrap_or_default(),
            events: columns.event.as_ref().map_or(Ok(Vec::new()), |own| events(own, &rows))?,
            shard,
        };
        let unseen_classes = refusal.map(|refusal| {
            let weights =
                columns.weight.as_ref().map(|column| read_weights(column, &Rows::List(&unseen)));
            let weight = weights.transpose()?.map_or(unseen.len() as f64, |all| all.iter().sum());
            let known: f64 = (0..truth.rows()).map(|row| truth.weight(row)).sum();
            Ok::<_, Error>(UnseenClasses { refusal, share: weight / (weight + known) })
        });
        Ok(Self { unseen_classes: unseen_classes.transpose()?, truth, kept, notes })
    }

    /// Itself, unless rows were left out for their class.
    pub fn without_unseen_classes(mut self) -> Result<Self> {
        self.unseen_classes.take().map_or(Ok(self), |unseen| Err(unseen.refusal))
    }

    /// The kept rows.
    pub fn rows(&self) -> Rows<'_> {
        rows(self.kept.as_deref(), self.truth.rows())
    }
}

fn events(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<bool>> {
    let refuse = |row: usize| {
        Error::data(format!(
            "column {}, row {}: the event is {}. Give 1 or true where it was observed, and else 0 or false",
            quoted(column.name()),
            row + 1,
            column.value(row).label().map_or("missing".to_owned(), quoted)
        ))
    };
    let event =
        |row| flag(column.value(row)).filter(|own| !own.is_nan()).ok_or_else(|| refuse(row));
    rows.iter().map(|row| Ok(event(row)? == 1.0)).collect()
}

fn rows(kept: Option<&[usize]>, all: usize) -> Rows<'_> {
    kept.map_or(Rows::Span(0..all), Rows::List)
}

fn with_weight(columns: &Uses<Column<'_>>, shard: &Shard) -> Result<Option<Vec<usize>>> {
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
        let alone = Column::coded("", Coded::new(vec![0_u32], vec![label.clone()], coded.origin));
        target.encode(&alone, &Rows::Span(0..1)).is_err()
    };
    let unseen_codes: Vec<bool> = coded.labels.iter().map(is_unseen).collect();
    let mut flags = Vec::with_capacity(rows.len());
    coded.codes.visit(rows, |code| flags.push(unseen_codes.get(code as usize) == Some(&true)));
    rows.iter().zip(flags).filter_map(|(row, is_unseen)| is_unseen.then_some(row)).collect()
}

/// `rows` without those that have neither an exposure nor a loss, if there are any such.
fn with_exposure(
    target: &Target,
    columns: &Uses<Column<'_>>,
    rows: &Rows<'_>,
) -> Result<Option<Vec<usize>>> {
    let Some(exposure) = columns.baseline.first().filter(|_| target.has_exposure()) else {
        return Ok(None);
    };
    let is_nothing = |column: &Column<'_>, row: usize| {
        number(column.value(row)).is_some_and(|value| value == 0.0 || value.is_nan())
    };
    let (unexposed, exposed): (Vec<_>, Vec<_>) =
        rows.iter().partition(|&row| is_nothing(exposure, row));
    if let Some(&row) = unexposed.iter().find(|&&row| !is_nothing(&columns.targets[0], row)) {
        return Err(Error::data(format!(
            "column {}, row {}: the exposure is {}, but the target is not 0. Give a number above 0",
            quoted(exposure.name()),
            row + 1,
            exposure.value(row).label().map_or("missing".to_owned(), quoted)
        )));
    }
    Ok((!unexposed.is_empty()).then_some(exposed))
}

/// The weights of some `rows`.
pub fn read_weights(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let is_usable = |weight: &f64| (0.0..LARGEST_WEIGHT).contains(weight);
    numbers(column, rows, is_usable, ["weight", "a number from 0 to 1e18; 0 leaves the row out"])
}

fn noises(column: &Column<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let is_usable = |noise: &f64| (0.0..1e300).contains(noise);
    numbers(column, rows, is_usable, ["noise", "a variance: a finite number, 0 or more"])
}

fn numbers(
    column: &Column<'_>,
    rows: &Rows<'_>,
    is_usable: impl Fn(&f64) -> bool,
    [what, wanted]: [&str; 2],
) -> Result<Vec<f64>> {
    let refuse = |row: usize| {
        Error::data(format!(
            "column {}, row {}: the {what} is {}. Give {wanted}",
            quoted(column.name()),
            row + 1,
            column.value(row).label().map_or("missing".to_owned(), quoted)
        ))
    };
    rows.iter()
        .map(|row| number(column.value(row)).filter(&is_usable).ok_or_else(|| refuse(row)))
        .collect()
}

fn rare_classes(target: &Target, truth: &Truth) -> Option<Note> {
    if !target.task.has_classes() {
        return None;
    }
    let mut counts = vec![0; target.classes.len()];
    truth.targets.iter().for_each(|&class| counts[class as usize] += 1);
    let rare = target
        .class_names
        .iter()
        .zip(truth.shard.sums(counts))
        .filter(|(_, rows)| *rows < RARE_CLASS_ROWS);
    let rare: Vec<&String> = rare.map(|(name, _)| name).collect();
    let message = format!(
        "{} with fewer than {RARE_CLASS_ROWS} rows cannot be learned well: {}",
        count(rare.len(), "class"),
        listed(&rare)
    );
    (!rare.is_empty())
        .then(|| Note::new("rare_classes", message).about(&target.names[0]).counting(rare.len()))
}
