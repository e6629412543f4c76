//! The histogram kernel: one addition for each cell of the table.
//!
//! Rows that lie close together are added a tile of columns at a time, because a tile's bins fit
//! the first-level cache. Scattered rows are added whole, which hides the wait for the next ones.

use tabmill_base::prefetch;
use tabmill_table::bins::PANEL_COLUMNS;

use crate::histogram::{ColumnLayout, Panel, cells_of};
use crate::sums::MOST_PACKED_ROWS;

/// Columns whose bins are read with one load.
const GROUP: usize = 8;
const TILE_COLUMNS: usize = 2 * GROUP;
/// Rows that all tiles visit before the next ones, while those are being fetched.
const TILE_ROWS: usize = 512;
/// Tiles pay while a node has at least one in so many of the rows that it spans.
const SPARSEST_FOR_TILES: usize = 6;
/// How many cells ahead whole rows are fetched.
const PREFETCH_CELLS: usize = 512;

/// Any byte indexes this without a check. The padding keeps columns out of the same cache sets.
#[derive(Clone)]
#[repr(align(64))]
struct Bins([i64; 256 + 8]);

/// The rows that one block gives to a node.
#[derive(Clone, Copy)]
pub struct BlockRows<'a> {
    /// The panel's bins for every row of the block, row after row.
    pub bins: &'a [u8],
    /// The packed derivatives of every row of the block.
    pub words: &'a [i64],
    pub rows: &'a [u16],
}

/// One thread's working space. Its bins are zero between calls.
pub struct Accumulator {
    bins: Vec<Bins>,
    pub panel: Panel,
}

impl Default for Accumulator {
    fn default() -> Self {
        Self { bins: vec![Bins([0; _]); PANEL_COLUMNS], panel: Panel::default() }
    }
}

impl Accumulator {
    /// Overwrites `self.panel` with the histogram of `blocks`, which must be wide if they have more
    /// rows than a packed word can count.
    #[inline(always)]
    pub fn fill<'a>(
        &mut self,
        columns: &[ColumnLayout],
        is_wide: bool,
        blocks: impl Iterator<Item = BlockRows<'a>>,
    ) {
        self.panel.is_wide = is_wide;
        self.panel.words.clear();
        if is_wide {
            self.panel.words.resize(3 * cells_of(columns), 0);
        }
        let mut room = MOST_PACKED_ROWS;
        for BlockRows { bins, words, mut rows } in blocks {
            while !rows.is_empty() {
                if room == 0 {
                    self.flush(columns);
                    room = MOST_PACKED_ROWS;
                }
                let (now, later) = rows.split_at(room.min(rows.len()));
                add_rows(&mut self.bins[..columns.len()], &BlockRows { bins, words, rows: now });
                (room, rows) = (room - now.len(), later);
            }
        }
        self.flush(columns);
    }

    #[inline(always)]
    fn flush(&mut self, columns: &[ColumnLayout]) {
        for (column, bins) in columns.iter().zip(&mut self.bins) {
            let words = &mut bins.0[..column.cells.len()];
            if self.panel.is_wide {
                self.panel.add_packed::<1>(column.cells.start, words);
            } else {
                self.panel.words.extend_from_slice(words);
            }
            words.fill(0);
        }
    }
}

impl BlockRows<'_> {
    #[inline(always)]
    fn fetch(&self, row: u16, stride: usize) {
        let row = usize::from(row);
        prefetch(self.bins, row * stride);
        prefetch(self.bins, row * stride + stride - 1);
        prefetch(self.words, row);
    }
}

/// Which bytes of each row a pass adds, and the rows that it fetches meanwhile.
struct Pass<'a> {
    first_column: usize,
    stride: usize,
    ahead: &'a [u16],
    rows_per_fetch: usize,
}

#[inline(never)]
fn add_rows(columns: &mut [Bins], block: &BlockRows<'_>) {
    let (stride, rows) = (columns.len(), block.rows);
    let spanned = usize::from(rows[rows.len() - 1].abs_diff(rows[0]));
    let tiles = stride / TILE_COLUMNS;
    if tiles < 2 || rows.len() < TILE_ROWS || spanned > rows.len() * SPARSEST_FOR_TILES {
        let (first, ahead) = rows.split_at(rows.len().min(PREFETCH_CELLS / stride));
        first.iter().for_each(|&row| block.fetch(row, stride));
        return add_pass(
            columns,
            block,
            &Pass { first_column: 0, stride, ahead, rows_per_fetch: 1 },
        );
    }
    for (run, now) in rows.chunks(TILE_ROWS).enumerate() {
        for tile in 0..tiles {
            let first_column = tile * TILE_COLUMNS;
            let end = if tile + 1 == tiles { stride } else { first_column + TILE_COLUMNS };
            let ahead =
                rows.get((run + 1) * TILE_ROWS + tile * TILE_ROWS / tiles..).unwrap_or_default();
            let pass = Pass { first_column, stride, ahead, rows_per_fetch: tiles };
            add_pass(&mut columns[first_column..end], &BlockRows { rows: now, ..*block }, &pass);
        }
    }
}

/// Picks the copy of the kernel that is unrolled for this many columns.
fn add_pass(columns: &mut [Bins], block: &BlockRows<'_>, pass: &Pass<'_>) {
    macro_rules! kernels {
        ($($groups:literal)*) => { [$(kernels!($groups; 0 1 2 3 4 5 6 7)),*] };
        ($groups:literal; $($rest:literal)*) => { [$(add_unrolled::<{ $groups * GROUP + $rest + 1 }>),*] };
    }
    type Kernel = fn(&mut [Bins], &BlockRows<'_>, &Pass<'_>);
    static KERNELS: [[Kernel; GROUP]; PANEL_COLUMNS / GROUP] = kernels!(0 1 2 3 4 5 6 7);
    KERNELS.as_flattened()[columns.len() - 1](columns, block, pass);
}

fn add_unrolled<const WIDTH: usize>(columns: &mut [Bins], block: &BlockRows<'_>, pass: &Pass<'_>) {
    let (block, columns) = (*block, &mut columns[..WIDTH]);
    let Pass { first_column, stride, ahead, rows_per_fetch } = *pass;
    let (mut ahead, mut until_fetch) = (ahead.iter(), 1);
    for row in block.rows.iter().copied().map(usize::from) {
        until_fetch -= 1;
        if until_fetch == 0 {
            until_fetch = rows_per_fetch;
            ahead.next().inspect(|&&row| block.fetch(row, stride));
        }
        let (word, start) = (block.words[row], row * stride + first_column);
        let (groups, rest) = block.bins[start..start + WIDTH].as_chunks::<GROUP>();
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
            let layout = |column| ColumnLayout {
                column,
                cells: 256 * column..256 * (column + 1),
                is_categorical: false,
            };
            let columns: Vec<_> = (0..width).map(layout).collect();
            for step in [1, 3, 40] {
                let rows: Vec<u16> = (0..ROWS as u16).step_by(step).collect();
                let blocks =
                    rows.chunks(5000).map(|rows| BlockRows { bins: &bins, words: &words, rows });
                simd.run(
                    #[inline(always)]
                    || accumulator.fill(&columns, rows.len() > MOST_PACKED_ROWS, blocks),
                );
                for column in &columns {
                    let mut plain = [Sums::default(); 256];
                    for row in rows.iter().copied().map(usize::from) {
                        let cell = &mut plain[usize::from(bins[row * width + column.column])];
                        *cell = *cell + of_row(row);
                    }
                    let cells = accumulator.panel.column(column);
                    assert!(
                        (0..256).all(|bin| cells.at(bin) == plain[bin]),
                        "width {width}, step {step}"
                    );
                }
            }
        }
    }
}
