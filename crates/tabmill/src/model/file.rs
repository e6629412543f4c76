//! Saves and loads the model file. See docs/deployment/model-file.md.

use std::collections::HashSet;
use std::hash::Hash;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};
use tabmill_auto::{ENSEMBLE, ROUTED, error_scale_target};
use tabmill_base::file::write_atomically;
use tabmill_base::{Error, ErrorKind, Result, catch_panic};
use tabmill_learn::{Stored, Target, Task};
use tabmill_table::{Label, Role, Schema, Summary};

use crate::families;
use crate::model::container::{self, Array, FileKind};
use crate::model::{Manifest, Model};

/// The prefix of the arrays of the error-scale model, which sets the width of each interval.
pub(crate) const ERROR_SCALE_PREFIX: &str = "interval.";

const MODEL_FILE: FileKind = FileKind {
    key: "tabmill_format",
    format: 1,
    name: "model",
    hint: "Copy it again, in binary mode, or train it again",
};

impl Model {
    /// Reads a model file. No code in it is run.
    ///
    /// # Errors
    /// If the file is absent, damaged, or from a later version of tabmill; or if it contains
    /// external models, which only the Python package can run.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, ExternalModelPolicy::Untrusted)
    }

    #[doc(hidden)]
    pub fn load_with(path: impl AsRef<Path>, external_models: ExternalModelPolicy) -> Result<Self> {
        let name = path.as_ref().display();
        let bytes = std::fs::read(&path).map_err(|error| {
            Error::model_file(format!(
                "cannot read {name}: {error}. Give the path of a saved model"
            ))
        })?;
        Self::from_bytes_with(&bytes, external_models).map_err(|error| error.within(name))
    }

    /// Writes the model file. An existing file is replaced only once the new one is complete.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_atomically(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// Reads a model from the bytes of a model file.
    ///
    /// # Errors
    /// As for [`Self::load`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with(bytes, ExternalModelPolicy::Untrusted)
    }

    #[doc(hidden)]
    pub fn from_bytes_with(bytes: &[u8], external_models: ExternalModelPolicy) -> Result<Self> {
        catch_panic(|| decode(bytes, external_models))
    }

    /// The bytes of the model file.
    ///
    /// # Errors
    /// Only through a bug in tabmill.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        catch_panic(|| Ok(container::serialize(MODEL_FILE, &*self.manifest, &self.stored())))
    }

    /// All arrays of the file, including those for continued training and for intervals.
    pub(crate) fn stored(&self) -> Stored {
        let mut stored = self.predictor.store();
        stored.0.extend(self.predictor.store_for_training().0);
        if let Some(error_scale_model) = &self.error_scale_model {
            stored.nest(ERROR_SCALE_PREFIX, error_scale_model.store());
        }
        stored
    }
}

/// Whether loading a model also loads the external models in it, which other libraries run.
#[derive(Clone, Copy, PartialEq)]
pub enum ExternalModelPolicy {
    /// They are not loaded, so the model can be inspected but cannot predict.
    Skip,
    /// They are loaded, and a pickle is an error.
    Untrusted,
    /// They are loaded, pickles included.
    Trusted,
}

impl ExternalModelPolicy {
    /// The policy that loads them, and pickles too if the user gave `trust`.
    pub fn from_trust(trust: bool) -> Self {
        if trust { Self::Trusted } else { Self::Untrusted }
    }
}

fn decode(bytes: &[u8], external_models: ExternalModelPolicy) -> Result<Model> {
    let (manifest, stored): (Manifest, _) = container::open(MODEL_FILE, bytes)?;
    let Manifest { family, schema, target, .. } = &manifest;
    let members: Vec<serde_json::Value> = stored.json("members").unwrap_or_default();
    let mut names = members
        .iter()
        .filter_map(|member| member["family"].as_str())
        .chain((![ENSEMBLE, ROUTED].contains(&&**family)).then_some(&**family));
    if let Some(unknown) = names.find(|name| families::find(name).is_err()) {
        return Err(MODEL_FILE.too_new(format!("is of the family {unknown:?}")));
    }
    if !is_consistent(&manifest) {
        return Err(MODEL_FILE.damaged("its classes or columns do not make sense"));
    }
    let load = |family, stored, target| {
        families::load(family, stored, schema, target).map_err(|error| MODEL_FILE.damaged(error))
    };
    let error_scale_arrays = stored.nested(ERROR_SCALE_PREFIX);
    let size_target = error_scale_target();
    let predictor = load(family, &stored, target)?;
    let error_scale_model = (!error_scale_arrays.0.is_empty())
        .then(|| load(ENSEMBLE, &error_scale_arrays, &size_target))
        .transpose()?;
    let actual_fingerprint = fingerprint(family, target, schema, &stored);
    if actual_fingerprint != manifest.fingerprint {
        return Err(MODEL_FILE
            .damaged(format!("its fingerprint is not that of its content, {actual_fingerprint}")));
    }
    if external_models == ExternalModelPolicy::Untrusted && tabmill_external::has_pickle(&stored) {
        return Err(Error::model_file(
            "the model holds an external estimator as a pickle, and opening a pickle runs \
             whatever code its author put there. If you trust where the file came from, load it \
             with trust=True, or --trust",
        ));
    }
    if external_models != ExternalModelPolicy::Skip {
        predictor.load_external_models().map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => Error::model_file(error.to_string()),
        })?;
    }
    Ok(Model {
        error_scale_model: error_scale_model.map(Into::into),
        ..Model::new(manifest, predictor)
    })
}

/// Checks the invariants that the rest of the code relies on, so that a forged file with a valid
/// checksum is an error and not a panic.
pub(crate) fn is_consistent(manifest: &Manifest) -> bool {
    let Manifest {
        target,
        schema,
        special_columns: uses,
        validation: evidence,
        weighted_summaries,
        ..
    } = manifest;
    let classes = target.classes.len();
    let columns = target.names.len();
    let suits_task = match target.task {
        Task::Binary => classes == 2 && columns == 1,
        Task::Multiclass => classes > 2 && columns == 1,
        Task::Ranking | Task::Survival => classes == 0 && columns == 1,
        _ => {
            classes == 0
                && (columns == 1 || (columns > 1 && target.loss.supports_multiple_targets()))
        }
    };
    suits_task
        && target.loss.supports(target.task)
        && target.loss.is_valid()
        && target.decision.is_valid_for(target)
        && evidence.conformal.as_ref().is_none_or(|conformal| conformal.suits(target))
        && target.class_names.len() == classes
        && uses.targets == target.names
        && [uses.query.is_some(), uses.event.is_some()]
            == [Task::Ranking, Task::Survival].map(|task| task == target.task)
        && [0, target.outputs()].contains(&uses.baseline.len())
        && schema.features().next().is_some()
        && are_distinct(target.classes.iter().map(Label::level))
        && are_distinct(schema.features().map(|column| &column.name))
        && schema.features().all(|column| are_distinct(column.labels()))
        && schema.features().all(|column| {
            column.order.is_empty() || (column.role == Role::Numeric && column.levels.is_empty())
        })
        && schema.columns.iter().filter_map(|column| column.summary.as_ref()).all(counts_fit_u64)
        && [0, schema.features().count()].contains(&weighted_summaries.len())
        && weighted_summaries.iter().all(counts_fit_u64)
}

/// Whether the summary's counts can be summed without overflow.
fn counts_fit_u64(Summary { present, missing, counts, .. }: &Summary) -> bool {
    counts
        .iter()
        .chain([missing])
        .try_fold(*present, |sum, &count| sum.checked_add(count))
        .is_some()
}

fn are_distinct(items: impl IntoIterator<Item = impl Hash + Eq>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

/// Whether a path names a model, by its extension or its first bytes.
pub fn is_model_file(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |start| std::fs::File::open(path)?.take(128).read_to_end(start);
    // Only a regular file is probed: reading a pipe would take bytes away from the table reader.
    path.extension().is_some_and(|extension| extension == "tabmill")
        || (path.is_file()
            && read(&mut start).is_ok()
            && start.contains(&0)
            && MODEL_FILE.has_signature(&start))
}

/// Hashes everything that determines the predictions. The hash does not depend on column names or
/// on the container's layout.
pub(crate) fn fingerprint(
    family: &str,
    target: &Target,
    schema: &Schema,
    stored: &Stored,
) -> String {
    let classes: Vec<String> = target.classes.iter().map(Label::level).collect();
    let levels: Vec<&Vec<String>> = schema.features().map(|column| column.labels()).collect();
    let mut hash = Sha256::new_with_prefix(
        serde_json::json!([family, target.task, classes, levels]).to_string(),
    );
    hash.update(serde_json::json!(target.loss).to_string());
    if !target.decision.is_most_probable() {
        hash.update(serde_json::json!(target.decision).to_string());
    }
    let affects_predictions =
        |name: &str| !name.contains(Stored::FOR_TRAINING) && !name.starts_with(ERROR_SCALE_PREFIX);
    for (name, tensor) in stored.0.iter().filter(|(name, _)| affects_predictions(name)) {
        let Array { bytes, .. } = tensor.into();
        hash.update(format!("{name}:{}:", bytes.len()));
        hash.update(bytes);
    }
    container::hex(&hash.finalize())
}
