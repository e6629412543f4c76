//! Compressed sparse rows, read in place. They are transposed only if some work needs their
//! columns, which prediction by trees does not.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tabmill_base::{Context, Result, Silent, Simd};

use super::sparse::{SparseMatrix, check_shape, malformed};
use crate::numbers::{EntryVisitor, RowEntryVisitor};
use crate::{Column, Number, Numbers, RowMajor, Rows, StorageKind, Value};

/// A larger matrix is transposed at once, while that can still be interrupted.
const MAX_DEFERRED_ENTRIES: usize = 1 << 25;

/// A matrix as the stored entries of each row.
pub struct SparseRows<'a, T: Number> {
    offsets: &'a [usize],
    columns: &'a [u32],
    values: &'a [T],
    /// The number of entries of each column.
    counts: Vec<u32>,
    transposed: OnceLock<Arc<SparseMatrix<'static, T>>>,
}

struct SparseRowsColumn<'a, T: Number> {
    matrix: Arc<SparseRows<'a, T>>,
    column: usize,
}

impl<'a, T: Number> SparseRows<'a, T> {
    /// A column for each of `names`. Row `r` has the entries from `offsets[r]` up to `offsets[r + 1]`.
    pub fn columns(
        names: &[String],
        offsets: &'a [usize],
        columns: &'a [u32],
        values: &'a [T],
        context: &Context<'_>,
    ) -> Result<Vec<Column<'a>>> {
        let rows = offsets.len().saturating_sub(1);
        check_shape(rows, offsets, columns.len().min(values.len()))?;
        let is_ascending = |ends: &[usize]| {
            let pairs = columns[ends[0]..ends[1]].windows(2);
            pairs.fold(true, |is_ascending, pair| is_ascending & (pair[0] < pair[1]))
        };
        if values.len() > MAX_DEFERRED_ENTRIES || !offsets.windows(2).all(is_ascending) {
            let matrix = SparseMatrix::from_rows(names.len(), offsets, columns, values, context)?;
            return Ok(matrix.into_columns(names.iter().cloned()));
        }
        let mut counts = vec![0; names.len()];
        for &column in &columns[offsets[0]..offsets[rows]] {
            *counts.get_mut(column as usize).ok_or_else(malformed)? += 1;
        }
        let matrix =
            Arc::new(Self { offsets, columns, values, counts, transposed: OnceLock::new() });
        let column = |(column, name)| {
            Column::from_numbers(
                name,
                Box::new(SparseRowsColumn { matrix: matrix.clone(), column }),
            )
        };
        Ok(names.iter().enumerate().map(column).collect())
    }

    fn transpose(&self) -> Result<SparseMatrix<'static, T>> {
        let Self { offsets, columns, values, .. } = *self;
        let context = Context::new(Some(1), &Silent)?;
        SparseMatrix::from_rows(self.width(), offsets, columns, values, &context)
    }
}

impl<T: Number> RowMajor for SparseRows<'_, T> {
    fn width(&self) -> usize {
        self.counts.len()
    }

    /// Zero always counts as a value.
    fn extremes(&self, rows: Range<usize>, _: Simd) -> Vec<[f64; 2]> {
        let entries = self.offsets[rows.start]..self.offsets[rows.end];
        let mut extremes = vec![[0.0; 2]; self.width()];
        for (&column, value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
            let [low, high] = &mut extremes[column as usize];
            let value = value.to_f64();
            *low = if value < *low { value } else { *low };
            *high = if value > *high { value } else { *high };
        }
        extremes
    }

    fn visit_rows(&self, rows: &Rows<'_>, visit: RowEntryVisitor<'_>) {
        let mut values = Vec::new();
        for (position, row) in rows.iter().enumerate() {
            let entries = self.offsets[row]..self.offsets[row + 1];
            values.clear();
            values.extend(self.values[entries.clone()].iter().map(|value| value.to_f64()));
            visit(position, &self.columns[entries], &values);
        }
    }
}

impl<T: Number> SparseRowsColumn<'_, T> {
    fn transposed(&self) -> impl Numbers {
        let transpose = || Arc::new(self.matrix.transpose().unwrap_or_else(|error| error.unwind()));
        self.matrix.transposed.get_or_init(transpose).column(self.column)
    }
}

impl<T: Number> Numbers for SparseRowsColumn<'_, T> {
    fn rows(&self) -> usize {
        self.matrix.offsets.len() - 1
    }

    fn value(&self, row: usize) -> Value<'static> {
        self.transposed().value(row)
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        self.transposed().read(rows, out);
    }

    fn matrix(&self) -> Option<(&dyn RowMajor, usize)> {
        Some((&*self.matrix, self.column))
    }

    fn storage_kind(&self) -> StorageKind {
        StorageKind::Sparse(self.matrix.counts[self.column] as usize)
    }

    fn visit_stored(&self, span: Range<usize>, visit: EntryVisitor<'_>) {
        self.transposed().visit_stored(span, visit);
    }
}
