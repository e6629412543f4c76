//! Edits a model file, and then gives it a valid checksum and fingerprint, so that the fuzzer
//! reaches the code behind those checks.

use std::collections::HashMap;

use arbitrary::{Result, Unstructured};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tabmill::Model;

const MANIFEST: &str = "manifest";
const CHECKSUM: &str = "~sha256";
const COUNTS: [u32; 10] = [0, 1, 2, 3, 255, 256, 65_536, 1 << 24, 1 << 31, u32::MAX];
const NUMBERS: [f64; 9] =
    [0.0, -1.0, 0.5, 1e-320, 1e30, f64::MAX, f64::MIN, f64::INFINITY, f64::NAN];

#[derive(Clone)]
struct Array {
    name: String,
    dtype: Dtype,
    bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Forgery(Vec<Array>);

impl Forgery {
    pub fn of(file: &[u8]) -> Self {
        let container = SafeTensors::deserialize(file).expect("it is a model");
        let array = |(name, view): (&str, TensorView<'_>)| Array {
            name: name.to_owned(),
            dtype: view.dtype(),
            bytes: view.data().to_vec(),
        };
        let mut arrays: Vec<_> =
            container.iter().filter(|(name, _)| *name != CHECKSUM).map(array).collect();
        arrays.sort_by(|a, b| a.name.cmp(&b.name));
        Self(arrays)
    }

    /// Applies one edit, which the next bytes of `script` choose.
    pub fn edit(&mut self, script: &mut Unstructured<'_>) -> Result<()> {
        // The manifest sorts first. It is chosen more often, since it has the most fields.
        let index = if script.ratio(1, 3)? { 0 } else { script.choose_index(self.0.len())? };
        let Array { dtype, bytes, .. } = &mut self.0[index];
        if let Ok(mut value @ (Value::Object(_) | Value::Array(_))) = serde_json::from_slice(bytes)
        {
            edit_json(&mut value, script)?;
            *bytes = value.to_string().into_bytes();
            return Ok(());
        }
        let width = dtype.bitsize() / 8;
        let start = width * script.int_in_range(0..=bytes.len() / width)?;
        let element = match (*dtype, script.ratio(1, 4)?) {
            (Dtype::U32, false) => script.choose(&COUNTS)?.to_le_bytes().to_vec(),
            (Dtype::F32, false) => (*script.choose(&NUMBERS)? as f32).to_le_bytes().to_vec(),
            (Dtype::F64, false) => script.choose(&NUMBERS)?.to_le_bytes().to_vec(),
            _ => script.bytes(width)?.to_vec(),
        };
        let target = start..(start + width).min(bytes.len());
        match script.int_in_range(0..=7)? {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(target)),
            2 => drop(bytes.splice(start..start, element)),
            3 => *bytes = element.repeat(bytes.len() / width),
            _ => drop(bytes.splice(target, element)),
        }
        Ok(())
    }

    /// Loads the edited model. If its fingerprint is wrong, the error gives the right one to retry
    /// with.
    pub fn open(mut self) -> tabmill::Result<Model> {
        Model::from_bytes(&self.sealed()).or_else(|error| {
            let message = error.to_string();
            let Some((_, expected_fingerprint)) = message.split_once("not that of its content, ")
            else {
                return Err(error);
            };
            let manifest =
                self.0.iter_mut().find(|array| array.name == MANIFEST).expect("it was read");
            let mut value: Value = serde_json::from_slice(&manifest.bytes).expect("it was read");
            value["fingerprint"] = expected_fingerprint[..32].into();
            manifest.bytes = value.to_string().into_bytes();
            Model::from_bytes(&self.sealed())
        })
    }

    fn sealed(&self) -> Vec<u8> {
        let checksum = Array { name: CHECKSUM.into(), dtype: Dtype::U8, bytes: vec![0; 32] };
        let views = self.0.iter().chain([&checksum]).map(|Array { name, dtype, bytes }| {
            let shape = vec![bytes.len() * 8 / dtype.bitsize()];
            (name, TensorView::new(*dtype, shape, bytes).expect("edits keep items whole"))
        });
        let metadata = HashMap::from([("tabmill_format".to_owned(), "1".to_owned())]);
        let mut file = safetensors::serialize(views, Some(metadata)).expect("the views are sound");
        let (content, checksum) = file.split_last_chunk_mut::<32>().expect("it has the checksum");
        *checksum = Sha256::digest(content).into();
        file
    }
}

fn edit_json(value: &mut Value, script: &mut Unstructured<'_>) -> Result<()> {
    let goes_deeper = !script.ratio(1, 6)?;
    match value {
        Value::Object(object) if !object.is_empty() => {
            let index = script.choose_index(object.len())?;
            let key = object.keys().nth(index).expect("it is among them").clone();
            if goes_deeper {
                return edit_json(&mut object[&key], script);
            }
            object.shift_remove(&key);
        }
        Value::Array(array) if !array.is_empty() => {
            let index = script.choose_index(array.len())?;
            match script.int_in_range(0..=3)? {
                _ if goes_deeper => return edit_json(&mut array[index], script),
                0 => array.truncate(index),
                1 => array.swap(0, index),
                2 => array.push(array[index].clone()),
                _ => drop(array.remove(index)),
            }
        }
        Value::Bool(flag) => *flag ^= true,
        Value::String(text) if goes_deeper => *text = script.arbitrary()?,
        _ => {
            *value = match script.int_in_range(0..=7)? {
                0 | 1 => json!(script.choose(&COUNTS)?),
                2 | 3 => json!(script.choose(&NUMBERS)?),
                4 => json!(script.arbitrary::<u8>()?),
                5 => json!(u64::MAX),
                6 => json!(script.arbitrary::<String>()?),
                _ => json!([script.arbitrary::<u8>()?]),
            }
        }
    }
    Ok(())
}
