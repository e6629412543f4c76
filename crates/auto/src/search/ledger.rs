//! The snapshot of a search: each finished trial, and the state of the one that is running. A search
//! that is run again makes the same choices, and takes from here what it finds.

use serde::{Deserialize, Serialize};
use tabmill_base::{Note, Result};
use tabmill_device::Placement;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Checkpoint, Stored, Tensor};

/// What is known of a trial besides its model and scores.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub placement: Placement,
    pub parameters: Settings,
    pub history: Vec<Option<f64>>,
    pub notes: Vec<Note>,
    pub fit_time: f64,
    pub predict_time: f64,
}

/// One trial's arrays.
pub fn entry(record: &Record, scores: &[f64], model: Stored) -> Stored {
    let mut own =
        Stored::from([("record", Tensor::json(record)), ("scores", Tensor::F64(scores.to_vec()))]);
    own.nest("model.", model);
    own
}

pub fn read(entry: &Stored) -> Result<(Record, Vec<f64>, Stored)> {
    Ok((entry.json("record")?, entry.numbers("scores")?.to_vec(), entry.nested("model.")))
}

pub struct Ledger<'a> {
    file: &'a dyn Checkpoint,
    finished: Stored,
}

/// Where one trial keeps its state.
pub struct Page<'a> {
    ledger: &'a Ledger<'a>,
    prefix: String,
    saved: Stored,
}

impl<'a> Ledger<'a> {
    pub fn open(file: &'a dyn Checkpoint) -> Self {
        let mut finished = file.saved().cloned().unwrap_or_default();
        finished.0.retain(|name, _| !name.starts_with("running."));
        Self { file, finished }
    }

    /// The record, scores and model of a trial, if it was finished.
    pub fn find(&self, key: u32) -> Result<Option<(Record, Vec<f64>, Stored)>> {
        let own = self.finished.nested(&format!("{key}."));
        (!own.0.is_empty()).then(|| read(&own)).transpose()
    }

    pub fn has(&self, key: u32) -> bool {
        self.finished.0.contains_key(&format!("{key}.record"))
    }

    pub fn enter(
        &mut self,
        key: u32,
        record: &Record,
        scores: &[f64],
        model: Stored,
    ) -> Result<()> {
        self.finished.nest(&format!("{key}."), entry(record, scores, model));
        self.file.save(&self.finished)
    }

    pub fn page(&self, key: u32) -> Page<'_> {
        let prefix = format!("running.{key}.");
        Page {
            ledger: self,
            saved: self.file.saved().map(|own| own.nested(&prefix)).unwrap_or_default(),
            prefix,
        }
    }
}

impl Checkpoint for Page<'_> {
    fn saved(&self) -> Option<&Stored> {
        Some(&self.saved).filter(|own| !own.0.is_empty())
    }

    fn save(&self, state: &Stored) -> Result<()> {
        let mut all = self.ledger.finished.clone();
        all.nest(&self.prefix, state.clone());
        self.ledger.file.save(&all)
    }
}
