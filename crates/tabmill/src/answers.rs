//! The columns that say what is right for each row: its target, weight and baseline.

use tabmill_base::text::quoted;
use tabmill_base::{Note, Result};
use tabmill_learn::{Labelled, LogLink, Target, Task};
use tabmill_table::spelling::{Reading, plain_value};
use tabmill_table::{Column, Data, Lookup, Origin, Rows, Table, Value};

/// Copies of those columns in that order, with numbers written plainly.
pub(crate) struct Answers {
    pub columns: Vec<Column<'static>>,
    pub has_weight: bool,
}

/// The names of those columns, for a model whose target is known.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pub target: &'a Target,
    pub weight: Option<&'a str>,
    pub baseline: &'a [String],
}

impl Answers {
    /// Reads a training table, and decides the task unless it is given.
    pub fn infer(
        table: &Table<'_>,
        options: &crate::FitOptions,
        link: Option<LogLink>,
        reading: &Reading,
    ) -> Result<(Target, Labelled)> {
        let weight = options.weight.as_ref().map(|name| table.column(name)).transpose()?;
        let target = table.column(&options.target)?;
        let may_be_quantity = match (options.task, target.data()) {
            (None, Data::Coded(coded)) => {
                coded.origin != Origin::Declared && coded.labels.len() > 2
            }
            (task, _) => task == Some(Task::Regression),
        };
        let baseline = baseline(&|name| table.column(name), &options.baseline, reading)?;
        let answers = Self::new((target, may_be_quantity), weight, baseline, reading)?;
        let (target, mut labelled) =
            Labelled::infer(&answers.columns[0], answers.weight(), options.task, link)?;
        labelled.read_baseline(&target, &answers.baseline())?;
        Ok((target, labelled))
    }

    /// Reads a further table, which may lack the weight.
    pub fn read(table: &Lookup<'_, '_>, known: Known<'_>, reading: &Reading) -> Result<Self> {
        let weight = known.weight.filter(|name| table.contains(name));
        let weight = weight.map(|name| table.column(name)).transpose()?;
        let is_numeric = known.target.classes.iter().all(|class| class.text().is_none());
        let target = (table.column(&known.target.name)?, is_numeric);
        Self::new(
            target,
            weight,
            baseline(&|name| table.column(name), known.baseline, reading)?,
            reading,
        )
    }

    fn new(
        (target, is_numeric): (&Column<'_>, bool),
        weight: Option<&Column<'_>>,
        baseline: Vec<Column<'static>>,
        reading: &Reading,
    ) -> Result<Self> {
        let all = Rows::Span(0..target.len());
        let weight = weight.map(|weight| plain(weight, &all, reading)).transpose()?;
        let target = match (&weight, target.data()) {
            _ if !is_numeric => target.to_owned(),
            (Some(weight), Data::Coded(_)) => {
                let counted: Vec<_> =
                    all.iter().filter(|&row| !is_zero(weight.value(row))).collect();
                plain(target, &Rows::List(&counted), reading)?
            }
            _ => plain(target, &all, reading)?,
        };
        let has_weight = weight.is_some();
        Ok(Self {
            columns: [target].into_iter().chain(weight).chain(baseline).collect(),
            has_weight,
        })
    }

    fn weight(&self) -> Option<&Column<'static>> {
        self.columns.get(1).filter(|_| self.has_weight)
    }

    fn baseline(&self) -> Vec<&Column<'static>> {
        self.columns[1 + usize::from(self.has_weight)..].iter().collect()
    }

    /// The rows that can be scored.
    pub fn labelled(&self, known: Known<'_>) -> Result<Labelled> {
        let mut labelled = Labelled::new(known.target, &self.columns[0], self.weight())?;
        labelled.read_baseline(known.target, &self.baseline())?;
        if let (Some(name), false) = (known.weight, self.has_weight) {
            let message = format!(
                "there is no weight column {} here, so all rows count equally",
                quoted(name)
            );
            labelled.notes.push(Note::new("unweighted", message).about(name));
        }
        Ok(labelled)
    }
}

/// The columns that hold a model's baseline.
pub(crate) fn baseline<'t>(
    find: &dyn Fn(&str) -> Result<&'t Column<'t>>,
    names: &[String],
    reading: &Reading,
) -> Result<Vec<Column<'static>>> {
    let read = |name: &String| {
        let column = find(name).map_err(|error| error.within("the baseline or exposure"))?;
        plain(column, &Rows::Span(0..column.len()), reading)
    };
    names.iter().map(read).collect()
}

fn plain(column: &Column<'_>, rows: &Rows<'_>, reading: &Reading) -> Result<Column<'static>> {
    Ok(reading.plain_numbers(column, rows)?.unwrap_or_else(|| column.to_owned()))
}

fn is_zero(cell: Value<'_>) -> bool {
    let cell = if let Value::Text(text) = cell { plain_value(text) } else { Some(cell) };
    cell.and_then(Value::number) == Some(0.0)
}
