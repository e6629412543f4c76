//! Which columns are stored together, and where each one's bins lie in a histogram.

use std::ops::Range;

use super::{Binning, ColumnBins};
use crate::{Features, Keeping, Schema};

/// Columns in a dense panel at most: one row of a full panel is one cache line.
pub const PANEL_COLUMNS: usize = 64;
/// Cells in a sparse panel at most, so that 16 bits number them.
pub const MOST_SPARSE_CELLS: usize = 1 << 16;
/// A dense column's cells are padded to a multiple of this, so that vector loops have no remainder.
pub const LANES: usize = 8;
/// An entry takes five bytes and a dense cell two, so a fuller column is stored dense.
const SPARSEST_DENSE_COLUMN: usize = 3;

impl Keeping {
    /// Whether a column of so many rows gets a bin for each.
    pub fn is_binned_densely(self, rows: usize) -> bool {
        !matches!(self, Self::Sparse(stored) if stored * SPARSEST_DENSE_COLUMN < rows)
    }
}

/// A column that has a bin stored for every row, and a cell for every bin.
#[derive(Clone, Debug)]
pub struct DenseColumn {
    /// Its number among all features.
    pub column: usize,
    /// Its cells in the panel.
    pub cells: Range<usize>,
    /// Whether its bins are levels.
    pub is_categorical: bool,
}

/// A column whose rows in the bin of zero are not stored. That bin has no cell either.
#[derive(Clone, Copy, Debug)]
pub struct SparseColumn {
    /// Its number among all features.
    pub column: u32,
    /// Its first cell in the panel.
    pub first_cell: u16,
    /// How many cells it has.
    pub cell_count: u8,
    /// The bin of zero.
    pub zero_bin: u8,
    /// Whether the bin of gaps has a cell.
    pub has_gaps: bool,
}

impl SparseColumn {
    /// Its bins, with that of zero, in rising order.
    pub fn bins(self) -> Range<usize> {
        usize::from(!self.has_gaps)..usize::from(!self.has_gaps) + usize::from(self.cell_count) + 1
    }

    /// Its cells in the panel.
    #[inline(always)]
    pub fn cells(self) -> Range<usize> {
        usize::from(self.first_cell)..usize::from(self.first_cell) + usize::from(self.cell_count)
    }

    /// The cell of one of its bins, other than that of zero.
    #[inline(always)]
    pub fn cell(self, bin: usize) -> usize {
        usize::from(self.first_cell) + bin
            - usize::from(!self.has_gaps)
            - usize::from(bin > usize::from(self.zero_bin))
    }
}

/// Columns that are stored together, in rising order.
#[derive(Clone, Debug)]
pub enum PanelLayout {
    /// Up to [`PANEL_COLUMNS`] of them.
    Dense(Vec<DenseColumn>),
    /// Cell 0 is for all rows, so that each column's zeros follow by subtraction.
    Sparse(Vec<SparseColumn>),
}

impl PanelLayout {
    /// The number of each of its columns among all features.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Dense(columns) => columns.iter().map(|own| own.column).collect(),
            Self::Sparse(columns) => columns.iter().map(|own| own.column as usize).collect(),
        }
    }

    /// The cells of its histogram.
    pub fn cells(&self) -> usize {
        match self {
            Self::Dense(columns) => columns.last().map_or(0, |last| last.cells.end),
            Self::Sparse(columns) => columns.last().map_or(1, |last| last.cells().end),
        }
    }
}

/// The panels of one table. It decides only the speed of training, never the result.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The dense panels, and then the sparse ones.
    pub panels: Vec<PanelLayout>,
    /// The number of features, with those that are in no panel.
    pub features: usize,
    /// About how many bins are stored for a row.
    pub stored_per_row: usize,
}

impl Layout {
    /// Arranges the features that could be split with `fewest_rows` on each side.
    pub fn new(
        binning: &Binning,
        schema: &Schema,
        features: &Features<'_>,
        fewest_rows: usize,
    ) -> Self {
        let columns = schema.features().map(|own| own.has_gaps()).enumerate();
        Self::of_useful(binning, features, columns, fewest_rows)
    }

    /// [`Self::new`] for some of the features, each with whether it has gaps.
    pub fn of_useful(
        binning: &Binning,
        features: &Features<'_>,
        columns: impl Iterator<Item = (usize, bool)>,
        fewest_rows: usize,
    ) -> Self {
        let useful = columns.filter(|&(column, has_gaps)| {
            let is_constant = binning.columns[column].count() + usize::from(has_gaps) < 3;
            let is_rare = matches!(features.keeping(column), Keeping::Sparse(n) if n < fewest_rows);
            // Bins that were made elsewhere are used as they lie.
            features.binned().is_some() || (!is_constant && !is_rare)
        });
        Self::of_columns(binning, features, useful)
    }

    /// The same columns, arranged to suit another table of the same schema.
    pub fn for_table(&self, binning: &Binning, features: &Features<'_>) -> Self {
        let mut columns: Vec<usize> = self.panels.iter().flat_map(PanelLayout::columns).collect();
        columns.sort_unstable();
        Self::of_columns(binning, features, columns.into_iter().map(|column| (column, true)))
    }

    fn of_columns(
        binning: &Binning,
        features: &Features<'_>,
        columns: impl Iterator<Item = (usize, bool)>,
    ) -> Self {
        let mut dense = Vec::new();
        let mut sparse = Vec::new();
        let mut entries = 0;
        for (column, has_gaps) in columns {
            match features.keeping(column) {
                own @ Keeping::Sparse(stored) if !own.is_binned_densely(features.len()) => {
                    sparse.push((column, has_gaps));
                    entries += stored;
                }
                _ => dense.push(column),
            }
        }
        let mut panels = dense_panels(binning, &dense);
        panels.extend(sparse_panels(binning, &sparse));
        let stored_per_row = dense.len() + entries.div_ceil(features.len().max(1));
        Self { panels, features: binning.columns.len(), stored_per_row }
    }

    /// For each panel, the cells of those before it.
    pub fn panel_starts(&self) -> impl Iterator<Item = usize> {
        self.panels.iter().scan(0, |end, panel| Some(std::mem::replace(end, *end + panel.cells())))
    }

    /// The cells of a histogram.
    pub fn cells(&self) -> usize {
        self.panels.iter().map(PanelLayout::cells).sum()
    }
}

fn dense_panels(binning: &Binning, columns: &[usize]) -> Vec<PanelLayout> {
    let panel = |columns: &[usize]| {
        let mut end = 0;
        let place = |&column: &usize| {
            let bins = &binning.columns[column];
            let cells = end..end + bins.count().next_multiple_of(LANES);
            end = cells.end;
            DenseColumn { column, cells, is_categorical: matches!(bins, ColumnBins::Levels(_)) }
        };
        PanelLayout::Dense(columns.iter().map(place).collect())
    };
    columns.chunks(PANEL_COLUMNS).map(panel).collect()
}

fn sparse_panels(binning: &Binning, columns: &[(usize, bool)]) -> Vec<PanelLayout> {
    let mut panels = Vec::<Vec<SparseColumn>>::new();
    let mut end = MOST_SPARSE_CELLS;
    for &(column, has_gaps) in columns {
        let bins = &binning.columns[column];
        let cell_count = bins.count() - 2 + usize::from(has_gaps);
        if end + cell_count > MOST_SPARSE_CELLS {
            panels.push(Vec::new());
            end = 1;
        }
        let last = panels.len() - 1;
        panels[last].push(SparseColumn {
            column: column as u32,
            first_cell: end as u16,
            cell_count: cell_count as u8,
            zero_bin: bins.bin(0.0),
            has_gaps,
        });
        end += cell_count;
    }
    panels.into_iter().map(PanelLayout::Sparse).collect()
}
