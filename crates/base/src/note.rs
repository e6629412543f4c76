use serde::{Deserialize, Serialize};

/// Something that the user should know, although it did not stop the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// The kind of finding. Programs may match on it: it stays the same between versions.
    pub code: String,
    /// The finding in words.
    pub message: String,
    /// The column that it concerns.
    pub column: Option<String>,
    /// How many rows, levels or classes it concerns.
    pub count: Option<u64>,
}

#[doc(hidden)]
impl Note {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), column: None, count: None }
    }

    pub fn with_column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }

    pub fn with_count(self, count: usize) -> Self {
        Self { count: Some(count as u64), ..self }
    }
}
