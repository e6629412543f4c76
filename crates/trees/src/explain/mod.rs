//! What an ensemble has learned, and why it gives a row its score.

mod shap;
mod stages;
mod terms;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Contributions, Explainer, Target, Trees};
use tabmill_table::{Features, Schema};

use self::shap::{Passes, Shapley};
use crate::derived::Derived;
use crate::predict::Ensemble;
use crate::tree::Linked;

/// Visits of a node by a row that keep a task short enough to be interrupted.
const VISITS_PER_TASK: usize = 1 << 20;
const MOST_ROWS_PER_TASK: usize = 64;

impl Ensemble {
    fn links(&self, tree: usize) -> Vec<[Linked; 2]> {
        self.walkers[tree].links().1.collect()
    }

    /// For each column that is used, the two features that share its credit. Most are one twice.
    fn owners(&self) -> Vec<[usize; 2]> {
        let owners =
            |position| self.source(position).map_or_else(|feature| [feature; 2], Derived::features);
        (0..self.used.len()).map(owners).collect()
    }
}

impl Explainer for Ensemble {
    fn importance(&self) -> Vec<f64> {
        let mut gains = vec![0.0; self.binning.columns.len()];
        let owners = self.owners();
        for tree in &self.trees {
            let splits = tree.splits.iter().zip(&tree.gains);
            splits.for_each(|(split, gain)| {
                owners[split.column as usize].iter().for_each(|&own| gains[own] += gain / 2.0)
            });
        }
        let total = gains.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        gains.into_iter().map(|gain| gain / total).collect()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        terms::of_ensemble(self, schema, target)
    }

    fn start(&self) -> &[f64] {
        &self.base
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        self.check_bins(features)?;
        let owners = self.owners();
        let trees = context.map(self.trees.iter().enumerate(), |(number, tree), _| {
            Shapley::new(tree, &self.links(number), &owners)
        })?;
        let outputs = self.base.len();
        let mut base = self.base.clone();
        trees.iter().enumerate().for_each(|(number, tree)| base[number % outputs] += tree.mean);

        let per_row = features.width() * outputs;
        let mut values = zeros(features.len() * per_row, "the contributions")?;
        let nodes: usize = self.trees.iter().map(|tree| 2 * tree.values.len()).sum();
        let task_rows = (VISITS_PER_TASK / nodes.max(1)).clamp(1, MOST_ROWS_PER_TASK);
        let spaces = PerWorker::<(Vec<_>, Passes)>::new(context);
        let tasks = features.rows().chunks(task_rows).zip(values.chunks_mut(task_rows * per_row));
        context.for_each(tasks, |(rows, values), worker| {
            let (bins, passes) = &mut *spaces.get(worker);
            self.bin_block(features, &rows, bins);
            for (number, tree) in trees.iter().enumerate() {
                for (row, values) in values.chunks_mut(per_row).enumerate() {
                    let add = |column: usize, part: f64| {
                        owners[column]
                            .iter()
                            .for_each(|own| values[own * outputs + number % outputs] += part / 2.0);
                    };
                    tree.explain(|column| bins[column].0[row], passes, add);
                }
            }
        })?;
        Ok(Contributions { base, values })
    }

    fn trees(&self) -> Option<&dyn Trees> {
        Some(self)
    }
}
