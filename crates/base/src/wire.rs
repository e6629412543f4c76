//! Serialization for messages to another process of the same version. Floats keep every bit.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

/// Serializes `value` as MessagePack.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("writing to memory cannot fail")
}

/// Deserializes what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        let message = format!(
            "a worker's message cannot be read ({error}). Install the same version of tabmill on \
             all workers"
        );
        Error::new(ErrorKind::System, message)
    })
}
