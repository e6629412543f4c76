//! A table's bins on a GPU, cut into shards of rows that each fit one buffer.

use std::ops::Range;

use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Queue};
use tabmill_table::bins::{BinMatrix, Layout, PANEL_COLUMNS, PanelLayout, RowBins, SparseColumn};

use super::kernels::RULE_WORDS;
use crate::rule::{BinSet, Rule};

/// Keeps a dispatch over a shard within the groups that an axis may have.
const MOST_SHARD_ROWS: usize = 1 << 24;
/// The words that a thread prepares for one write.
const PIECE_WORDS: usize = 1 << 22;

/// Where a row has a column's bin.
#[derive(Clone, Copy)]
pub enum Place {
    Byte(usize),
    /// Among its entries, in the panel that starts at that cell.
    Entries(usize, SparseColumn),
}

impl Place {
    pub fn rule(self, rule: &Rule) -> [u32; RULE_WORDS] {
        let bins = rule.to_set();
        let (place, cells, set) = match self {
            Self::Byte(byte) => (byte, 0, bins),
            Self::Entries(panel_start, column) => {
                let first = usize::from(column.first_cell);
                let bit = |bin: usize| match bin == usize::from(column.zero_bin) {
                    true => u8::MAX,
                    false => (column.cell(bin) - first) as u8,
                };
                let set: BinSet =
                    column.bins().filter(|&bin| bins.contains(bin as u8)).map(bit).collect();
                (panel_start + first, column.cell_count.into(), set)
            }
        };
        let mut words = [place as u32, cells, 0, 0, 0, 0, 0, 0, 0, 0];
        let bits = set.0.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        words[2..].iter_mut().zip(bits).for_each(|(word, bits)| *word = bits);
        words
    }
}

pub struct Shard {
    pub rows: Range<usize>,
    /// The words of one row's dense bins.
    pub stride: usize,
    pub table: Buffer,
}

pub struct GpuTable {
    pub shards: Vec<Shard>,
    /// For each feature. No tree splits on one that is in no panel.
    pub places: Vec<Place>,
    /// The most entries that a row has.
    pub longest_row: usize,
}

impl GpuTable {
    /// Copies a matrix that is kept by row.
    pub fn upload(queue: &mut Queue, bins: &BinMatrix, context: &Context<'_>) -> Result<Self> {
        let (places, stride) = places(bins.layout());
        let source = Source::new(bins, stride)?;
        let words_before =
            |row: usize| row * stride + source.starts.get(row).map_or(0, |n| row + n);
        let mut shards = Vec::new();
        for rows in cut(0..source.rows, queue.most_words(), words_before) {
            let table = queue.buffer(words_before(rows.end) - words_before(rows.start) + 1)?;
            let shard = Shard { rows, stride, table };
            source.write(queue, &shard, context)?;
            shards.push(shard);
        }
        queue.wait()?;
        let longest_row = source.starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        Ok(Self { shards, places, longest_row })
    }

    /// Shares a CUDA buffer that has a byte for every column, in shards of at most `most_words`.
    pub fn of_rows(all: &Buffer, rows: Range<usize>, columns: usize, most_words: usize) -> Self {
        let stride = columns.div_ceil(4);
        let shard = |own: Range<usize>| Shard {
            table: all.part(own.start * stride..own.end * stride),
            rows: own.start - rows.start..own.end - rows.start,
            stride,
        };
        let shards = cut(rows.clone(), most_words, |row| row * stride).map(shard).collect();
        Self { shards, places: (0..columns).map(Place::Byte).collect(), longest_row: 0 }
    }
}

/// Runs of rows within `most_words`, both in the table and at two words a row in other buffers.
fn cut(
    mut rows: Range<usize>,
    most_words: usize,
    words_before: impl Fn(usize) -> usize,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = rows.clone().next()?;
        let mut fits = start + 1;
        let mut beyond = rows.end.min(start + MOST_SHARD_ROWS.min(most_words / 2)) + 1;
        while beyond - fits > 1 {
            let end = fits.midpoint(beyond);
            let is_within = words_before(end) - words_before(start) < most_words;
            *(if is_within { &mut fits } else { &mut beyond }) = end;
        }
        rows.start = fits;
        Some(start..fits)
    })
}

/// Each feature's place, and the words that the dense ones take.
fn places(layout: &Layout) -> (Vec<Place>, usize) {
    let mut places = vec![Place::Byte(0); layout.features];
    let mut bytes = 0;
    for (panel, start) in layout.panels.iter().zip(layout.panel_starts()) {
        match panel {
            PanelLayout::Dense(columns) => columns.iter().for_each(|own| {
                places[own.column] = Place::Byte(bytes);
                bytes += 1;
            }),
            PanelLayout::Sparse(columns) => {
                columns
                    .iter()
                    .for_each(|&own| places[own.column as usize] = Place::Entries(start, own));
            }
        }
    }
    (places, bytes.div_ceil(4))
}

/// A matrix on its way to a GPU.
struct Source<'a> {
    bins: &'a BinMatrix,
    rows: usize,
    stride: usize,
    /// The entries before each row, and before the end; empty with no sparse panel.
    starts: Vec<usize>,
}

impl<'a> Source<'a> {
    fn new(bins: &'a BinMatrix, stride: usize) -> Result<Self> {
        let rows = bins.blocks().last().map_or(0, |last| last.end);
        let mut starts = Vec::new();
        let panels = bins.layout().panels.iter().enumerate();
        for (panel, _) in panels.filter(|(_, own)| matches!(own, PanelLayout::Sparse(_))) {
            starts.resize(rows + 1, 0);
            for (block, span) in bins.blocks().enumerate() {
                if let RowBins::Sparse(tile) = bins.panel(block, panel, &mut Vec::new())? {
                    // One more for the cell that sums all rows.
                    let counts = tile.row_starts.windows(2).map(|ends| ends[1] - ends[0] + 1);
                    span.zip(counts).for_each(|(row, count)| starts[row + 1] += count as usize);
                }
            }
        }
        (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        Ok(Self { bins, rows, stride, starts })
    }

    fn write(&self, queue: &mut Queue, shard: &Shard, context: &Context<'_>) -> Result<()> {
        let Shard { rows, stride, table } = shard;
        let entries_at =
            |row: usize| rows.len() * (stride + 1) + 1 + self.starts[row] - self.starts[rows.start];
        if !self.starts.is_empty() {
            let starts: Vec<u32> =
                (rows.start..=rows.end).map(|row| entries_at(row) as u32).collect();
            queue.write(table, rows.len() * stride, &starts)?;
        }
        let mut pieces = Vec::new();
        for (block, span) in self.bins.blocks().enumerate() {
            let shared = span.start.max(rows.start)..span.end.min(rows.end);
            let own = cut(shared, PIECE_WORDS, |row| row * stride);
            pieces.extend(own.map(|piece| (block, span.start, piece)));
        }
        for pieces in pieces.chunks(context.threads()) {
            let made =
                context.map(pieces, |(block, first, own), _| self.piece(*block, *first, own))?;
            for ((.., own), made) in pieces.iter().zip(made) {
                let (bytes, entries) = made?;
                queue.write(table, (own.start - rows.start) * stride, &bytes)?;
                if !entries.is_empty() {
                    queue.write(table, entries_at(own.start), &entries)?;
                }
            }
        }
        Ok(())
    }

    /// The dense bins and the entries of some `rows` of the block that starts at the row `first`.
    fn piece(
        &self,
        block: usize,
        first: usize,
        rows: &Range<usize>,
    ) -> Result<(Vec<u8>, Vec<u32>)> {
        let layout = self.bins.layout();
        let within = rows.start - first..rows.end - first;
        let mut bytes = vec![0; rows.len() * self.stride * 4];
        let mut buffer = Vec::new();
        let own_starts = self.starts.get(rows.start..=rows.end).unwrap_or(&[0]);
        let mut next: Vec<usize> = own_starts.iter().map(|start| start - own_starts[0]).collect();
        let mut entries = vec![0; next[next.len() - 1]];
        for (panel, start) in layout.panel_starts().enumerate() {
            match self.bins.panel(block, panel, &mut buffer)? {
                RowBins::Dense(bins) => {
                    let width = layout.panels[panel].columns().len();
                    let from = bins[within.start * width..].chunks(width);
                    for (to, from) in bytes.chunks_mut(self.stride * 4).zip(from) {
                        to[panel * PANEL_COLUMNS..][..width].copy_from_slice(from);
                    }
                }
                RowBins::Sparse(tile) => {
                    for (row, next) in within.clone().zip(&mut next) {
                        let own = tile.row_starts[row] as usize..tile.row_starts[row + 1] as usize;
                        for &cell in [0].iter().chain(&tile.cells[own]) {
                            entries[*next] = start as u32 + u32::from(cell);
                            *next += 1;
                        }
                    }
                }
            }
        }
        Ok((bytes, entries))
    }
}
