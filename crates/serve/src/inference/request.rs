//! Decodes the tensors of an inference request into columns.

use std::collections::HashMap;
use std::fmt;

use half::{bf16, f16};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};
use tabmill::Label;
use tabmill_base::text::{count, listed, quoted};
use tabmill_table::read::{CellColumn, Cells};

use crate::decode::json::{Cell, parse_leniently, unsigned};
use crate::error::{HttpError, HttpResult};
use crate::limits::TableLimits;
use crate::model::ServedModel;
use crate::query::RequestOptions;

#[derive(Deserialize)]
pub struct InferenceRequest {
    pub id: Option<String>,
    #[serde(default)]
    pub parameters: Parameters,
    inputs: Vec<InputTensor>,
    pub outputs: Option<Vec<RequestedOutput>>,
}

#[derive(Deserialize)]
struct InputTensor {
    name: String,
    shape: Vec<usize>,
    datatype: String,
    #[serde(default)]
    parameters: Parameters,
    data: Option<Elements>,
}

#[derive(Deserialize)]
pub struct RequestedOutput {
    pub name: String,
    #[serde(default)]
    pub parameters: Parameters,
}

#[derive(Default, Deserialize)]
pub struct Parameters(Option<HashMap<String, Cell<IgnoredAny>>>);

impl Parameters {
    fn get(&self, name: &str) -> Option<&Cell<IgnoredAny>> {
        self.0.as_ref()?.get(name)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Cell::Scalar(Label::Bool(flag)) = self.get(name)? { Some(*flag) } else { None }
    }
}

impl InferenceRequest {
    pub fn parse(json: &[u8]) -> HttpResult<Self> {
        let expected = "an object whose inputs each have a name, shape, datatype and data";
        parse_leniently(json, expected, |text| serde_json::from_str(text))
    }

    /// Takes the parameters that `/predict` has. Clients add others of their own.
    pub fn apply_parameters(&self, options: &mut RequestOptions) -> HttpResult<()> {
        for name in RequestOptions::NAMES {
            match self.parameters.get(name) {
                None | Some(Cell::Null) => {}
                Some(Cell::Scalar(value)) => options.set(name, &value.level())?,
                Some(_) => {
                    return Err(HttpError::bad_request(format!(
                        "the parameter {name} is an array or object. Give a number or a string"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The columns of the inputs: one for each tensor, or those of the model if the only tensor
    /// is a matrix.
    pub fn take_cells(
        &mut self,
        mut binary: &[u8],
        served: &ServedModel,
        limits: TableLimits,
    ) -> HttpResult<Cells> {
        limits.check_columns(self.inputs.len())?;
        let model_names = || served.inputs.iter().map(|column| column.name.clone());
        let is_alone = self.inputs.len() == 1;
        let mut table = Cells::default();
        for mut tensor in std::mem::take(&mut self.inputs) {
            let (rows, names): (_, Vec<_>) = match tensor.shape[..] {
                [rows, width] if is_alone && width == served.inputs.len() => {
                    (rows, model_names().collect())
                }
                [rows] | [rows, 1] => (rows, vec![tensor.name.clone()]),
                _ => {
                    return Err(tensor.refuse(&format!(
                        "has a shape other than [rows] or [rows, 1]. Send a tensor for each \
                         column, or a single one of shape [rows, {}] with the columns {}",
                        served.inputs.len(),
                        listed(model_names())
                    )));
                }
            };
            limits.check_rows(rows)?;
            if let Some(first) = table.names.first().filter(|_| rows != table.rows) {
                return Err(tensor.refuse(&format!(
                    "has {}, but {} has {}. Give every input the same rows",
                    count(rows, "row"),
                    quoted(first),
                    table.rows
                )));
            }
            let width = names.len();
            let mut columns = vec![CellColumn::default(); width];
            for (index, cell) in tensor.elements(&mut binary, rows * width)?.into_iter().enumerate()
            {
                // A tensor has no null, so empty text stands for it.
                let cell = cell.filter(|cell| cell.text() != Some(""));
                columns[index % width].cells.extend(cell.map(|cell| (index / width, cell)));
            }
            table.rows = rows;
            table.names.extend(names);
            table.columns.extend(columns);
        }
        if !binary.is_empty() {
            return Err(HttpError::bad_request(
                "the body has more binary data than the inputs. Check each binary_data_size",
            ));
        }
        Ok(table)
    }
}

/// Removes one element from the start of binary data. `None` if it is cut short or not UTF-8.
type ElementReader = fn(&mut &[u8]) -> Option<Label>;

impl InputTensor {
    fn refuse(&self, problem: &str) -> HttpError {
        HttpError::bad_request(format!("the input {} {problem}", quoted(&self.name)))
    }

    /// Its `length` elements, from its JSON or else from the start of `binary`.
    fn elements(&mut self, binary: &mut &[u8], length: usize) -> HttpResult<Vec<Option<Label>>> {
        let read = element_reader(&self.datatype).ok_or_else(|| {
            self.refuse(&format!(
                "has the datatype {}. Give one such as FP64, INT64, BOOL or BYTES",
                quoted(&self.datatype)
            ))
        })?;
        let elements = match (self.parameters.get("binary_data_size"), self.data.take()) {
            (Some(Cell::Scalar(Label::Int(size))), _) => {
                let size = usize::try_from(*size).ok();
                size.and_then(|size| binary.split_off(..size)).and_then(|mut bytes| {
                    let elements = (0..length).map(|_| read(&mut bytes).map(Some));
                    elements.collect::<Option<Vec<_>>>().filter(|_| bytes.is_empty())
                })
            }
            (_, data) => data.map(|Elements(elements)| elements),
        };
        elements.filter(|elements| elements.len() == length).ok_or_else(|| {
            self.refuse(&format!(
                "does not have the {} that its shape calls for. Check its data or \
                 binary_data_size, and that text is UTF-8",
                count(length, &format!("{} value", self.datatype))
            ))
        })
    }
}

fn element_reader(datatype: &str) -> Option<ElementReader> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    macro_rules! number {
        ($type:ty, $label:expr) => {
            |bytes| Some($label(<$type>::from_le_bytes(take(bytes)?).into()))
        };
    }
    Some(match datatype {
        "BOOL" => |bytes| take(bytes).map(|[byte]| Label::Bool(byte != 0)),
        "UINT8" => number!(u8, Label::Int),
        "UINT16" => number!(u16, Label::Int),
        "UINT32" => number!(u32, Label::Int),
        "UINT64" => number!(u64, unsigned),
        "INT8" => number!(i8, Label::Int),
        "INT16" => number!(i16, Label::Int),
        "INT32" => number!(i32, Label::Int),
        "INT64" => number!(i64, Label::Int),
        "FP16" => number!(f16, Label::Float),
        "BF16" => number!(bf16, Label::Float),
        "FP32" => number!(f32, Label::Float),
        "FP64" => number!(f64, Label::Float),
        "BYTES" => |bytes| {
            let length = u32::from_le_bytes(take(bytes)?) as usize;
            Some(Label::Text(str::from_utf8(bytes.split_off(..length)?).ok()?.to_owned()))
        },
        _ => return None,
    })
}

/// A tensor's data in row-major order. The protocol lets it be flat or nested.
struct Elements(Vec<Option<Label>>);

impl<'de> Deserialize<'de> for Elements {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Elements {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Cell<Self>>()? {
            match item {
                Cell::Null => self.0.push(None),
                Cell::Scalar(label) => self.0.push(Some(label)),
                Cell::Array(Self(nested)) => self.0.extend(nested),
                Cell::Object => return Err(de::Error::custom("a tensor's data has an object")),
            }
        }
        Ok(self)
    }
}
