//! The state of up to 65,536 rows. One thread works on a block at a time.

use std::ops::Range;

use tabmill_base::memory::zeros;
use tabmill_base::{OrderFreeSum, Result, Simd};
use tabmill_learn::{Loss, Peaks, Truth};
use tabmill_table::bins::{BinMatrix, RowBins};

use super::accumulate::BlockRows;
use super::partition::Partition;
use super::{Part, Scratch};
use crate::store::{NodeId, NodeSplit, TreeStart};
use crate::sums::FineSums;

pub struct Block<'a> {
    /// Absent if they are only on a GPU.
    bins: Option<&'a BinMatrix>,
    truth: &'a Truth,
    number: usize,
    span: Range<usize>,
    training: Vec<u16>,
    held_out: Vec<u16>,
    /// Zero for held-out rows, so that they cannot set the peaks.
    weights: Vec<f32>,
    /// Output after output, as are the derivatives.
    scores: Vec<f64>,
    derivatives: Vec<[f32; 2]>,
    words: Vec<i64>,
    /// The rows that the present tree is grown on.
    grown: Partition,
    /// The other rows, which only need its values.
    carried: Partition,
    /// Each row's leaf, once the tree is grown.
    leaves: Vec<u16>,
}

impl<'a> Block<'a> {
    pub fn new(
        part: Part<'a>,
        number: usize,
        span: Range<usize>,
        base: &[f64],
        weight_unit: f64,
    ) -> Result<Self> {
        let Part { host: bins, truth, held_out, .. } = part;
        let [first, last] =
            [span.start, span.end].map(|end| held_out.partition_point(|&row| row < end));
        let held_out: Vec<u16> =
            held_out[first..last].iter().map(|row| (row - span.start) as u16).collect();
        let mut weights: Vec<f32> =
            span.clone().map(|row| (truth.weight(row) / weight_unit) as f32).collect();
        let mut is_training = vec![true; span.len()];
        for &row in &held_out {
            (weights[usize::from(row)], is_training[usize::from(row)]) = (0.0, false);
        }
        let training =
            (0..=u16::MAX).zip(is_training).filter_map(|(row, is)| is.then_some(row)).collect();
        let mut scores = zeros(base.len() * span.len(), "the rows' scores")?;
        for (output, scores) in scores.chunks_mut(span.len()).enumerate() {
            for (score, row) in scores.iter_mut().zip(span.clone()) {
                *score = base[output] + truth.baseline.at(row, output);
            }
        }
        let (derivatives, words) =
            (zeros(scores.len(), "the rows' gradients")?, vec![0; span.len()]);
        let (grown, carried) = Default::default();
        Ok(Self {
            bins,
            truth,
            number,
            training,
            held_out,
            weights,
            scores,
            derivatives,
            words,
            grown,
            carried,
            leaves: vec![0; span.len()],
            span,
        })
    }

    fn bins(&self) -> &'a BinMatrix {
        self.bins.expect("the host keeps the bins of a job that may come back to it")
    }

    /// Its first row, and the words of all; zero for those that the tree is not grown on.
    pub fn words(&self) -> (usize, &[i64]) {
        (self.span.start, &self.words)
    }

    /// Takes its share of the leaves of the table's rows from `first` on.
    pub fn take_leaves(&mut self, first: usize, leaves: &[u16]) {
        let Range { start, end } =
            first.max(self.span.start)..(first + leaves.len()).min(self.span.end);
        if start < end {
            self.leaves[start - self.span.start..end - self.span.start]
                .copy_from_slice(&leaves[start - first..end - first]);
        }
    }

    fn of_output(&self, output: usize) -> Range<usize> {
        output * self.span.len()..(output + 1) * self.span.len()
    }

    pub fn begin_round(&mut self, loss: Loss, simd: Simd) -> Vec<Peaks> {
        if self.training.is_empty() {
            return Vec::new();
        }
        let targets = &self.truth.targets[self.span.clone()];
        loss.derivatives(simd, &self.scores, targets, &self.weights, &mut self.derivatives)
    }

    pub fn begin_tree(&mut self, start: TreeStart, simd: Simd) -> u64 {
        let first_row = self.span.start as u64;
        let (derivatives, words) =
            (&self.derivatives[self.of_output(start.output)], &mut self.words[..]);
        simd.run(
            #[inline(always)]
            move || {
                for (offset, (word, &pair)) in words.iter_mut().zip(derivatives).enumerate() {
                    *word = start.scale.word(pair, start.noise.noise(first_row + offset as u64));
                }
            },
        );
        self.grown.reset(|grown| {
            self.carried.reset(|carried| {
                carried.extend(&self.held_out);
                let Some((draws, share)) = start.sample else {
                    return grown.extend(&self.training);
                };
                for &row in &self.training {
                    let is_drawn = draws.unit(first_row + u64::from(row)) < share;
                    std::hint::select_unpredictable(is_drawn, &mut *grown, &mut *carried).push(row);
                }
            });
        });
        // Leaf values come from the sample alone.
        let of_output = self.of_output(start.output);
        let derivatives = &mut self.derivatives[of_output];
        for row in self.carried.rows(0).iter().copied().map(usize::from) {
            (derivatives[row], self.words[row]) = ([0.0; 2], 0);
        }
        self.grown.rows(0).len() as u64
    }

    pub fn split(&mut self, splits: &[NodeSplit], scratch: &mut Scratch, simd: Simd) -> Result<()> {
        for &NodeSplit { node, column, ref rule, .. } in splits {
            let is_empty = self.grown.rows(node).is_empty() && self.carried.rows(node).is_empty();
            let bins = if is_empty {
                &[]
            } else {
                self.bins().column(self.number, column, &mut scratch.bins)?
            };
            self.grown.split(node, bins, rule, &mut scratch.rows, simd);
            self.carried.split(node, bins, rule, &mut scratch.rows, simd);
        }
        Ok(())
    }

    pub fn has_rows(&self, node: NodeId) -> bool {
        !self.grown.rows(node).is_empty()
    }

    pub fn panel<'s>(&'s self, panel: usize, buffer: &'s mut Vec<u8>) -> Result<RowBins<'s>> {
        self.bins().panel(self.number, panel, buffer)
    }

    pub fn rows_of<'s>(&'s self, node: NodeId, bins: RowBins<'s>) -> BlockRows<'s, RowBins<'s>> {
        BlockRows { bins, words: &self.words, rows: self.grown.rows(node) }
    }

    /// Scatters only the small leaf numbers, so that derivatives and scores are read in order.
    pub fn find_leaves(&mut self, leaves: &[NodeId]) {
        let leaf_of_row = &mut self.leaves[..];
        for (&node, leaf) in leaves.iter().zip(0..=u16::MAX) {
            for partition in [&self.grown, &self.carried] {
                partition.rows(node).iter().for_each(|&row| leaf_of_row[usize::from(row)] = leaf);
            }
        }
    }

    pub fn leaf_sums(&self, leaves: usize, start: TreeStart, simd: Simd) -> Vec<FineSums> {
        let derivatives = &self.derivatives[self.of_output(start.output)];
        simd.run(
            #[inline(always)]
            || start.scale.fine_sums(derivatives, &self.leaves, leaves),
        )
    }

    pub fn end_tree(&mut self, values: &[f64], output: usize) {
        let of_output = self.of_output(output);
        for (score, &leaf) in self.scores[of_output].iter_mut().zip(&self.leaves) {
            *score += values[usize::from(leaf)];
        }
    }

    pub fn held_out_loss(&self, loss: Loss) -> OrderFreeSum {
        let mut sum = OrderFreeSum::default();
        for offset in self.held_out.iter().copied().map(usize::from) {
            let (row, score) =
                (self.span.start + offset, |output| self.scores[output * self.span.len() + offset]);
            sum.add(self.truth.weight(row) * loss.of_row(score, self.truth.targets[row]));
        }
        sum
    }
}
