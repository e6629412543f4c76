//! The OpenAPI 3.1 description of the server and its model. A column's name is only ever a key of
//! `properties`, so it may hold any character.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value as Json, json};
use tabmill::{ColumnSchema, PredictOptions, Role, Task};
use tabmill_base::text::{grouped, number};

use crate::access::Access;
use crate::decode::{ARROW_FILE, ARROW_STREAM};
use crate::model::{CellType, ServedModel};
use crate::response::{FINGERPRINT_HEADER, JSON, NOTE_COUNT_HEADER, NOTES_HEADER};
use crate::state::State;

const MAX_EXAMPLE_LEVELS: usize = 50;
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn describe(state: &State, served: &ServedModel) -> Json {
    let model = &served.model;
    let object = || json!({ "type": "object" });
    let get = |id: &str, summary: &str| json!({ "get": operation(id, summary, JSON, object()) });
    let public = |mut path: Json| {
        path["get"]["security"] = json!([]);
        path
    };
    let mut infer = operation("infer", "Predict from tensors", JSON, object());
    infer["requestBody"] = json!({ "required": true, "content": { JSON: { "schema": object() } } });
    let metrics = operation("metrics", "Counters", "text/plain", json!({ "type": "string" }));
    let model_path = format!("/v2/models/{}", utf8_percent_encode(&state.name, PATH_SEGMENT));
    let (parameters, prediction) = parameters_and_prediction(served);
    let mut description = json!({
        "openapi": "3.1.0",
        "info": {
            "title": state.name,
            "version": model.fingerprint(),
            "description": format!(
                "A tabmill {} model. The routes under /v2 are those of the Open Inference Protocol.",
                model.task()
            ),
        },
        "paths": {
            "/predict": { "post": predict(state, served, parameters) },
            "/health": public(get("health", "Whether the server answers, and with which model")),
            "/metrics": { "get": metrics },
            "/v2": get("server_metadata", "The server's version and extensions"),
            "/v2/health/live": public(get("server_live", "Whether the server answers")),
            "/v2/health/ready": public(get("server_ready", "Whether the server can predict")),
            &model_path: get("model_metadata", "The model's input and output tensors"),
            format!("{model_path}/ready"): get("model_ready", "Whether the model can predict"),
            format!("{model_path}/infer"): { "post": infer },
        },
        "components": {
            "schemas": {
                "Row": row(served),
                "Prediction": prediction,
                "Note": required_properties(json!({
                    "code": { "type": "string" },
                    "message": { "type": "string" },
                    "column": { "type": ["string", "null"] },
                    "count": { "type": ["integer", "null"] },
                })),
                "Error": required_properties(json!({ "error": { "type": "string" } })),
            },
        },
    });
    if matches!(state.access, Access::Token(_)) {
        description["security"] = json!([{ "token": [] }]);
        description["components"]["securitySchemes"] =
            json!({ "token": { "type": "http", "scheme": "bearer" } });
    }
    description
}

fn reference(name: &str) -> Json {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

fn array_of(name: &str) -> Json {
    json!({ "type": "array", "items": reference(name) })
}

fn required_properties(properties: Json) -> Json {
    let names = Json::from_iter(properties.as_object().into_iter().flat_map(Map::keys).cloned());
    json!({ "type": "object", "required": names, "properties": properties })
}

fn operation(id: &str, summary: &str, media_type: &str, schema: Json) -> Json {
    json!({
        "operationId": id,
        "summary": summary,
        "responses": {
            "200": { "description": "Success", "content": { media_type: { "schema": schema } } },
            "4XX": {
                "description": "The request is wrong, lacks the token, or is beyond a limit",
                "content": { JSON: { "schema": reference("Error") } },
            },
        },
    })
}

fn predict(state: &State, served: &ServedModel, parameters: Vec<Json>) -> Json {
    let with_notes = required_properties(
        json!({ "predictions": array_of("Prediction"), "notes": array_of("Note") }),
    );
    let answer = json!({ "oneOf": [array_of("Prediction"), with_notes] });
    let mut operation = operation("predict", "Predict each row", JSON, answer);
    let header = |kind, text| json!({ "description": text, "schema": { "type": kind } });
    operation["responses"]["200"]["headers"] = json!({
        FINGERPRINT_HEADER: header("string", "The model that answered"),
        NOTE_COUNT_HEADER: header("integer", "The number of notes"),
        NOTES_HEADER: header("string", "A JSON array of as many notes as fit"),
    });
    let mut rows = array_of("Row");
    rows["maxItems"] = served.table_limits(state.limits).max_rows().into();
    operation["parameters"] = parameters.into();
    operation["requestBody"] = json!({
        "required": true,
        "description": format!("At most {} bytes", grouped(state.limits.body_bytes)),
        "content": {
            JSON: { "schema": rows },
            "text/csv": { "schema": { "type": "string" } },
            ARROW_STREAM: {},
            ARROW_FILE: {},
        },
    });
    operation
}

fn row(served: &ServedModel) -> Json {
    let inputs = served.inputs.iter().map(|column| (column.name.clone(), input(column)));
    let mut row = required_properties(Map::from_iter(inputs).into());
    for name in served.identifiers() {
        row["properties"][name] = json!({ "description": "An identifier, which is repeated" });
    }
    row
}

/// Levels and ranges are described but not required, since other values get only a note.
fn input(column: &ColumnSchema) -> Json {
    match column.role {
        _ if column.has_labels() => json!({
            "type": ["string", "number", "boolean", "null"],
            "description": "A category. A level that training did not have counts as missing",
            "examples": column.labels()[..column.labels().len().min(MAX_EXAMPLE_LEVELS)],
        }),
        Role::Datetime => json!({
            "type": ["string", "null"],
            "description": "A date or time, such as 2024-12-31 or 2024-12-31T23:59:00Z",
        }),
        Role::Text => json!({ "type": ["string", "null"], "description": "Free text" }),
        _ if column.is_boolean => json!({
            "type": ["boolean", "string", "number", "null"],
            "description": "True or false, yes or no, or 1 or 0",
        }),
        _ => {
            let mut schema = json!({ "type": ["number", "null"] });
            if let Some(summary) = column.summary.as_ref().filter(|summary| summary.min.is_some()) {
                let (low, high) = (number(summary.min), number(summary.max));
                schema["description"] = format!("From {low} to {high} in training").into();
            }
            schema
        }
    }
}

/// The query parameters that this model takes, and a row of the answer with all that they add.
fn parameters_and_prediction(served: &ServedModel) -> (Vec<Json>, Json) {
    let output = |name: &str| match served.output_type(name) {
        _ if name == "prediction" && !served.model.classes().is_empty() => {
            json!({ "enum": served.model.classes() })
        }
        CellType::Bool => json!({ "type": "boolean" }),
        CellType::Integer => json!({ "type": "integer" }),
        CellType::Float => json!({ "type": ["number", "null"] }),
        CellType::Text => json!({ "type": ["string", "null"] }),
    };
    let outputs = served.outputs.iter().map(|name| (name.clone(), output(name)));
    let mut prediction = required_properties(Map::from_iter(outputs).into());

    let parameter = |name: &str, text: &str, schema: &Json| json!({ "name": name, "in": "query", "description": text, "schema": schema });
    let mut parameters = Vec::new();
    let mut add_if_supported = |parameter: Json, set: fn(&mut PredictOptions)| {
        let mut options = PredictOptions::default();
        set(&mut options);
        if let Ok(names) = served.output_names(options) {
            parameters.push(parameter);
            names.iter().for_each(|name| prediction["properties"][name] = output(name));
        }
    };
    let level = &json!({ "type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1 });
    add_if_supported(parameter("interval", "The coverage of an interval", level), |options| {
        options.interval = Some(0.9);
    });
    add_if_supported(
        parameter("label_set", "The coverage of a set of classes", level),
        |options| {
            options.label_set = Some(0.9);
        },
    );
    add_if_supported(parameter("threshold", "For the positive class", level), |options| {
        options.threshold = Some(0.5);
    });
    let count = &json!({ "type": "integer", "minimum": 1 });
    add_if_supported(parameter("reasons", "The number of reasons for a row", count), |options| {
        options.reasons = Some(3);
    });
    let list = |kind: &str| json!({ "type": "array", "items": { "type": kind } });
    if served.model.task() == Task::Survival {
        parameters.push(parameter("times", "When to give the probability", &list("number")));
    }
    let flag = &json!({ "type": "boolean" });
    parameters.extend([
        parameter("keep", "Columns to copy to the answer", &list("string")),
        parameter("read", "How to read cells, such as date_order=dmy", &list("string")),
        parameter("strict", "Refuse unseen levels and values far out of range", flag),
        parameter("notes", "Answer with an object of the predictions and all notes", flag),
    ]);
    (parameters, prediction)
}
