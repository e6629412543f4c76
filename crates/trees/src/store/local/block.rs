//! The training state of a block of up to 65,536 rows. One thread works on a block at a time.

use std::ops::Range;

use tabmill_base::math::{ln, round_to_int};
use tabmill_base::memory::zeros;
use tabmill_base::{Result, Simd};
use tabmill_learn::{Labels, Loss, MaxDerivatives};
use tabmill_table::bins::{BinMatrix, RowBins};

use super::accumulate::BlockRows;
use super::partition::Partition;
use super::{FoldObjective, Scratch, TableView};
use crate::histogram::quantize::{GradientSums, PreciseSums};
use crate::store::{NodeId, NodeSplit, RowSample, TreeStart, WEIGHT_STEP};
use crate::tree::Tree;

/// A `weight` in units of `mean * WEIGHT_STEP`. Every row counts at least 1.
#[inline]
pub fn weight_steps(weight: f64, mean: f64) -> i64 {
    round_to_int(weight * (1.0 / (mean * WEIGHT_STEP))).max(1)
}

pub struct Block<'a> {
    /// `None` if the bins are only on a GPU.
    bins: Option<&'a BinMatrix>,
    labels: &'a Labels,
    number: usize,
    span: Range<usize>,
    /// The ranges of the block's rows that are contiguous in the whole, unsharded table, each with
    /// the position of its first row there.
    contiguous_ranges: Vec<(Range<usize>, u64)>,
    training_rows: Vec<u16>,
    held_out: Vec<u16>,
    /// The sample weights. Held-out rows have zero, so that they do not affect the quantization.
    pub weights: Vec<f32>,
    /// See [`FoldObjective::min_weight`].
    min_weight: f64,
    /// All scores of the first output, then of the second, and so on. `derivatives` is alike.
    pub scores: Vec<f64>,
    derivatives: Vec<[f32; 2]>,
    /// Each row's quantized gradient, hessian and count, packed into one word.
    words: Vec<i64>,
    /// The rows that the current tree is grown on.
    in_bag: Partition,
    /// The held-out and unsampled rows, which only receive the tree's leaf values.
    out_of_bag: Partition,
    /// Each row's leaf, once the tree is grown.
    leaves: Vec<u16>,
}

impl<'a> Block<'a> {
    pub fn new(
        table: TableView<'a, '_>,
        number: usize,
        span: Range<usize>,
        objective: &FoldObjective<'_>,
    ) -> Result<Self> {
        let FoldObjective { base_scores: base, weight_unit, min_weight, class_weights, .. } =
            objective;
        let class_weight =
            |row: usize| class_weights.get(table.labels.targets[row] as usize).unwrap_or(&1.0);
        let TableView { host: bins, labels, held_out, .. } = table;
        let [first, last] =
            [span.start, span.end].map(|end| held_out.partition_point(|&row| row < end));
        let held_out: Vec<u16> =
            held_out[first..last].iter().map(|row| (row - span.start) as u16).collect();
        let mut weights: Vec<f32> = span
            .clone()
            .map(|row| {
                (labels.weight(row).max(*min_weight) * class_weight(row) / weight_unit) as f32
            })
            .collect();
        let mut is_training = vec![true; span.len()];
        for &row in &held_out {
            weights[usize::from(row)] = 0.0;
            is_training[usize::from(row)] = false;
        }
        let training_rows: Vec<u16> = (0..=u16::MAX)
            .zip(is_training)
            .filter_map(|(row, is_training)| is_training.then_some(row))
            .collect();
        let mut scores = zeros(base.len() * span.len(), "the rows' scores")?;
        for (output, scores) in scores.chunks_mut(span.len()).enumerate() {
            for (score, row) in scores.iter_mut().zip(span.clone()) {
                *score = base[output] + labels.baseline.at(row, output);
            }
            // Class weights make a class look more common. Only the training rows' scores are
            // shifted to match, so that the trees themselves predict the true prevalence.
            let shift = match class_weights {
                [] => continue,
                [first, second] => ln(second / first),
                per_class => ln(per_class[output]),
            };
            training_rows.iter().for_each(|&row| scores[usize::from(row)] += shift);
        }
        let derivatives = zeros(scores.len(), "the rows' gradients")?;
        let words = vec![0; span.len()];
        let relative = |(rows, first): (Range<usize>, usize)| {
            (rows.start - span.start..rows.end - span.start, first as u64)
        };
        Ok(Self {
            bins,
            labels,
            number,
            contiguous_ranges: labels
                .shard
                .contiguous_ranges(span.clone())
                .into_iter()
                .map(relative)
                .collect(),
            training_rows,
            held_out,
            weights,
            min_weight: *min_weight,
            scores,
            derivatives,
            words,
            in_bag: Partition::default(),
            out_of_bag: Partition::default(),
            leaves: vec![0; span.len()],
            span,
        })
    }

    fn bins(&self) -> &'a BinMatrix {
        self.bins.expect("the host keeps the bins of a job that may come back to it")
    }

    /// The block's first row and the packed word of each row, which is zero if it is out of bag.
    pub fn words(&self) -> (usize, &[i64]) {
        (self.span.start, &self.words)
    }

    /// The block's first row, and the derivatives of each row for one output.
    pub fn derivatives(&self, output: usize) -> (usize, &[[f32; 2]]) {
        (self.span.start, &self.derivatives[self.of_output(output)])
    }

    /// Copies the part of `leaves` that falls in this block. `leaves` starts at the table's row
    /// `first`.
    pub fn take_leaves(&mut self, first: usize, leaves: &[u16]) {
        let Range { start, end } =
            first.max(self.span.start)..(first + leaves.len()).min(self.span.end);
        if start < end {
            self.leaves[start - self.span.start..end - self.span.start]
                .copy_from_slice(&leaves[start - first..end - first]);
        }
    }

    pub fn of_output(&self, output: usize) -> Range<usize> {
        output * self.span.len()..(output + 1) * self.span.len()
    }

    pub fn begin_round(&mut self, loss: &Loss, simd: Simd) -> Vec<MaxDerivatives> {
        if self.training_rows.is_empty() {
            return Vec::new();
        }
        let span = self.span.clone();
        loss.derivatives(
            simd,
            &self.scores,
            self.labels,
            span,
            &self.weights,
            &mut self.derivatives,
        )
    }

    /// Replaces [`Self::begin_round`] for a loss that needs all rows at once: takes the derivatives
    /// of the block's training rows from `derivatives`, row after row.
    pub fn take_derivatives(
        &mut self,
        derivatives: &mut impl Iterator<Item = [f32; 2]>,
    ) -> Vec<MaxDerivatives> {
        let rows = self.span.len();
        let cells = self.scores.len();
        let indices =
            self.training_rows.iter().flat_map(|&row| (usize::from(row)..cells).step_by(rows));
        indices.zip(derivatives).for_each(|(index, pair)| self.derivatives[index] = pair);
        self.derivatives.chunks(rows).map(MaxDerivatives::of).collect()
    }

    fn scores_of<'s>(&'s self, rows: &'s [u16]) -> impl Iterator<Item = f64> + 's {
        rows.iter()
            .flat_map(|&row| self.scores[row.into()..].iter().step_by(self.span.len()))
            .copied()
    }

    pub fn training_scores(&self) -> impl Iterator<Item = f64> {
        self.scores_of(&self.training_rows)
    }

    pub fn held_out_scores(&self) -> impl Iterator<Item = f64> {
        self.scores_of(&self.held_out)
    }

    pub fn begin_tree(&mut self, start: TreeStart, simd: Simd) -> u64 {
        let derivatives = &self.derivatives[self.of_output(start.output)];
        let ranges = &self.contiguous_ranges;
        for (rows, first_row) in ranges.iter().cloned() {
            let derivatives = &derivatives[rows.clone()];
            let words = &mut self.words[rows];
            simd.run(
                #[inline(always)]
                move || {
                    for (offset, (word, &pair)) in words.iter_mut().zip(derivatives).enumerate() {
                        *word = start
                            .quantizer
                            .word(pair, start.noise.noise(first_row + offset as u64));
                    }
                },
            );
        }
        self.in_bag.reset(|in_bag| {
            self.out_of_bag.reset(|out_of_bag| {
                out_of_bag.extend(&self.held_out);
                let Some(RowSample { stream, fraction }) = start.sample else {
                    return in_bag.extend(&self.training_rows);
                };
                let mut rest = &self.training_rows[..];
                for (rows, first_row) in ranges {
                    let count = rest.partition_point(|&row| usize::from(row) < rows.end);
                    for &row in rest.split_off(..count).unwrap_or_default() {
                        let fraction = if self.min_weight > 0.0 {
                            let weight = self.labels.weight(self.span.start + usize::from(row));
                            fraction * (weight / self.min_weight).min(1.0)
                        } else {
                            fraction
                        };
                        let is_drawn =
                            stream.unit(first_row + u64::from(row) - rows.start as u64) < fraction;
                        std::hint::select_unpredictable(is_drawn, &mut *in_bag, &mut *out_of_bag)
                            .push(row);
                    }
                }
            });
        });
        // Leaf values come from the in-bag rows alone.
        let of_output = self.of_output(start.output);
        let derivatives = &mut self.derivatives[of_output];
        for row in self.out_of_bag.rows(0).iter().copied().map(usize::from) {
            derivatives[row] = [0.0; 2];
            self.words[row] = 0;
        }
        self.in_bag.rows(0).len() as u64
    }

    pub fn split(&mut self, splits: &[NodeSplit], scratch: &mut Scratch, simd: Simd) -> Result<()> {
        for &NodeSplit { node, column, ref rule, .. } in splits {
            let is_empty =
                self.in_bag.rows(node).is_empty() && self.out_of_bag.rows(node).is_empty();
            let bins = if is_empty {
                &[]
            } else {
                self.bins().column(self.number, column, &mut scratch.bins)?
            };
            self.in_bag.split(node, bins, rule, &mut scratch.rows, simd);
            self.out_of_bag.split(node, bins, rule, &mut scratch.rows, simd);
        }
        Ok(())
    }

    pub fn has_rows(&self, node: NodeId) -> bool {
        !self.in_bag.rows(node).is_empty()
    }

    pub fn panel<'s>(&'s self, panel: usize, buffer: &'s mut Vec<u8>) -> Result<RowBins<'s>> {
        self.bins().panel(self.number, panel, buffer)
    }

    pub fn resident_panel(&self, panel: usize) -> RowBins<'a> {
        self.bins().resident_panel(self.number, panel).expect("bins on disk are summed by tiles")
    }

    pub fn rows_of<'s>(&'s self, node: NodeId, bins: RowBins<'s>) -> BlockRows<'s, RowBins<'s>> {
        BlockRows { bins, words: &self.words, rows: self.in_bag.rows(node) }
    }

    /// Records each row's leaf. Only these small indices are scattered, so that derivatives and
    /// scores can then be read in order.
    pub fn find_leaves(&mut self, leaves: &[NodeId]) {
        let leaf_of_row = &mut self.leaves[..];
        for (&node, leaf) in leaves.iter().zip(0..=u16::MAX) {
            for partition in [&self.in_bag, &self.out_of_bag] {
                partition.rows(node).iter().for_each(|&row| leaf_of_row[usize::from(row)] = leaf);
            }
        }
    }

    pub fn leaf_sums(&self, leaves: usize, start: TreeStart, simd: Simd) -> Vec<PreciseSums> {
        let derivatives = &self.derivatives[self.of_output(start.output)];
        simd.run(
            #[inline(always)]
            || start.quantizer.precise_sums(derivatives, &self.leaves, leaves),
        )
    }

    /// The in-bag weight of each leaf, in [`weight_steps`].
    pub fn leaf_weights(&self, leaves: usize, mean: f64) -> Vec<i64> {
        let mut sums = vec![0; leaves];
        for ((row, &leaf), &word) in self.span.clone().zip(&self.leaves).zip(&self.words) {
            let steps = weight_steps(self.labels.weight(row).max(self.min_weight), mean);
            sums[usize::from(leaf)] += steps * i64::from(word != 0);
        }
        sums
    }

    pub fn end_tree(&mut self, values: &[f64], output: usize) {
        let of_output = self.of_output(output);
        for (score, &leaf) in self.scores[of_output].iter_mut().zip(&self.leaves) {
            *score += values[usize::from(leaf)];
        }
    }

    /// The sum of squared quantized gradients in each of `nodes`. If `leaves_are_set`, the GPU has
    /// set each row's leaf to its node's position in `nodes`, or to their number if it is in none.
    pub fn squared_gradients(&self, nodes: &[NodeId], leaves_are_set: bool) -> Vec<i64> {
        let square = |row: usize| GradientSums::unpack(self.words[row]).gradient.pow(2);
        if !leaves_are_set {
            let of_node =
                |&node: &NodeId| self.in_bag.rows(node).iter().map(|&row| square(row.into())).sum();
            return nodes.iter().map(of_node).collect();
        }
        let mut sums = vec![0; nodes.len() + 1];
        self.leaves
            .iter()
            .enumerate()
            .for_each(|(row, &leaf)| sums[usize::from(leaf)] += square(row));
        sums
    }

    /// Appends the residual and weight of each in-bag row to the list of its leaf.
    pub fn add_residuals(&self, output: usize, leaves: &mut [Vec<[f64; 2]>]) {
        let targets = &self.labels.output_targets(output)[self.span.clone()];
        let scores = &self.scores[self.of_output(output)];
        for row in
            (0..self.span.len()).filter(|&row| self.words[row] != 0 && !targets[row].is_nan())
        {
            leaves[usize::from(self.leaves[row])]
                .push([targets[row] - scores[row], self.weights[row].into()]);
        }
    }

    /// Finds each row's leaf in a finished tree, by applying its splits in order to all rows.
    pub fn find_leaves_in_tree(
        &mut self,
        tree: &Tree,
        scratch: &mut Scratch,
        simd: Simd,
    ) -> Result<()> {
        self.leaves.fill(0);
        for (split, right) in tree.splits.iter().zip(1..=u16::MAX) {
            let bins = self.bins().column(self.number, split.column as usize, &mut scratch.bins)?;
            let leaves = &mut self.leaves;
            let from = split.leaf as u16;
            simd.run(
                #[inline(always)]
                || {
                    let (groups, last) = leaves.as_chunks_mut::<32>();
                    let (bin_groups, rest) = bins.as_chunks();
                    for (leaves, &bins) in groups.iter_mut().zip(bin_groups) {
                        move_rows(leaves, split.rule.right_mask(bins, simd), from, right);
                    }
                    let rest = std::array::from_fn(|row| rest.get(row).copied().unwrap_or(0));
                    move_rows(last, split.rule.right_mask(rest, simd), from, right);
                },
            );
        }
        Ok(())
    }
}

#[inline(always)]
fn move_rows(leaves: &mut [u16], sides: [u8; 32], from: u16, to: u16) {
    for (leaf, side) in leaves.iter_mut().zip(sides) {
        *leaf = if (*leaf == from) & (side != 0) { to } else { *leaf };
    }
}
