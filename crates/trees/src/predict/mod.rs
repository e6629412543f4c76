//! Prediction: bin the row, then add one leaf value from each tree.

mod combine;
mod export;
mod gpu;
mod levels;
mod storage;
mod sweep;
mod walk;
mod widen;

use std::cell::RefCell;
use std::ops::Range;

pub use storage::{load, load_trees, store_trees, stored_rounds};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, PerWorker, Result, Simd};
use tabmill_device::{Demand, Seat};
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Keeping, Rows};

use self::levels::Levels;
use self::sweep::{BLOCK_ROWS, BlockBins};
pub use self::walk::Walker;
pub use self::widen::{Meaning, widened};
use crate::derived::Derived;
use crate::tree::Tree;

/// A sweep costs the same for any number of rows, so so few are quicker to walk.
const FEWEST_ROWS_TO_SWEEP: usize = 8;
/// Visits of a tree by a row that are worth a task, and so perhaps the start of a thread.
const VISITS_PER_TASK: usize = 1 << 17;

/// Trees whose values add up to the raw scores.
pub struct Ensemble {
    pub binning: Binning,
    /// The columns that are numbered after the features.
    pub derived: Vec<Derived>,
    /// The starting score of each output.
    pub base: Vec<f64>,
    /// One for each output in turn.
    pub trees: Vec<Tree>,
    /// How many trees there are up to the end of each round.
    pub round_ends: Vec<usize>,
    pub walkers: Vec<Walker>,
    levels: Vec<Option<Levels>>,
    /// The columns that some tree splits on. The trees' splits have positions in this list, so
    /// that the cost of prediction does not follow the width of the table.
    pub used: Vec<usize>,
}

#[derive(Default)]
pub struct Workspace {
    pub bins: Vec<BlockBins>,
    pub scores: Vec<[f64; BLOCK_ROWS]>,
}

impl Ensemble {
    /// The trees of the `rounds` number the features and then `derived`, of which some may be unused.
    pub fn new(
        binning: Binning,
        mut derived: Vec<Derived>,
        base: Vec<f64>,
        rounds: Vec<Vec<Tree>>,
    ) -> Self {
        let round_ends = rounds
            .iter()
            .scan(0, |end, own| Some(*end + own.len()).inspect(|own| *end = *own))
            .collect();
        let mut trees: Vec<Tree> = rounds.into_iter().flatten().collect();
        let width = binning.columns.len();
        let mut is_used = vec![false; width + derived.len()];
        trees
            .iter()
            .flat_map(|tree| &tree.splits)
            .for_each(|split| is_used[split.column as usize] = true);
        let mut used: Vec<usize> = (0..is_used.len()).filter(|&column| is_used[column]).collect();
        for split in trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            split.column = used.partition_point(|&column| column < split.column as usize) as u32;
        }
        let mut is_kept = is_used[width..].iter();
        derived.retain(|_| is_kept.next() == Some(&true));
        used.truncate(used.len() - derived.len());
        used.extend(width..width + derived.len());
        let walkers: Vec<_> = trees.iter().map(Walker::new).collect();
        let levels =
            trees.iter().zip(&walkers).map(|(tree, walker)| Levels::new(tree, walker)).collect();
        Self { binning, derived, base, trees, round_ends, walkers, levels, used }
    }

    fn used_features(&self) -> &[usize] {
        &self.used[..self.used.len() - self.derived.len()]
    }

    /// The derived column at a position among those that are used, or else the feature.
    pub fn source(&self, position: usize) -> Result<&Derived, usize> {
        let column = self.used[position];
        self.derived.get(column.wrapping_sub(self.binning.columns.len())).ok_or(column)
    }

    /// Fails if the table has only bins, and they are not all that the trees split on.
    pub fn check_bins(&self, features: &Features<'_>) -> Result<()> {
        match features.binned() {
            Some(_) if !self.derived.is_empty() => Err(Error::data(
                "the table has only bins, and the model splits on statistics of levels or on other bins too. \
                 Give the values, or a model that was trained on these bins",
            )),
            binned => binned.map_or(Ok(()), |binned| binned.require(&self.binning)),
        }
    }

    pub fn is_constant(&self) -> bool {
        self.used.is_empty()
    }

    /// The bins of the columns that are used, for up to a block of rows.
    pub fn bin_block(&self, features: &Features<'_>, rows: &Rows<'_>, bins: &mut Vec<BlockBins>) {
        bins.resize(self.used.len(), BlockBins([0; _]));
        let is_sparse = |column| matches!(features.keeping(column), Keeping::Sparse(_));
        for (&column, bins) in
            self.used_features().iter().zip(&mut *bins).filter(|(c, _)| is_sparse(**c))
        {
            let rule = &self.binning.columns[column];
            bins.0.fill(rule.bin(0.0));
            features.visit_stored(column, rows, |row, value| bins.0[row] = rule.bin(value));
        }
        let mut values = [0.0; BLOCK_ROWS];
        let chunk_rows = features.chunk_rows(self.used_features().iter().copied());
        for (start, rows) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
            for (&column, bins) in
                self.used_features().iter().zip(&mut *bins).filter(|(c, _)| !is_sparse(**c))
            {
                let rule = &self.binning.columns[column];
                features.bin(column, rule, &rows, &mut values, &mut bins.0[start..]);
            }
        }
        for (derived, bins) in self.derived.iter().zip(&mut bins[self.used_features().len()..]) {
            derived.bin_all(features, rows, &mut values, &mut bins.0);
        }
    }

    /// Gives `work` each block of `rows`, binned and at the base scores, with its share of `out`.
    pub fn for_blocks<T: Send>(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        out: &mut [T],
        context: &Context<'_>,
        work: impl Fn(&mut Workspace, &mut [T]) + Sync,
    ) -> Result<()> {
        let Some(per_row @ 1..) = out.len().checked_div(rows.len()) else { return Ok(()) };
        let task_rows =
            (VISITS_PER_TASK / self.trees.len().max(16)).max(1).next_multiple_of(BLOCK_ROWS);
        let workspaces = PerWorker::<Workspace>::new(context);
        context.for_each(
            rows.chunks(task_rows).zip(out.chunks_mut(task_rows * per_row)),
            |(rows, out), worker| {
                let space = &mut *workspaces.get(worker);
                for (rows, out) in rows.chunks(BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS * per_row))
                {
                    self.bin_block(features, &rows, &mut space.bins);
                    space.scores.clear();
                    space.scores.extend(self.base.iter().map(|&base| [base; BLOCK_ROWS]));
                    work(space, out);
                }
            },
        )
    }

    /// Adds some trees to the scores of a block of so many `rows`.
    pub fn add_trees(&self, trees: Range<usize>, rows: usize, simd: Simd, space: &mut Workspace) {
        let Workspace { bins, scores } = space;
        for number in trees {
            let tree = &self.trees[number];
            let scores = &mut scores[number % self.base.len()][..rows];
            match &self.levels[number] {
                Some(levels) if rows >= FEWEST_ROWS_TO_SWEEP => {
                    levels.add_values(bins, simd, scores)
                }
                _ if tree.values.len() <= sweep::MOST_LEAVES && rows >= FEWEST_ROWS_TO_SWEEP => {
                    sweep::add_values(tree, bins, simd, scores);
                }
                _ => self.walkers[number].add_values(
                    &tree.values,
                    |column, row| bins[column].0[row],
                    scores,
                ),
            }
        }
    }
}

impl Predictor for Ensemble {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.check_bins(features)?;
        let outputs = self.base.len();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        if seat.attempt(|gpu| self.predict_on(gpu, features, rows, context, &mut scores))?.is_some()
        {
            return Ok(scores);
        }

        self.for_blocks(features, rows, &mut scores, context, |space, out| {
            self.add_trees(0..self.trees.len(), out.len() / outputs, context.simd, space);
            for (row, out) in out.chunks_mut(outputs).enumerate() {
                out.iter_mut().zip(&space.scores).for_each(|(out, scores)| *out = scores[row]);
            }
        })?;
        Ok(scores)
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        crate::gpu::of_prediction(features, self.trees.len())
    }

    fn binning(&self) -> Option<&Binning> {
        Some(&self.binning)
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static BINS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        BINS.with_borrow_mut(|bins| {
            bins.clear();
            let features = self.used_features();
            bins.extend(
                features.iter().map(|&column| self.binning.columns[column].bin(row[column])),
            );
            bins.extend(self.derived.iter().map(|own| own.bin(row)));
            scores.copy_from_slice(&self.base);
            let trees = self.trees.iter().zip(&self.walkers).zip(&self.levels);
            for (output, ((tree, walker), levels)) in (0..scores.len()).cycle().zip(trees) {
                scores[output] += match levels {
                    Some(levels) => levels.value(bins),
                    None => tree.values[walker.leaf(|column| bins[column])],
                };
            }
        });
    }

    fn shift(&mut self, by: f64) -> bool {
        self.base.iter_mut().for_each(|base| *base += by);
        true
    }

    fn store(&self) -> Stored {
        storage::store(self)
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        Some(self.export_trees(graph, features))
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::rule::{BinSet, Rule};
    use crate::tree::Split;

    fn random_tree(draws: Stream, leaves: usize) -> Tree {
        let split = |k: u64| {
            let draw = |index| draws.branch(k).bits(index);
            let rule = match draw(0) % 3 {
                0 => Rule::Among(BinSet(std::array::from_fn(|i| draw(9 + i as u64) as u8))),
                side => Rule::Above {
                    bin: (draw(1) as u8).max(side as u8 - 1),
                    missing_right: side == 2,
                },
            };
            Split { leaf: (draw(2) % (k + 1)) as u32, column: (draw(3) % 5) as u32, rule }
        };
        Tree {
            splits: (0..leaves as u64 - 1).map(split).collect(),
            values: (0..leaves).map(|l| l as f64).collect(),
            ..Tree::default()
        }
    }

    #[test]
    fn a_table_of_levels_has_the_values_of_the_definition() {
        let draws = Stream::new(2, Purpose::RowSample);
        let column =
            |c| BlockBins(std::array::from_fn(|row| draws.branch(c).bits(row as u64) as u8));
        let bins: Vec<BlockBins> = (0..5).map(column).collect();
        for (depth, simd) in (2..=8).zip(Simd::supported().into_iter().cycle()) {
            let mut splits = Vec::new();
            for (level, rule) in
                random_tree(draws.branch(depth), depth as usize + 1).splits.into_iter().enumerate()
            {
                // Some leaves sit a level out.
                let leaves =
                    (0..=splits.len() as u32).filter(|leaf| (leaf + level as u32) % 5 != 4);
                splits.extend(leaves.map(|leaf| Split { leaf, ..rule }));
            }
            let tree = Tree {
                values: (0..=splits.len()).map(|leaf| leaf as f64).collect(),
                splits,
                ..Tree::default()
            };
            let levels = Levels::new(&tree, &Walker::new(&tree)).unwrap();
            let mut found = [0.0; BLOCK_ROWS - 3];
            levels.add_values(&bins, simd, &mut found);
            for (row, found) in found.into_iter().enumerate() {
                let own: Vec<u8> = bins.iter().map(|column| column.0[row]).collect();
                assert_eq!(
                    [found, levels.value(&own)],
                    [tree.leaf(|column| own[column]) as f64; 2]
                );
            }
        }
    }

    #[test]
    fn sweeping_and_walking_reach_the_leaves_of_the_definition() {
        let draws = Stream::new(1, Purpose::RowSample);
        let column =
            |c| BlockBins(std::array::from_fn(|row| draws.branch(c).bits(row as u64) as u8));
        let bins: Vec<BlockBins> = (0..5).map(column).collect();
        for leaves in (1..40).chain([255, 256, 257, 2000]) {
            let tree = random_tree(draws.branch(leaves as u64), leaves);
            let plain: Vec<f64> =
                (0..BLOCK_ROWS - 3).map(|row| tree.leaf(|c| bins[c].0[row]) as f64).collect();
            let mut walked = vec![0.0; plain.len()];
            Walker::new(&tree).add_values(
                &tree.values,
                |column, row| bins[column].0[row],
                &mut walked,
            );
            assert_eq!(walked, plain);
            for simd in Simd::supported().into_iter().filter(|_| leaves <= sweep::MOST_LEAVES) {
                let mut swept = vec![0.0; plain.len()];
                sweep::add_values(&tree, &bins, simd, &mut swept);
                assert_eq!(swept, plain, "{leaves} leaves, SIMD {}", simd.name());
            }
        }
    }
}
