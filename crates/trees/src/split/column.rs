//! One column's cumulated cells, whichever kind of panel it is in.

use tabmill_table::bins::{DenseColumn, LANES, PanelLayout, SparseColumn};

use crate::histogram::{Cells, Histogram};
use crate::sums::Sums;

/// A column, and where it is in a histogram.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub number: usize,
    pub is_categorical: bool,
    panel: usize,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Dense(&'a DenseColumn),
    Sparse(SparseColumn),
}

/// Room for cumulated cells that no panel holds as they are.
pub struct Spread([[i64; 256]; 3]);

impl Default for Spread {
    fn default() -> Self {
        Self([[0; 256]; 3])
    }
}

impl Spread {
    /// Cumulates so many `cells`, and pads them as a dense column is.
    #[inline(always)]
    pub fn of(&mut self, cells: usize, is_wide: bool, cell: impl Fn(usize) -> Sums) -> Cells<'_> {
        let [gradients, hessians, rows] = &mut self.0;
        let length = cells.next_multiple_of(LANES);
        let mut up_to = Sums::default();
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

    /// A sparse column's cells as they would be if it were dense.
    #[inline(always)]
    pub fn of_sparse(&mut self, cells: Cells<'_>, column: SparseColumn, total: Sums) -> Cells<'_> {
        let zeros = column.cells().fold(total, |rest, cell| rest - cells.at(cell));
        self.of(column.bins().end, cells.is_wide(), |bin| match bin {
            _ if bin == usize::from(column.zero_bin) => zeros,
            _ if bin < column.bins().start => Sums::default(),
            _ => cells.at(column.cell(bin)),
        })
    }
}

impl<'a> Column<'a> {
    pub fn all(panels: &'a [PanelLayout]) -> Vec<Self> {
        let mut all = Vec::new();
        for (panel, layout) in panels.iter().enumerate() {
            match layout {
                PanelLayout::Dense(columns) => all.extend(columns.iter().map(|own| Self {
                    number: own.column,
                    is_categorical: own.is_categorical,
                    panel,
                    place: Place::Dense(own),
                })),
                PanelLayout::Sparse(columns) => all.extend(columns.iter().map(|&own| Self {
                    number: own.column as usize,
                    is_categorical: false,
                    panel,
                    place: Place::Sparse(own),
                })),
            }
        }
        all
    }

    /// The rows of a node in which it is missing.
    #[inline(always)]
    pub fn missing_rows(self, histogram: &Histogram) -> i64 {
        let panel = &histogram[self.panel];
        match self.place {
            Place::Dense(dense) => panel.cells(dense.cells.clone()).rows_at(0),
            Place::Sparse(sparse) if sparse.has_gaps => {
                panel.cells(0..sparse.cells().end).rows_at(sparse.cell(0))
            }
            Place::Sparse(_) => 0,
        }
    }

    /// `None` if it is plain that no cut leaves `fewest_rows` on both sides.
    #[inline(always)]
    pub fn cells<'c>(
        self,
        histogram: &'c Histogram,
        fewest_rows: i64,
        spread: &'c mut Spread,
    ) -> Option<Cells<'c>> {
        let panel = &histogram[self.panel];
        match self.place {
            Place::Dense(own) => Some(panel.cells(own.cells.clone())),
            Place::Sparse(own) => {
                let cells = panel.cells(0..own.cells().end);
                let stored: i64 = own.cells().map(|cell| cells.rows_at(cell)).sum();
                if stored < fewest_rows {
                    None
                } else {
                    Some(spread.of_sparse(cells, own, cells.at(0)))
                }
            }
        }
    }
}
