//! Combines ensembles, by averaging or by concatenation.

use tabmill_table::bins::Binning;

use super::{ColumnSource, TreeEnsemble};
use crate::tree::Tree;
use crate::tree::derived::DerivedColumn;

impl TreeEnsemble {
    /// The trees of each round, with their columns renumbered for `binning` and `derived`. Columns
    /// that those lack are appended to `derived`.
    pub(super) fn rounds_for(
        &self,
        binning: &Binning,
        derived: &mut Vec<DerivedColumn>,
    ) -> Vec<Vec<Tree>> {
        let index = |position: usize| {
            let column = match self.source(position) {
                ColumnSource::Feature(feature)
                    if self.binning.columns[feature] == binning.columns[feature] =>
                {
                    return feature;
                }
                ColumnSource::Feature(feature) => {
                    DerivedColumn::Rebinned(feature, self.binning.columns[feature].clone())
                }
                ColumnSource::Derived(column) => column.clone(),
            };
            let index = derived.iter().position(|known| *known == column).unwrap_or(derived.len());
            derived.extend((index == derived.len()).then_some(column));
            binning.columns.len() + index
        };
        let indices: Vec<usize> = (0..self.used.len()).map(index).collect();
        let starts = [0].into_iter().chain(self.round_ends.iter().copied());
        let mut rounds: Vec<Vec<Tree>> = starts
            .zip(&self.round_ends)
            .map(|(start, &end)| self.trees[start..end].to_vec())
            .collect();
        let splits = rounds.iter_mut().flatten().flat_map(|tree| &mut tree.splits);
        splits.for_each(|split| split.column = indices[split.column as usize] as u32);
        rounds
    }

    /// The mean of ensembles with the same binning and number of rounds. Each round of the result
    /// has that round's trees from all of them.
    pub fn mean(ensembles: &[Self]) -> Self {
        let binning = ensembles[0].binning.clone();
        let weight = 1.0 / ensembles.len() as f64;
        let mut derived = Vec::new();
        let mut rounds = vec![Vec::new(); ensembles[0].round_ends.len()];
        for ensemble in ensembles {
            rounds
                .iter_mut()
                .zip(ensemble.rounds_for(&binning, &mut derived))
                .for_each(|(round, trees)| round.extend(trees));
        }
        rounds
            .iter_mut()
            .flatten()
            .flat_map(|tree| &mut tree.values)
            .for_each(|value| *value *= weight);
        // Relative to the first, so that a constant target is met exactly.
        let base = |(output, first): (usize, &f64)| {
            first
                + ensembles.iter().map(|ensemble| ensemble.base_scores[output] - first).sum::<f64>()
                    * weight
        };
        Self::new(
            binning,
            derived,
            ensembles[0].base_scores.iter().enumerate().map(base).collect(),
            rounds,
        )
    }

    /// This ensemble followed by `later`, which was trained from this one's scores.
    pub fn followed_by(&self, later: &Self) -> Self {
        let binning = later.binning.clone();
        let mut derived = Vec::new();
        let mut rounds = self.rounds_for(&binning, &mut derived);
        rounds.extend(later.rounds_for(&binning, &mut derived));
        Self::new(binning, derived, self.base_scores.clone(), rounds)
    }
}
