//! The state of up to 65,536 rows. One thread works on a block at a time.

use std::ops::Range;

use tabmill_base::math::{ln, round_to_int};
use tabmill_base::memory::zeros;
use tabmill_base::{Result, Simd};
use tabmill_learn::{Loss, Peaks, Truth};
use tabmill_table::bins::{BinMatrix, RowBins};

use super::accumulate::BlockRows;
use super::partition::Partition;
use super::{Lesson, Part, Scratch};
use crate::store::{NodeId, NodeSplit, TreeStart, WEIGHT_STEP};
use crate::sums::{FineSums, Sums};
use crate::tree::Tree;

pub struct Block<'a> {
    /// Absent if they are only on a GPU.
    bins: Option<&'a BinMatrix>,
    truth: &'a Truth,
    number: usize,
    span: Range<usize>,
    /// Its rows that follow each other in the whole table, each with the first one's number there.
    stretches: Vec<(Range<usize>, u64)>,
    training: Vec<u16>,
    held_out: Vec<u16>,
    /// Zero for held-out rows, so that they cannot set the peaks.
    weights: Vec<f32>,
    /// As in the [`Lesson`].
    min_weight: f64,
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
        part: Part<'a, '_>,
        number: usize,
        span: Range<usize>,
        lesson: &Lesson<'_>,
    ) -> Result<Self> {
        let Lesson { base, weight_unit, min_weight, class_weights, .. } = lesson;
        let class_weight =
            |row: usize| class_weights.get(part.truth.targets[row] as usize).unwrap_or(&1.0);
        let Part { host: bins, truth, held_out, .. } = part;
        let [first, last] =
            [span.start, span.end].map(|end| held_out.partition_point(|&row| row < end));
        let held_out: Vec<u16> =
            held_out[first..last].iter().map(|row| (row - span.start) as u16).collect();
        let mut weights: Vec<f32> = span
            .clone()
            .map(|row| {
                (truth.weight(row).max(*min_weight) * class_weight(row) / weight_unit) as f32
            })
            .collect();
        let mut is_training = vec![true; span.len()];
        for &row in &held_out {
            (weights[usize::from(row)], is_training[usize::from(row)]) = (0.0, false);
        }
        let training: Vec<u16> =
            (0..=u16::MAX).zip(is_training).filter_map(|(row, is)| is.then_some(row)).collect();
        let mut scores = zeros(base.len() * span.len(), "the rows' scores")?;
        for (output, scores) in scores.chunks_mut(span.len()).enumerate() {
            for (score, row) in scores.iter_mut().zip(span.clone()) {
                *score = base[output] + truth.baseline.at(row, output);
            }
            // Weighted classes look more common. Only the rows that are learned from are shifted by
            // as much, so that the trees' own scores keep to the true prevalence.
            let shift = match class_weights {
                [] => continue,
                [first, second] => ln(second / first),
                all => ln(all[output]),
            };
            training.iter().for_each(|&row| scores[usize::from(row)] += shift);
        }
        let derivatives = zeros(scores.len(), "the rows' gradients")?;
        let words = vec![0; span.len()];
        let (grown, carried) = Default::default();
        let within = |(own, first): (Range<usize>, usize)| {
            (own.start - span.start..own.end - span.start, first as u64)
        };
        Ok(Self {
            bins,
            truth,
            number,
            stretches: truth.shard.stretches(span.clone()).into_iter().map(within).collect(),
            training,
            held_out,
            weights,
            min_weight: *min_weight,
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

    pub fn begin_round(&mut self, loss: &Loss, simd: Simd) -> Vec<Peaks> {
        if self.training.is_empty() {
            return Vec::new();
        }
        let rows = (self.truth, self.span.clone());
        loss.derivatives(simd, &self.scores, rows, &self.weights, &mut self.derivatives)
    }

    /// Takes those of its learned rows, row after row, in place of [`Self::begin_round`].
    pub fn take_derivatives(&mut self, all: &mut impl Iterator<Item = [f32; 2]>) -> Vec<Peaks> {
        let rows = self.span.len();
        let cells = self.scores.len();
        let places = self.training.iter().flat_map(|&row| (usize::from(row)..cells).step_by(rows));
        places.zip(all).for_each(|(place, pair)| self.derivatives[place] = pair);
        self.derivatives.chunks(rows).map(Peaks::of).collect()
    }

    fn scores_of<'s>(&'s self, rows: &'s [u16]) -> impl Iterator<Item = f64> + 's {
        rows.iter()
            .flat_map(|&row| self.scores[row.into()..].iter().step_by(self.span.len()))
            .copied()
    }

    pub fn learned_scores(&self) -> impl Iterator<Item = f64> {
        self.scores_of(&self.training)
    }

    pub fn held_out_scores(&self) -> impl Iterator<Item = f64> {
        self.scores_of(&self.held_out)
    }

    pub fn begin_tree(&mut self, start: TreeStart, simd: Simd) -> u64 {
        let derivatives = &self.derivatives[self.of_output(start.output)];
        let stretches = &self.stretches;
        for (own, first_row) in stretches.iter().cloned() {
            let derivatives = &derivatives[own.clone()];
            let words = &mut self.words[own];
            simd.run(
                #[inline(always)]
                move || {
                    for (offset, (word, &pair)) in words.iter_mut().zip(derivatives).enumerate() {
                        *word =
                            start.scale.word(pair, start.noise.noise(first_row + offset as u64));
                    }
                },
            );
        }
        self.grown.reset(|grown| {
            self.carried.reset(|carried| {
                carried.extend(&self.held_out);
                let Some((draws, share)) = start.sample else {
                    return grown.extend(&self.training);
                };
                let mut rest = &self.training[..];
                for (own, first_row) in stretches {
                    let count = rest.partition_point(|&row| usize::from(row) < own.end);
                    for &row in rest.split_off(..count).unwrap_or_default() {
                        let share = if self.min_weight > 0.0 {
                            let weight = self.truth.weight(self.span.start + usize::from(row));
                            share * (weight / self.min_weight).min(1.0)
                        } else {
                            share
                        };
                        let is_drawn =
                            draws.unit(first_row + u64::from(row) - own.start as u64) < share;
                        std::hint::select_unpredictable(is_drawn, &mut *grown, &mut *carried)
                            .push(row);
                    }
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

    pub fn resident_panel(&self, panel: usize) -> RowBins<'a> {
        self.bins().resident_panel(self.number, panel).expect("bins on disk are summed by tiles")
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

    /// Of the rows that the tree was grown on, in steps of a share of the `mean`. No row has less than one.
    pub fn leaf_weights(&self, leaves: usize, mean: f64) -> Vec<i64> {
        let mut sums = vec![0; leaves];
        let per_weight = 1.0 / (mean * WEIGHT_STEP);
        for ((row, &leaf), &word) in self.span.clone().zip(&self.leaves).zip(&self.words) {
            let steps = round_to_int(self.truth.weight(row).max(self.min_weight) * per_weight);
            sums[usize::from(leaf)] += steps.max(1) * i64::from(word != 0);
        }
        sums
    }

    pub fn end_tree(&mut self, values: &[f64], output: usize) {
        let of_output = self.of_output(output);
        for (score, &leaf) in self.scores[of_output].iter_mut().zip(&self.leaves) {
            *score += values[usize::from(leaf)];
        }
    }

    /// With `are_found`, each row's leaf is its node's position among `nodes`, or one beyond them.
    pub fn squares(&self, nodes: &[NodeId], are_found: bool) -> Vec<i64> {
        let square = |row: usize| Sums::unpack(self.words[row]).gradient.pow(2);
        if !are_found {
            let of_node =
                |&node: &NodeId| self.grown.rows(node).iter().map(|&row| square(row.into())).sum();
            return nodes.iter().map(of_node).collect();
        }
        let mut sums = vec![0; nodes.len() + 1];
        self.leaves
            .iter()
            .enumerate()
            .for_each(|(row, &leaf)| sums[usize::from(leaf)] += square(row));
        sums
    }

    /// Appends to each leaf the residuals and weights of the rows that the tree was grown on.
    pub fn add_residuals(&self, output: usize, leaves: &mut [Vec<[f64; 2]>]) {
        let targets = &self.truth.of_output(output)[self.span.clone()];
        let scores = &self.scores[self.of_output(output)];
        for row in
            (0..self.span.len()).filter(|&row| self.words[row] != 0 && !targets[row].is_nan())
        {
            leaves[usize::from(self.leaves[row])]
                .push([targets[row] - scores[row], self.weights[row].into()]);
        }
    }

    /// Finds each row's leaf in a finished tree, by applying its splits in order to all rows.
    pub fn follow(&mut self, tree: &Tree, scratch: &mut Scratch, simd: Simd) -> Result<()> {
        self.leaves.fill(0);
        for (split, right) in tree.splits.iter().zip(1..=u16::MAX) {
            let bins = self.bins().column(self.number, split.column as usize, &mut scratch.bins)?;
            let leaves = &mut self.leaves;
            let from = split.leaf as u16;
            simd.run(
                #[inline(always)]
                || {
                    let (groups, last) = leaves.as_chunks_mut::<32>();
                    let (whole, rest) = bins.as_chunks();
                    for (leaves, &bins) in groups.iter_mut().zip(whole) {
                        move_rows(leaves, split.rule.sides(bins, simd), [from, right]);
                    }
                    let rest = std::array::from_fn(|row| rest.get(row).copied().unwrap_or(0));
                    move_rows(last, split.rule.sides(rest, simd), [from, right]);
                },
            );
        }
        Ok(())
    }
}

#[inline(always)]
fn move_rows(leaves: &mut [u16], sides: [u8; 32], [from, to]: [u16; 2]) {
    for (leaf, side) in leaves.iter_mut().zip(sides) {
        *leaf = if (*leaf == from) & (side != 0) { to } else { *leaf };
    }
}
