//! The histogram kernel: one addition for each stored cell of the table.
//!
//! The cells of more than a few columns do not fit the first-level cache. So the rows of a wider
//! panel are first gathered, which waits only for memory, and then added eight columns at a time,
//! which waits for nothing.

use tabmill_base::prefetch;
use tabmill_table::bins::{MOST_SPARSE_CELLS, PANEL_COLUMNS, PanelLayout, RowBins, SparseTile};

use crate::histogram::Panel;
use crate::sums::MOST_PACKED_ROWS;

/// Columns whose bins are read with one load.
const GROUP: usize = 8;
/// Up to so many columns are added straight from their rows.
const MOST_DIRECT_COLUMNS: usize = 2 * GROUP;
const PREFETCH_ROWS: usize = 32;
/// So few at a time that asking for them does not hold up the additions.
const FETCHED_ROWS: usize = 6;
/// The room for one group's gathered rows. The padding keeps groups out of the same cache sets.
const GATHERED: usize = MOST_PACKED_ROWS + 1 + 8;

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

/// The rows that are gathered next. They are fetched while those before are added.
struct Coming<'a> {
    block: BlockRows<'a, RowBins<'a>>,
    blocks: &'a [BlockRows<'a, RowBins<'a>>],
}

impl Coming<'_> {
    #[inline(always)]
    fn fetch(&mut self, width: usize) {
        if self.block.rows.is_empty() {
            self.block = self.blocks.split_off_first().copied().unwrap_or(self.block);
        }
        let BlockRows { bins: RowBins::Dense(bins), words, rows } = self.block else { return };
        let now;
        (now, self.block.rows) = rows.split_at(rows.len().min(FETCHED_ROWS));
        now.iter().for_each(|&row| BlockRows { bins, words, rows }.fetch::<true>(width, row));
    }
}

/// One thread's working space. Its bins are zero between calls.
#[derive(Default)]
pub struct Accumulator {
    dense: Vec<Bins>,
    sparse: Vec<i64>,
    /// The bins of the rows that wait to be added, group after group, and their words.
    groups: Vec<[u64; GATHERED]>,
    words: Vec<i64>,
    /// The rows that have been added since the last flush.
    rows: usize,
    panel: Panel,
}

impl Accumulator {
    /// Starts a histogram, which must be wide for more rows than a packed word can count.
    #[inline(always)]
    pub fn begin(&mut self, layout: &PanelLayout, is_wide: bool) {
        match layout {
            PanelLayout::Dense(columns) => {
                self.dense.resize(MOST_DIRECT_COLUMNS, Bins([0; _]));
                if columns.len() > MOST_DIRECT_COLUMNS {
                    self.groups.resize_with(PANEL_COLUMNS / GROUP, || [0; _]);
                    self.words.resize(GATHERED, 0);
                }
            }
            PanelLayout::Sparse(_) => self.sparse.resize(MOST_SPARSE_CELLS, 0),
        }
        self.panel.is_wide = is_wide;
        self.panel.words.clear();
        if is_wide {
            self.panel.words.resize(3 * layout.cells(), 0);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, layout: &PanelLayout, blocks: &[BlockRows<'_, RowBins<'_>>]) {
        for (place, &block) in blocks.iter().enumerate() {
            self.add_block(layout, block, &blocks[place + 1..]);
        }
    }

    #[inline(always)]
    fn add_block(
        &mut self,
        layout: &PanelLayout,
        block: BlockRows<'_, RowBins<'_>>,
        blocks: &[BlockRows<'_, RowBins<'_>>],
    ) {
        let BlockRows { bins, words, rows: mut later } = block;
        while !later.is_empty() {
            if self.rows == MOST_PACKED_ROWS {
                self.flush(
                    layout,
                    Some(Coming { block: BlockRows { rows: later, ..block }, blocks }),
                );
            }
            let rows;
            (rows, later) = later.split_at(later.len().min(MOST_PACKED_ROWS - self.rows));
            match (bins, layout) {
                (RowBins::Dense(bins), PanelLayout::Dense(columns)) => {
                    let block = BlockRows { bins, words, rows };
                    match ADD_ROWS.get(columns.len() - 1) {
                        Some(add_rows) => add_rows(&mut self.dense, &block),
                        None => {
                            GATHER[columns.len().div_ceil(GROUP) - 3](self, &block, columns.len())
                        }
                    }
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
        self.flush(layout, None);
        &mut self.panel
    }

    #[inline(always)]
    fn flush(&mut self, layout: &PanelLayout, mut coming: Option<Coming<'_>>) {
        let rows = std::mem::take(&mut self.rows);
        match layout {
            PanelLayout::Sparse(_) => drain(&mut self.sparse[..layout.cells()], &mut self.panel, 0),
            PanelLayout::Dense(columns) => {
                let is_gathered = columns.len() > MOST_DIRECT_COLUMNS;
                let at_once = if is_gathered { GROUP } else { MOST_DIRECT_COLUMNS };
                let width = columns.len();
                for (group, columns) in columns.chunks(at_once).enumerate() {
                    if is_gathered {
                        let bins = &self.groups[group][..rows];
                        let words = &self.words[..rows];
                        let step = if coming.is_some() {
                            FETCHED_ROWS * width.div_ceil(GROUP)
                        } else {
                            GATHERED
                        };
                        for (bins, words) in bins.chunks(step).zip(words.chunks(step)) {
                            coming.iter_mut().for_each(|coming| coming.fetch(width));
                            ADD_GROUP[columns.len() - 1](&mut self.dense, bins, words);
                        }
                    }
                    for (column, bins) in columns.iter().zip(&mut self.dense) {
                        drain(
                            &mut bins.0[..column.cells.len()],
                            &mut self.panel,
                            column.cells.start,
                        );
                    }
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
    let cells = &mut cells[..MOST_SPARSE_CELLS];
    let mut total = 0;
    for (position, row) in rows.iter().copied().map(usize::from).enumerate() {
        if let Some(&ahead) = rows.get(position + PREFETCH_ROWS / 2) {
            let start = row_starts[usize::from(ahead)] as usize;
            prefetch::<false>(entries, start);
            prefetch::<false>(entries, start + 32);
            prefetch::<false>(words, ahead.into());
        }
        let word = words[row];
        let own = row_starts[row] as usize..row_starts[row + 1] as usize;
        entries[own].iter().for_each(|&cell| cells[usize::from(cell)] += word);
        total += word;
    }
    cells[0] += total;
}

/// A copy of a kernel unrolled for each size.
macro_rules! unrolled {
    ($kernel:ident: $($size:literal)*) => { [$($kernel::<$size>),*] };
}
type AddRows = fn(&mut [Bins], &BlockRows<'_>);
type Gather = fn(&mut Accumulator, &BlockRows<'_>, usize);
type AddGroup = fn(&mut [Bins], &[u64], &[i64]);
static ADD_ROWS: [AddRows; MOST_DIRECT_COLUMNS] =
    unrolled!(add_rows: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
static GATHER: [Gather; 6] = unrolled!(gather: 3 4 5 6 7 8);
static ADD_GROUP: [AddGroup; GROUP] = unrolled!(add_group: 1 2 3 4 5 6 7 8);

impl BlockRows<'_> {
    #[inline(always)]
    fn fetch<const FAR: bool>(&self, width: usize, row: u16) {
        let row = usize::from(row);
        prefetch::<FAR>(self.bins, row * width);
        prefetch::<FAR>(self.bins, row * width + width - 1);
        prefetch::<FAR>(self.words, row);
    }

    /// Visits each row's bins and word, and asks for those of the row that is so many `ahead`.
    #[inline(always)]
    fn visit<const FAR: bool>(&self, width: usize, mut visit: impl FnMut(usize, &[u8], i64)) {
        let Self { bins, words, rows } = *self;
        let block = *self;
        let fetch = |&row: &u16| block.fetch::<FAR>(width, row);
        let mut ahead = rows.iter();
        ahead.by_ref().take(PREFETCH_ROWS * (1 + usize::from(FAR))).for_each(fetch);
        for (position, row) in rows.iter().copied().map(usize::from).enumerate() {
            ahead.next().into_iter().for_each(fetch);
            visit(position, &bins[row * width..][..width], words[row]);
        }
    }
}

fn add_rows<const WIDTH: usize>(columns: &mut [Bins], block: &BlockRows<'_>) {
    let columns = &mut columns[..WIDTH];
    block.visit::<false>(
        WIDTH,
        #[inline(always)]
        |_, bins, word| {
            let (groups, rest) = bins.as_chunks::<GROUP>();
            for (columns, &bins) in columns.chunks_mut(GROUP).zip(groups) {
                add_word::<GROUP>(columns, u64::from_le_bytes(bins), word);
            }
            for (column, &bin) in columns[WIDTH - WIDTH % GROUP..].iter_mut().zip(rest) {
                column.0[usize::from(bin)] += word;
            }
        },
    );
}

fn gather<const GROUPS: usize>(into: &mut Accumulator, block: &BlockRows<'_>, width: usize) {
    let first = into.rows;
    let groups = &mut into.groups[..GROUPS];
    let words = &mut into.words[..GATHERED];
    assert!(width > (GROUPS - 1) * GROUP && width <= GROUPS * GROUP);
    block.visit::<true>(
        width,
        #[inline(always)]
        |position, bins, word| {
            let load = |at: usize| u64::from_le_bytes(bins[at..at + GROUP].as_chunks().0[0]);
            words[first + position] = word;
            for (group, own) in groups[..GROUPS - 1].iter_mut().enumerate() {
                own[first + position] = load(group * GROUP);
            }
            // The last load ends with the row, and so may overlap the one before.
            groups[GROUPS - 1][first + position] =
                load(width - GROUP) >> (8 * (GROUPS * GROUP - width));
        },
    );
}

fn add_group<const WIDTH: usize>(columns: &mut [Bins], bins: &[u64], words: &[i64]) {
    let columns = &mut columns[..WIDTH];
    bins.iter().zip(words).for_each(|(&bins, &word)| add_word::<WIDTH>(columns, bins, word));
}

#[inline(always)]
fn add_word<const WIDTH: usize>(columns: &mut [Bins], bins: u64, word: i64) {
    for (lane, column) in columns[..WIDTH].iter_mut().enumerate() {
        column.0[usize::from((bins >> (8 * lane)) as u8)] += word;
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
                        let block =
                            |rows| BlockRows { bins: RowBins::Dense(&bins), words: &words, rows };
                        accumulator.add(&layout, &Vec::from_iter(rows.chunks(5000).map(block)));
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
