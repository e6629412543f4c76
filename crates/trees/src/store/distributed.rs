//! The row store for distributed training: each worker queries its local store, and the sums are
//! all-reduced.

use tabmill_base::{Error, ErrorKind, Result, Shard};
use tabmill_learn::MaxDerivatives;
use tabmill_table::bins::{Layout, PanelLayout};

use super::{HistogramRequest, Lookahead, NodeId, NodeSplit, RowStore, TreeStart};
use crate::histogram::Panel;
use crate::histogram::quantize::{GradientSums, MAX_PACKED_ROWS, PreciseSums};
use crate::tree::Tree;

/// A cell is sent as one 128-bit integer, so that two cells merge with one addition.
const CELL_BYTES: usize = size_of::<i128>();
/// The maximum number of rows in a distributed table, which keeps a cell's fields from overflowing.
pub const MAX_SHARDED_ROWS: usize = u32::MAX as usize;
const HESSIAN_SHIFT: u32 = u32::BITS;
const GRADIENT_SHIFT: u32 = HESSIAN_SHIFT + 48;

fn encode_cell(GradientSums { gradient, hessian, rows }: GradientSums) -> [u8; CELL_BYTES] {
    ((i128::from(gradient) << GRADIENT_SHIFT)
        + (i128::from(hessian) << HESSIAN_SHIFT)
        + i128::from(rows))
    .to_le_bytes()
}

fn decode_cell(bytes: &[u8; CELL_BYTES]) -> GradientSums {
    let cell = i128::from_le_bytes(*bytes);
    GradientSums {
        gradient: (cell >> GRADIENT_SHIFT) as i64,
        hessian: ((cell & ((1 << GRADIENT_SHIFT) - 1)) >> HESSIAN_SHIFT) as i64,
        rows: (cell as u32).into(),
    }
}

fn add(total: &mut [u8], other: &[u8]) -> Result<()> {
    if total.len() != other.len() {
        return Err(mismatch_error());
    }
    for (cell, addend) in total.as_chunks_mut::<CELL_BYTES>().0.iter_mut().zip(other.as_chunks().0)
    {
        *cell = (i128::from_le_bytes(*cell) + i128::from_le_bytes(*addend)).to_le_bytes();
    }
    Ok(())
}

fn mismatch_error() -> Error {
    let message = "the workers' histograms do not add up to the rows. Install the same version of \
        tabmill on all workers, and try the device cpu";
    Error::new(ErrorKind::System, message)
}

fn refill(panel: &mut Panel, cells: &[[u8; CELL_BYTES]], rows: u64) {
    let sums = cells.iter().map(decode_cell);
    panel.is_wide = rows > MAX_PACKED_ROWS as u64;
    panel.words.clear();
    if panel.is_wide {
        panel.words.extend(sums.clone().map(|cell| cell.gradient));
        panel.words.extend(sums.clone().map(|cell| cell.hessian));
        panel.words.extend(sums.map(|cell| cell.rows));
    } else {
        panel.words.extend(sums.map(GradientSums::pack));
    }
}

pub struct DistributedStore<'a, S> {
    pub local: S,
    shard: &'a Shard,
    layout: &'a Layout,
    /// The held-out rows among this worker's training rows.
    held_out: &'a [usize],
    /// The send buffer. It is reused, since allocating it costs more than adding the sums.
    message: Vec<u8>,
}

impl<'a, S> DistributedStore<'a, S> {
    pub fn new(local: S, shard: &'a Shard, layout: &'a Layout, held_out: &'a [usize]) -> Self {
        Self { local, shard, layout, held_out, message: Vec::new() }
    }
}

impl<S: RowStore> RowStore for DistributedStore<'_, S> {
    fn lookahead(&self) -> Lookahead {
        // Every worker must form the same batches, and each batch costs a round trip.
        if self.shard.is_single_process() {
            self.local.lookahead()
        } else {
            Lookahead { leaves: usize::MAX, rank_divisor: 2 }
        }
    }

    fn begin_round(&mut self) -> Result<Vec<MaxDerivatives>> {
        let merge =
            |a: Vec<MaxDerivatives>, b| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        Ok(self.shard.all_reduce(self.local.begin_round()?, merge))
    }

    fn begin_tree(&mut self, start: TreeStart) -> Result<u64> {
        Ok(self.shard.all_reduce(self.local.begin_tree(start)?, |a, b| a + b))
    }

    fn split(&mut self, splits: &[NodeSplit]) -> Result<()> {
        self.local.split(splits)
    }

    fn fill_histograms(&mut self, requests: &mut [HistogramRequest<'_>]) -> Result<()> {
        self.local.fill_histograms(requests)?;
        if self.shard.is_single_process() || requests.is_empty() {
            return Ok(());
        }
        let panels = &self.layout.panels;
        let message = &mut self.message;
        message.resize(requests.len() * self.layout.cells() * CELL_BYTES, 0);
        let mut rest = message.as_chunks_mut().0;
        for (panel, layout) in
            requests.iter().flat_map(|request| request.histogram.iter().zip(panels))
        {
            let out = rest.split_off_mut(..layout.cells()).unwrap_or_default();
            // A store that has none of a node's rows may leave its histogram empty.
            if panel.words.is_empty() {
                out.fill([0; CELL_BYTES]);
            } else {
                let cells = panel.cells(0..out.len());
                out.iter_mut()
                    .enumerate()
                    .for_each(|(cell, out)| *out = encode_cell(cells.at(cell)));
            }
        }
        self.shard.all_reduce_bytes(message, |total, other, _| add(total, other));
        let mut rest = message.as_chunks().0;
        for HistogramRequest { rows, histogram, .. } in requests {
            for (panel, layout) in histogram.iter_mut().zip(panels) {
                let cells = rest.split_off(..layout.cells()).ok_or_else(mismatch_error)?;
                let counted =
                    if let PanelLayout::Dense(columns) = layout { columns[0].cells.end } else { 1 };
                if cells[..counted].iter().map(|cell| decode_cell(cell).rows).sum::<i64>()
                    != *rows as i64
                {
                    return Err(mismatch_error());
                }
                refill(panel, cells, *rows);
            }
        }
        Ok(())
    }

    fn squared_gradients(&mut self, nodes: &[NodeId]) -> Result<Vec<i64>> {
        Ok(self.shard.sums(self.local.squared_gradients(nodes)?))
    }

    fn leaf_sums(&mut self, leaves: &[NodeId]) -> Result<Vec<PreciseSums>> {
        Ok(self.shard.sums(self.local.leaf_sums(leaves)?))
    }

    fn leaf_weights(&mut self, leaves: usize) -> Result<Vec<i64>> {
        let weights = self.local.leaf_weights(leaves)?;
        Ok(if weights.is_empty() { weights } else { self.shard.sums(weights) })
    }

    fn leaf_quantiles(&mut self, leaves: usize, level: f64) -> Result<Vec<f64>> {
        assert!(
            self.shard.is_single_process(),
            "a loss of quantiles is refused for a sharded table"
        );
        self.local.leaf_quantiles(leaves, level)
    }

    fn end_tree(&mut self, values: &[f64]) -> Result<()> {
        self.local.end_tree(values)
    }

    fn add_tree(&mut self, output: usize, tree: &Tree, factor: f64) -> Result<()> {
        self.local.add_tree(output, tree, factor)
    }

    /// Only the training table is sharded: every worker has the whole of each validation table.
    fn held_out_scores(&mut self, table: usize) -> Result<Vec<f64>> {
        let scores = self.local.held_out_scores(table)?;
        Ok(if table == 0 { self.shard.gather_in_order(self.held_out, scores) } else { scores })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sums_of_the_largest_table_do_not_spill_between_fields() {
        let rows = MAX_SHARDED_ROWS as i64 / 2;
        for gradient in [8192 * rows, -8192 * rows, -1] {
            let half = GradientSums { gradient, hessian: 16_384 * rows, rows };
            let mut all = encode_cell(half);
            add(&mut all, &encode_cell(half)).unwrap();
            assert_eq!(decode_cell(&all), half + half);
        }
    }
}
