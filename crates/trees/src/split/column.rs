//! Access to one column's cumulative histogram, whether its panel is dense or sparse.

use tabmill_table::bins::{DenseColumn, LANES, PanelLayout, SparseColumn};

use crate::histogram::quantize::GradientSums;
use crate::histogram::{Cells, Histogram};

/// A column, and its location in a histogram.
#[derive(Clone, Copy)]
pub struct HistogramColumn<'a> {
    pub index: usize,
    pub is_categorical: bool,
    panel: usize,
    location: Location<'a>,
}

#[derive(Clone, Copy)]
enum Location<'a> {
    Dense(&'a DenseColumn),
    Sparse(SparseColumn),
}

/// Scratch space for cumulative cells that must be computed, such as those of a sparse column.
pub struct CellBuffer([[i64; 256]; 3]);

impl Default for CellBuffer {
    fn default() -> Self {
        Self([[0; 256]; 3])
    }
}

impl CellBuffer {
    /// Computes the prefix sums of `cell(0..cells)`, padded like a dense column.
    #[inline(always)]
    pub fn cumulate(
        &mut self,
        cells: usize,
        is_wide: bool,
        cell: impl Fn(usize) -> GradientSums,
    ) -> Cells<'_> {
        let [gradients, hessians, rows] = &mut self.0;
        let length = cells.next_multiple_of(LANES);
        let mut up_to = GradientSums::default();
        for bin in 0..length {
            up_to = if bin < cells { up_to + cell(bin) } else { up_to };
            match is_wide {
                true => {
                    (gradients[bin], hessians[bin], rows[bin]) =
                        (up_to.gradient, up_to.hessian, up_to.rows)
                }
                false => gradients[bin] = up_to.pack(),
            }
        }
        match is_wide {
            true => Cells::Wide([&gradients[..length], &hessians[..length], &rows[..length]]),
            false => Cells::Packed(&gradients[..length]),
        }
    }

    /// The cumulative cells that a sparse column would have if it were dense.
    #[inline(always)]
    pub fn densify(
        &mut self,
        cells: Cells<'_>,
        column: SparseColumn,
        total: GradientSums,
    ) -> Cells<'_> {
        let zeros = column.cells().fold(total, |rest, cell| rest - cells.at(cell));
        self.cumulate(column.bins().end, cells.is_wide(), |bin| match bin {
            _ if bin == usize::from(column.zero_bin) => zeros,
            _ if bin < column.bins().start => GradientSums::default(),
            _ => cells.at(column.cell(bin)),
        })
    }
}

impl<'a> HistogramColumn<'a> {
    pub fn all(panels: &'a [PanelLayout]) -> Vec<Self> {
        let mut located = Vec::new();
        for (panel, layout) in panels.iter().enumerate() {
            match layout {
                PanelLayout::Dense(columns) => located.extend(columns.iter().map(|dense| Self {
                    index: dense.column,
                    is_categorical: dense.is_categorical,
                    panel,
                    location: Location::Dense(dense),
                })),
                PanelLayout::Sparse(columns) => {
                    located.extend(columns.iter().map(|&sparse| Self {
                        index: sparse.column as usize,
                        is_categorical: false,
                        panel,
                        location: Location::Sparse(sparse),
                    }))
                }
            }
        }
        located
    }

    /// The number of a node's rows in which the column is missing.
    #[inline(always)]
    pub fn missing_rows(self, histogram: &Histogram) -> i64 {
        let panel = &histogram[self.panel];
        match self.location {
            Location::Dense(dense) => panel.cells(dense.cells.clone()).rows_at(0),
            Location::Sparse(sparse) if sparse.has_missing => {
                panel.cells(0..sparse.cells().end).rows_at(sparse.cell(0))
            }
            Location::Sparse(_) => 0,
        }
    }

    /// The column's cumulative cells, or `None` if it is sparse and has too few stored rows to
    /// split.
    #[inline(always)]
    pub fn cells<'c>(
        self,
        histogram: &'c Histogram,
        min_samples_leaf: i64,
        buffer: &'c mut CellBuffer,
    ) -> Option<Cells<'c>> {
        let panel = &histogram[self.panel];
        match self.location {
            Location::Dense(dense) => Some(panel.cells(dense.cells.clone())),
            Location::Sparse(sparse) => {
                let cells = panel.cells(0..sparse.cells().end);
                let stored: i64 = sparse.cells().map(|cell| cells.rows_at(cell)).sum();
                if stored < min_samples_leaf {
                    None
                } else {
                    Some(buffer.densify(cells, sparse, cells.at(0)))
                }
            }
        }
    }
}
