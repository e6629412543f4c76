//! The REST routes of the Open Inference Protocol, with Triton's extension for binary tensors.
//! Each column is a tensor, and the model's version is the start of its fingerprint.

mod request;
mod response;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use serde_json::{Value as Json, json};
use tabmill::{Input, Observer};
use tabmill_base::text::quoted;
use tabmill_table::read::Payload;

use self::request::InferenceRequest;
use crate::error::{HttpError, HttpResult};
use crate::model::{CellType, ServedModel};
use crate::query::RequestOptions;
use crate::response::{Response, with_notes};
use crate::state::State;

/// Gives the length of the JSON, if binary tensors follow it.
const JSON_LENGTH_HEADER: &str = "inference-header-content-length";
const VERSION_DIGITS: usize = 12;

fn version(served: &ServedModel) -> &str {
    let fingerprint = served.model.fingerprint();
    fingerprint.get(..VERSION_DIGITS).unwrap_or(fingerprint)
}

fn datatype(cell_type: CellType) -> &'static str {
    match cell_type {
        CellType::Bool => "BOOL",
        CellType::Integer => "INT64",
        CellType::Float => "FP64",
        CellType::Text => "BYTES",
    }
}

/// Fails unless a path's `name` and any version are those of the model in use.
pub fn check_model(
    name: &str,
    wanted_version: Option<&str>,
    state: &State,
    served: &ServedModel,
) -> HttpResult<()> {
    let message = match wanted_version {
        _ if name != state.name => {
            format!("there is no model {}. This server has {}", quoted(name), quoted(&state.name))
        }
        Some(wanted) if wanted != version(served) => format!(
            "there is no version {}. Leave it out, or give {}",
            quoted(wanted),
            version(served)
        ),
        _ => return Ok(()),
    };
    Err(HttpError::new(StatusCode::NOT_FOUND, message))
}

pub fn server_metadata() -> Json {
    json!({
        "name": "tabmill",
        "version": env!("CARGO_PKG_VERSION"),
        "extensions": ["binary_tensor_data"],
    })
}

pub fn model_metadata(state: &State, served: &ServedModel) -> Json {
    let tensor = |name: &str, cell_type| json!({ "name": name, "datatype": datatype(cell_type), "shape": [-1, 1] });
    let inputs = served.inputs.iter().map(|input| tensor(&input.name, CellType::of_input(input)));
    let outputs = served.outputs.iter().map(|name| tensor(name, served.output_type(name)));
    json!({
        "name": state.name,
        "versions": [version(served)],
        "platform": "tabmill",
        "inputs": Json::from_iter(inputs),
        "outputs": Json::from_iter(outputs),
    })
}

pub async fn respond(
    request: Request<Incoming>,
    state: Arc<State>,
    served: Arc<ServedModel>,
) -> HttpResult<Response> {
    let (head, body) = request.into_parts();
    let mut options = RequestOptions::from_query(head.uri.query(), &state.read)?;
    let body = state.bodies.receive(&head.headers, body).await?;
    let is_small = body.is_small();
    let shared = state.clone();
    let work = move |observer: &dyn Observer| {
        let body = body;
        let json_length = match head.headers.get(JSON_LENGTH_HEADER) {
            Some(header) => header.to_str().ok().and_then(|length| length.parse().ok()),
            None => Some(body.bytes.len()),
        };
        let parts = json_length.and_then(|length| body.bytes.split_at_checked(length));
        let (json, binary) = parts.ok_or_else(|| {
            HttpError::bad_request(
                "Inference-Header-Content-Length is not a length within the body. Give that of \
                 the JSON",
            )
        })?;
        let mut request = InferenceRequest::parse(json)?;
        request.apply_parameters(&mut options)?;
        let cells = request.take_cells(binary, &served, served.table_limits(shared.limits))?;
        let payload = Payload::Cells(cells.into());
        let predictions =
            served.model.predict_with(Input::Payload(&payload), &options.predict, observer)?;
        let notes = predictions.notes().to_vec();
        let table = predictions.into_table()?;
        let answer = response::Answer { table: &table, notes: &notes };
        let response = answer.encode(&request, &shared.name, &served)?;
        shared.metrics.count_rows(table.rows(), &notes);
        Ok(with_notes(response, &served.model, &notes))
    };
    state.workers.run(is_small, work).await
}
