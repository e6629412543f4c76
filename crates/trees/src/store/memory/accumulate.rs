//! The histogram kernel: one addition for each cell of the table.
//!
//! Rows are added a tile of columns at a time, because a tile's bins fit the first-level cache.

use tabmill_base::prefetch;
use tabmill_table::bins::PANEL_COLUMNS;

use crate::histogram::{ColumnLayout, Panel, cells_of};
use crate::sums::MOST_PACKED_ROWS;

const MOST_TILE_COLUMNS: usize = 13;
const PREFETCH_ROWS: usize = 24;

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

#[inline(never)]
fn add_rows(columns: &mut [Bins], block: &BlockRows<'_>) {
    let stride = columns.len();
    let tile_columns = stride.div_ceil(stride.div_ceil(MOST_TILE_COLUMNS));
    for (number, tile) in columns.chunks_mut(tile_columns).enumerate() {
        let first = number * tile_columns;
        macro_rules! by_width {
            ($($width:literal)*) => {
                match (tile.len(), number) {
                    $(($width, 0) => add_tile::<$width, true>(tile, first, stride, block),
                    ($width, _) => add_tile::<$width, false>(tile, first, stride, block),)*
                    _ => unreachable!("a tile has 1 to {MOST_TILE_COLUMNS} columns"),
                }
            };
        }
        by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13);
    }
}

/// The first tile fetches the rows from memory; later ones find them in the second-level cache.
#[inline(never)]
fn add_tile<const WIDTH: usize, const FETCH: bool>(
    tile: &mut [Bins],
    first: usize,
    stride: usize,
    block: &BlockRows<'_>,
) {
    let (tile, BlockRows { bins, words, rows }) = (&mut tile[..WIDTH], *block);
    let fetch = |row: &u16| {
        let row = usize::from(*row);
        prefetch(bins, row * stride);
        prefetch(bins, row * stride + stride - 1);
        prefetch(words, row);
    };
    if FETCH {
        rows.iter().take(PREFETCH_ROWS).for_each(fetch);
    }
    for (position, &row) in rows.iter().enumerate() {
        if FETCH && let Some(ahead) = rows.get(position + PREFETCH_ROWS) {
            fetch(ahead);
        }
        let (word, start) = (words[usize::from(row)], usize::from(row) * stride + first);
        for (column, &bin) in tile.iter_mut().zip(&bins[start..start + WIDTH]) {
            column.0[usize::from(bin)] += word;
        }
    }
}
