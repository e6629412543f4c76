//! The encoded tables of a fit, with all that the options say about them.

use std::borrow::Cow;

use tabmill_auto::SplitScheme;
use tabmill_base::{Note, Result};
use tabmill_learn::{Direction, Examples, Metric, Stored, Target, Training, Truth};
use tabmill_table::{Encoder, Features, Schema, Storage};

use super::spec::FitSpec;
use crate::further::LabelledTable;
use crate::needs::ReadSettings;

/// The encoded training table.
pub struct TrainSet<'t> {
    pub schema: Schema,
    /// Encodes further tables in terms of the schema.
    pub encoder: Encoder,
    pub read: ReadSettings,
    pub target: Target,
    pub features: Features<'t>,
    pub labels: Cow<'t, Truth>,
    /// The table's rows, including those that are left out.
    pub table_rows: usize,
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
    pub labels: &'a Truth,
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
            eval_sets.push(EvalSet { features, labels: &table.labelled.truth });
            for mut note in found {
                note.message = format!("{name}: {}", note.message);
                notes.push(note);
            }
        }
        Ok(Self { spec, storage, train, eval_sets, notes })
    }

    /// The validation tables, to pass to [`Self::input`].
    pub fn eval_data(&self) -> Vec<Examples<'_>> {
        self.eval_sets
            .iter()
            .map(|set| Examples { features: &set.features, truth: set.labels })
            .collect()
    }

    /// The data as a learner's input, with the user's weights and no folds.
    pub fn input<'s>(&'s self, valid: &'s [Examples<'s>]) -> Training<'s> {
        let Self { spec, train, storage, .. } = self;
        let data = Examples { features: &train.features, truth: &train.labels };
        Training {
            valid,
            metric: train.metric,
            class_weights: &train.class_weights,
            custom_loss: spec.custom_loss.as_deref(),
            earlier: train.init_model.as_ref(),
            directions: &train.directions,
            clips_inputs: spec.options.models.len() != 1,
            seed: spec.options.seed,
            storage,
            ..Training::new(&train.schema, &train.target, data)
        }
    }
}
