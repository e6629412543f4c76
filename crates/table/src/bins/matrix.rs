//! The bins of a whole table, in tiles that are in memory or on disk.

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use tabmill_base::memory::allocation_error;
use tabmill_base::{Context, PerWorker, Result, Simd};

use super::{DenseColumn, Layout, PanelLayout, SparseTile};
use crate::binning::Binning;
use crate::binning::bytes::transpose;
use crate::{Features, RowBinner, Rows, Spill};

/// The maximum number of rows in a block, so that 16 bits index them.
pub const MAX_BLOCK_ROWS: usize = 1 << 16;
const MIN_BLOCK_ROWS: usize = 8192;

/// Divides `rows` rows into blocks, about equally many for each thread.
pub fn blocks(rows: usize, context: &Context<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
    let count = rows.div_ceil(MAX_BLOCK_ROWS).max(1).next_multiple_of(context.threads());
    let length = rows.div_ceil(count).next_multiple_of(64).max(MIN_BLOCK_ROWS);
    (0..rows).step_by(length).map(move |start| start..rows.min(start + length))
}

/// Where a matrix may keep its dense bins.
#[derive(Clone, Copy)]
pub struct MemoryBudget<'a> {
    /// The bytes that may stay in memory.
    pub bytes: usize,
    /// The file for the rest. Without one, all bins stay in memory.
    pub spill: Option<&'a Arc<Spill>>,
}

#[derive(Clone, Copy)]
enum Location {
    Resident(usize),
    Spilled(u64),
}

/// The panel that stores a feature, and its offset among the columns of that panel.
#[derive(Clone, Copy)]
struct ColumnSlot {
    panel: u32,
    offset: u32,
}

/// One panel in one block.
enum Tile {
    Dense { by_column: Location, by_row: Option<Location> },
    Sparse(SparseTile),
}

/// One panel's bins in one block, row after row.
#[derive(Clone, Copy)]
pub enum RowBins<'a> {
    /// A byte for each column.
    Dense(&'a [u8]),
    /// The stored entries.
    Sparse(&'a SparseTile),
}

/// The bins of a table, cut into blocks of rows and panels of columns.
///
/// Each block of each panel is stored twice: by column, to partition rows on one feature, and by
/// row, to add a scattered row to the histograms of all features. Under a budget the copies by row
/// get memory first, because they are read whole.
pub struct BinMatrix {
    layout: Layout,
    /// Indexed by feature. A feature that is in no panel has an invalid slot.
    column_slots: Vec<ColumnSlot>,
    /// One tile for each block and panel, block by block.
    tiles: Vec<Tile>,
    resident: MmapMut,
    spill: Option<Arc<Spill>>,
    spilled_bytes: usize,
    rows: usize,
    block_rows: usize,
}

impl BinMatrix {
    /// Bins all rows of `features`. The copy by row is made only `for_histograms`.
    pub fn new(
        binning: &Binning,
        layout: &Layout,
        features: &Features<'_>,
        for_histograms: bool,
        budget: MemoryBudget<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let rows = features.len();
        let block_rows = blocks(rows, context).next().map_or(1, |first| first.len());
        let jobs: Vec<(Rows<'_>, &PanelLayout)> = (features.rows().chunks(block_rows))
            .flat_map(|rows| layout.panels.iter().map(move |panel| (rows.clone(), panel)))
            .collect();
        let sizes = jobs.iter().map(|(rows, panel)| match panel {
            PanelLayout::Dense(columns) => rows.len() * columns.len(),
            PanelLayout::Sparse(_) => 0,
        });
        let mut arena = Arena { limit: budget.spill.map(|_| budget.bytes), ..Default::default() };
        let by_row: Vec<_> =
            sizes.clone().map(|size| arena.reserve(size * usize::from(for_histograms))).collect();
        let by_column: Vec<_> = sizes.map(|size| arena.reserve(size)).collect();

        let mut resident = allocate(arena.resident)?;
        let mut remaining = &mut resident[..];
        let mut split_off =
            |reservations: Vec<Option<Range<usize>>>| -> Vec<Option<(usize, &mut [u8])>> {
                let mut split_off = |span: Range<usize>| {
                    let bytes =
                        remaining.split_off_mut(..span.len().next_multiple_of(ALIGNMENT))?;
                    Some((span.start, &mut bytes[..span.len()]))
                };
                reservations
                    .into_iter()
                    .map(|reservation| reservation.and_then(&mut split_off))
                    .collect()
            };
        let tasks = jobs.iter().zip(split_off(by_row)).zip(split_off(by_column));
        let scratch = PerWorker::<[Vec<u8>; 2]>::new(context);
        let tiles = context.map(tasks, |(((rows, panel), by_row), by_column), worker| {
            let columns = match panel {
                PanelLayout::Dense(columns) => columns,
                PanelLayout::Sparse(columns) => {
                    let tile = SparseTile::new(binning, columns, features, rows, for_histograms);
                    return Ok(Tile::Sparse(tile));
                }
            };
            let size = rows.len() * columns.len();
            let [first, second] = &mut *scratch.get(worker);
            let by_column = TileWriter::new(by_column, first, size);
            let by_row = TileWriter::new(by_row, second, size);
            bin_dense(
                binning,
                columns,
                features,
                rows,
                by_column.bytes,
                by_row.bytes,
                context.simd,
            );
            let by_row = for_histograms.then(|| by_row.finish(budget)).transpose()?;
            Ok(Tile::Dense { by_column: by_column.finish(budget)?, by_row })
        })?;
        Ok(Self {
            column_slots: column_slots(layout),
            layout: layout.clone(),
            tiles: tiles.into_iter().collect::<Result<_>>()?,
            resident,
            spill: budget.spill.cloned(),
            spilled_bytes: arena.spilled,
            rows,
            block_rows,
        })
    }

    /// How its columns are arranged.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes of dense bins that are in memory.
    pub fn resident_bytes(&self) -> usize {
        self.resident.len()
    }

    /// The bytes of dense bins that are on disk.
    pub fn spilled_bytes(&self) -> usize {
        self.spilled_bytes
    }

    /// Whether some histograms need a read from disk.
    pub fn sums_from_disk(&self) -> bool {
        let is_spilled =
            |tile| matches!(tile, &Tile::Dense { by_row: Some(Location::Spilled(_)), .. });
        self.spilled_bytes > 0 && self.tiles.iter().any(is_spilled)
    }

    /// The rows of each block.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        (0..self.rows.div_ceil(self.block_rows)).map(|block| self.span(block))
    }

    fn span(&self, block: usize) -> Range<usize> {
        block * self.block_rows..self.rows.min((block + 1) * self.block_rows)
    }

    /// One column's bins in one block. They go through `buffer` unless they lie ready in memory.
    pub fn column<'s>(
        &'s self,
        block: usize,
        column: usize,
        buffer: &'s mut Vec<u8>,
    ) -> Result<&'s [u8]> {
        let panel = self.column_slots[column].panel as usize;
        let offset = self.column_slots[column].offset as usize;
        let rows = self.span(block).len();
        match (&self.tiles[block * self.layout.panels.len() + panel], &self.layout.panels[panel]) {
            (Tile::Sparse(tile), PanelLayout::Sparse(columns)) => {
                let bins = scratch_slice(buffer, rows);
                tile.densify(offset, columns[offset].zero_bin, bins);
                Ok(bins)
            }
            (Tile::Dense { by_column, .. }, _) => {
                self.fetch(*by_column, offset * rows..(offset + 1) * rows, buffer)
            }
            (Tile::Sparse(_), PanelLayout::Dense(_)) => {
                unreachable!("a tile is of its panel's kind")
            }
        }
    }

    /// One panel's bins in one block, through `buffer` if they are on disk. The matrix must have
    /// been built for histograms.
    pub fn panel<'s>(
        &'s self,
        block: usize,
        panel: usize,
        buffer: &'s mut Vec<u8>,
    ) -> Result<RowBins<'s>> {
        if let Some(bins) = self.resident_panel(block, panel) {
            return Ok(bins);
        }
        let Tile::Dense { by_row: Some(location), .. } =
            self.tiles[block * self.layout.panels.len() + panel]
        else {
            unreachable!("only rows that are learned from are summed")
        };
        self.fetch(location, 0..self.dense_bytes(block, panel), buffer).map(RowBins::Dense)
    }

    /// Like [`Self::panel`], but only if the bins are in memory.
    pub fn resident_panel(&self, block: usize, panel: usize) -> Option<RowBins<'_>> {
        match &self.tiles[block * self.layout.panels.len() + panel] {
            Tile::Sparse(tile) => Some(RowBins::Sparse(tile)),
            &Tile::Dense { by_row: Some(Location::Resident(start)), .. } => {
                Some(RowBins::Dense(&self.resident[start..][..self.dense_bytes(block, panel)]))
            }
            Tile::Dense { .. } => None,
        }
    }

    fn dense_bytes(&self, block: usize, panel: usize) -> usize {
        match &self.layout.panels[panel] {
            PanelLayout::Dense(columns) => self.span(block).len() * columns.len(),
            PanelLayout::Sparse(_) => 0,
        }
    }

    fn fetch<'s>(
        &'s self,
        location: Location,
        span: Range<usize>,
        buffer: &'s mut Vec<u8>,
    ) -> Result<&'s [u8]> {
        match (location, &self.spill) {
            (Location::Resident(start), _) => Ok(&self.resident[start..][span]),
            (Location::Spilled(offset), Some(spill)) => {
                let bins = scratch_slice(buffer, span.len());
                spill.read(offset + span.start as u64, bins).map(|()| &*bins)
            }
            (Location::Spilled(_), None) => unreachable!("nothing is spilled without a file"),
        }
    }
}

/// Tiles start on a cache line, so that a row of a full panel lies in one.
const ALIGNMENT: usize = 64;

/// Reserves ranges of the resident memory in the order of the requests, up to a limit.
#[derive(Default)]
struct Arena {
    limit: Option<usize>,
    resident: usize,
    spilled: usize,
}

impl Arena {
    fn reserve(&mut self, size: usize) -> Option<Range<usize>> {
        let start = self.resident;
        if size > 0 && self.limit.is_some_and(|limit| start + size > limit) {
            self.spilled += size;
            return None;
        }
        self.resident += size.next_multiple_of(ALIGNMENT);
        Some(start..start + size)
    }
}

/// A tile being filled: in its place in memory, or in scratch space on its way to disk.
struct TileWriter<'a> {
    start: Option<usize>,
    bytes: &'a mut [u8],
}

impl<'a> TileWriter<'a> {
    fn new(reserved: Option<(usize, &'a mut [u8])>, scratch: &'a mut Vec<u8>, size: usize) -> Self {
        match reserved {
            Some((start, bytes)) => Self { start: Some(start), bytes },
            None => Self { start: None, bytes: scratch_slice(scratch, size) },
        }
    }

    fn finish(self, budget: MemoryBudget<'_>) -> Result<Location> {
        match (self.start, budget.spill) {
            (None, Some(spill)) => spill.append(self.bytes).map(Location::Spilled),
            (start, _) => Ok(Location::Resident(start.unwrap_or(0))),
        }
    }
}

/// Fills both copies of a dense tile. `by_row` may be empty.
fn bin_dense(
    binning: &Binning,
    columns: &[DenseColumn],
    features: &Features<'_>,
    rows: &Rows<'_>,
    by_column: &mut [u8],
    by_row: &mut [u8],
    simd: Simd,
) {
    /// The rows to transpose at a time, so that their copy by row stays in the first-level cache.
    const TRANSPOSE_ROWS: usize = 256;
    let chunk_rows = features.chunk_rows(columns.iter().map(|dense| dense.column));
    for (start, piece) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
        let cells = start * columns.len()..(start + piece.len()) * columns.len();
        let mut binner = RowBinner::new(features, piece, simd);
        for (dense, bins) in columns.iter().zip(by_column.chunks_mut(rows.len())) {
            binner.bin(dense.column, &binning.columns[dense.column], &mut bins[start..]);
        }
        let runs =
            by_row.get_mut(cells).unwrap_or_default().chunks_mut(TRANSPOSE_ROWS * columns.len());
        for (start, run) in (start..).step_by(TRANSPOSE_ROWS).zip(runs) {
            transpose(|column| &by_column[column * rows.len() + start..], columns.len(), run, simd);
        }
    }
}

fn column_slots(layout: &Layout) -> Vec<ColumnSlot> {
    let mut slots = vec![ColumnSlot { panel: u32::MAX, offset: 0 }; layout.features];
    for (panel, index) in layout.panels.iter().zip(0..) {
        panel
            .columns()
            .into_iter()
            .zip(0..)
            .for_each(|(column, offset)| slots[column] = ColumnSlot { panel: index, offset });
    }
    slots
}

fn scratch_slice(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(length), 0);
    &mut buffer[..length]
}

fn allocate(length: usize) -> Result<MmapMut> {
    let bytes = MmapMut::map_anon(length).map_err(|_| allocation_error(length, "the bins"))?;
    // Scattered rows cause TLB misses on small pages. If the system refuses, it only costs time.
    #[cfg(target_os = "linux")]
    let _ = bytes.advise(memmap2::Advice::HugePage);
    Ok(bytes)
}
