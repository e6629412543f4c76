//! What each tree, and each round, does to a row.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::{Trees, Turn};
use tabmill_table::Features;

use crate::predict::Ensemble;

impl Trees for Ensemble {
    fn paths(&self) -> Vec<Vec<Turn>> {
        let mut all = Vec::new();
        for tree in &self.trees {
            let mut of_leaves = vec![Some(Vec::new())];
            for split in &tree.splits {
                let right = split.rule.to_set();
                let feature = self.source(split.column as usize).err();
                let sides = [false, true].map(|side| {
                    let is_taken = std::array::from_fn(|bin| right.contains(bin as u8) == side);
                    let turn = Turn { feature: feature?, is_taken };
                    Some([of_leaves[split.leaf as usize].clone()?, vec![turn]].concat())
                });
                all.extend(sides.iter().flatten().cloned());
                let [left, right] = sides;
                of_leaves[split.leaf as usize] = left;
                of_leaves.push(right);
            }
        }
        all
    }

    fn count(&self) -> usize {
        self.trees.len()
    }

    fn rounds(&self) -> usize {
        self.round_ends.len()
    }

    fn leaves(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u32>> {
        self.check_bins(features)?;
        let mut nodes = zeros(features.len() * self.count(), "the leaves")?;
        self.for_blocks(features, features.rows(), &mut nodes, context, |space, out| {
            for (number, (tree, walker)) in self.trees.iter().zip(&self.walkers).enumerate() {
                for (row, nodes) in out.chunks_mut(self.count()).enumerate() {
                    nodes[number] = (tree.splits.len()
                        + walker.leaf(|column| space.bins[column].0[row]))
                        as u32;
                }
            }
        })?;
        Ok(nodes)
    }

    fn staged(
        &self,
        features: &Features<'_>,
        rounds: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.check_bins(features)?;
        let outputs = self.base.len();
        let per_row = rounds.len() * self.base.len();
        let mut scores = zeros(features.len() * per_row, "the predictions")?;
        self.for_blocks(features, features.rows(), &mut scores, context, |space, out| {
            let mut done = 0;
            for (stage, round) in rounds.iter().enumerate() {
                let end = round.checked_sub(1).map_or(0, |last| self.round_ends[last]);
                self.add_trees(
                    std::mem::replace(&mut done, end)..end,
                    out.len() / per_row,
                    context.simd,
                    space,
                );
                for (row, out) in out.chunks_mut(per_row).enumerate() {
                    out[stage * outputs..]
                        .iter_mut()
                        .zip(&space.scores)
                        .for_each(|(out, own)| *out = own[row]);
                }
            }
        })?;
        Ok(scores)
    }
}
