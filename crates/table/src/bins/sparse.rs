//! The bins of a sparse panel in one block of rows.

use super::SparseColumn;
use crate::binning::Binning;
use crate::{Features, Rows};

/// The entries that are not in their column's bin of zero, by column and again by row.
#[derive(Default)]
pub struct SparseTile {
    column_starts: Vec<u32>,
    rows: Vec<u16>,
    bins: Vec<u8>,
    /// Where each row's entries start in `cells`, and where the last one's end.
    pub row_starts: Vec<u32>,
    /// The histogram cell of each entry.
    pub cells: Vec<u16>,
}

impl SparseTile {
    pub(super) fn new(
        binning: &Binning,
        columns: &[SparseColumn],
        features: &Features<'_>,
        rows: &Rows<'_>,
        for_histograms: bool,
    ) -> Self {
        let mut tile = Self { column_starts: vec![0], ..Self::default() };
        for &SparseColumn { column, zero_bin, .. } in columns {
            let rule = &binning.columns[column as usize];
            features.visit_stored(column as usize, rows, |position, value| {
                let bin = rule.bin(value);
                if bin != zero_bin {
                    tile.rows.push(position as u16);
                    tile.bins.push(bin);
                }
            });
            tile.column_starts.push(tile.rows.len() as u32);
        }
        tile.rows.shrink_to_fit();
        tile.bins.shrink_to_fit();
        if for_histograms {
            (tile.row_starts, tile.cells) = tile.by_row(columns, rows.len());
        }
        tile
    }

    fn entries(&self, offset: usize) -> impl Iterator<Item = (usize, u8)> {
        let span = self.column_starts[offset] as usize..self.column_starts[offset + 1] as usize;
        self.rows[span.clone()].iter().zip(&self.bins[span]).map(|(&row, &bin)| (row.into(), bin))
    }

    fn by_row(&self, columns: &[SparseColumn], rows: usize) -> (Vec<u32>, Vec<u16>) {
        let mut starts = vec![0u32; rows + 1];
        self.rows.iter().for_each(|&row| starts[usize::from(row) + 1] += 1);
        (1..=rows).for_each(|row| starts[row] += starts[row - 1]);
        let mut next = starts.clone();
        let mut cells = vec![0; self.rows.len()];
        for (offset, column) in columns.iter().enumerate() {
            for (row, bin) in self.entries(offset) {
                cells[next[row] as usize] = column.cell(bin.into()) as u16;
                next[row] += 1;
            }
        }
        (starts, cells)
    }

    /// Writes the bin of every row of one of the panel's columns.
    pub(super) fn densify(&self, offset: usize, zero_bin: u8, bins: &mut [u8]) {
        bins.fill(zero_bin);
        self.entries(offset).for_each(|(row, bin)| bins[row] = bin);
    }
}
