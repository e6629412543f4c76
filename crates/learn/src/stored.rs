//! The named arrays in which a model is saved.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};

/// A flat array in a model file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tensor {
    /// Bytes.
    U8(Vec<u8>),
    /// Counts and indices.
    U32(Vec<u32>),
    /// Single-precision numbers.
    F32(Vec<f32>),
    /// Double-precision numbers.
    F64(Vec<f64>),
}

impl Tensor {
    /// The bytes of `value` as JSON.
    pub fn json(value: &impl Serialize) -> Self {
        Self::U8(serde_json::to_vec(value).expect("its keys are strings"))
    }
}

/// Everything that a predictor learned, as named arrays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored(pub BTreeMap<String, Tensor>);

fn missing_array(name: &str) -> Error {
    Error::model_file(format!("it lacks the array {name}"))
}

impl Stored {
    /// The prefix of arrays that prediction does not need. The fingerprint leaves them out.
    pub const FOR_TRAINING: &str = "training.";

    /// The array called `name`, which must hold bytes.
    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        match self.0.get(name) {
            Some(Tensor::U8(values)) => Ok(values),
            _ => Err(missing_array(name)),
        }
    }

    /// The array called `name`, which must hold `u32`.
    pub fn u32s(&self, name: &str) -> Result<&[u32]> {
        match self.0.get(name) {
            Some(Tensor::U32(values)) => Ok(values),
            _ => Err(missing_array(name)),
        }
    }

    /// The array called `name`, which must hold `f32`.
    pub fn f32s(&self, name: &str) -> Result<&[f32]> {
        match self.0.get(name) {
            Some(Tensor::F32(values)) => Ok(values),
            _ => Err(missing_array(name)),
        }
    }

    /// The array called `name`, which must hold `f64`.
    pub fn f64s(&self, name: &str) -> Result<&[f64]> {
        match self.0.get(name) {
            Some(Tensor::F64(values)) => Ok(values),
            _ => Err(missing_array(name)),
        }
    }

    /// Parses the array called `name`, which [`Tensor::json`] made.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(self.bytes(name)?)
            .map_err(|error| Error::model_file(format!("its array {name} cannot be read: {error}")))
    }

    /// Adds the arrays of `others`, with `prefix` before each name.
    pub fn nest(&mut self, prefix: &str, others: Self) {
        self.0
            .extend(others.0.into_iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor)));
    }

    /// The arrays whose names start with `prefix`, with that prefix removed.
    pub fn nested(&self, prefix: &str) -> Self {
        let strip = |(name, tensor): (&String, &Tensor)| {
            Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone()))
        };
        Self(self.0.iter().filter_map(strip).collect())
    }
}

impl<const N: usize> From<[(&str, Tensor); N]> for Stored {
    fn from(tensors: [(&str, Tensor); N]) -> Self {
        Self(tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect())
    }
}
