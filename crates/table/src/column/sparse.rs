//! Columns that store some values, and are zero in every other row.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use tabmill_base::memory::zeros;
use tabmill_base::text::grouped;
use tabmill_base::{Context, Error, Result};

use crate::numbers::{EntryVisitor, to_value};
use crate::{Column, Number, Numbers, Rows, StorageKind, Value};

const ENTRIES_PER_VISIT: usize = 32;
const ROWS_BETWEEN_CHECKS: usize = 1 << 12;

/// A matrix as the stored entries of each column, in the order of their rows.
pub struct SparseMatrix<'a, T: Number> {
    rows: usize,
    offsets: Vec<usize>,
    row_numbers: Cow<'a, [u32]>,
    values: Cow<'a, [T]>,
}

impl<'a, T: Number> SparseMatrix<'a, T> {
    /// Takes compressed sparse columns as they are: column `c` has the entries from `offsets[c]`
    /// up to `offsets[c + 1]`.
    pub fn from_columns(
        rows: usize,
        offsets: Vec<usize>,
        row_numbers: Cow<'a, [u32]>,
        values: Cow<'a, [T]>,
    ) -> Result<Self> {
        check_shape(rows, &offsets, row_numbers.len().min(values.len()))?;
        for (column, ends) in offsets.windows(2).enumerate() {
            let column_rows = &row_numbers[ends[0]..ends[1]];
            if let Some(pair) = column_rows.windows(2).find(|pair| pair[0] >= pair[1]) {
                return Err(Error::data(format!(
                    "row {} has two entries for column {}, or they are out of order. Give each \
                     cell once",
                    pair[1] as usize + 1,
                    column + 1
                )));
            }
            if column_rows.last().is_some_and(|&row| row as usize >= rows) {
                return Err(malformed());
            }
        }
        Ok(Self { rows, offsets, row_numbers, values })
    }

    /// Turns compressed sparse rows, whose entries may be in any order, into columns.
    pub fn from_rows(
        width: usize,
        offsets: &[usize],
        columns: &[u32],
        values: &[T],
        context: &Context<'_>,
    ) -> Result<Self> {
        let rows = offsets.len().saturating_sub(1);
        check_shape(rows, offsets, columns.len().min(values.len()))?;
        let mut starts = vec![0; width + 1];
        for &column in &columns[offsets[0]..offsets[rows]] {
            *starts.get_mut(column as usize + 1).ok_or_else(malformed)? += 1;
        }
        (1..=width).for_each(|column| starts[column] += starts[column - 1]);
        let mut row_numbers = zeros(starts[width], "a sparse matrix")?;
        let mut transposed = vec![T::default(); starts[width]];
        let mut next = starts.clone();
        for (row, ends) in offsets.windows(2).enumerate() {
            if row % ROWS_BETWEEN_CHECKS == 0 {
                context.check()?;
            }
            for (&column, &value) in columns[ends[0]..ends[1]].iter().zip(&values[ends[0]..]) {
                let slot = &mut next[column as usize];
                (row_numbers[*slot], transposed[*slot]) = (row as u32, value);
                *slot += 1;
            }
        }
        Self::from_columns(rows, starts, row_numbers.into(), transposed.into())
    }

    /// A column for each of `names`. They share the matrix.
    pub fn into_columns(self, names: impl IntoIterator<Item = String>) -> Vec<Column<'a>> {
        let matrix = Arc::new(self);
        let column = |(name, index)| Column::from_numbers(name, Box::new(matrix.column(index)));
        names.into_iter().zip(0..matrix.offsets.len() - 1).map(column).collect()
    }

    pub(super) fn column(self: &Arc<Self>, index: usize) -> impl Numbers + use<'a, T> {
        let entries = self.offsets[index]..self.offsets[index + 1];
        SparseColumn { matrix: Arc::clone(self), entries }
    }
}

pub(super) fn check_shape(rows: usize, offsets: &[usize], entries: usize) -> Result<()> {
    if rows > u32::MAX as usize {
        let rows = grouped(rows);
        let limit = grouped(u32::MAX as usize);
        return Err(Error::data(format!(
            "the sparse matrix has {rows} rows, and the limit is {limit}. Use a sample of them"
        )));
    }
    let is_valid = offsets.is_sorted() && offsets.last().is_some_and(|&end| end <= entries);
    if is_valid { Ok(()) } else { Err(malformed()) }
}

pub(super) fn malformed() -> Error {
    Error::data("the sparse matrix has indices that do not fit its shape. Build it again")
}

struct SparseColumn<'a, T: Number> {
    matrix: Arc<SparseMatrix<'a, T>>,
    entries: Range<usize>,
}

impl<T: Number> SparseColumn<'_, T> {
    fn entries(&self, span: Range<usize>) -> impl Iterator<Item = (usize, T)> {
        let rows = &self.matrix.row_numbers[self.entries.clone()];
        let first = rows.partition_point(|&row| (row as usize) < span.start);
        let entries = rows[first..].iter().zip(&self.matrix.values[self.entries.start + first..]);
        entries
            .map(|(&row, &value)| (row as usize, value))
            .take_while(move |entry| entry.0 < span.end)
    }
}

impl<T: Number> Numbers for SparseColumn<'_, T> {
    fn rows(&self) -> usize {
        self.matrix.rows
    }

    fn value(&self, row: usize) -> Value<'static> {
        to_value(self.entries(row..row + 1).next().map(|(_, value)| value).unwrap_or_default())
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        out.fill(0.0);
        for (row, value) in self.entries(rows.span()) {
            if let Some(position) = rows.position(row) {
                out[position] = value.to_f64();
            }
        }
    }

    fn storage_kind(&self) -> StorageKind {
        StorageKind::Sparse(self.entries.len())
    }

    fn visit_stored(&self, span: Range<usize>, visit: EntryVisitor<'_>) {
        let mut entries = self.entries(span);
        let (mut rows, mut values) = ([0; ENTRIES_PER_VISIT], [0.0; ENTRIES_PER_VISIT]);
        let mut count = ENTRIES_PER_VISIT;
        while count == ENTRIES_PER_VISIT {
            count = 0;
            for (row, value) in entries.by_ref().take(ENTRIES_PER_VISIT) {
                (rows[count], values[count]) = (row, value.to_f64());
                count += 1;
            }
            visit(&rows[..count], &values[..count]);
        }
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;

    use super::*;

    fn of_rows(offsets: &[usize], columns: &[u32]) -> Result<Vec<Vec<Value<'static>>>> {
        let values = [1.5, f64::NAN, 0.0, 4.0];
        let context = Context::new(Some(1), &Silent)?;
        let matrix = SparseMatrix::from_rows(2, offsets, columns, &values, &context)?;
        let cells = |column: Column<'_>| {
            (0..column.len()).map(|row| to_value(column.value(row).number().unwrap())).collect()
        };
        Ok(matrix.into_columns(["a", "b"].map(String::from)).into_iter().map(cells).collect())
    }

    #[test]
    fn an_absent_entry_is_a_zero_and_only_nan_is_missing() {
        let [zero, missing] = [0.0.into(), Value::Missing];
        assert_eq!(
            of_rows(&[0, 2, 2, 4], &[1, 0, 0, 1]).unwrap(),
            [[missing, zero, zero], [1.5.into(), zero, 4.0.into()]]
        );
    }

    #[test]
    fn invalid_indices_are_refused() {
        let invalid: [(&[usize], &[u32]); 5] =
            [(&[], &[]), (&[0, 2], &[1, 1]), (&[0, 1], &[2]), (&[2, 1], &[0, 1]), (&[0, 3], &[0])];
        assert!(invalid.iter().all(|(offsets, columns)| of_rows(offsets, columns).is_err()));
    }
}
