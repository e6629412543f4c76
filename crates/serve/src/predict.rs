//! `POST /predict`.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::json;
use tabmill::{Error, ErrorKind, Input, Observer, Silent};
use tabmill_base::catch_panic;
use tabmill_table::write::Format;

use crate::decode::MediaType;
use crate::error::HttpResult;
use crate::model::ServedModel;
use crate::query::RequestOptions;
use crate::response::{self, Response};
use crate::state::State;

pub async fn respond(
    request: Request<Incoming>,
    state: Arc<State>,
    served: Arc<ServedModel>,
) -> HttpResult<Response> {
    let (head, body) = request.into_parts();
    let media_type = MediaType::of(&head.headers)?;
    let options = RequestOptions::from_query(head.uri.query(), &state.read)?;
    let body = state.bodies.receive(&head.headers, body).await?;
    let is_small = body.is_small();
    if served.is_quick
        && is_small
        && options.predict.reasons.is_none()
        && media_type.has_at_most_one_row(&body.bytes)
    {
        let work = || Ok(predict(media_type, &body.bytes, &options, &state, &served, &Silent));
        return catch_panic(work)?;
    }
    let shared = state.clone();
    let work = move |observer: &dyn Observer| {
        // The whole body moves here, so that its memory stays reserved while it is in use.
        let body = body;
        predict(media_type, &body.bytes, &options, &shared, &served, observer)
    };
    state.workers.run(is_small, work).await
}

fn predict(
    media_type: MediaType,
    body: &Bytes,
    options: &RequestOptions,
    state: &State,
    served: &ServedModel,
    observer: &dyn Observer,
) -> HttpResult<Response> {
    let limits = served.table_limits(state.limits);
    let mut payload = media_type.decode(body, limits)?;
    served.name_empty_table(&mut payload, &options.predict);
    let mut batches =
        served.model.predict_batches(Input::Payload(&payload), &options.predict, observer)?;
    let mut out = if options.notes { b"{\"predictions\":".to_vec() } else { Vec::new() };
    let rows = batches.write(Format::Json, &mut out).map_err(engine_error)?;
    // The rows of unusual CSV are known only now.
    limits.check_rows(rows)?;
    let notes = batches.notes();
    if options.notes {
        out.pop();
        out.extend(format!(",\"notes\":{}}}\n", json!(notes)).bytes());
    }
    state.metrics.count_rows(rows, notes);
    Ok(response::with_notes(response::with_body(response::JSON, out), &served.model, notes))
}

fn engine_error(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::new(ErrorKind::System, format!("cannot write the answer: {error}"))
    })
}
