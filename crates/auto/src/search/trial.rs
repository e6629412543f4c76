//! One family with its settings and features, and what training it gave.

use serde::{Deserialize, Serialize};
use tabmill_base::{Note, Result};
use tabmill_device::Placement;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Family, FeatureInput, Predictor, Stored, Target, Tensor};
use tabmill_table::Schema;

use crate::Splits;
use crate::features::{FeatureSet, hash};
use crate::time::{Adaptation, Trend};

#[derive(Clone)]
pub struct Trial {
    pub family: &'static dyn Family,
    pub settings: Settings,
    pub features: FeatureSet,
    pub adaptation: Adaptation,
}

impl Trial {
    pub fn new(family: &'static dyn Family, settings: Settings, features: FeatureSet) -> Self {
        Self { family, settings, features, adaptation: Adaptation::default() }
    }

    /// The same with an `adaptation`, and without the `hidden` features.
    pub fn adapted(self, adaptation: Adaptation, hidden: &[usize], schema: &Schema) -> Self {
        let adaptation = adaptation.for_family(self.family);
        let features =
            self.features.hiding(hidden.iter().copied().chain(adaptation.hidden), schema);
        Self { features, adaptation, ..self }
    }

    /// Identifies the trial within its search, in every process.
    pub fn key(&self) -> u32 {
        let mut settings = self.settings.clone();
        if let Some(name) = self.family.process_local_setting() {
            settings.shift_remove(name);
        }
        let mut parts =
            vec![json!(self.family.name()), json!(settings), json!(self.features.added_columns())];
        parts.extend((self.adaptation != Adaptation::default()).then(|| json!(self.adaptation)));
        hash(0, json!(parts).to_string().chars())
    }

    /// A key that also differs from that of the same trial on fewer folds.
    pub fn key_on(&self, splits: &Splits) -> u32 {
        self.key() ^ splits.fits() as u32
    }
}

/// The part of the `generated` features that a learner is given.
pub fn features_for(
    family: &dyn Family,
    settings: &Settings,
    generated: &FeatureSet,
    schema: &Schema,
) -> FeatureSet {
    match family.features(settings) {
        FeatureInput::Raw => FeatureSet::default(),
        FeatureInput::RawWithoutText => FeatureSet::without_text(schema),
        FeatureInput::GeneratedDense => generated.without_grams(),
        FeatureInput::Generated => generated.clone(),
    }
}

pub struct TrialResult {
    pub trial: Trial,
    pub predictor: Box<dyn Predictor>,
    /// Only a sub-model's trials have one, and those are never stored by themselves.
    pub trend: Option<Trend>,
    /// The validation scores on the ensemble's scale, split after split.
    pub scores: Vec<f64>,
    pub record: TrialRecord,
}

/// What is known of a trial besides its model and scores.
#[derive(Serialize, Deserialize)]
pub struct TrialRecord {
    pub placement: Placement,
    pub parameters: Settings,
    pub history: Vec<Option<f64>>,
    pub notes: Vec<Note>,
    pub fit_time: f64,
    pub predict_time: f64,
}

impl TrialResult {
    /// Its arrays, for a snapshot or another machine. `model` holds those of its predictor.
    pub fn store(&self, model: Stored) -> Stored {
        let mut stored = Stored::from([
            ("record", Tensor::json(&self.record)),
            ("scores", Tensor::F64(self.scores.clone())),
        ]);
        stored.nest("model.", model);
        stored
    }

    pub fn load(trial: Trial, stored: &Stored, schema: &Schema, target: &Target) -> Result<Self> {
        let record = stored.json("record")?;
        let scores = stored.f64s("scores")?.to_vec();
        let predictor = trial.family.load_model(
            &stored.nested("model."),
            &trial.features.schema(schema),
            &trial.family.target(target),
        )?;
        Ok(Self { trial, predictor, trend: None, scores, record })
    }
}

/// A metric's values after each round, with `None` where it is undefined, as JSON needs.
pub fn finite_values(history: Vec<f64>) -> Vec<Option<f64>> {
    history.into_iter().map(|score| score.is_finite().then_some(score)).collect()
}
