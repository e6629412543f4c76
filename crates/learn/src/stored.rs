use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};

/// A flat array in a model file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tensor {
    /// Bytes.
    U8(Vec<u8>),
    /// Counts and positions.
    U32(Vec<u32>),
    /// Numbers in single precision.
    F32(Vec<f32>),
    /// Numbers.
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

macro_rules! getters {
    ($($method:ident: $variant:ident($type:ty)),*) => {$(
        /// The array called `name`, if it has this type.
        pub fn $method(&self, name: &str) -> Result<&[$type]> {
            match self.0.get(name) {
                Some(Tensor::$variant(values)) => Ok(values),
                _ => Err(Error::model_file(format!("it lacks the array {name}"))),
            }
        }
    )*};
}

impl Stored {
    /// Starts the names of arrays that no prediction needs. The fingerprint leaves them out.
    pub const FOR_TRAINING: &str = "training.";

    getters!(bytes: U8(u8), counts: U32(u32), singles: F32(f32), numbers: F64(f64));

    /// What [`Tensor::json`] stored as `name`.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(self.bytes(name)?)
            .map_err(|error| Error::model_file(format!("its array {name} cannot be read: {error}")))
    }

    /// Adds `others`, with a `prefix` to their names.
    pub fn nest(&mut self, prefix: &str, others: Self) {
        self.0.extend(others.0.into_iter().map(|(name, own)| (format!("{prefix}{name}"), own)));
    }

    /// Those whose names have a `prefix`, without it.
    pub fn nested(&self, prefix: &str) -> Self {
        let own = |(name, own): (&String, &Tensor)| {
            Some((name.strip_prefix(prefix)?.to_owned(), own.clone()))
        };
        Self(self.0.iter().filter_map(own).collect())
    }
}

impl<const N: usize> From<[(&str, Tensor); N]> for Stored {
    fn from(tensors: [(&str, Tensor); N]) -> Self {
        Self(tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect())
    }
}
