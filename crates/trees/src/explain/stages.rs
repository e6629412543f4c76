//! Per-tree and per-round results: decision paths, leaf indices and staged predictions.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, DeviceHandle};
use tabmill_learn::{PathStep, TreeExplainer};
use tabmill_table::Features;
use tabmill_table::bins::Binning;

use crate::predict::{ColumnSource, TreeEnsemble};

impl TreeExplainer for TreeEnsemble {
    fn binning(&self) -> Option<&Binning> {
        Some(&self.binning)
    }

    fn takes_bins(&self) -> bool {
        self.derived.is_empty()
    }

    fn device_scores(
        &self,
        features: &Features<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Option<Buffer>> {
        self.scores_on_cuda(features, device, context)
    }

    fn decision_paths(&self) -> Vec<Vec<PathStep>> {
        let mut paths = Vec::new();
        for tree in &self.trees {
            let mut leaf_paths = vec![Some(Vec::new())];
            for split in &tree.splits {
                let right = split.rule.to_set();
                let feature = match self.source(split.column as usize) {
                    ColumnSource::Feature(feature) => Some(feature),
                    ColumnSource::Derived(_) => None,
                };
                let sides = [false, true].map(|side| {
                    let is_taken = std::array::from_fn(|bin| right.contains(bin as u8) == side);
                    let turn = PathStep { feature: feature?, is_taken };
                    Some([leaf_paths[split.leaf as usize].clone()?, vec![turn]].concat())
                });
                paths.extend(sides.iter().flatten().cloned());
                let [left, right] = sides;
                leaf_paths[split.leaf as usize] = left;
                leaf_paths.push(right);
            }
        }
        paths
    }

    fn tree_count(&self) -> usize {
        self.trees.len()
    }

    fn rounds(&self) -> usize {
        self.round_ends.len()
    }

    fn leaf_indices(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u32>> {
        self.check_bins(features)?;
        let mut nodes = zeros(features.len() * self.tree_count(), "the leaves")?;
        self.for_blocks(features, features.rows(), &mut nodes, context, |workspace, out| {
            for (index, (tree, linked)) in self.trees.iter().zip(&self.linked_trees).enumerate() {
                for (row, nodes) in out.chunks_mut(self.tree_count()).enumerate() {
                    nodes[index] = (tree.splits.len()
                        + linked.leaf(|column| workspace.bins[column].0[row]))
                        as u32;
                }
            }
        })?;
        Ok(nodes)
    }

    fn interactions(
        &self,
        features: &Features<'_>,
        sources: &[[usize; 2]],
        width: usize,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.interaction_values(features, sources, width, context)
    }

    fn staged_scores(
        &self,
        features: &Features<'_>,
        rounds: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.check_bins(features)?;
        let outputs = self.base_scores.len();
        let per_row = rounds.len() * self.base_scores.len();
        let mut scores = zeros(features.len() * per_row, "the predictions")?;
        self.for_blocks(features, features.rows(), &mut scores, context, |workspace, out| {
            let mut done = 0;
            for (stage, round) in rounds.iter().enumerate() {
                let end = round.checked_sub(1).map_or(0, |last| self.round_ends[last]);
                self.add_trees(
                    std::mem::replace(&mut done, end)..end,
                    out.len() / per_row,
                    context.simd,
                    workspace,
                );
                for (row, out) in out.chunks_mut(per_row).enumerate() {
                    out[stage * outputs..]
                        .iter_mut()
                        .zip(&workspace.scores)
                        .for_each(|(out, scores)| *out = scores.0[row]);
                }
            }
        })?;
        Ok(scores)
    }
}
