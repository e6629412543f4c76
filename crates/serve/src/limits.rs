//! What one request or client may cost.

use std::time::Duration;

use tabmill_base::text::{count, grouped};

use crate::error::{HttpError, HttpResult};

/// The columns that a request may have beyond those of the model.
const MAX_EXTRA_COLUMNS: usize = 10_000;

/// The limits that the user can set.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of a body, and of an Arrow body once it is decoded.
    pub body_bytes: usize,
    /// The rows of a request.
    pub rows: usize,
    /// The time for each of receiving a body, waiting for a thread, and predicting.
    pub timeout: Duration,
    /// The time for a connection to send its next request's headers, or to read more of an answer.
    pub idle_timeout: Duration,
    /// Further connections wait until one closes.
    pub connections: usize,
}

impl Limits {
    /// `what` is the subject of the error, such as "the body".
    pub(crate) fn check_bytes(&self, bytes: usize, what: &str) -> HttpResult<()> {
        if bytes <= self.body_bytes {
            return Ok(());
        }
        Err(HttpError::too_large(format!(
            "{what} is over the limit of {} bytes. Send fewer rows at a time, or raise --max-body",
            grouped(self.body_bytes)
        )))
    }
}

/// The limits on a table for one model.
#[derive(Clone, Copy)]
pub struct TableLimits {
    pub limits: Limits,
    /// The number of the model's inputs and responses.
    pub model_width: usize,
}

impl TableLimits {
    /// Missing values take no room in JSON or Arrow, so the cells are limited too: to as many as
    /// the largest CSV could have.
    pub fn max_rows(&self) -> usize {
        self.limits.rows.min((self.limits.body_bytes / self.model_width).max(1))
    }

    pub fn check_rows(&self, rows: usize) -> HttpResult<()> {
        let max_rows = self.max_rows();
        if rows <= max_rows {
            return Ok(());
        }
        let flag = if max_rows == self.limits.rows { "--max-rows" } else { "--max-body" };
        Err(HttpError::too_large(format!(
            "the request is over the limit of {}. Send fewer at a time, or raise {flag}",
            count(max_rows, "row")
        )))
    }

    pub fn check_columns(&self, columns: usize) -> HttpResult<()> {
        let max_columns = self.model_width + MAX_EXTRA_COLUMNS;
        if columns <= max_columns {
            return Ok(());
        }
        Err(HttpError::too_large(format!(
            "the request is over the limit of {}. Leave out those that the model does not use",
            count(max_columns, "column")
        )))
    }
}
