//! The row store of a table on several machines: each asks its own store, and gets the sums of all.

use tabmill_base::{Error, ErrorKind, Result, Shard};
use tabmill_learn::Peaks;
use tabmill_table::bins::{Layout, PanelLayout};

use super::{Lookahead, NodeId, NodeSplit, Request, RowStore, TreeStart};
use crate::histogram::Panel;
use crate::sums::{FineSums, MOST_PACKED_ROWS, Sums};
use crate::tree::Tree;

/// A cell is sent as one number of this size whatever its rows, and two are merged by one addition.
const CELL_BYTES: usize = size_of::<i128>();
/// That leaves room for a table of so many rows.
pub const MOST_SHARDED_ROWS: usize = u32::MAX as usize;
const HESSIAN_SHIFT: u32 = u32::BITS;
const GRADIENT_SHIFT: u32 = HESSIAN_SHIFT + 48;

fn sent(Sums { gradient, hessian, rows }: Sums) -> [u8; CELL_BYTES] {
    ((i128::from(gradient) << GRADIENT_SHIFT)
        + (i128::from(hessian) << HESSIAN_SHIFT)
        + i128::from(rows))
    .to_le_bytes()
}

fn received(bytes: &[u8; CELL_BYTES]) -> Sums {
    let cell = i128::from_le_bytes(*bytes);
    Sums {
        gradient: (cell >> GRADIENT_SHIFT) as i64,
        hessian: ((cell & ((1 << GRADIENT_SHIFT) - 1)) >> HESSIAN_SHIFT) as i64,
        rows: (cell as u32).into(),
    }
}

fn add(all: &mut [u8], more: &[u8]) -> Result<()> {
    if all.len() != more.len() {
        return Err(astray());
    }
    for (own, more) in all.as_chunks_mut::<CELL_BYTES>().0.iter_mut().zip(more.as_chunks().0) {
        *own = (i128::from_le_bytes(*own) + i128::from_le_bytes(*more)).to_le_bytes();
    }
    Ok(())
}

fn astray() -> Error {
    let message = "the workers' histograms do not add up to the rows. Install one version of tabmill on all, and try the device cpu";
    Error::new(ErrorKind::System, message)
}

fn refill(panel: &mut Panel, cells: &[[u8; CELL_BYTES]], rows: u64) {
    let all = cells.iter().map(received);
    panel.is_wide = rows > MOST_PACKED_ROWS as u64;
    panel.words.clear();
    if panel.is_wide {
        panel.words.extend(all.clone().map(|own| own.gradient));
        panel.words.extend(all.clone().map(|own| own.hessian));
        panel.words.extend(all.map(|own| own.rows));
    } else {
        panel.words.extend(all.map(Sums::pack));
    }
}

pub struct MergedStore<'a, S> {
    pub own: S,
    shard: &'a Shard,
    layout: &'a Layout,
    /// Of its own training rows.
    held_out: &'a [usize],
    /// It is kept, since fresh memory of its size costs more than the sums do.
    message: Vec<u8>,
}

impl<'a, S> MergedStore<'a, S> {
    pub fn new(own: S, shard: &'a Shard, layout: &'a Layout, held_out: &'a [usize]) -> Self {
        Self { own, shard, layout, held_out, message: Vec::new() }
    }
}

impl<S: RowStore> RowStore for MergedStore<'_, S> {
    fn lookahead(&self) -> Lookahead {
        // Every worker must make the same batches, and each is a round trip.
        if self.shard.is_alone() {
            self.own.lookahead()
        } else {
            Lookahead { leaves: usize::MAX, reach: 2 }
        }
    }

    fn begin_round(&mut self) -> Result<Vec<Peaks>> {
        let merge = |a: Vec<Peaks>, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        Ok(self.shard.merged(self.own.begin_round()?, merge))
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        Ok(self.shard.merged(self.own.begin_tree(start)?, |a, b| a + b))
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.own.split(splits)
    }

    fn fill_histograms(&mut self, requests: &mut [Request<'_>]) -> Result<()> {
        self.own.fill_histograms(requests)?;
        if self.shard.is_alone() || requests.is_empty() {
            return Ok(());
        }
        let panels = &self.layout.panels;
        let message = &mut self.message;
        message.resize(requests.len() * self.layout.cells() * CELL_BYTES, 0);
        let mut rest = message.as_chunks_mut().0;
        for (panel, layout) in requests.iter().flat_map(|own| own.histogram.iter().zip(panels)) {
            let out = rest.split_off_mut(..layout.cells()).unwrap_or_default();
            // A store that has no row of a node may leave it empty.
            if panel.words.is_empty() {
                out.fill([0; CELL_BYTES]);
            } else {
                let cells = panel.cells(0..out.len());
                out.iter_mut().enumerate().for_each(|(cell, out)| *out = sent(cells.at(cell)));
            }
        }
        self.shard.merge_bytes(message, |all, more, _| add(all, more));
        let mut rest = message.as_chunks().0;
        for Request { rows, histogram, .. } in requests {
            for (panel, layout) in histogram.iter_mut().zip(panels) {
                let cells = rest.split_off(..layout.cells()).ok_or_else(astray)?;
                let counted =
                    if let PanelLayout::Dense(columns) = layout { columns[0].cells.end } else { 1 };
                if cells[..counted].iter().map(|own| received(own).rows).sum::<i64>()
                    != *rows as i64
                {
                    return Err(astray());
                }
                refill(panel, cells, *rows);
            }
        }
        Ok(())
    }

    fn squares(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        Ok(self.shard.sums(self.own.squares(nodes)?))
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<FineSums>> {
        Ok(self.shard.sums(self.own.leaf_sums(leaves)?))
    }

    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>> {
        let weights = self.own.leaf_weights(leaves)?;
        Ok(if weights.is_empty() { weights } else { self.shard.sums(weights) })
    }

    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>> {
        assert!(self.shard.is_alone(), "a loss of quantiles is refused for a sharded table");
        self.own.leaf_quantiles(leaves, level)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        self.own.end_tree(values)
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        self.own.add_tree(output, tree, factor)
    }

    /// Every worker has the whole of a validation table.
    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        let own = self.own.held_out_scores(table)?;
        Ok(if table == 0 { self.shard.in_order(self.held_out, own) } else { own })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sums_of_the_largest_table_do_not_spill_between_fields() {
        let rows = MOST_SHARDED_ROWS as i64 / 2;
        for gradient in [8192 * rows, -8192 * rows, -1] {
            let half = Sums { gradient, hessian: 16_384 * rows, rows };
            let mut all = sent(half);
            add(&mut all, &sent(half)).unwrap();
            assert_eq!(received(&all), half + half);
        }
    }
}
