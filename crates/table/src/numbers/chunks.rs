//! Numbers that are stored in several chunks of rows.

use std::ops::Range;

use crate::{Numbers, Rows, StorageKind, Value};

/// The concatenation of several chunks of rows.
#[derive(Default)]
pub(crate) struct Chunks {
    ends: Vec<usize>,
    chunks: Vec<Box<dyn Numbers>>,
}

impl Chunks {
    pub fn push(&mut self, chunk: Box<dyn Numbers>) {
        if chunk.rows() > 0 {
            self.ends.push(self.rows() + chunk.rows());
            self.chunks.push(chunk);
        }
    }

    pub fn append(&mut self, more: Self) {
        more.chunks.into_iter().for_each(|chunk| self.push(chunk));
    }

    pub fn into_numbers(mut self) -> Box<dyn Numbers> {
        if self.chunks.len() == 1 { self.chunks.remove(0) } else { Box::new(self) }
    }

    /// The chunk that holds `row`, and the rows that it covers.
    fn find(&self, row: usize) -> (&dyn Numbers, Range<usize>) {
        let index = self.ends.partition_point(|&end| end <= row);
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        (self.chunks[index].as_ref(), start..self.ends[index])
    }
}

impl Numbers for Chunks {
    fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn value(&self, row: usize) -> Value<'static> {
        let (chunk, span) = self.find(row);
        chunk.value(row - span.start)
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let mut done = 0;
        let mut chunk_rows = Vec::new();
        while done < rows.len() {
            let (chunk, span) = self.find(rows.at(done));
            let positions = done..rows.count_below(span.end);
            let out = &mut out[positions.clone()];
            done = positions.end;
            match rows.slice(positions) {
                Rows::Span(rows) => {
                    chunk.read(&Rows::Span(rows.start - span.start..rows.end - span.start), out);
                }
                Rows::List(rows) => {
                    chunk_rows.clear();
                    chunk_rows.extend(rows.iter().map(|row| row - span.start));
                    chunk.read(&Rows::List(&chunk_rows), out);
                }
            }
        }
    }

    fn storage_kind(&self) -> StorageKind {
        let is_spilled =
            self.chunks.first().is_some_and(|chunk| chunk.storage_kind() == StorageKind::Spilled);
        if is_spilled { StorageKind::Spilled } else { StorageKind::Dense }
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        let generality = |value: &Value<'_>| match value {
            Value::Bool(_) => 0,
            Value::Int(_) => 1,
            _ => 2,
        };
        self.chunks.iter().filter_map(|chunk| chunk.typical_value()).max_by_key(generality)
    }
}
