//! The model file. docs/model-file.md describes it.

use std::collections::HashSet;
use std::hash::Hash;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};
use tabmill_auto::{ENSEMBLE, size_target};
use tabmill_base::{Error, ErrorKind, Result};
use tabmill_learn::{Stored, Target, Task};
use tabmill_table::{Label, Role, Schema, Summary};

use crate::container::{self, Array, Kind};
use crate::families;
use crate::model::{Manifest, Model};

/// Starts the names of the arrays of the model of the errors' sizes.
pub(crate) const SIZER: &str = "interval.";

const MODEL: Kind = Kind {
    key: "tabmill_format",
    format: 1,
    name: "model",
    cure: "Copy it again, in binary mode, or train it again",
};

pub(crate) fn encode(manifest: &Manifest, stored: &Stored) -> Vec<u8> {
    container::seal(MODEL, manifest, stored)
}

/// What becomes of the parts of a model that other libraries run.
#[derive(Clone, Copy, PartialEq)]
pub enum Guests {
    /// They are not touched, so the model must only be looked at.
    Unopened,
    /// They are opened, unless one is a pickle.
    Untrusted,
    /// All are opened.
    Trusted,
}

impl Guests {
    /// They are opened, and with `trust` the pickles too.
    pub fn opened(trust: bool) -> Self {
        if trust { Self::Trusted } else { Self::Untrusted }
    }
}

pub(crate) fn decode(bytes: &[u8], guests: Guests) -> Result<Model> {
    let (manifest, stored): (Manifest, _) = container::open(MODEL, bytes)?;
    let Manifest { family, schema, target, .. } = &manifest;
    let members: Vec<serde_json::Value> = stored.json("members").unwrap_or_default();
    let mut names = members
        .iter()
        .filter_map(|own| own["family"].as_str())
        .chain((family != ENSEMBLE).then_some(&**family));
    if let Some(unknown) = names.find(|name| families::find(name).is_err()) {
        return Err(MODEL.later(format!("is of the family {unknown:?}")));
    }
    if !is_coherent(&manifest) {
        return Err(MODEL.damaged("its classes or columns do not make sense"));
    }
    let load = |family, stored, target| {
        families::load(family, stored, schema, target).map_err(|error| MODEL.damaged(error))
    };
    let of_sizes = stored.nested(SIZER);
    let size_target = size_target();
    let predictor = load(family, &stored, target)?;
    let sizer =
        (!of_sizes.0.is_empty()).then(|| load(ENSEMBLE, &of_sizes, &size_target)).transpose()?;
    let own = fingerprint(family, target, schema, &stored);
    if own != manifest.fingerprint {
        return Err(MODEL.damaged(format!("its fingerprint is not that of its content, {own}")));
    }
    if guests == Guests::Untrusted && tabmill_guest::has_pickle(&stored) {
        return Err(Error::model_file(
            "the model holds an outside estimator as a pickle, and opening a pickle runs whatever code its \
             author put there. If you trust where the file came from, load it with trust=True, or --trust",
        ));
    }
    if guests != Guests::Unopened {
        predictor.open().map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => Error::model_file(error.to_string()),
        })?;
    }
    Ok(Model { sizer: sizer.map(Into::into), ..Model::new(manifest, predictor) })
}

fn is_coherent(manifest: &Manifest) -> bool {
    let Manifest { target, schema, uses, evidence, weighted_summaries, .. } = manifest;
    let classes = target.classes.len();
    let columns = target.names.len();
    let suits_task = match target.task {
        Task::Binary => classes == 2 && columns == 1,
        Task::Multiclass => classes > 2 && columns == 1,
        Task::Ranking | Task::Survival => classes == 0 && columns == 1,
        _ => classes == 0 && (columns == 1 || (columns > 1 && target.loss.takes_several())),
    };
    suits_task
        && target.loss.suits(target.task)
        && target.loss.is_sound()
        && target.decision.suits(target)
        && evidence.conformal.as_ref().is_none_or(|own| own.suits(target))
        && target.class_names.len() == classes
        && uses.targets == target.names
        && [uses.query.is_some(), uses.event.is_some()]
            == [Task::Ranking, Task::Survival].map(|own| own == target.task)
        && [0, target.outputs()].contains(&uses.baseline.len())
        && schema.features().next().is_some()
        && are_distinct(target.classes.iter().map(Label::level))
        && are_distinct(schema.features().map(|column| &column.name))
        && schema.features().all(|column| are_distinct(column.labels()))
        && schema.features().all(|column| {
            column.order.is_empty() || (column.role == Role::Numeric && column.levels.is_empty())
        })
        && schema.columns.iter().filter_map(|column| column.summary.as_ref()).all(can_be_added_up)
        && [0, schema.features().count()].contains(&weighted_summaries.len())
        && weighted_summaries.iter().all(can_be_added_up)
}

fn can_be_added_up(Summary { present, missing, counts, .. }: &Summary) -> bool {
    counts.iter().chain([missing]).try_fold(*present, |sum, &own| sum.checked_add(own)).is_some()
}

fn are_distinct(items: impl IntoIterator<Item = impl Hash + Eq>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

/// Whether a path names a model, by its extension or its first bytes.
pub fn is_model_file(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |start| std::fs::File::open(path)?.take(128).read_to_end(start);
    // Looking into a pipe would take its first bytes away from the table reader.
    path.extension().is_some_and(|extension| extension == "tabmill")
        || (path.is_file()
            && read(&mut start).is_ok()
            && start.contains(&0)
            && MODEL.starts(&start))
}

/// Hashes what decides the predictions, in a form that no container or column name changes.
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
    let decides = |name: &str| !name.contains(Stored::FOR_TRAINING) && !name.starts_with(SIZER);
    for (name, tensor) in stored.0.iter().filter(|own| decides(own.0)) {
        let Array { bytes, .. } = tensor.into();
        hash.update(format!("{name}:{}:", bytes.len()));
        hash.update(bytes);
    }
    container::hex(&hash.finalize())
}
