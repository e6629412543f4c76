//! Snapshots of a job, and the check that one is of this job. docs/model-file.md describes them.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tabmill_auto::{Arrangement, Effort, Entrant};
use tabmill_base::file::{check_writable, write_atomically};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Checkpoint, Examples, Stored, Training};
use tabmill_table::{Features, Label};

use super::Trainer;
use crate::container::{self, Kind};

const NAME: &str = "snapshot";
const SNAPSHOT: Kind = Kind {
    key: "tabmill_snapshot",
    format: 1,
    name: "snapshot",
    cure: "Delete it to start afresh",
};

pub(super) struct Snapshots {
    path: PathBuf,
    job: Settings,
    saved: Option<Stored>,
}

/// Makes the folder, and fails now if a snapshot could not be written there.
pub(super) fn prepare(folder: &Path) -> Result<()> {
    let refuse = |error| {
        Error::parameter(format!(
            "cannot use {} for snapshots: {error}. Choose another folder",
            folder.display()
        ))
    };
    std::fs::create_dir_all(folder).map_err(refuse)?;
    check_writable(&folder.join(NAME))
}

impl Snapshots {
    pub fn open(
        folder: &Path,
        trainer: &Trainer,
        work: (Training<'_>, &Arrangement),
        context: &Context<'_>,
    ) -> Result<Self> {
        let path = folder.join(NAME);
        let job = job(trainer, work, context)?;
        let (then, saved): (Settings, _) = match std::fs::read(&path) {
            Ok(bytes) => {
                container::open(SNAPSHOT, &bytes).map_err(|error| error.within(path.display()))?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { path, job, saved: None });
            }
            Err(error) => {
                return Err(Error::model_file(format!(
                    "cannot read {}: {error}. Choose another folder",
                    path.display()
                )));
            }
        };
        match job.keys().chain(then.keys()).find(|&key| job.get(key) != then.get(key)) {
            None => Ok(Self { path, job, saved: Some(saved) }),
            Some(key) => Err(Error::parameter(format!(
                "{} is a snapshot of another job, which differs in its {key}. Run that job, or choose another folder, or delete it",
                path.display()
            ))),
        }
    }

    pub fn note(&self) -> Option<Note> {
        self.saved.as_ref().map(|_| {
            Note::new(
                "resumed",
                "training went on from a snapshot, so its time is only that of the last run",
            )
        })
    }
}

impl Checkpoint for Snapshots {
    fn saved(&self) -> Option<&Stored> {
        self.saved.as_ref()
    }

    fn save(&self, state: &Stored) -> Result<()> {
        write_atomically(&self.path, |out| {
            out.write_all(&container::seal(SNAPSHOT, &self.job, state))
        })
    }
}

/// All that decides the model, by the names that users know. What is left at its default is left out.
fn job(
    trainer: &Trainer,
    (training, arrangement): (Training<'_>, &Arrangement),
    context: &Context<'_>,
) -> Result<Settings> {
    let Training { schema, target, examples, valid, .. } = training;
    let columns: Vec<_> =
        schema.features().map(|own| json!([own.name, own.role, own.labels()])).collect();
    let classes: Vec<_> = target.classes.iter().map(Label::level).collect();
    let valid: Vec<_> = valid
        .iter()
        .map(|&own| hash_rows(own, target.outputs(), context))
        .collect::<Result<_>>()?;
    let facts = json!({
        "schema": container::hex(&Sha256::digest(json!([columns, classes]).to_string())),
        "data": hash_rows(examples, target.outputs(), context)?,
        "validation data": valid,
        "family": trainer.course.entrants.iter().map(|own| own.family.name).collect::<Vec<_>>(),
        "effort": trainer.course.effort.map(Effort::name),
        "folds or order": container::hex(&Sha256::digest(json!(arrangement).to_string())),
        "task": target.task,
        "loss": target.loss,
        "metric": training.metric.to_string(),
        "cv": training.folds,
        "class_weight": training.class_weights,
        "monotone": trainer.options.monotone,
        "init_model": trainer.earlier.as_ref().map(|model| model.fingerprint()),
        "seed": training.seed,
        "embed": trainer.options.embed,
    });
    let mut job = facts.as_object().cloned().unwrap_or_default();
    if target.decision.scores_first_class && !training.directions.is_empty() {
        job.insert("positive class".to_owned(), json!(classes[0]));
    }
    let number = |value: &Value| value.as_f64().map_or(value.clone(), Value::from);
    for Entrant { family, settings, .. } in &trainer.course.entrants {
        if family.manner.is_guest() {
            job.insert(format!("{} parameters", family.name), settings.clone().into());
        }
        // A search has defaults of its own.
        for parameter in &(family.parameters)() {
            let own = settings.get(parameter.name).map(number).filter(|own| {
                trainer.course.effort.is_some() || *own != number(&parameter.default)
            });
            job.extend(
                own.map(|own| (format!("parameter {}.{}", family.name, parameter.name), own)),
            );
        }
    }
    Ok(job)
}

fn hash_rows(
    Examples { features, truth }: Examples<'_>,
    outputs: usize,
    context: &Context<'_>,
) -> Result<String> {
    if features.binned().is_some() {
        return Err(Error::parameter(
            "a snapshot cannot tell whether bins on a GPU have changed. Leave checkpoint out",
        ));
    }
    let mut hash = Sha256::new();
    context
        .map(0..features.width(), |column, _| hash_column(features, column))?
        .into_iter()
        .for_each(|own| hash.update(own));
    for row in 0..truth.rows() {
        let targets = (0..outputs)
            .flat_map(|output| [truth.of_output(output)[row], truth.baseline.at(row, output)]);
        let labels = [
            truth.groups.as_ref().map(|own| own[row]),
            truth.queries.get(row).copied(),
            truth.events.get(row).map(|&own| own.into()),
        ];
        let numbers =
            targets.chain([truth.weight(row)]).chain(labels.map(|own| own.map_or(-1.0, f64::from)));
        numbers.for_each(|number| hash.update(number.to_le_bytes()));
    }
    Ok(container::hex(&hash.finalize()))
}

/// Only cells that are not zero enter it, so that it does not matter whether the column is sparse.
fn hash_column(features: &Features<'_>, column: usize) -> [u8; 32] {
    let mut hash = Sha256::new();
    features.visit_non_zero(column, features.rows(), |position, value| {
        let bits = if value.is_nan() { u64::MAX } else { value.to_bits() };
        hash.update(((position as u128) << 64 | u128::from(bits)).to_le_bytes());
    });
    hash.finalize().into()
}
