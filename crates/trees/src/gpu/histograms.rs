//! The histograms of a batch of nodes, in as few dispatches as the adapter's limits allow.

use std::ops::Range;

use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Kernel, Queue, Reused};
use tabmill_table::bins::{Layout, PANEL_COLUMNS, PanelLayout};

use super::GpuTable;
use super::growth::Growing;
use super::kernels::{SUM_HISTOGRAMS, TASK_WORDS};
use crate::histogram::Panel;
use crate::store::Request;
use crate::sums::MOST_PACKED_ROWS;

pub const TILE_CELLS: usize = Kernel::SHARED_BYTES / size_of::<i64>();
const TILE_COLUMNS: usize = TILE_CELLS / 256;
const TILE_WORDS: usize = 6 + TILE_COLUMNS;
/// What comes back in one read.
pub const MOST_OUTPUT_WORDS: usize = 1 << 24;
/// Keeps a dispatch well short of a watchdog's patience, on a small GPU too.
const MOST_GROUPS_AT_ONCE: usize = 1 << 14;
/// Keeps a thread's loops short where rows have many entries.
const MOST_ENTRIES_PER_GROUP: usize = 1 << 21;

/// A small batch is cut finer, down to where a group would mostly clear and flush its cells.
const GROUPS_TO_FILL_A_GPU: usize = 512;
const FEWEST_TASK_ROWS: usize = 1024;

/// Panels whose wide cells fit one read.
#[derive(Default)]
struct Run {
    panels: Range<usize>,
    tiles: Range<usize>,
    cells: Range<usize>,
}

pub struct Summing {
    /// The cells of each panel.
    cells: Vec<usize>,
    /// How many of each panel's first cells have every row once.
    counted: Vec<usize>,
    runs: Vec<Run>,
    tiles: Buffer,
    task_rows: usize,
    most_cells: usize,
    plan: Reused,
    output: Reused,
}

impl Summing {
    pub fn new(queue: &mut Queue, layout: &Layout, table: &GpuTable) -> Result<Self> {
        let most_cells = queue.most_words().min(MOST_OUTPUT_WORDS) / 2;
        let mut tiles = Vec::new();
        let mut runs = Vec::<Run>::new();
        for (number, (panel, start)) in layout.panels.iter().zip(layout.panel_starts()).enumerate()
        {
            let first_tile = tiles.len();
            let end = start + panel.cells();
            tiles.extend(tiles_of(panel, number, start));
            let own = Run {
                panels: number..number + 1,
                tiles: first_tile..tiles.len(),
                cells: start..end,
            };
            match runs.last_mut().filter(|run| 3 * (end - run.cells.start) <= most_cells) {
                Some(run) => {
                    (run.panels.end, run.tiles.end, run.cells.end) = (number + 1, tiles.len(), end)
                }
                None => runs.push(own),
            }
        }
        let task_rows = MOST_ENTRIES_PER_GROUP / table.longest_row.clamp(1, TILE_CELLS);
        Ok(Self {
            cells: layout.panels.iter().map(PanelLayout::cells).collect(),
            counted: layout
                .panels
                .iter()
                .map(|panel| match panel {
                    PanelLayout::Dense(columns) => columns[0].cells.end,
                    PanelLayout::Sparse(_) => 1,
                })
                .collect(),
            runs,
            tiles: queue.filled(tiles.as_flattened())?,
            task_rows: task_rows.min(MOST_PACKED_ROWS),
            most_cells,
            plan: Reused::default(),
            output: Reused::default(),
        })
    }

    pub fn fill(
        &mut self,
        queue: &mut Queue,
        shards: &[Growing<'_>],
        requests: &mut [Request<'_>],
        context: &Context<'_>,
    ) -> Result<()> {
        requests
            .iter_mut()
            .for_each(|own| own.histogram.resize_with(self.cells.len(), Panel::default));
        for run in 0..self.runs.len() {
            let at_once = (self.most_cells / (3 * self.runs[run].cells.len())).max(1);
            for requests in requests.chunks_mut(at_once) {
                self.fill_run(queue, shards, run, requests, context)?;
            }
        }
        Ok(())
    }

    fn fill_run(
        &mut self,
        queue: &mut Queue,
        shards: &[Growing<'_>],
        run: usize,
        requests: &mut [Request<'_>],
        context: &Context<'_>,
    ) -> Result<()> {
        let Run { panels, tiles, cells } = &self.runs[run];
        let planes = |rows: u64| if rows > MOST_PACKED_ROWS as u64 { 3 } else { 1 };
        let longest = shards.iter().map(|own| own.shard.rows.len()).max().unwrap_or(0);
        let mut plan = Vec::new();
        let mut total = 0;
        let all_rows: usize = requests.iter().map(|request| request.rows as usize).sum();
        let task_rows = (all_rows * tiles.len() / GROUPS_TO_FILL_A_GPU)
            .max(FEWEST_TASK_ROWS)
            .min(self.task_rows);
        for &Request { node, rows, .. } in requests.iter() {
            let firsts = (0..longest.min(rows as usize)).step_by(task_rows);
            plan.extend(
                firsts.flat_map(|first| [node, first, total, planes(rows)].map(|n| n as u32)),
            );
            total += planes(rows) * cells.len();
        }
        let tasks = plan.len() / TASK_WORDS;
        let at_once = (MOST_GROUPS_AT_ONCE / tiles.len()).max(1);
        let plan = self.plan.holding(queue, &plan)?;
        let output = self.output.get(queue, 2 * total)?;
        queue.clear(&output, 2 * total)?;
        for Growing { shard, words, order, nodes } in shards {
            for first in (0..tasks).step_by(at_once) {
                context.check()?;
                queue.run(
                    &SUM_HISTOGRAMS,
                    &[shard.rows.len(), shard.stride, first, task_rows, tiles.start, cells.start],
                    &[&shard.table, &plan, words, order, nodes, &self.tiles, &output],
                    [at_once.min(tasks - first), tiles.len()],
                )?;
            }
        }
        queue.read(&output, 2 * total, |mut bytes| {
            let mut copies = Vec::new();
            for Request { rows, histogram, .. } in requests.iter_mut() {
                for (panel, cells) in
                    histogram[panels.clone()].iter_mut().zip(&self.cells[panels.clone()])
                {
                    let own;
                    (own, bytes) = bytes.split_at(planes(*rows) * cells * size_of::<i64>());
                    panel.is_wide = planes(*rows) > 1;
                    copies.push((panel, own));
                }
            }
            context.for_work(total / 8).for_each(copies, |(panel, bytes), _| {
                panel.words.clear();
                panel.words.extend(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes));
            })
        })?
    }

    /// Whether each read of a filled histogram has all of its node's rows.
    pub fn is_whole(&self, Request { rows, histogram, .. }: &Request<'_>) -> bool {
        self.runs.iter().map(|run| run.panels.start).all(|panel| {
            let cells = histogram[panel].cells(0..self.counted[panel]);
            (0..cells.len()).map(|bin| cells.rows_at(bin)).fold(0, i64::wrapping_add)
                == *rows as i64
        })
    }
}

/// A tile is its panel's first cell and cells, and its own within those. A dense one adds its first
/// word in a row, its number of columns, and each one's first cell.
fn tiles_of(panel: &PanelLayout, number: usize, start: usize) -> Vec<[u32; TILE_WORDS]> {
    let tile = |own: Range<usize>, dense: Vec<usize>| {
        let mut words = [start, panel.cells(), own.start, own.len()].into_iter().chain(dense);
        std::array::from_fn(|_| words.next().unwrap_or(0) as u32)
    };
    let PanelLayout::Dense(columns) = panel else {
        let firsts = (0..panel.cells()).step_by(TILE_CELLS);
        return firsts
            .map(|first| tile(first..panel.cells().min(first + TILE_CELLS), vec![]))
            .collect();
    };
    let bytes = (number * PANEL_COLUMNS..).step_by(TILE_COLUMNS);
    let dense = columns.chunks(TILE_COLUMNS).zip(bytes).map(|(own, byte)| {
        let cells = own[0].cells.start..own[own.len() - 1].cells.end;
        let firsts = own.iter().map(|column| column.cells.start - cells.start);
        tile(cells.clone(), [byte / 4, own.len()].into_iter().chain(firsts).collect())
    });
    dense.collect()
}
