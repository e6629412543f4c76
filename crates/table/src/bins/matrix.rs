use std::ops::Range;

use memmap2::MmapMut;
use tabmill_base::{Context, Error, ErrorKind, Result};

use super::Binning;
use crate::Features;

/// Columns in a panel: one row of a full panel is one cache line.
pub const PANEL_COLUMNS: usize = 64;
/// Rows in a block at most, so that 16 bits number them.
pub const MOST_BLOCK_ROWS: usize = 1 << 16;
const FEWEST_BLOCK_ROWS: usize = 8192;

/// The bins of a table, cut into blocks of rows and panels of columns.
///
/// Each block of each panel is stored twice: by column, to partition rows on one feature, and by
/// row, to add a scattered row to the histograms of all features.
pub struct BinMatrix {
    bytes: MmapMut,
    rows: usize,
    width: usize,
    block_rows: usize,
}

impl BinMatrix {
    /// Bins all rows of `features`.
    pub fn new(binning: &Binning, features: &Features<'_>, context: &Context<'_>) -> Result<Self> {
        let (rows, width) = (features.len(), features.width());
        let blocks = rows.div_ceil(MOST_BLOCK_ROWS).max(1).next_multiple_of(context.threads());
        let block_rows =
            rows.div_ceil(blocks).next_multiple_of(64).max(FEWEST_BLOCK_ROWS.min(rows)).max(1);
        let block_bytes = 2 * width * block_rows;
        let mut bytes = allocate(rows.div_ceil(block_rows) * block_bytes)?;

        let blocks = bytes.chunks_mut(block_bytes.max(1)).zip(features.rows().chunks(block_rows));
        let tasks = blocks.flat_map(|(block, rows)| {
            let panels = block.chunks_mut(2 * PANEL_COLUMNS * block_rows).enumerate();
            panels.map(move |(panel, bytes)| (bytes, panel * PANEL_COLUMNS, rows.clone()))
        });
        context.for_each(tasks, |(bytes, first_column, rows), _| {
            let (by_column, by_row) = bytes.split_at_mut(bytes.len() / 2);
            let stride = by_row.len() / block_rows;
            let mut values = [0.0; 256];
            let pieces = rows.chunks(256).zip(by_row.chunks_mut(256 * stride));
            for (piece, (rows, by_row)) in pieces.enumerate() {
                for (offset, column) in by_column.chunks_mut(block_rows).enumerate() {
                    let values = features.read(first_column + offset, &rows, &mut values);
                    let bins = &mut column[piece * 256..][..values.len()];
                    binning.columns[first_column + offset].bin_all(values, bins);
                    by_row
                        .chunks_exact_mut(stride)
                        .zip(bins)
                        .for_each(|(row, bin)| row[offset] = *bin);
                }
            }
        })?;
        Ok(Self { bytes, rows, width, block_rows })
    }

    /// The rows of each block.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let span = |start: usize| start..self.rows.min(start + self.block_rows);
        (0..self.rows).step_by(self.block_rows).map(span)
    }

    /// One column's bins in one block.
    pub fn column(&self, block: usize, column: usize) -> &[u8] {
        let place = 2 * (column - column % PANEL_COLUMNS) + column % PANEL_COLUMNS;
        &self.bytes[(2 * self.width * block + place) * self.block_rows..][..self.block_rows]
    }

    /// One panel's bins in one block, row after row.
    pub fn panel(&self, block: usize, panel: usize) -> &[u8] {
        let first = panel * PANEL_COLUMNS;
        let stride = (self.width - first).min(PANEL_COLUMNS);
        let start = (2 * (self.width * block + first) + stride) * self.block_rows;
        &self.bytes[start..][..stride * self.block_rows]
    }
}

fn allocate(length: usize) -> Result<MmapMut> {
    let bytes = MmapMut::map_anon(length).map_err(|error| {
        let megabytes = length >> 20;
        let cure = "Use fewer rows or columns";
        Error::new(ErrorKind::System, format!("no {megabytes} MB for the bins: {error}. {cure}"))
    })?;
    // Scattered rows miss the address cache on small pages. A refusal only costs time.
    #[cfg(target_os = "linux")]
    let _ = bytes.advise(memmap2::Advice::HugePage);
    Ok(bytes)
}
