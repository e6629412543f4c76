//! Reads files into tables, whole or batch by batch. The content decides the format, not the name.
//!
//! A [`Source`] unpacks its `bytes` from any `archive`, and opens the `reader` of their format:
//! `csv`, `json_lines` or `libsvm` for decoded `text`, or else `parquet` or `ipc`. A `workbook` is
//! rendered as CSV first. The caller's `job` says which columns are needed, and as what.

mod archive;
pub(crate) mod arrow;
mod batch;
mod bytes;
mod csv;
mod delimited;
mod errors;
mod ipc;
mod job;
mod json_lines;
mod libsvm;
mod limits;
mod memory;
mod options;
mod parquet;
mod payload;
mod pivot;
mod reader;
mod source;
mod summary_words;
mod table_builder;
mod text;
mod workbook;

pub use self::arrow::table_of_batches;
pub use self::batch::{ArrowColumn, Batch};
pub use self::job::{ColumnRequest, ReadAs, ReadJob};
pub use self::json_lines::to_standard_json;
pub use self::limits::MAX_COLUMNS;
pub use self::options::ReadOptions;
pub use self::payload::{CellColumn, Cells, Payload};
pub use self::reader::Dialect;
pub use self::source::{Batches, Source};
pub use self::table_builder::TableBuilder;
