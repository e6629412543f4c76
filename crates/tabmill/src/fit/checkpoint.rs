//! The snapshot of a job, and the check that it is of this job. docs/deployment/model-file.md describes it.

use std::io;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tabmill_auto::{Candidate, SearchMode, SplitScheme};
use tabmill_base::file::{check_writable, write_atomically};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Checkpoint, FitInput, LabelledData, Stored, settings};
use tabmill_table::{Features, Label};

use super::dataset::Dataset;
use super::spec::{FitSpec, SnapshotOrigin};
use crate::FitOptions;
use crate::model::container::{self, FileKind};

const FILE_NAME: &str = "snapshot";
const SNAPSHOT: FileKind = FileKind {
    key: "tabmill_snapshot",
    format: 1,
    name: "snapshot",
    hint: "Delete it to start afresh",
};
/// The key that every job has, unless it has a [`SnapshotOrigin`].
const GENERATES_FEATURES: &str = "generated features";

pub struct SnapshotFile {
    path: PathBuf,
    /// The description of the job; that in the file until [`Self::for_job`] has checked it.
    job: Settings,
    saved: Option<Stored>,
}

impl SnapshotFile {
    /// Reads the snapshot, if the options have a folder for one. It fails now if none could be written.
    pub fn open(options: &FitOptions) -> Result<Option<Self>> {
        let Some(folder) = &options.checkpoint else { return Ok(None) };
        std::fs::create_dir_all(folder).map_err(|error| {
            let folder = folder.display();
            Error::parameter(format!(
                "cannot use {folder} for snapshots: {error}. Choose another folder"
            ))
        })?;
        let path = folder.join(FILE_NAME);
        check_writable(&path)?;
        match std::fs::read(&path) {
            Ok(bytes) => {
                let (job, saved) = container::open(SNAPSHOT, &bytes)
                    .map_err(|error| error.within(path.display()))?;
                Ok(Some(Self { path, job, saved: Some(saved) }))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Some(Self { path, job: Settings::new(), saved: None }))
            }
            Err(error) => Err(Error::model_file(format!(
                "cannot read {}: {error}. Choose another folder",
                path.display()
            ))),
        }
    }

    /// How the saved job ran, unless that is as jobs run now.
    pub fn origin(&self) -> Option<SnapshotOrigin> {
        match self.job.get("effort")? {
            _ if self.job.contains_key(GENERATES_FEATURES) => None,
            Value::Null => Some(SnapshotOrigin::PlainLearner),
            _ => Some(SnapshotOrigin::Search),
        }
    }

    /// Fails if the file is a snapshot of another job. Otherwise `data` gets a note that it is resumed.
    pub fn for_job(
        self,
        spec: &FitSpec,
        data: &mut Dataset<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let job = describe_job(spec, data, context)?;
        if self.saved.is_some() {
            if let Some(key) =
                job.keys().chain(self.job.keys()).find(|&key| job.get(key) != self.job.get(key))
            {
                return Err(Error::parameter(format!(
                    "{} is a snapshot of another job, which differs in its {key}. Run that job, or choose another folder, or delete it",
                    self.path.display()
                )));
            }
            let message =
                "training resumed from a snapshot, so its time is only that of the last run";
            data.notes.push(Note::new("resumed", message));
        }
        Ok(Self { job, ..self })
    }
}

impl Checkpoint for SnapshotFile {
    fn saved(&self) -> Option<&Stored> {
        self.saved.as_ref()
    }

    fn save(&self, state: &Stored) -> Result<()> {
        write_atomically(&self.path, |out| {
            out.write_all(&container::serialize(SNAPSHOT, &self.job, state))
        })
    }
}

fn hash_json(value: &Value) -> String {
    container::hex(&Sha256::digest(value.to_string()))
}

/// All that decides the model, by the names that users know.
fn describe_job(spec: &FitSpec, data: &Dataset<'_>, context: &Context<'_>) -> Result<Settings> {
    let valid = data.eval_data();
    let input = data.input(&valid);
    let FitInput { schema, target, .. } = input;
    let candidates = &spec.candidates;
    let is_search = candidates.mode != SearchMode::Single;
    let columns: Vec<_> = schema
        .features()
        .map(|column| json!([column.name, column.role, column.labels()]))
        .collect();
    let classes: Vec<_> = target.classes.iter().map(Label::level).collect();
    let valid_hashes: Vec<_> = valid
        .iter()
        .map(|&table| hash_rows(table, target.outputs(), context))
        .collect::<Result<_>>()?;
    let families: Vec<_> =
        candidates.list.iter().map(|candidate| candidate.family.name()).collect();
    let fold_count = match &data.train.scheme {
        SplitScheme::Folds(folds) => Some(folds.len()),
        _ => spec.options.fold_count(),
    };
    let mut job = settings! {
        "schema": hash_json(&json!([columns, classes])),
        "data": hash_rows(input.train, target.outputs(), context)?,
        "validation data": valid_hashes,
        "family": families,
        "effort": is_search.then_some(candidates.effort.name()),
        "folds or order": hash_json(&json!(data.train.scheme)),
        "task": target.task,
        "loss": target.loss,
        "metric": input.metric.to_string(),
        "cv": fold_count,
        "class_weight": input.class_weights,
        "monotone": spec.options.monotone,
        "init_model": spec.init_model.as_ref().map(|model| model.fingerprint()),
        "seed": input.seed,
        "embed": spec.options.embed,
    };
    if target.decision.scores_first_class && !input.monotone.is_empty() {
        job.insert("positive class".to_owned(), json!(classes[0]));
    }
    if spec.snapshot_origin.is_none() {
        job.insert(GENERATES_FEATURES.to_owned(), json!(true));
    }
    candidates.list.iter().for_each(|candidate| add_parameters(&mut job, candidate, is_search));
    Ok(job)
}

/// A single learner's parameters at their defaults are left out. In a search they override presets.
fn add_parameters(
    job: &mut Settings,
    Candidate { family, settings, .. }: &Candidate,
    is_search: bool,
) {
    if family.capabilities().is_external {
        job.insert(format!("{} parameters", family.name()), settings.clone().into());
    }
    let as_float = |value: &Value| value.as_f64().map_or(value.clone(), Value::from);
    for parameter in family.parameters() {
        if let Some(value) = settings.get(parameter.name).map(as_float)
            && (is_search || value != as_float(&parameter.default))
        {
            job.insert(format!("parameter {}.{}", family.name(), parameter.name), value);
        }
    }
}

fn hash_rows(table: LabelledData<'_>, outputs: usize, context: &Context<'_>) -> Result<String> {
    let LabelledData { features, labels } = table;
    if features.binned().is_some() {
        return Err(Error::parameter(
            "a snapshot cannot tell whether bins on a GPU have changed. Leave checkpoint out",
        ));
    }
    let mut hash = Sha256::new();
    for column_hash in
        context.map(0..features.width(), |column, _| hash_column(features, column))?
    {
        hash.update(column_hash);
    }
    for row in 0..labels.rows() {
        let targets = (0..outputs).flat_map(|output| {
            [labels.output_targets(output)[row], labels.baseline.at(row, output)]
        });
        let codes = [
            labels.groups.as_ref().map(|groups| groups[row]),
            labels.queries.get(row).copied(),
            labels.events.get(row).map(|&event| event.into()),
        ];
        let numbers = targets
            .chain([labels.weight(row)])
            .chain(codes.map(|code| code.map_or(-1.0, f64::from)));
        numbers.for_each(|number| hash.update(number.to_le_bytes()));
    }
    Ok(container::hex(&hash.finalize()))
}

/// Only values that are not zero enter it, so that it does not matter whether the column is sparse.
fn hash_column(features: &Features<'_>, column: usize) -> [u8; 32] {
    let mut hash = Sha256::new();
    features.visit_non_zero(column, features.rows(), |position, value| {
        let bits = if value.is_nan() { u64::MAX } else { value.to_bits() };
        hash.update(((position as u128) << 64 | u128::from(bits)).to_le_bytes());
    });
    hash.finalize().into()
}
