//! Each value as one byte. Bin 0 is a gap; the rest are ranges of numbers, or levels.

mod binning;
mod edges;
mod matrix;
mod search;

pub use binning::{Binning, ColumnBins, MISSING_BIN, MOST_BINS};
pub use matrix::{BinMatrix, MOST_BLOCK_ROWS, PANEL_COLUMNS};
pub use search::Edges;
