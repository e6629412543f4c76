//! Several ensembles as one.

use tabmill_table::bins::Binning;

use super::Ensemble;
use crate::derived::Derived;
use crate::tree::Tree;

impl Ensemble {
    /// Its rounds, with columns numbered for `binning` and `derived`, to which it adds what is lacking.
    pub(super) fn rounds_for(
        &self,
        binning: &Binning,
        derived: &mut Vec<Derived>,
    ) -> Vec<Vec<Tree>> {
        let number = |position: usize| {
            let own = match self.source(position) {
                Err(feature) if self.binning.columns[feature] == binning.columns[feature] => {
                    return feature;
                }
                Err(feature) => Derived::Rebinned(feature, self.binning.columns[feature].clone()),
                Ok(own) => own.clone(),
            };
            let place = derived.iter().position(|known| *known == own).unwrap_or(derived.len());
            derived.extend((place == derived.len()).then_some(own));
            binning.columns.len() + place
        };
        let numbers: Vec<usize> = (0..self.used.len()).map(number).collect();
        let starts = [0].into_iter().chain(self.round_ends.iter().copied());
        let mut rounds: Vec<Vec<Tree>> = starts
            .zip(&self.round_ends)
            .map(|(start, &end)| self.trees[start..end].to_vec())
            .collect();
        let splits = rounds.iter_mut().flatten().flat_map(|tree| &mut tree.splits);
        splits.for_each(|split| split.column = numbers[split.column as usize] as u32);
        rounds
    }

    /// The mean of some that have one binning and as many rounds. A round has the trees of all.
    pub fn mean(all: &[Self]) -> Self {
        let binning = all[0].binning.clone();
        let share = 1.0 / all.len() as f64;
        let mut derived = Vec::new();
        let mut rounds = vec![Vec::new(); all[0].round_ends.len()];
        for own in all {
            rounds
                .iter_mut()
                .zip(own.rounds_for(&binning, &mut derived))
                .for_each(|(all, more)| all.extend(more));
        }
        rounds
            .iter_mut()
            .flatten()
            .flat_map(|tree| &mut tree.values)
            .for_each(|value| *value *= share);
        // Relative to the first, so that a constant target is met exactly.
        let base = |(output, first): (usize, &f64)| {
            first + all.iter().map(|own| own.base[output] - first).sum::<f64>() * share
        };
        Self::new(binning, derived, all[0].base.iter().enumerate().map(base).collect(), rounds)
    }

    /// Its trees, and then those that were grown from its scores.
    pub fn followed_by(&self, later: &Self) -> Self {
        let binning = later.binning.clone();
        let mut derived = Vec::new();
        let mut rounds = self.rounds_for(&binning, &mut derived);
        rounds.extend(later.rounds_for(&binning, &mut derived));
        Self::new(binning, derived, self.base.clone(), rounds)
    }
}
