//! Reads a labelled table in batches, and keeps each row's labels and predictions.

use tabmill_base::{Context, Note, Result};
use tabmill_learn::{Decile, Labels, RankedRows, SpecialColumns, Target, Task, Totals};
use tabmill_table::read::TableBuilder;
use tabmill_table::{Column, Rows, Storage};

use crate::data::labels::LabelReader;
use crate::predict::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

/// Fewer entities are too few to resample, so their rows are resampled instead.
const MIN_ENTITIES: usize = 20;

/// The labels and the predictions of some rows.
pub struct ScoredRows {
    /// With the decision rule that is being scored.
    pub target: Target,
    /// Its groups are the entities, if the model and the table have them.
    pub labels: Labels,
    pub responses: Vec<f64>,
}

/// What else reading the table gave.
pub struct TableFacts {
    /// The cells of the column `by` in the scored rows.
    pub by: Option<Column<'static>>,
    /// The fraction of the weight that is of classes which the model knows.
    pub known_class_fraction: f64,
    pub notes: Vec<Note>,
}

impl Model {
    /// The special columns that evaluation reads. Groups and noise matter only in training.
    pub(crate) fn evaluation_columns(&self, options: &PredictOptions) -> SpecialColumns<String> {
        let uses = self.manifest.special_columns.clone();
        SpecialColumns {
            weight: options.weight.clone().or(uses.weight),
            group: None,
            noise: None,
            ..uses
        }
    }
}

impl ScoredRows {
    pub fn read(
        model: &Model,
        input: Input<'_>,
        options: &PredictOptions,
        context: &Context<'_>,
    ) -> Result<(Self, TableFacts)> {
        let target = model.target_with_threshold(options.threshold)?;
        let uses = &model.evaluation_columns(options);
        let label_reader = LabelReader { target: &model.manifest.target, columns: uses };
        let group = model.manifest.special_columns.group.as_ref();
        let entity = group.or(model.dependence().and_then(|found| found.entity.as_ref()));
        let mut plan = model.read_plan(options)?.with_labels(label_reader);
        options.by.iter().chain(entity).for_each(|name| plan.keep(name));
        let mut stream = input.stream(plan, context)?;

        let mut raw = Vec::new();
        let mut feature_notes = Vec::new();
        let mut has_weight = false;
        let [mut label_columns, mut by_column, mut entity_column] =
            [(); 3].map(|()| TableBuilder::new([].iter(), &Storage::Memory));
        while let Some(batch_labels) = stream.next(context, |table, resolver, _| {
            let lookup = model.encoder.lookup(table);
            options.weight.iter().try_for_each(|name| lookup.column(name).map(drop))?;
            if let Some(name) = &options.by {
                by_column.push(vec![lookup.column(name)?.to_owned()], context)?;
            }
            if let Some(name) = entity.filter(|name| lookup.contains(name)) {
                entity_column.push(vec![lookup.column(name)?.to_owned()], context)?;
            }
            let batch_labels = label_reader.read(&lookup, resolver)?;
            // An error in the labels is raised below, with its row number in the whole table.
            let labelled = label_reader.labelled(&batch_labels).ok();
            let rows = labelled.as_ref().map_or(Rows::Span(0..0), |labelled| labelled.rows());
            let (features, mut notes) =
                model.encode_rows(table, rows, resolver, options, context)?;
            raw.extend(model.raw_scores(&features, &mut notes, context)?);
            merge_notes(&mut feature_notes, &notes);
            Ok(batch_labels)
        })? {
            has_weight |= batch_labels.weight.is_some();
            label_columns
                .push(batch_labels.into_vec(), context)
                .map_err(|error| input.add_context(error))?;
        }
        let present_columns =
            SpecialColumns { weight: uses.weight.clone().filter(|_| has_weight), ..uses.clone() };
        let mut labelled = label_reader
            .labelled(&present_columns.with_values(label_columns.finish()?.into_columns()))
            .map_err(|error| input.add_context(error))?;
        if options.strict {
            labelled =
                labelled.reject_unseen_classes().map_err(|error| input.add_context(error))?;
        }
        for note in labelled.notes.iter_mut().filter(|note| note.code == "unseen_classes") {
            note.message += "; accuracy counts such rows as wrong";
        }

        let scored_cells = |builder: TableBuilder| -> Result<_> {
            let column = builder.finish()?.into_columns().pop();
            Ok(column.map(|column| column.select(labelled.rows().iter())))
        };
        let by = scored_cells(by_column)?;
        let groups = scored_cells(entity_column)?.and_then(|column| entities(&column));
        let unseen = labelled.unseen_classes.map_or(0.0, |unseen| unseen.weight_fraction);
        let labels = Labels { groups, ..labelled.labels };
        labels.baseline.add_to(&mut raw);
        let responses = target.inverse_link(&raw, context)?;
        let notes = [stream.take_notes(), labelled.notes, feature_notes].concat();
        Ok((
            Self { target, labels, responses },
            TableFacts { by, known_class_fraction: 1.0 - unseen, notes },
        ))
    }

    /// A copy of some rows, which may repeat.
    pub fn select(&self, rows: &[usize]) -> Self {
        let width = self.target.response_count();
        let responses = rows.iter().flat_map(|row| &self.responses[row * width..][..width]);
        Self {
            target: self.target.clone(),
            labels: self.labels.select(rows),
            responses: responses.copied().collect(),
        }
    }

    pub fn threshold(&self) -> Option<f64> {
        (self.target.task == Task::Binary).then(|| self.target.decision.threshold.unwrap_or(0.5))
    }

    pub fn amounts(&self) -> Option<Vec<Totals>> {
        Totals::of_rows(&self.target, &self.labels, &self.responses)
    }

    pub fn class_lift(&self) -> Vec<Vec<Decile>> {
        let classes =
            (0..self.target.classes.len()).filter(|_| self.target.task == Task::Multiclass);
        let ranked =
            |class| RankedRows::of_output(&self.target, &self.labels, &self.responses, class);
        classes.map(|class| ranked(class).deciles()).collect()
    }

    /// For each row its actual class, its predicted class and its weight.
    pub fn decisions(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let rows = self.responses.chunks(self.target.response_count()).enumerate();
        rows.filter(|_| self.target.task.has_classes()).map(|(row, responses)| {
            let actual = self.labels.targets[row] as usize;
            (actual, self.target.predict_class(responses), self.labels.weight(row))
        })
    }

    pub fn confusion(&self) -> Vec<Vec<f64>> {
        let classes = self.target.classes.len();
        let mut weights = vec![vec![0.0; classes]; classes];
        self.decisions()
            .for_each(|(actual, predicted, weight)| weights[actual][predicted] += weight);
        weights
    }
}

/// The number of each row's entity, if there are enough. A row that has none is its own.
fn entities(column: &Column<'_>) -> Option<Vec<u32>> {
    let coded = column.to_coded();
    let count = coded.labels.len();
    let entity = |row: usize| match coded.codes.at(row) {
        code if (code as usize) < count => code,
        _ => (count + row) as u32,
    };
    (count >= MIN_ENTITIES).then(|| (0..column.len()).map(entity).collect())
}
