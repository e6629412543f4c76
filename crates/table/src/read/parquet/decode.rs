//! Decodes ranges of rows from one Parquet file.

use std::io::{BufReader, Read};
use std::ops::Range;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tabmill_base::Result;

use super::footer;
use super::parts::Part;
use crate::Order;
use crate::read::bytes::SeekableBytes;
use crate::read::errors::{catch_decoder_panic, damaged};
use crate::read::{arrow, limits};

const FORMAT: &str = "Parquet";

/// A part whose footer has been loaded.
pub(super) struct OpenPart {
    pub part: Part,
    bytes: SeekableBytes,
    pub metadata: ArrowReaderMetadata,
    /// The first row of each row group, and then the number of rows.
    pub row_group_starts: Vec<usize>,
    /// For each column of the table, where this part has it.
    pub columns: Vec<ColumnSource>,
    /// For each field, the order of its categories if it is an ordered dictionary.
    pub orders: Vec<Option<Order>>,
}

/// Where a part has a column: in a field, or as a partition value that holds for all its rows.
#[derive(Clone)]
pub(super) enum ColumnSource {
    Field(usize),
    Constant(String),
}

impl Length for SeekableBytes {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for SeekableBytes {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page lies beyond the end".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl OpenPart {
    /// Opens a part, and returns it with the names of its columns.
    pub fn open(part: Part) -> Result<(Self, Vec<String>)> {
        let load = || {
            let bytes = part.open()?;
            let metadata = footer::load(&bytes).map_err(|error| damaged(FORMAT, error))?;
            Ok((bytes, metadata))
        };
        let (bytes, metadata) =
            catch_decoder_panic(FORMAT, load).map_err(|error| part.add_context(error))?;
        let mut names: Vec<_> =
            metadata.schema().fields().iter().map(|field| field.name().clone()).collect();
        let mut columns: Vec<_> = (0..names.len()).map(ColumnSource::Field).collect();
        for (name, value) in part.partition_values() {
            if !names.contains(&name) {
                names.push(name);
                columns.push(ColumnSource::Constant(value));
            }
        }
        let mut starts = vec![0_usize];
        for group in metadata.metadata().row_groups() {
            starts.push(starts[starts.len() - 1].saturating_add(group.num_rows().max(0) as usize));
        }
        limits::check_columns(names.len())?;
        let mut file =
            Self { part, bytes, metadata, row_group_starts: starts, columns, orders: Vec::new() };
        file.orders =
            (0..file.metadata.schema().fields().len()).map(|field| file.order(field)).collect();
        Ok((file, names))
    }

    /// The order of a field's categories, read from its first row. The decoder keeps the written
    /// dictionary only for text, and only within one row group.
    fn order(&self, position: usize) -> Option<Order> {
        let field = self.metadata.schema().field(position);
        let DataType::Dictionary(_, values) = field.data_type() else { return None };
        field.dict_is_ordered()?.then_some(())?;
        if values.is_primitive() {
            return Some(Order::default());
        }
        let mut order = None;
        let first_row = 0..self.rows().min(1);
        let decoded = self.decode(&[position], first_row, 1, &mut |_, array| {
            order = arrow::category_order(field, &array);
            Ok(())
        });
        // Damage is reported when the column is read, if it is needed.
        decoded.ok().and(order)
    }

    pub fn rows(&self) -> usize {
        self.row_group_starts[self.row_group_starts.len() - 1]
    }

    /// Decodes `rows` of each of `fields`, and passes them to `visit` in arrays of `chunk_rows`.
    pub fn decode(
        &self,
        fields: &[usize],
        rows: Range<usize>,
        chunk_rows: usize,
        visit: &mut dyn FnMut(usize, ArrayRef) -> Result<()>,
    ) -> Result<()> {
        if rows.is_empty() {
            let empty = |field| new_empty_array(self.metadata.schema().field(field).data_type());
            return fields.iter().try_for_each(|&field| visit(field, empty(field)));
        }
        let first = self.row_group_starts.partition_point(|&start| start <= rows.start) - 1;
        let groups = first..self.row_group_starts.partition_point(|&start| start < rows.end);
        let mut fields = fields.to_vec();
        fields.sort_unstable();
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), fields.iter().copied());
        let bytes = self.bytes.clone();
        let metadata = self.metadata.clone();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
            .with_projection(mask)
            .with_row_groups(groups.collect())
            .with_offset(rows.start - self.row_group_starts[first])
            .with_limit(rows.len())
            .with_batch_size(chunk_rows);
        let mut batches = catch_decoder_panic(FORMAT, || {
            builder.build().map_err(|error| damaged(FORMAT, error))
        })?;
        let mut decoded_rows = 0;
        let mut next = || batches.next().transpose().map_err(|error| damaged(FORMAT, error));
        while let Some(batch) = catch_decoder_panic(FORMAT, &mut next)? {
            decoded_rows += batch.num_rows();
            fields
                .iter()
                .zip(batch.columns())
                .try_for_each(|(&field, array)| visit(field, array.clone()))?;
        }
        if decoded_rows == rows.len() {
            Ok(())
        } else {
            Err(damaged(FORMAT, "it lacks some of its rows"))
        }
    }
}
