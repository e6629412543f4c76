//! Bins some rows of one feature after another.

use tabmill_base::{Simd, prefetch};

use crate::binning::ColumnBins;
use crate::binning::bytes::{TILE, look_up, transpose};
use crate::{Features, Rows};

/// A wider matrix is read column by column, since an index of its columns would cost too much.
const MAX_WIDTH_TO_READ_ROWS: usize = 1 << 16;
const PREFETCH_BYTES: usize = 64;
const UNUSED: u32 = u32::MAX;

impl Features<'_> {
    /// Visits each stored entry of some sparse features: the index among those `columns`, the
    /// position among the `rows`, and the value.
    pub fn visit_all_stored(
        &self,
        columns: &[usize],
        rows: &Rows<'_>,
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let first = columns.first().and_then(|&column| self.column(column).matrix());
        let shared = first.map(|(matrix, _)| matrix);
        let shared = shared.filter(|matrix| matrix.width() <= MAX_WIDTH_TO_READ_ROWS);
        let mut indices = vec![UNUSED; shared.map_or(0, |matrix| matrix.width())];
        for (index, &column) in columns.iter().enumerate() {
            match self.column(column).matrix().zip(shared) {
                Some(((matrix, place), shared))
                    if std::ptr::addr_eq(matrix, shared) && indices[place] == UNUSED =>
                {
                    indices[place] = index as u32;
                }
                _ => {
                    self.visit_stored(column, rows, |position, value| visit(index, position, value))
                }
            }
        }
        let Some(matrix) = shared else { return };
        let mut wanted = Vec::new();
        matrix.visit_rows(rows, &mut |position, places, values| {
            // The wanted entries are collected first, without a branch that could not be predicted.
            wanted.resize(wanted.len().max(places.len()), (0, 0.0));
            let mut count = 0;
            for (&place, &value) in places.iter().zip(values) {
                wanted[count] = (indices[place as usize], value);
                count += usize::from(indices[place as usize] != UNUSED);
            }
            wanted[..count]
                .iter()
                .for_each(|&(index, value)| visit(index as usize, position, value));
        });
    }
}

/// Bins the features of a few hundred rows. It is fastest if they come in order.
pub struct RowBinner<'a> {
    features: &'a Features<'a>,
    rows: Rows<'a>,
    simd: Simd,
    values: Vec<f64>,
    /// Some adjacent columns of a matrix of bytes, one after another.
    transposed: Vec<u8>,
    /// The first cell of the first of those columns.
    first_cell: *const u8,
}

impl<'a> RowBinner<'a> {
    /// A binner of these `rows`.
    pub fn new(features: &'a Features<'a>, rows: Rows<'a>, simd: Simd) -> Self {
        let values = vec![0.0; rows.len()];
        Self { features, rows, simd, values, transposed: Vec::new(), first_cell: std::ptr::null() }
    }

    /// Writes one feature's bins to the start of `bins`.
    pub fn bin(&mut self, column: usize, rule: &ColumnBins, bins: &mut [u8]) {
        let bins = &mut bins[..self.rows.len()];
        match rule {
            ColumnBins::Edges(edges) if self.read_bytes(column, bins) => {
                look_up(edges.bins_of_bytes(), bins, self.simd);
            }
            _ => {
                let values = self.features.read(column, &self.rows, &mut self.values);
                rule.bin_all(values, bins, self.simd);
            }
        }
    }

    /// Copies a feature's cells to `out` if they are stored as bytes, and says whether they are.
    fn read_bytes(&mut self, column: usize, out: &mut [u8]) -> bool {
        let numbers = self.features.column(column);
        let Some((matrix, column)) = numbers.matrix() else {
            return numbers.read_bytes(&self.rows, out);
        };
        let Some(cells) = matrix.bytes().filter(|_| !out.is_empty()) else { return false };
        let width = matrix.width();
        let columns = TILE.min(width);
        let first = (column / TILE * TILE).min(width - columns);
        let cells = &cells[first..];
        if self.first_cell != cells.as_ptr() {
            self.first_cell = cells.as_ptr();
            self.transposed.resize(columns * out.len(), 0);
            let line = |position| {
                let start = self.rows.at(position) * width;
                // The rows are too far apart for the processor to foresee the next columns.
                prefetch::<true>(cells, start + PREFETCH_BYTES);
                &cells[start..][..columns]
            };
            transpose(line, out.len(), &mut self.transposed, self.simd);
        }
        out.copy_from_slice(&self.transposed[(column - first) * out.len()..][..out.len()]);
        true
    }
}
