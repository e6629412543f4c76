//! The histogram kernel: one addition for each stored cell of the table.
//!
//! Rows that lie close together are added a tile of columns at a time, because a tile's bins fit
//! the first-level cache. Scattered rows are added whole, which hides the wait for the next ones.

use tabmill_base::prefetch;
use tabmill_table::bins::{MOST_SPARSE_CELLS, PANEL_COLUMNS, PanelLayout, RowBins, SparseTile};

use crate::histogram::Panel;
use crate::sums::MOST_PACKED_ROWS;

/// Columns whose bins are read with one load.
const GROUP: usize = 8;
const TILE_COLUMNS: usize = 2 * GROUP;
/// Tiles pay while a node has at least one in so many of the rows that it spans.
const SPARSEST_FOR_TILES: usize = 2;
const PREFETCH_ROWS: usize = 32;

/// Any byte indexes this without a check. The padding keeps columns out of the same cache sets.
#[derive(Clone)]
#[repr(align(64))]
struct Bins([i64; 256 + 8]);

/// The rows that one block gives to a node.
#[derive(Clone, Copy)]
pub struct BlockRows<'a, B = &'a [u8]> {
    /// The panel's bins for every row of the block, row after row.
    pub bins: B,
    /// The packed derivatives of every row of the block.
    pub words: &'a [i64],
    pub rows: &'a [u16],
}

/// One thread's working space. Its bins are zero between calls.
#[derive(Default)]
pub struct Accumulator {
    dense: Vec<Bins>,
    sparse: Vec<i64>,
    /// The rows that have been added since the last flush.
    rows: usize,
    panel: Panel,
}

impl Accumulator {
    /// Starts a histogram, which must be wide for more rows than a packed word can count.
    #[inline(always)]
    pub fn begin(&mut self, layout: &PanelLayout, is_wide: bool) {
        match layout {
            PanelLayout::Dense(_) => self.dense.resize(PANEL_COLUMNS, Bins([0; _])),
            PanelLayout::Sparse(_) => self.sparse.resize(MOST_SPARSE_CELLS, 0),
        }
        self.panel.is_wide = is_wide;
        self.panel.words.clear();
        if is_wide {
            self.panel.words.resize(3 * layout.cells(), 0);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, layout: &PanelLayout, block: BlockRows<'_, RowBins<'_>>) {
        let BlockRows { bins, words, rows: mut later } = block;
        while !later.is_empty() {
            if self.rows == MOST_PACKED_ROWS {
                self.flush(layout);
            }
            let rows;
            (rows, later) = later.split_at(later.len().min(MOST_PACKED_ROWS - self.rows));
            match (bins, layout) {
                (RowBins::Dense(bins), PanelLayout::Dense(columns)) => {
                    add_rows(&mut self.dense[..columns.len()], &BlockRows { bins, words, rows });
                }
                (RowBins::Sparse(bins), _) => {
                    add_entries(&mut self.sparse, &BlockRows { bins, words, rows });
                }
                (RowBins::Dense(_), _) => unreachable!("a tile is of its panel's kind"),
            }
            self.rows += rows.len();
        }
    }

    /// The histogram of the rows that were added.
    #[inline(always)]
    pub fn finish(&mut self, layout: &PanelLayout) -> &mut Panel {
        self.flush(layout);
        &mut self.panel
    }

    #[inline(always)]
    fn flush(&mut self, layout: &PanelLayout) {
        self.rows = 0;
        match layout {
            PanelLayout::Sparse(_) => drain(&mut self.sparse[..layout.cells()], &mut self.panel, 0),
            PanelLayout::Dense(columns) => {
                for (column, bins) in columns.iter().zip(&mut self.dense) {
                    drain(&mut bins.0[..column.cells.len()], &mut self.panel, column.cells.start);
                }
            }
        }
    }
}

#[inline(always)]
fn drain(words: &mut [i64], panel: &mut Panel, start: usize) {
    if panel.is_wide {
        panel.add_packed::<1>(start, words);
    } else {
        panel.words.extend_from_slice(words);
    }
    words.fill(0);
}

/// Adds each row to the cells of its stored entries, and to cell 0.
#[inline(never)]
fn add_entries(cells: &mut [i64], block: &BlockRows<'_, &SparseTile>) {
    let BlockRows { bins: SparseTile { row_starts, cells: entries, .. }, words, rows } = *block;
    let (cells, mut total) = (&mut cells[..MOST_SPARSE_CELLS], 0);
    for (position, row) in rows.iter().copied().map(usize::from).enumerate() {
        if let Some(&ahead) = rows.get(position + PREFETCH_ROWS / 2) {
            let start = row_starts[usize::from(ahead)] as usize;
            prefetch(entries, start);
            prefetch(entries, start + 32);
            prefetch(words, ahead.into());
        }
        let (word, own) = (words[row], row_starts[row] as usize..row_starts[row + 1] as usize);
        entries[own].iter().for_each(|&cell| cells[usize::from(cell)] += word);
        total += word;
    }
    cells[0] += total;
}

#[inline(never)]
fn add_rows(columns: &mut [Bins], block: &BlockRows<'_>) {
    type Kernel = fn(&mut [Bins], &BlockRows<'_>, usize, usize);
    macro_rules! kernels {
        ($($groups:literal)*) => { [$(kernels!($groups; 1 2 3 4 5 6 7 8)),*] };
        ($groups:literal; $($rest:literal)*) => { [$(add_tile::<{ $groups * GROUP + $rest }>),*] };
    }
    /// A copy of the kernel unrolled for each width.
    static KERNELS: [[Kernel; GROUP]; PANEL_COLUMNS / GROUP] = kernels!(0 1 2 3 4 5 6 7);

    let (stride, rows) = (columns.len(), block.rows);
    let is_dense =
        usize::from(rows[rows.len() - 1].abs_diff(rows[0])) < rows.len() * SPARSEST_FOR_TILES;
    let tiles = if is_dense { (stride / TILE_COLUMNS).max(1) } else { 1 };
    for first in (0..tiles).map(|tile| tile * TILE_COLUMNS) {
        let end = if first + TILE_COLUMNS == tiles * TILE_COLUMNS {
            stride
        } else {
            first + TILE_COLUMNS
        };
        KERNELS.as_flattened()[end - first - 1](&mut columns[first..end], block, first, stride);
    }
}

/// Adds the columns from `first` on. The first tile fetches the rows for all.
fn add_tile<const WIDTH: usize>(
    columns: &mut [Bins],
    block: &BlockRows<'_>,
    first: usize,
    stride: usize,
) {
    let (BlockRows { bins, words, rows }, columns) = (*block, &mut columns[..WIDTH]);
    let fetch = |row: &u16| {
        let row = usize::from(*row);
        prefetch(bins, row * stride);
        prefetch(bins, row * stride + stride - 1);
        prefetch(words, row);
    };
    let mut ahead = if first == 0 { rows.iter() } else { [].iter() };
    ahead.by_ref().take(PREFETCH_ROWS).for_each(fetch);
    for row in rows.iter().copied().map(usize::from) {
        if let Some(row) = ahead.next() {
            fetch(row);
        }
        let (word, start) = (words[row], row * stride + first);
        let (groups, rest) = bins[start..start + WIDTH].as_chunks::<GROUP>();
        for (group, &bins) in groups.iter().enumerate() {
            let bins = u64::from_le_bytes(bins);
            for lane in 0..GROUP {
                columns[group * GROUP + lane].0[usize::from((bins >> (8 * lane)) as u8)] += word;
            }
        }
        for (column, &bin) in columns[WIDTH - WIDTH % GROUP..].iter_mut().zip(rest) {
            column.0[usize::from(bin)] += word;
        }
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::Simd;
    use tabmill_table::bins::DenseColumn;

    use super::*;
    use crate::sums::Sums;

    #[test]
    fn every_width_and_density_gives_the_plain_sums() {
        const ROWS: usize = 9000;
        let of_row =
            |row: usize| Sums { gradient: 8192 - (row % 16_385) as i64, hessian: 16_384, rows: 1 };
        let words: Vec<i64> = (0..ROWS).map(|row| of_row(row).pack()).collect();
        let mut accumulator = Accumulator::default();
        for (width, simd) in (1..=PANEL_COLUMNS).zip(Simd::supported().into_iter().cycle()) {
            // The first column has one bin, which would overflow if a flush came late.
            let bin =
                |cell: usize| if cell.is_multiple_of(width) { 7 } else { (cell * cell / 11) as u8 };
            let bins: Vec<u8> = (0..ROWS * width).map(bin).collect();
            let layout = |column| DenseColumn {
                column,
                cells: 256 * column..256 * (column + 1),
                is_categorical: false,
            };
            let columns: Vec<_> = (0..width).map(layout).collect();
            for step in [1, 3, 40] {
                let rows: Vec<u16> = (0..ROWS as u16).step_by(step).collect();
                let layout = PanelLayout::Dense(columns.clone());
                let panel = simd.run(
                    #[inline(always)]
                    || {
                        accumulator.begin(&layout, rows.len() > MOST_PACKED_ROWS);
                        for rows in rows.chunks(5000) {
                            let bins = RowBins::Dense(&bins);
                            accumulator.add(&layout, BlockRows { bins, words: &words, rows });
                        }
                        accumulator.finish(&layout).clone()
                    },
                );
                for column in &columns {
                    let mut plain = [Sums::default(); 256];
                    for row in rows.iter().copied().map(usize::from) {
                        let cell = &mut plain[usize::from(bins[row * width + column.column])];
                        *cell = *cell + of_row(row);
                    }
                    let cells = panel.cells(column.cells.clone());
                    assert!(
                        (0..256).all(|bin| cells.at(bin) == plain[bin]),
                        "width {width}, step {step}"
                    );
                }
            }
        }
    }
}
