//! Encodes a table of predictions as the tensors of an inference response.

use serde_json::{Value as Json, json};
use tabmill::{Column, Note, Table, Value};
use tabmill_base::text::{quoted, suggestion};

use super::request::InferenceRequest;
use super::{JSON_LENGTH_HEADER, datatype, version};
use crate::error::{HttpError, HttpResult};
use crate::model::{CellType, ServedModel};
use crate::response::{self, Response};

pub struct Answer<'a> {
    pub table: &'a Table<'a>,
    pub notes: &'a [Note],
}

impl Answer<'_> {
    pub fn encode(
        &self,
        request: &InferenceRequest,
        name: &str,
        served: &ServedModel,
    ) -> HttpResult<Response> {
        let mut binary: Option<Vec<u8>> = None;
        let mut outputs = Vec::new();
        for (column, is_binary) in self.requested_columns(request)? {
            let cell_type = self.cell_type(column, served);
            let mut output = json!({
                "name": column.name(),
                "datatype": datatype(cell_type),
                "shape": [column.len(), 1],
            });
            let cells = (0..column.len()).filter_map(|row| column.get(row));
            if is_binary {
                let binary = binary.get_or_insert_default();
                let start = binary.len();
                cells.for_each(|cell| write_binary(cell, cell_type, binary));
                output["parameters"] = json!({ "binary_data_size": binary.len() - start });
            } else {
                output["data"] = cells.map(|cell| to_json(cell, cell_type)).collect();
            }
            outputs.push(output);
        }
        let mut json = json!({ "model_name": name, "model_version": version(served) });
        // The protocol makes the id optional only in a request.
        json["id"] = request.id.clone().unwrap_or_default().into();
        if !self.notes.is_empty() {
            // A parameter cannot be an array.
            json["parameters"] = json!({ "notes": json!(self.notes).to_string() });
        }
        json["outputs"] = outputs.into();
        let Some(binary) = binary else { return Ok(response::from_json(&json)) };
        let mut body = json.to_string().into_bytes();
        let json_length = body.len();
        body.extend(binary);
        let mut response = response::with_body("application/octet-stream", body);
        response.headers_mut().insert(JSON_LENGTH_HEADER, json_length.into());
        Ok(response)
    }

    /// Each column to send, and whether as binary data.
    fn requested_columns(
        &self,
        request: &InferenceRequest,
    ) -> HttpResult<Vec<(&Column<'_>, bool)>> {
        let columns = self.table.columns();
        let all_binary = request.parameters.flag("binary_data_output").unwrap_or(false);
        let Some(outputs) = request.outputs.as_ref().filter(|outputs| !outputs.is_empty()) else {
            return Ok(columns.iter().map(|column| (column, all_binary)).collect());
        };
        let mut chosen: Vec<(&Column<'_>, bool)> = Vec::new();
        for output in outputs {
            let column = self.table.column(&output.name).map_err(|_| {
                HttpError::bad_request(format!(
                    "there is no output {}. {}",
                    quoted(&output.name),
                    suggestion(&output.name, columns.iter().map(Column::name))
                ))
            })?;
            if chosen.iter().all(|(earlier, _)| earlier.name() != output.name) {
                chosen.push((column, output.parameters.flag("binary_data").unwrap_or(all_binary)));
            }
        }
        Ok(chosen)
    }

    /// Copies of inputs, which come before the results, are text. That holds any cell exactly.
    fn cell_type(&self, column: &Column<'_>, served: &ServedModel) -> CellType {
        let names = self.table.columns().iter().map(Column::name);
        let is_kept =
            names.take_while(|name| *name != served.outputs[0]).any(|name| name == column.name());
        if is_kept { CellType::Text } else { served.output_type(column.name()) }
    }
}

fn to_text(cell: Value<'_>) -> String {
    cell.label().map(|label| label.to_string()).unwrap_or_default()
}

fn to_json(cell: Value<'_>, cell_type: CellType) -> Json {
    match cell_type {
        CellType::Text => to_text(cell).into(),
        _ => json!(cell.label()),
    }
}

fn write_binary(cell: Value<'_>, cell_type: CellType, out: &mut Vec<u8>) {
    let number = cell.number().unwrap_or(f64::NAN);
    match (cell_type, cell) {
        (CellType::Bool, _) => out.push(u8::from(number == 1.0)),
        (CellType::Integer, Value::Int(integer)) => out.extend(integer.to_le_bytes()),
        (CellType::Integer, _) => out.extend((number as i64).to_le_bytes()),
        (CellType::Float, _) => out.extend(number.to_le_bytes()),
        (CellType::Text, _) => {
            let text = to_text(cell);
            out.extend((text.len() as u32).to_le_bytes());
            out.extend(text.bytes());
        }
    }
}
