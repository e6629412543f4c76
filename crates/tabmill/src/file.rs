//! The model file: a safetensors container whose last 32 bytes are the SHA-256 of all before them.
//! docs/model-file.md describes it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io::Read;
use std::path::Path;

use safetensors::{Dtype, SafeTensors, View};
use sha2::{Digest, Sha256};
use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Task, Tensor};
use tabmill_table::{Label, Schema};

use crate::families;
use crate::model::{Manifest, Model};

const FORMAT_KEY: &str = "tabmill_format";
const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest";
/// The container puts byte arrays last and sorts them by name, so this one ends the file.
const CHECKSUM: &str = "~sha256";
const CHECKSUM_BYTES: usize = 32;
const PREDICTOR: &str = "predictor.";

struct Array {
    dtype: Dtype,
    shape: [usize; 1],
    bytes: Vec<u8>,
}

impl From<&Tensor> for Array {
    fn from(tensor: &Tensor) -> Self {
        let (dtype, length, bytes) = match tensor {
            Tensor::U8(values) => (Dtype::U8, values.len(), values.clone()),
            Tensor::U32(values) => {
                (Dtype::U32, values.len(), values.iter().flat_map(|v| v.to_le_bytes()).collect())
            }
            Tensor::F64(values) => {
                (Dtype::F64, values.len(), values.iter().flat_map(|v| v.to_le_bytes()).collect())
            }
        };
        Self { dtype, shape: [length], bytes }
    }
}

impl View for Array {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.bytes)
    }

    fn data_len(&self) -> usize {
        self.bytes.len()
    }
}

pub(crate) fn encode(manifest: &Manifest, stored: &Stored) -> Vec<u8> {
    let manifest = serde_json::to_vec(manifest).expect("a manifest has only string keys");
    let own = [(MANIFEST, manifest), (CHECKSUM, vec![0; CHECKSUM_BYTES])];
    let own =
        own.into_iter().map(|(name, bytes)| (name.to_owned(), Array::from(&Tensor::U8(bytes))));
    let learned =
        stored.0.iter().map(|(name, tensor)| (format!("{PREDICTOR}{name}"), Array::from(tensor)));
    let metadata = HashMap::from([(FORMAT_KEY.to_owned(), FORMAT.to_string())]);
    let mut bytes = safetensors::serialize(own.chain(learned), Some(metadata))
        .expect("shapes match their data");
    let (content, checksum) =
        bytes.split_last_chunk_mut::<CHECKSUM_BYTES>().expect("the checksum is in it");
    *checksum = Sha256::digest(content).into();
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Model> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::model_file(format!(
            "the model file is damaged: {cause}. Copy it again, in binary mode, or train it again"
        ))
    };
    let later = |what: String| {
        Error::model_file(format!("the model {what}, which this version lacks. Upgrade tabmill"))
    };
    let parts = bytes.split_last_chunk::<CHECKSUM_BYTES>();
    if parts.is_none_or(|(content, checksum)| Sha256::digest(content)[..] != checksum[..]) {
        return Err(if starts_like_a_model(bytes) {
            damaged(&"its checksum does not match")
        } else {
            Error::model_file(
                "this is not a tabmill model, or it is damaged. Give a file that tabmill saved",
            )
        });
    }
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
    let format =
        header.metadata().as_ref().and_then(|keys| keys.get(FORMAT_KEY)?.parse::<u32>().ok());
    match format {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => return Err(later(format!("has file format {format}"))),
        _ => return Err(damaged(&"it has no format version")),
    }
    let container = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
    let manifest = container.tensor(MANIFEST).map_err(|error| damaged(&error))?;
    let manifest: Manifest =
        serde_json::from_slice(manifest.data()).map_err(|error| damaged(&error))?;
    let family = families::find(&manifest.family)
        .map_err(|_| later(format!("is of the family {:?}", manifest.family)))?;
    if !is_coherent(&manifest) {
        return Err(damaged(&"its classes or columns do not make sense"));
    }
    let (Manifest { schema, target, .. }, stored) = (&manifest, learned(&container));
    let predictor = (family.load)(&stored, schema, target).map_err(|error| damaged(&error))?;
    if fingerprint(family.name, target, schema, &stored) != manifest.fingerprint {
        return Err(damaged(&"its fingerprint is not that of its content"));
    }
    Ok(Model::new(manifest, predictor))
}

fn learned(container: &SafeTensors<'_>) -> Stored {
    let read = |(name, view): (&str, safetensors::tensor::TensorView<'_>)| {
        let bytes = view.data();
        let tensor = match view.dtype() {
            Dtype::U8 => Tensor::U8(bytes.to_vec()),
            Dtype::U32 => {
                Tensor::U32(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
            }
            Dtype::F64 => {
                Tensor::F64(bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
            }
            _ => return None,
        };
        Some((name.strip_prefix(PREDICTOR)?.to_owned(), tensor))
    };
    Stored(container.iter().filter_map(read).collect())
}

fn is_coherent(Manifest { target, schema, baseline, .. }: &Manifest) -> bool {
    let classes = target.classes.len();
    let suits_task = match target.task {
        Task::Regression => classes == 0,
        Task::Binary => classes == 2,
        _ => classes > 2,
    };
    suits_task
        && target.link.is_none_or(|link| classes == 0 && (1.0..=2.0).contains(&link.power))
        && target.class_names.len() == classes
        && [0, target.outputs()].contains(&baseline.len())
        && schema.features().next().is_some()
        && are_distinct(target.classes.iter().map(Label::level))
        && are_distinct(schema.features().map(|column| &column.name))
        && schema.features().all(|column| are_distinct(&column.levels))
}

fn are_distinct(items: impl IntoIterator<Item = impl Hash + Eq>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

fn starts_like_a_model(bytes: &[u8]) -> bool {
    bytes.windows(FORMAT_KEY.len()).take(64).any(|window| window == FORMAT_KEY.as_bytes())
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
            && starts_like_a_model(&start))
}

/// Hashes what decides the predictions, in a form that no container or column name changes.
pub(crate) fn fingerprint(
    family: &str,
    target: &Target,
    schema: &Schema,
    stored: &Stored,
) -> String {
    let classes: Vec<String> = target.classes.iter().map(Label::level).collect();
    let levels: Vec<&Vec<String>> = schema.features().map(|column| &column.levels).collect();
    let mut hash = Sha256::new_with_prefix(
        serde_json::json!([family, target.task, classes, levels]).to_string(),
    );
    target.link.iter().for_each(|link| hash.update(serde_json::json!(link).to_string()));
    for (name, tensor) in &stored.0 {
        let Array { bytes, .. } = tensor.into();
        hash.update(format!("{name}:{}:", bytes.len()));
        hash.update(bytes);
    }
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
