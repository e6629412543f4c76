//! The encoded tables of a fit, with all that the options say about them.

use std::borrow::Cow;

use tabmill_auto::SplitScheme;
use tabmill_base::{Note, Result};
use tabmill_learn::{Direction, FitInput, LabelledData, Labels, Metric, Stored, Target};
use tabmill_table::{Encoder, Features, Schema, Storage, Table};

use super::spec::FitSpec;
use crate::data::labelled_table::LabelledTable;
use crate::data::read_plan::ReadSettings;

/// The encoded training table.
pub struct TrainSet<'t> {
    pub schema: Schema,
    /// Encodes further tables in terms of the schema.
    pub encoder: Encoder,
    pub read: ReadSettings,
    pub target: Target,
    pub features: Features<'t>,
    pub labels: Cow<'t, Labels>,
    /// The whole table, including the rows that are left out.
    pub table: &'t Table<'t>,
    pub scheme: SplitScheme,
    pub metric: Metric,
    pub directions: Vec<Option<Direction>>,
    pub class_weights: Vec<f64>,
    /// For a warm start, the arrays of its model in terms of this schema and target.
    pub init_model: Option<Stored>,
    pub notes: Vec<Note>,
}

/// A validation table that has been read.
pub struct EvalTable<'a> {
    /// What messages call it.
    pub name: String,
    pub table: LabelledTable<'a>,
}

/// An encoded validation table.
pub struct EvalSet<'a> {
    pub features: Features<'a>,
    pub labels: &'a Labels,
}

/// All data of a fit.
pub struct Dataset<'a> {
    spec: &'a FitSpec,
    storage: &'a Storage,
    pub train: &'a TrainSet<'a>,
    pub eval_sets: Vec<EvalSet<'a>>,
    /// What reading and encoding found.
    pub notes: Vec<Note>,
}

impl<'a> Dataset<'a> {
    pub fn new(
        spec: &'a FitSpec,
        train: &'a TrainSet<'a>,
        eval_tables: &'a [EvalTable<'a>],
        storage: &'a Storage,
    ) -> Result<Self> {
        let mut notes = train.notes.clone();
        let mut eval_sets = Vec::new();
        for EvalTable { name, table } in eval_tables {
            let (features, found) = table.features(false).map_err(|error| error.within(name))?;
            eval_sets.push(EvalSet { features, labels: &table.labelled.labels });
            for mut note in found {
                note.message = format!("{name}: {}", note.message);
                notes.push(note);
            }
        }
        Ok(Self { spec, storage, train, eval_sets, notes })
    }

    /// The validation tables, to pass to [`Self::input`].
    pub fn eval_data(&self) -> Vec<LabelledData<'_>> {
        self.eval_sets
            .iter()
            .map(|set| LabelledData { features: &set.features, labels: set.labels })
            .collect()
    }

    /// The data as a learner's input, with the user's weights and no folds.
    pub fn input<'s>(&'s self, valid: &'s [LabelledData<'s>]) -> FitInput<'s> {
        let Self { spec, train, storage, .. } = self;
        let data = LabelledData { features: &train.features, labels: &train.labels };
        FitInput {
            valid,
            metric: train.metric,
            class_weights: &train.class_weights,
            custom_loss: spec.custom_loss.as_deref(),
            init_model: train.init_model.as_ref(),
            monotone: &train.directions,
            clips_inputs: spec.options.models.len() != 1,
            seed: spec.options.seed,
            storage,
            ..FitInput::new(&train.schema, &train.target, data)
        }
    }
}
