//! Each value as one byte. Bin 0 is a gap; the rest are ranges of numbers, or levels.

mod binned;
mod binning;
mod edges;
mod layout;
mod matrix;
mod search;
mod sparse;

pub use binned::Binned;
pub use binning::{Binning, ColumnBins, MISSING_BIN, MOST_BINS};
pub use layout::{
    DenseColumn, LANES, Layout, MOST_SPARSE_CELLS, PANEL_COLUMNS, PanelLayout, SparseColumn,
};
pub use matrix::{BinMatrix, MAX_BLOCK_ROWS, Room, RowBins, blocks};
pub use search::Edges;
pub use sparse::SparseTile;
