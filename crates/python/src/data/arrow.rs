//! Data from any library that offers the Arrow C stream interface.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::ArrayStreamReader;
use arrow_array::{ArrayReader, ArrayRef, RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tabmill::internal::{catch_panic, table_of_batches};
use tabmill::{Error, Result, Table};

use crate::errors::to_exception;

/// A stream that has been read to its end. The buffers are still those of its producer.
#[pyclass(frozen, module = "tabmill._native")]
pub struct Arrow {
    field: Field,
    chunks: Vec<ArrayRef>,
}

#[pymethods]
impl Arrow {
    #[new]
    #[allow(unsafe_code)]
    fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: by the Arrow PyCapsule protocol, a capsule of this name points to an initialised
        // stream. `from_raw` moves it out and leaves it marked as released, as a consumer must.
        let reader = unsafe { ArrayStreamReader::from_raw(stream.cast().as_ptr()) };
        let mut reader = reader.map_err(unreadable).map_err(to_exception)?;
        let py = capsule.py();
        let field = Field::clone(reader.field());
        let mut chunks = Vec::new();
        // The producer may have threads of its own that need the GIL.
        while let Some(chunk) = py
            .detach(|| catch_panic(|| reader.next().transpose().map_err(unreadable)))
            .map_err(to_exception)?
        {
            chunks.push(chunk);
            py.check_signals()?;
        }
        Ok(Self { field, chunks })
    }

    /// The names of its columns, or `None` if it is one column by itself.
    #[getter]
    fn column_names(&self) -> Option<Vec<String>> {
        let DataType::Struct(fields) = self.field.data_type() else { return None };
        Some(fields.iter().map(|field| field.name().clone()).collect())
    }

    fn __len__(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len()).sum()
    }
}

impl Arrow {
    /// Converts its columns, under `names`. Those that are not `wanted` become all missing.
    pub fn table(&self, names: &[String], wanted: &dyn Fn(&str) -> bool) -> Result<Table<'static>> {
        let fields = match self.field.data_type() {
            DataType::Struct(fields) => fields.iter().map(|field| &**field).collect(),
            _ => vec![&self.field],
        };
        let field =
            |(name, field): (&String, &Field)| field.clone().with_name(name).with_nullable(true);
        let schema = Arc::new(Schema::new(names.iter().zip(fields).map(field).collect::<Fields>()));
        let batch = |chunk: &ArrayRef| {
            let arrays = chunk.as_struct_opt().map(|table| table.columns().to_vec());
            RecordBatch::try_new(schema.clone(), arrays.unwrap_or_else(|| vec![chunk.clone()]))
        };
        let batches = RecordBatchIterator::new(self.chunks.iter().map(batch), schema.clone());
        catch_panic(|| table_of_batches(batches, wanted))
    }
}

fn unreadable(error: ArrowError) -> Error {
    Error::data(format!(
        "the Arrow stream cannot be read ({error}). Convert or leave out columns of unusual types"
    ))
}
