//! Sends each request to its handler.

use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::error::{HttpError, HttpResult};
use crate::response::{self, Response};
use crate::state::State;
use crate::{inference, metrics, openapi, predict};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Predict,
    Health,
    Metrics,
    OpenApi,
    ServerMetadata,
    ServerLive,
    ServerReady,
    ModelMetadata,
    ModelReady,
    Infer,
}

/// The model that a path of the Open Inference Protocol names.
struct ModelPath {
    name: String,
    version: Option<String>,
}

impl Route {
    fn of(path: &str) -> Option<(Self, Option<ModelPath>)> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let route = match segments[..] {
            ["predict"] => Self::Predict,
            ["health"] => Self::Health,
            ["metrics"] => Self::Metrics,
            ["openapi.json"] => Self::OpenApi,
            ["v2"] => Self::ServerMetadata,
            ["v2", "health", "live"] => Self::ServerLive,
            ["v2", "health", "ready"] => Self::ServerReady,
            ["v2", "models", name, ref rest @ ..] => {
                let (version, rest) = match rest {
                    ["versions", version, rest @ ..] => (Some(*version), rest),
                    _ => (None, rest),
                };
                let route = match rest {
                    [] => Self::ModelMetadata,
                    ["ready"] => Self::ModelReady,
                    ["infer"] => Self::Infer,
                    _ => return None,
                };
                let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                let model = ModelPath { name: decode(name), version: version.map(decode) };
                return Some((route, Some(model)));
            }
            _ => return None,
        };
        Some((route, None))
    }

    /// Its label in the metrics. Nothing that a client wrote becomes a label.
    fn label(self) -> &'static str {
        match self {
            Self::Predict => "predict",
            Self::Infer => "infer",
            Self::Health | Self::ServerLive | Self::ServerReady | Self::ModelReady => "health",
            Self::Metrics => "metrics",
            Self::OpenApi | Self::ServerMetadata | Self::ModelMetadata => "metadata",
        }
    }

    fn predicts(self) -> bool {
        matches!(self, Self::Predict | Self::Infer)
    }

    /// Probes cannot always send a token, or choose the name of the host.
    fn is_public(self) -> bool {
        matches!(self, Self::Health | Self::ServerLive | Self::ServerReady)
    }
}

pub async fn respond(request: Request<Incoming>, state: &Arc<State>) -> Response {
    let started = Instant::now();
    let Some((route, model_path)) = Route::of(request.uri().path()) else {
        state.metrics.count_request("other", StatusCode::NOT_FOUND, None);
        return response::from_error(HttpError::new(
            StatusCode::NOT_FOUND,
            "there is no such route. POST rows to /predict, or GET /openapi.json for the others",
        ));
    };
    let (is_allowed, allowed) = match route.predicts() {
        true => (request.method() == Method::POST, "POST"),
        false => (matches!(*request.method(), Method::GET | Method::HEAD), "GET, HEAD"),
    };
    let response = if is_allowed {
        handle(route, model_path, request, state).await.unwrap_or_else(response::from_error)
    } else {
        let message = format!("this route takes only {allowed}");
        let mut response =
            response::from_error(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
        response
    };
    let duration = route.predicts().then(|| started.elapsed());
    state.metrics.count_request(route.label(), response.status(), duration);
    response
}

async fn handle(
    route: Route,
    model_path: Option<ModelPath>,
    request: Request<Incoming>,
    state: &Arc<State>,
) -> HttpResult<Response> {
    let is_authorized = match state.access.check(request.headers()) {
        Err(error) if !route.is_public() => return Err(error),
        outcome => outcome.is_ok(),
    };
    let served = state.model();
    if let Some(ModelPath { name, version }) = model_path {
        inference::check_model(&name, version.as_deref(), state, &served)?;
    }
    let json = match route {
        Route::Predict => return predict::respond(request, state.clone(), served).await,
        Route::Infer => return inference::respond(request, state.clone(), served).await,
        Route::Metrics => {
            return Ok(response::with_body(metrics::CONTENT_TYPE, state.metrics.render()));
        }
        // These two grow with the model's columns.
        Route::OpenApi | Route::ModelMetadata => {
            let shared = state.clone();
            let describe =
                if route == Route::OpenApi { openapi::describe } else { inference::model_metadata };
            let work = move || Ok(response::from_json(&describe(&shared, &served)));
            return state.workers.run(true, move |_| work()).await;
        }
        Route::Health if is_authorized => {
            json!({ "status": "ok", "name": state.name, "fingerprint": served.model.fingerprint() })
        }
        Route::Health => json!({ "status": "ok" }),
        Route::ServerMetadata => inference::server_metadata(),
        Route::ServerLive => json!({ "live": true }),
        Route::ServerReady => json!({ "live": true, "ready": true }),
        Route::ModelReady => json!({ "name": state.name, "ready": true }),
    };
    Ok(response::from_json(&json))
}
