use std::collections::HashMap;
use std::io;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{Objective, Points, Target, Task, expected_value};
use tabmill_table::read::{Batch, Joined, Original};
use tabmill_table::write::Format;
use tabmill_table::{Coded, Column, Label, Origin, Storage, Table, Value};

use crate::reasons::Reasons;

const PREDICTION: &str = "prediction";

/// What a model says of each row of a table.
#[derive(Debug)]
pub struct Predictions {
    target: Target,
    raw: Vec<f64>,
    responses: Vec<f64>,
    pub(crate) besides: Besides,
}

/// What is given besides the responses.
#[derive(Debug, Default)]
pub(crate) struct Besides {
    pub times: Vec<f64>,
    /// Whose leaves are given.
    pub trees: usize,
    pub leaves: Vec<u32>,
    pub intervals: Option<Vec<f64>>,
    pub sets: Option<Vec<bool>>,
    pub reasons: Reasons,
    pub points: Option<Points>,
    pub kept: Vec<Column<'static>>,
    pub originals: HashMap<String, Original>,
    pub notes: Vec<Note>,
}

impl Predictions {
    pub(crate) fn new(target: Target, mut raw: Vec<f64>, context: &Context<'_>) -> Result<Self> {
        let responses = target.respond(&raw, context)?;
        target.orient_scores(&mut raw);
        Ok(Self { responses, target, raw, besides: Besides::default() })
    }

    /// With no responses for the rows that have no raw scores.
    pub(crate) fn with_gaps(mut self) -> Self {
        let rows = self
            .responses
            .chunks_mut(self.target.responses())
            .zip(self.raw.chunks(self.target.outputs()));
        for (responses, raw) in rows {
            if self.target.names.len() > 1 {
                let cells = responses.iter_mut().zip(raw).filter(|(_, score)| score.is_nan());
                cells.for_each(|(response, _)| *response = f64::NAN);
            } else if raw[0].is_nan() {
                responses.fill(f64::NAN);
            }
        }
        self
    }

    /// One or more batches as one.
    pub(crate) fn join(
        mut batches: impl Iterator<Item = Result<Self>>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut all = batches.next().expect("a table has at least one batch")?;
        let mut kept = Joined::new([].iter(), &Storage::Memory);
        kept.push(std::mem::take(&mut all.besides.kept), context)?;
        for batch in batches {
            let Self { raw, responses, besides: more, .. } = batch?;
            let besides = &mut all.besides;
            all.raw.extend(raw);
            all.responses.extend(responses);
            besides.leaves.extend(more.leaves);
            besides.reasons.all.extend(more.reasons.all);
            besides.intervals.iter_mut().zip(more.intervals).for_each(|(all, own)| all.extend(own));
            besides.sets.iter_mut().zip(more.sets).for_each(|(all, own)| all.extend(own));
            kept.push(more.kept, context)?;
        }
        (all.besides.kept, all.besides.originals) = (kept.finish()?.into_columns(), HashMap::new());
        Ok(all)
    }

    pub(crate) fn with_notes(mut self, notes: Vec<Note>) -> Self {
        self.besides.notes = notes;
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.raw.len() / self.target.outputs()
    }

    /// Row after row: the probability of each class in sorted order or of each label, the value of each
    /// target or quantile, or a score by which to rank. In survival, a higher one means sooner.
    pub fn responses(&self) -> &[f64] {
        &self.responses
    }

    /// Row after row, the scores on the link scale: the log odds of the positive one of two classes, one
    /// score for each of several classes, the value, or for counts and amounts its logarithm.
    pub fn raw(&self) -> &[f64] {
        &self.raw
    }

    /// Row after row, the chance of no event up to each of [`PredictOptions::times`](crate::PredictOptions::times).
    pub fn survival(&self) -> Vec<f64> {
        let curve = |&score: &f64| {
            self.besides.times.iter().filter_map(move |&time| self.target.survival(score, time))
        };
        self.raw.iter().flat_map(curve).collect()
    }

    /// Row after row, if [asked for](crate::PredictOptions::leaves), its node in each tree of [`Model::terms`](crate::Model::terms).
    pub fn leaves(&self) -> &[u32] {
        &self.besides.leaves
    }

    /// For each row and target, if [asked for](crate::PredictOptions::interval), the lower and the upper end.
    pub fn intervals(&self) -> &[f64] {
        self.besides.intervals.as_deref().unwrap_or_default()
    }

    /// For each row and class, if [asked for](crate::PredictOptions::label_set), whether it is in the row's set.
    pub fn label_sets(&self) -> &[bool] {
        self.besides.sets.as_deref().unwrap_or_default()
    }

    /// If [asked for](crate::PredictOptions::reasons), the columns that move one row's raw score the
    /// most, each with what it adds to that of the mean training row.
    pub fn reasons(&self, row: usize) -> Vec<(&str, f64)> {
        let Reasons { names, of_row, all } = &self.besides.reasons;
        all.chunks((*of_row).max(1))
            .nth(row)
            .unwrap_or_default()
            .iter()
            .map(|own| (&*names[own.0], own.1))
            .collect()
    }

    /// Each row's expected value, if the classes are a few whole numbers, such as a rating or a count.
    pub fn expected(&self) -> Option<Vec<f64>> {
        let values = self.target.class_values()?;
        Some(self.responses.chunks(values.len()).map(|row| expected_value(&values, row)).collect())
    }

    /// Each row's points, if the model is a scorecard.
    pub fn points(&self) -> Option<Vec<i64>> {
        let sign = self.target.score_sign();
        let points = |scale: Points| self.raw.iter().map(move |raw| scale.of(sign * raw) as i64);
        self.besides.points.map(|scale| points(scale).collect())
    }

    /// The class of one row: the most probable, unless there are costs or a threshold. `None` if
    /// there are no classes, or beyond the last row.
    pub fn label(&self, row: usize) -> Option<&Label> {
        self.target
            .classes
            .get(self.class(self.responses.chunks(self.target.responses()).nth(row)?)?)
    }

    fn class(&self, responses: &[f64]) -> Option<usize> {
        (!responses[0].is_nan()).then(|| self.target.decide(responses))
    }

    /// What was found in the rows, such as levels that the model did not know.
    pub fn notes(&self) -> &[Note] {
        &self.besides.notes
    }

    /// [`Self::raw`] or [`Self::responses`], with no copy.
    #[doc(hidden)]
    pub fn into_numbers(self, raw: bool) -> Vec<f64> {
        if raw { self.raw } else { self.responses }
    }

    /// The table that `tabmill predict` writes: identifiers and kept columns, `prediction`, and
    /// `p_<label>` for each class or what else the task has.
    ///
    /// # Errors
    /// If a kept column has the name of one of the others.
    pub fn into_table(self) -> Result<Table<'static>> {
        let labels = self.target.classes.clone();
        self.into_table_of(labels)
    }

    /// Writes [`Self::into_table`].
    #[doc(hidden)]
    pub fn write(
        self,
        format: Format,
        out: &mut (dyn io::Write + Send),
        context: &Context<'_>,
    ) -> io::Result<usize> {
        format.write(
            &mut std::iter::once(self.into_batch(matches!(format, Format::Csv { .. }))),
            out,
            context,
        )
    }

    /// The same for a writer; `as_text`, with each class as the training file spelled it.
    pub(crate) fn into_batch(mut self, as_text: bool) -> Result<Batch> {
        let names = self.target.class_names.iter().cloned().map(Label::Text);
        let labels = if as_text { names.collect() } else { self.target.classes.clone() };
        let originals = std::mem::take(&mut self.besides.originals);
        Ok(Batch { table: self.into_table_of(labels)?, originals })
    }

    fn results(&self, labels: Vec<Label>) -> Vec<Column<'static>> {
        fn nth<T: Copy>(all: &[T], width: usize, place: usize) -> Vec<T> {
            all.iter().skip(place).step_by(width).copied().collect()
        }
        let target = &self.target;
        let width = self.target.responses();
        let response = |place: usize| nth(&self.responses, width, place);
        let mut own = match (target.task, &target.loss) {
            (Task::Binary | Task::Multiclass, _) => {
                let codes: Vec<u32> = self
                    .responses
                    .chunks(width)
                    .map(|row| self.class(row).map_or(Coded::MISSING, |own| own as u32))
                    .collect();
                vec![Column::coded(PREDICTION, Coded::new(codes, labels, Origin::Typed))]
            }
            (Task::Multilabel, _) => {
                let flags = |place| {
                    let flag = |own: f64| {
                        if own.is_nan() { Value::Missing } else { i64::from(own > 0.5).into() }
                    };
                    response(place).into_iter().map(flag)
                };
                target
                    .names
                    .iter()
                    .zip(0..)
                    .map(|(name, place)| {
                        Column::values(format!("{PREDICTION}_{name}"), flags(place))
                    })
                    .collect()
            }
            (_, Objective::Quantile { .. }) => {
                vec![Column::numbers(PREDICTION, response(target.point(0)))]
            }
            _ => Vec::new(),
        };
        let names = response_names(target).into_iter().zip(0..);
        own.extend(names.map(|(name, place)| Column::numbers(name, response(place))));
        own.extend(self.expected().map(|values| Column::numbers("expected", values)));
        let Besides { times, trees, leaves, intervals, sets, .. } = &self.besides;
        if let Some(sets) = sets {
            let names = target.class_names.iter().zip(0..);
            own.extend(names.map(|(name, place)| {
                Column::numbers(format!("in_{name}"), nth(sets, width, place))
            }));
        }
        if let Some(intervals) = intervals {
            let ends = 2 * target.names.len();
            let names = interval_names(target).into_iter().zip(0..);
            own.extend(
                names.map(|(name, place)| Column::numbers(name, nth(intervals, ends, place))),
            );
        }
        own.extend(self.points().map(|own| Column::numbers("points", own)));
        let Reasons { names, of_row, all } = &self.besides.reasons;
        for place in 0..*of_row {
            let reasons = nth(all, *of_row, place);
            own.push(Column::values(
                format!("reason_{}", place + 1),
                reasons.iter().map(|own| &*names[own.0]),
            ));
            own.push(Column::numbers(
                format!("effect_{}", place + 1),
                Vec::from_iter(reasons.iter().map(|own| own.1)),
            ));
        }
        let survival = self.survival();
        let distinct =
            times.iter().zip(0..).filter(|&(time, place)| !times[..place].contains(time));
        own.extend(distinct.map(|(time, place)| {
            Column::numbers(format!("s_{time}"), nth(&survival, times.len(), place))
        }));
        own.extend(
            (0..*trees)
                .map(|tree| Column::numbers(format!("leaf_{tree}"), nth(leaves, *trees, tree))),
        );
        own
    }

    fn into_table_of(self, labels: Vec<Label>) -> Result<Table<'static>> {
        let own = self.results(labels);
        if let Some(clash) =
            self.besides.kept.iter().find(|kept| own.iter().any(|own| own.name() == kept.name()))
        {
            let name = quoted(clash.name());
            return Err(Error::data(format!(
                "the kept column {name} has the name of a result. Rename it"
            )));
        }
        Table::new(self.besides.kept.into_iter().chain(own))
    }
}

/// The column of each response.
pub(crate) fn response_names(target: &Target) -> Vec<String> {
    let (prefix, names) = match (target.task, &target.loss) {
        (Task::Binary | Task::Multiclass, _) => ("p", target.class_names.clone()),
        (Task::Multilabel, _) => ("p", target.names.clone()),
        (_, Objective::Quantile { .. }) => ("q", target.output_names()),
        _ if target.responses() > 1 => (PREDICTION, target.names.clone()),
        _ => return vec![PREDICTION.to_owned()],
    };
    names.iter().map(|name| format!("{prefix}_{name}")).collect()
}

/// The columns of the ends of each target's interval.
pub(crate) fn interval_names(target: &Target) -> Vec<String> {
    const ENDS: [&str; 2] = ["lower", "upper"];
    match &target.names[..] {
        [_] => ENDS.map(String::from).to_vec(),
        names => names.iter().flat_map(|name| ENDS.map(|end| format!("{end}_{name}"))).collect(),
    }
}
