//! The columns of a row-major matrix. Some work is far faster row by row than column by column.

use std::ops::Range;
use std::sync::Arc;

use tabmill_base::Simd;

use super::{RowEntryVisitor, to_value};
use crate::{Number, Numbers, Rows, Value};

/// Narrow rows are taken several at a time, so that the loop over them fills its vectors.
const MIN_VALUES_PER_STEP: usize = 256;

/// A row-major matrix of any type.
pub trait RowMajor {
    /// The number of columns.
    fn width(&self) -> usize;

    /// All cells, if they are bytes.
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    /// Visits the stored entries of each of the `rows`. Only a sparse matrix has any.
    fn visit_rows(&self, _rows: &Rows<'_>, _visit: RowEntryVisitor<'_>) {}

    /// The minimum and the maximum of each column in some `rows`, or NaN if it has no value there.
    fn extremes(&self, rows: Range<usize>, simd: Simd) -> Vec<[f64; 2]>;
}

struct Matrix<'a, T> {
    values: &'a [T],
    width: usize,
}

struct MatrixColumn<'a, T> {
    matrix: Arc<Matrix<'a, T>>,
    column: usize,
}

/// The columns of a matrix whose `values` are given row after row.
pub(crate) fn matrix_columns<T: Number>(
    values: &[T],
    width: usize,
) -> impl Iterator<Item = impl Numbers> {
    let matrix = Arc::new(Matrix { values, width });
    (0..width).map(move |column| MatrixColumn { matrix: matrix.clone(), column })
}

impl<T: Number> RowMajor for Matrix<'_, T> {
    fn width(&self) -> usize {
        self.width
    }

    fn bytes(&self) -> Option<&[u8]> {
        T::as_bytes(self.values)
    }

    fn extremes(&self, rows: Range<usize>, simd: Simd) -> Vec<[f64; 2]> {
        let values = &self.values[rows.start * self.width..rows.end * self.width];
        let mut steps = values.chunks(MIN_VALUES_PER_STEP.next_multiple_of(self.width));
        let mut lows = steps.next().unwrap_or_default().to_vec();
        let mut highs = lows.clone();
        simd.run(
            #[inline(always)]
            || {
                for step in steps {
                    for ((low, high), &value) in lows.iter_mut().zip(&mut highs).zip(step) {
                        let is_unset = T::partial_cmp(low, high).is_none();
                        *low = if is_unset | (value < *low) { value } else { *low };
                        *high = if is_unset | (value > *high) { value } else { *high };
                    }
                }
            },
        );
        let mut extremes = vec![[f64::NAN; 2]; self.width];
        for (column, (low, high)) in (0..self.width).cycle().zip(lows.into_iter().zip(highs)) {
            let [min, max] = extremes[column];
            extremes[column] = [min.min(low.to_f64()), max.max(high.to_f64())];
        }
        extremes
    }
}

impl<T: Number> Numbers for MatrixColumn<'_, T> {
    fn rows(&self) -> usize {
        self.matrix.values.len() / self.matrix.width
    }

    fn value(&self, row: usize) -> Value<'static> {
        to_value(self.matrix.values[row * self.matrix.width + self.column])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let Matrix { values, width } = *self.matrix;
        let column = self.column;
        assert!(column < width);
        match rows {
            Rows::Span(span) => {
                let rows = values[span.start * width..span.end * width].chunks_exact(width);
                out.iter_mut().zip(rows).for_each(|(slot, row)| *slot = row[column].to_f64());
            }
            Rows::List(list) => {
                for (slot, row) in out.iter_mut().zip(*list) {
                    *slot = values[row * width + column].to_f64();
                }
            }
        }
    }

    fn matrix(&self) -> Option<(&dyn RowMajor, usize)> {
        Some((&*self.matrix, self.column))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_are_those_of_each_column_and_leave_out_missing_values() {
        let cell = |index: usize| match index % 3 {
            0 => f32::NAN,
            _ if index < 400 || index.is_multiple_of(7) => f32::NAN,
            _ => (index * index % 1009) as f32 - 500.0,
        };
        let values = Vec::from_iter((0..3000).map(cell));
        let matrix = Matrix { values: &values, width: 3 };
        for (rows, simd) in [0..1000, 140..150, 5..5].into_iter().zip(Simd::supported().repeat(3)) {
            for (column, found) in matrix.extremes(rows.clone(), simd).into_iter().enumerate() {
                let cells = rows.clone().map(|row| f64::from(values[3 * row + column]));
                let expected = [f64::min, f64::max].map(|pick| cells.clone().fold(f64::NAN, pick));
                assert_eq!(format!("{found:?}"), format!("{expected:?}"));
            }
        }
    }
}
