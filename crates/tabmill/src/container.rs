//! A safetensors file of a JSON manifest and arrays, whose last 32 bytes are the SHA-256 of all
//! before them. docs/model-file.md describes it.

use std::borrow::Cow;
use std::collections::HashMap;

use bytemuck::cast_slice;
use safetensors::{Dtype, SafeTensors, View};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Tensor};

const MANIFEST: &str = "manifest";
/// The container puts byte arrays last and sorts them by name, so this one ends the file.
const CHECKSUM: &str = "~sha256";
const CHECKSUM_BYTES: usize = 32;
const PREDICTOR: &str = "predictor.";

/// What a file holds.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    /// Under which its metadata has the format's version.
    pub key: &'static str,
    pub format: u32,
    pub name: &'static str,
    /// For a damaged one.
    pub cure: &'static str,
}

impl Kind {
    pub fn damaged(self, cause: impl std::fmt::Display) -> Error {
        Error::model_file(format!("the {} file is damaged: {cause}. {}", self.name, self.cure))
    }

    pub fn later(self, what: String) -> Error {
        Error::model_file(format!(
            "the {} {what}, which this version lacks. Upgrade tabmill",
            self.name
        ))
    }

    pub fn starts(self, bytes: &[u8]) -> bool {
        bytes.windows(self.key.len()).take(64).any(|window| window == self.key.as_bytes())
    }
}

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

pub(crate) fn seal(kind: Kind, manifest: &impl Serialize, stored: &Stored) -> Vec<u8> {
    let manifest = serde_json::to_vec(manifest).expect("a manifest has only string keys");
    let own = [(MANIFEST, Tensor::U8(manifest)), (CHECKSUM, Tensor::U8(vec![0; CHECKSUM_BYTES]))];
    let own = own.iter().map(|(name, tensor)| ((*name).to_owned(), Array::from(tensor)));
    let learned =
        stored.0.iter().map(|(name, tensor)| (format!("{PREDICTOR}{name}"), Array::from(tensor)));
    let metadata = HashMap::from([(kind.key.to_owned(), kind.format.to_string())]);
    let mut bytes = safetensors::serialize(own.chain(learned), Some(metadata))
        .expect("shapes match their data");
    let (content, checksum) =
        bytes.split_last_chunk_mut::<CHECKSUM_BYTES>().expect("the checksum is in it");
    *checksum = Sha256::digest(content).into();
    bytes
}

pub(crate) fn open<T: DeserializeOwned>(kind: Kind, bytes: &[u8]) -> Result<(T, Stored)> {
    let parts = bytes.split_last_chunk::<CHECKSUM_BYTES>();
    if parts.is_none_or(|(content, checksum)| Sha256::digest(content)[..] != checksum[..]) {
        return Err(match kind.starts(bytes) {
            true => kind.damaged("its checksum does not match"),
            false => Error::model_file(format!(
                "this is not a tabmill {}, or it is damaged. Give a file that tabmill saved",
                kind.name
            )),
        });
    }
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| kind.damaged(error))?;
    match header.metadata().as_ref().and_then(|keys| keys.get(kind.key)?.parse::<u32>().ok()) {
        Some(format) if format == kind.format => {}
        Some(format) if format > kind.format => {
            return Err(kind.later(format!("has file format {format}")));
        }
        _ => return Err(kind.damaged(format!("it has no format version of a {}", kind.name))),
    }
    let container = SafeTensors::deserialize(bytes).map_err(|error| kind.damaged(error))?;
    let manifest = container.tensor(MANIFEST).map_err(|error| kind.damaged(error))?;
    Ok((
        serde_json::from_slice(manifest.data()).map_err(|error| kind.damaged(error))?,
        learned(&container),
    ))
}

/// The first 128 bits of a hash.
pub(crate) fn hex(hash: &[u8]) -> String {
    hash[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn learned(container: &SafeTensors<'_>) -> Stored {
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
        Some((name.strip_prefix(PREDICTOR)?.to_owned(), tensor))
    };
    Stored(container.iter().filter_map(read).collect())
}
