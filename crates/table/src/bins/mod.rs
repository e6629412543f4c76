//! The binned matrix that trees are trained on, and its layout in memory and on disk.

mod fit;
mod layout;
mod matrix;
mod sparse;

pub use layout::{
    DenseColumn, LANES, Layout, MAX_SPARSE_CELLS, PANEL_COLUMNS, PanelLayout, SparseColumn,
};
pub use matrix::{BinMatrix, MAX_BLOCK_ROWS, MemoryBudget, RowBins, blocks};
pub use sparse::SparseTile;

pub use crate::binning::{
    Binned, Binning, ColumnBins, Edges, MAX_BINS, MISSING_BIN, RowComparison,
};
