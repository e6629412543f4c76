//! The container of model and checkpoint files: a safetensors file that holds a JSON manifest and
//! arrays. Its last 32 bytes are the SHA-256 of everything before them. See docs/deployment/model-file.md.

use std::borrow::Cow;
use std::collections::HashMap;

use bytemuck::cast_slice;
use safetensors::{Dtype, SafeTensors, View};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Tensor};

const MANIFEST_KEY: &str = "manifest";
/// Safetensors puts byte arrays last and sorts them by name, so this array ends the file.
const CHECKSUM_KEY: &str = "~sha256";
const CHECKSUM_BYTES: usize = 32;
const PREDICTOR_PREFIX: &str = "predictor.";

/// A kind of file that uses the container, such as a model or a checkpoint.
#[derive(Clone, Copy)]
pub(crate) struct FileKind {
    /// The metadata key that holds the format version.
    pub key: &'static str,
    /// The format version that this release reads and writes.
    pub format: u32,
    /// What error messages call the file.
    pub name: &'static str,
    /// The advice that ends the error for a damaged file.
    pub hint: &'static str,
}

impl FileKind {
    pub fn damaged(self, cause: impl std::fmt::Display) -> Error {
        Error::model_file(format!("the {} file is damaged: {cause}. {}", self.name, self.hint))
    }

    /// The error for a file that needs a later version of tabmill.
    pub fn too_new(self, what: String) -> Error {
        Error::model_file(format!(
            "the {} {what}, which this version lacks. Upgrade tabmill",
            self.name
        ))
    }

    /// Whether `bytes` begin like a file of this kind.
    pub fn has_signature(self, bytes: &[u8]) -> bool {
        bytes.windows(self.key.len()).take(64).any(|window| window == self.key.as_bytes())
    }
}

/// A one-dimensional tensor as little-endian bytes.
pub(crate) struct Array<'a> {
    dtype: Dtype,
    shape: [usize; 1],
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> From<&'a Tensor> for Array<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        let (dtype, length, bytes) = match tensor {
            Tensor::U8(values) => (Dtype::U8, values.len(), &values[..]),
            Tensor::U32(values) => (Dtype::U32, values.len(), cast_slice(values)),
            Tensor::F32(values) => (Dtype::F32, values.len(), cast_slice(values)),
            Tensor::F64(values) => (Dtype::F64, values.len(), cast_slice(values)),
        };
        let mut bytes = Cow::Borrowed(bytes);
        if cfg!(target_endian = "big") {
            bytes.to_mut().chunks_mut(dtype.bitsize() / 8).for_each(<[u8]>::reverse);
        }
        Self { dtype, shape: [length], bytes }
    }
}

impl View for Array<'_> {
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

/// Serialises a manifest and arrays, and fills in the checksum.
pub(crate) fn serialize(kind: FileKind, manifest: &impl Serialize, stored: &Stored) -> Vec<u8> {
    let manifest = serde_json::to_vec(manifest).expect("a manifest has only string keys");
    let fixed_tensors =
        [(MANIFEST_KEY, Tensor::U8(manifest)), (CHECKSUM_KEY, Tensor::U8(vec![0; CHECKSUM_BYTES]))];
    let fixed_arrays =
        fixed_tensors.iter().map(|(name, tensor)| ((*name).to_owned(), Array::from(tensor)));
    let predictor_arrays = stored
        .0
        .iter()
        .map(|(name, tensor)| (format!("{PREDICTOR_PREFIX}{name}"), Array::from(tensor)));
    let metadata = HashMap::from([(kind.key.to_owned(), kind.format.to_string())]);
    let mut bytes = safetensors::serialize(fixed_arrays.chain(predictor_arrays), Some(metadata))
        .expect("shapes match their data");
    let (content, checksum) =
        bytes.split_last_chunk_mut::<CHECKSUM_BYTES>().expect("the checksum is in it");
    *checksum = Sha256::digest(content).into();
    bytes
}

/// Verifies the checksum and the format version, and returns the manifest and the arrays.
pub(crate) fn open<T: DeserializeOwned>(kind: FileKind, bytes: &[u8]) -> Result<(T, Stored)> {
    let parts = bytes.split_last_chunk::<CHECKSUM_BYTES>();
    if parts.is_none_or(|(content, checksum)| Sha256::digest(content)[..] != checksum[..]) {
        return Err(match kind.has_signature(bytes) {
            true => kind.damaged("its checksum does not match"),
            false => Error::model_file(format!(
                "this is not a tabmill {}, or it is damaged. Give a file that tabmill saved{}",
                kind.name,
                if kind.name == "model" { ", or import another library's first" } else { "" }
            )),
        });
    }
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| kind.damaged(error))?;
    match header.metadata().as_ref().and_then(|keys| keys.get(kind.key)?.parse::<u32>().ok()) {
        Some(format) if format == kind.format => {}
        Some(format) if format > kind.format => {
            return Err(kind.too_new(format!("has file format {format}")));
        }
        _ => return Err(kind.damaged(format!("it has no format version of a {}", kind.name))),
    }
    let container = SafeTensors::deserialize(bytes).map_err(|error| kind.damaged(error))?;
    let manifest = container.tensor(MANIFEST_KEY).map_err(|error| kind.damaged(error))?;
    Ok((
        serde_json::from_slice(manifest.data()).map_err(|error| kind.damaged(error))?,
        predictor_arrays(&container),
    ))
}

/// The first 128 bits of a hash, in hexadecimal.
pub(crate) fn hex(hash: &[u8]) -> String {
    hash[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn predictor_arrays(container: &SafeTensors<'_>) -> Stored {
    let read = |(name, view): (&str, safetensors::tensor::TensorView<'_>)| {
        let bytes = view.data();
        let tensor = match view.dtype() {
            Dtype::U8 => Tensor::U8(bytes.to_vec()),
            Dtype::U32 => {
                Tensor::U32(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
            }
            Dtype::F32 => {
                Tensor::F32(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
            }
            Dtype::F64 => {
                Tensor::F64(bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
            }
            _ => return None,
        };
        Some((name.strip_prefix(PREDICTOR_PREFIX)?.to_owned(), tensor))
    };
    Stored(container.iter().filter_map(read).collect())
}
