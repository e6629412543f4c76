use std::collections::HashMap;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{Target, most_probable};
use tabmill_table::read::{Batch, Joined, Original};
use tabmill_table::{Coded, Column, Label, Origin, Storage, Table};

/// What a model says of each row of a table.
#[derive(Debug)]
pub struct Predictions {
    target: Target,
    raw: Vec<f64>,
    responses: Vec<f64>,
    kept: Vec<Column<'static>>,
    originals: HashMap<String, Original>,
    notes: Vec<Note>,
}

impl Predictions {
    pub(crate) fn new(
        target: Target,
        raw: Vec<f64>,
        (kept, originals): (Vec<Column<'static>>, HashMap<String, Original>),
        notes: Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Self> {
        Ok(Self { responses: target.respond(&raw, context)?, target, raw, kept, originals, notes })
    }

    /// One or more batches as one.
    pub(crate) fn join(
        mut batches: impl Iterator<Item = Result<Self>>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut all = batches.next().expect("a table has at least one batch")?;
        let mut kept = Joined::new([].iter(), &Storage::Memory);
        kept.push(std::mem::take(&mut all.kept), context)?;
        for batch in batches {
            let batch = batch?;
            all.raw.extend(batch.raw);
            all.responses.extend(batch.responses);
            kept.push(batch.kept, context)?;
        }
        Ok(Self { kept: kept.finish()?.into_columns(), originals: HashMap::new(), ..all })
    }

    pub(crate) fn with_notes(self, notes: Vec<Note>) -> Self {
        Self { notes, ..self }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.raw.len() / self.target.outputs()
    }

    /// Row after row: the probability of each class in sorted order, or a regression's one value.
    pub fn responses(&self) -> &[f64] {
        &self.responses
    }

    /// Row after row, the scores on the link scale: the log odds of the second of two classes, one
    /// score for each of several classes, the value, or for counts and amounts its logarithm.
    pub fn raw(&self) -> &[f64] {
        &self.raw
    }

    /// The most probable class of one row; `None` for a regression, or beyond the last row.
    pub fn label(&self, row: usize) -> Option<&Label> {
        self.target
            .classes
            .get(most_probable(self.responses.chunks(self.target.responses()).nth(row)?))
    }

    /// Levels that the model did not know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// [`Self::raw`] or [`Self::responses`], with no copy.
    #[doc(hidden)]
    pub fn into_numbers(self, raw: bool) -> Vec<f64> {
        if raw { self.raw } else { self.responses }
    }

    /// The table that `tabmill predict` writes: identifiers and kept columns, `prediction`, and
    /// `p_<label>` for each class.
    ///
    /// # Errors
    /// If a kept column has the name of one of the others.
    pub fn into_table(self) -> Result<Table<'static>> {
        let labels = self.target.classes.clone();
        self.into_table_of(labels)
    }

    /// The same for a writer; `as_text`, with each class as the training file spelled it.
    pub(crate) fn into_batch(mut self, as_text: bool) -> Result<Batch> {
        let names = self.target.class_names.iter().cloned().map(Label::Text);
        let labels = if as_text { names.collect() } else { self.target.classes.clone() };
        let originals = std::mem::take(&mut self.originals);
        Ok(Batch { table: self.into_table_of(labels)?, originals })
    }

    fn into_table_of(self, labels: Vec<Label>) -> Result<Table<'static>> {
        const PREDICTION: &str = "prediction";
        let mut own = Vec::new();
        if labels.is_empty() {
            own.push(Column::numbers(PREDICTION, self.responses));
        } else {
            let rows = self.responses.chunks(labels.len());
            let codes: Vec<u32> = rows.clone().map(|row| most_probable(row) as u32).collect();
            own.push(Column::coded(PREDICTION, Coded::new(codes, labels, Origin::Typed)));
            own.extend(self.target.class_names.iter().enumerate().map(|(class, name)| {
                Column::numbers(
                    format!("p_{name}"),
                    rows.clone().map(|row| row[class]).collect::<Vec<_>>(),
                )
            }));
        }
        if let Some(clash) =
            self.kept.iter().find(|kept| own.iter().any(|own| own.name() == kept.name()))
        {
            let name = quoted(clash.name());
            return Err(Error::data(format!(
                "the kept column {name} has the name of a result. Rename it"
            )));
        }
        Table::new(self.kept.into_iter().chain(own))
    }
}
