//! Receives the body of a request, within the limits on its size and time.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::CONTENT_ENCODING;
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{HttpError, HttpResult};
use crate::limits::Limits;

/// A body up to this size never waits for larger ones, and is not refused because of them.
const SMALL_BYTES: usize = 16 << 10;
/// How many bodies of the largest size may be in memory for each thread.
const BODIES_PER_THREAD: usize = 8;

pub struct Body {
    pub bytes: Bytes,
    /// Its share of the memory for bodies.
    _reservation: Option<OwnedSemaphorePermit>,
}

impl Body {
    pub fn is_small(&self) -> bool {
        self.bytes.len() <= SMALL_BYTES
    }
}

pub struct BodyReceiver {
    limits: Limits,
    /// One permit for each byte.
    memory: Arc<Semaphore>,
}

impl BodyReceiver {
    pub fn new(limits: Limits, threads: usize) -> Self {
        let bytes = limits.body_bytes.saturating_mul(threads * BODIES_PER_THREAD);
        Self { limits, memory: Semaphore::new(bytes.min(Semaphore::MAX_PERMITS)).into() }
    }

    pub async fn receive(&self, headers: &HeaderMap, body: Incoming) -> HttpResult<Body> {
        if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(HttpError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the body has a Content-Encoding. Send it uncompressed, or as Arrow with its own \
                 compression",
            ));
        }
        let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        self.limits.check_bytes(announced, "the body")?;
        timeout(self.limits.timeout, self.collect(body)).await.unwrap_or_else(|_| {
            Err(HttpError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!(
                    "the body did not arrive within {:?}. Send fewer rows at a time, or raise \
                     --timeout",
                    self.limits.timeout
                ),
            ))
        })
    }

    /// Reserves memory as bytes arrive, so that merely announcing a body takes none.
    async fn collect(&self, mut body: Incoming) -> HttpResult<Body> {
        let mut bytes = Vec::new();
        let mut reservation: Option<OwnedSemaphorePermit> = None;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                HttpError::bad_request(format!("the body is incomplete ({error}). Send it again"))
            })?;
            let Some(data) = frame.data_ref() else { continue };
            let length = bytes.len() + data.len();
            self.limits.check_bytes(length, "the body")?;
            if length > SMALL_BYTES {
                let more = (self.memory.clone().try_acquire_many_owned(data.len() as u32))
                    .map_err(|_| HttpError::busy("too many large requests are in progress"))?;
                match &mut reservation {
                    Some(reservation) => reservation.merge(more),
                    None => reservation = Some(more),
                }
            }
            bytes.extend_from_slice(data);
        }
        Ok(Body { bytes: bytes.into(), _reservation: reservation })
    }
}
