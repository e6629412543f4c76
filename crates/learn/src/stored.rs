use std::collections::BTreeMap;

use tabmill_base::{Error, Result};

/// A flat array in a model file.
#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    /// Bytes.
    U8(Vec<u8>),
    /// Counts and positions.
    U32(Vec<u32>),
    /// Numbers.
    F64(Vec<f64>),
}

/// Everything that a predictor learned, as named arrays.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Starts the names of arrays that no prediction needs. The fingerprint covers all others.
    pub const FOR_TRAINING: &str = "training.";

    getters!(bytes: U8(u8), counts: U32(u32), numbers: F64(f64));
}

impl<const N: usize> From<[(&str, Tensor); N]> for Stored {
    fn from(tensors: [(&str, Tensor); N]) -> Self {
        Self(tensors.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect())
    }
}
