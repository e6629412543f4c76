//! The histogram kernel: one addition for each stored cell of the table.
//!
//! The cells of more than a few columns do not fit the first-level cache. So the rows of a wider
//! panel are first gathered into a buffer, which is bound by memory, and then added eight columns
//! at a time, which is bound by arithmetic.

use tabmill_base::prefetch;
use tabmill_table::bins::{MAX_SPARSE_CELLS, PANEL_COLUMNS, PanelLayout, RowBins, SparseTile};

use crate::histogram::Panel;
use crate::histogram::quantize::MAX_PACKED_ROWS;

/// The number of columns whose bins are read with one load.
const GROUP: usize = 8;
/// Panels of up to this many columns are added directly, without gathering.
const MAX_DIRECT_COLUMNS: usize = 2 * GROUP;
const PREFETCH_ROWS: usize = 32;
/// The number of rows prefetched at a time: few enough not to stall the additions.
const PREFETCH_BATCH: usize = 6;
/// The capacity of one group's gather buffer. The padding keeps groups in different cache sets.
const GATHER_CAPACITY: usize = MAX_PACKED_ROWS + 1 + 8;

/// One column's packed cells. Any byte indexes it without a bounds check, and the padding keeps
/// columns in different cache sets.
#[derive(Clone)]
#[repr(align(64))]
struct ColumnCells([i64; 256 + 8]);

/// The rows of one node that lie in one block.
#[derive(Clone, Copy)]
pub struct BlockRows<'a, B = &'a [u8]> {
    /// The panel's bins for every row of the block, row after row.
    pub bins: B,
    /// The packed derivatives of every row of the block.
    pub words: &'a [i64],
    pub rows: &'a [u16],
}

/// The rows that will be gathered next. They are prefetched while the current ones are added.
struct Upcoming<'a> {
    block: BlockRows<'a, RowBins<'a>>,
    blocks: &'a [BlockRows<'a, RowBins<'a>>],
}

impl Upcoming<'_> {
    #[inline(always)]
    fn prefetch_rows(&mut self, width: usize) {
        if self.block.rows.is_empty() {
            self.block = self.blocks.split_off_first().copied().unwrap_or(self.block);
        }
        let BlockRows { bins: RowBins::Dense(bins), words, rows } = self.block else { return };
        let batch;
        (batch, self.block.rows) = rows.split_at(rows.len().min(PREFETCH_BATCH));
        batch
            .iter()
            .for_each(|&row| BlockRows { bins, words, rows }.prefetch_rows::<true>(width, row));
    }
}

/// One thread's scratch space for building histograms. Its cells are zero between calls.
#[derive(Default)]
pub struct Accumulator {
    dense: Vec<ColumnCells>,
    sparse: Vec<i64>,
    /// The bins of the gathered rows, one buffer for each group of columns, and their packed words.
    groups: Vec<[u64; GATHER_CAPACITY]>,
    words: Vec<i64>,
    /// The number of rows added since the last flush.
    rows: usize,
    panel: Panel,
}

impl Accumulator {
    /// Starts a histogram, which must be wide for more rows than a packed word can count.
    #[inline(always)]
    pub fn begin(&mut self, layout: &PanelLayout, is_wide: bool) {
        match layout {
            PanelLayout::Dense(columns) => {
                self.dense.resize(MAX_DIRECT_COLUMNS, ColumnCells([0; _]));
                if columns.len() > MAX_DIRECT_COLUMNS {
                    self.groups.resize_with(PANEL_COLUMNS / GROUP, || [0; _]);
                    self.words.resize(GATHER_CAPACITY, 0);
                }
            }
            PanelLayout::Sparse(_) => self.sparse.resize(MAX_SPARSE_CELLS, 0),
        }
        self.panel.is_wide = is_wide;
        self.panel.words.clear();
        if is_wide {
            self.panel.words.resize(3 * layout.cells(), 0);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, layout: &PanelLayout, blocks: &[BlockRows<'_, RowBins<'_>>]) {
        for (index, &block) in blocks.iter().enumerate() {
            self.add_block(layout, block, &blocks[index + 1..]);
        }
    }

    #[inline(always)]
    fn add_block(
        &mut self,
        layout: &PanelLayout,
        block: BlockRows<'_, RowBins<'_>>,
        blocks: &[BlockRows<'_, RowBins<'_>>],
    ) {
        let BlockRows { bins, words, rows: mut remaining } = block;
        while !remaining.is_empty() {
            if self.rows == MAX_PACKED_ROWS {
                self.flush(
                    layout,
                    Some(Upcoming { block: BlockRows { rows: remaining, ..block }, blocks }),
                );
            }
            let rows;
            (rows, remaining) =
                remaining.split_at(remaining.len().min(MAX_PACKED_ROWS - self.rows));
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
    fn flush(&mut self, layout: &PanelLayout, mut upcoming: Option<Upcoming<'_>>) {
        let rows = std::mem::take(&mut self.rows);
        match layout {
            PanelLayout::Sparse(_) => drain(&mut self.sparse[..layout.cells()], &mut self.panel, 0),
            PanelLayout::Dense(columns) => {
                let is_gathered = columns.len() > MAX_DIRECT_COLUMNS;
                let at_once = if is_gathered { GROUP } else { MAX_DIRECT_COLUMNS };
                let width = columns.len();
                for (group, columns) in columns.chunks(at_once).enumerate() {
                    if is_gathered {
                        let bins = &self.groups[group][..rows];
                        let words = &self.words[..rows];
                        let step = if upcoming.is_some() {
                            PREFETCH_BATCH * width.div_ceil(GROUP)
                        } else {
                            GATHER_CAPACITY
                        };
                        for (bins, words) in bins.chunks(step).zip(words.chunks(step)) {
                            upcoming.iter_mut().for_each(|upcoming| upcoming.prefetch_rows(width));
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
    let cells = &mut cells[..MAX_SPARSE_CELLS];
    let mut total = 0;
    for (position, row) in rows.iter().copied().map(usize::from).enumerate() {
        if let Some(&ahead) = rows.get(position + PREFETCH_ROWS / 2) {
            let start = row_starts[usize::from(ahead)] as usize;
            prefetch::<false>(entries, start);
            prefetch::<false>(entries, start + 32);
            prefetch::<false>(words, ahead.into());
        }
        let word = words[row];
        let span = row_starts[row] as usize..row_starts[row + 1] as usize;
        entries[span].iter().for_each(|&cell| cells[usize::from(cell)] += word);
        total += word;
    }
    cells[0] += total;
}

/// Instantiates a kernel for each size, so that its loops are unrolled.
macro_rules! unrolled {
    ($kernel:ident: $($size:literal)*) => { [$($kernel::<$size>),*] };
}
type AddRows = fn(&mut [ColumnCells], &BlockRows<'_>);
type Gather = fn(&mut Accumulator, &BlockRows<'_>, usize);
type AddGroup = fn(&mut [ColumnCells], &[u64], &[i64]);
static ADD_ROWS: [AddRows; MAX_DIRECT_COLUMNS] =
    unrolled!(add_rows: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
static GATHER: [Gather; 6] = unrolled!(gather: 3 4 5 6 7 8);
static ADD_GROUP: [AddGroup; GROUP] = unrolled!(add_group: 1 2 3 4 5 6 7 8);

impl BlockRows<'_> {
    #[inline(always)]
    fn prefetch_rows<const FAR: bool>(&self, width: usize, row: u16) {
        let row = usize::from(row);
        prefetch::<FAR>(self.bins, row * width);
        prefetch::<FAR>(self.bins, row * width + width - 1);
        prefetch::<FAR>(self.words, row);
    }

    /// Visits each row's bins and packed word, while prefetching those of the rows further on.
    #[inline(always)]
    fn visit<const FAR: bool>(&self, width: usize, mut visit: impl FnMut(usize, &[u8], i64)) {
        let Self { bins, words, rows } = *self;
        let block = *self;
        let fetch = |&row: &u16| block.prefetch_rows::<FAR>(width, row);
        let mut ahead = rows.iter();
        ahead.by_ref().take(PREFETCH_ROWS * (1 + usize::from(FAR))).for_each(fetch);
        for (position, row) in rows.iter().copied().map(usize::from).enumerate() {
            ahead.next().into_iter().for_each(fetch);
            visit(position, &bins[row * width..][..width], words[row]);
        }
    }
}

fn add_rows<const WIDTH: usize>(columns: &mut [ColumnCells], block: &BlockRows<'_>) {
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
    let words = &mut into.words[..GATHER_CAPACITY];
    assert!(width > (GROUPS - 1) * GROUP && width <= GROUPS * GROUP);
    block.visit::<true>(
        width,
        #[inline(always)]
        |position, bins, word| {
            let load = |at: usize| u64::from_le_bytes(bins[at..at + GROUP].as_chunks().0[0]);
            words[first + position] = word;
            for (group, buffer) in groups[..GROUPS - 1].iter_mut().enumerate() {
                buffer[first + position] = load(group * GROUP);
            }
            // The last load ends with the row, and so may overlap the one before.
            groups[GROUPS - 1][first + position] =
                load(width - GROUP) >> (8 * (GROUPS * GROUP - width));
        },
    );
}

fn add_group<const WIDTH: usize>(columns: &mut [ColumnCells], bins: &[u64], words: &[i64]) {
    let columns = &mut columns[..WIDTH];
    bins.iter().zip(words).for_each(|(&bins, &word)| add_word::<WIDTH>(columns, bins, word));
}

#[inline(always)]
fn add_word<const WIDTH: usize>(columns: &mut [ColumnCells], bins: u64, word: i64) {
    for (lane, column) in columns[..WIDTH].iter_mut().enumerate() {
        column.0[usize::from((bins >> (8 * lane)) as u8)] += word;
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::Simd;
    use tabmill_table::bins::DenseColumn;

    use super::*;
    use crate::histogram::quantize::GradientSums;

    #[test]
    fn every_width_and_density_gives_the_plain_sums() {
        const ROWS: usize = 9000;
        let of_row = |row: usize| GradientSums {
            gradient: 8192 - (row % 16_385) as i64,
            hessian: 16_384,
            rows: 1,
        };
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
                        accumulator.begin(&layout, rows.len() > MAX_PACKED_ROWS);
                        let block =
                            |rows| BlockRows { bins: RowBins::Dense(&bins), words: &words, rows };
                        accumulator.add(&layout, &Vec::from_iter(rows.chunks(5000).map(block)));
                        accumulator.finish(&layout).clone()
                    },
                );
                for column in &columns {
                    let mut expected = [GradientSums::default(); 256];
                    for row in rows.iter().copied().map(usize::from) {
                        let cell = &mut expected[usize::from(bins[row * width + column.column])];
                        *cell = *cell + of_row(row);
                    }
                    let cells = panel.cells(column.cells.clone());
                    assert!(
                        (0..256).all(|bin| cells.at(bin) == expected[bin]),
                        "width {width}, step {step}"
                    );
                }
            }
        }
    }
}
