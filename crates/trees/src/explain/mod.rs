//! Explanations of an ensemble: feature importance, SHAP values, staged predictions and tree dumps.

mod dump;
mod shap;
mod stages;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Contributions, Explainer, Target, TreeExplainer};
use tabmill_table::{Features, Schema};

use self::shap::{ShapWorkspace, TreeShap};
use crate::predict::{ColumnSource, TreeEnsemble};
use crate::tree::NodeRef;

/// The number of node visits in one task, which keeps it short enough to be interrupted.
const VISITS_PER_TASK: usize = 1 << 20;
const MAX_ROWS_PER_TASK: usize = 64;

impl TreeEnsemble {
    fn links(&self, tree: usize) -> Vec<[NodeRef; 2]> {
        self.linked_trees[tree].links().1.collect()
    }

    /// For each used column, the two features that share its credit. A single one is listed twice.
    fn source_features(&self) -> Vec<[usize; 2]> {
        let features = |position| match self.source(position) {
            ColumnSource::Feature(feature) => [feature; 2],
            ColumnSource::Derived(column) => column.features(),
        };
        (0..self.used.len()).map(features).collect()
    }

    fn tree_explainers(&self, context: &Context<'_>) -> Result<Vec<TreeShap>> {
        let source_features = self.source_features();
        context.map(self.trees.iter().enumerate(), |(index, tree), _| {
            TreeShap::new(tree, &self.links(index), &source_features)
        })
    }

    /// Gives each row `per_row` zeros, and calls `explain` to add each tree's part to them. It gets
    /// the tree's index, the row's bin in each column, scratch space and the row's values.
    fn explain_rows(
        &self,
        features: &Features<'_>,
        per_row: usize,
        context: &Context<'_>,
        explain: impl Fn(usize, &dyn Fn(usize) -> u8, &mut ShapWorkspace, &mut [f64]) + Sync,
    ) -> Result<Vec<f64>> {
        self.check_bins(features)?;
        let mut values = zeros(features.len() * per_row, "the contributions")?;
        let nodes: usize = self.trees.iter().map(|tree| 2 * tree.values.len()).sum();
        let task_rows = (VISITS_PER_TASK / nodes.max(1)).clamp(1, MAX_ROWS_PER_TASK);
        let workspaces = PerWorker::<(Vec<_>, ShapWorkspace)>::new(context);
        let tasks = features.rows().chunks(task_rows).zip(values.chunks_mut(task_rows * per_row));
        context.for_each(tasks, |(rows, values), worker| {
            let (bins, workspace) = &mut *workspaces.get(worker);
            self.bin_block(features, &rows, context.simd, bins);
            for tree in 0..self.trees.len() {
                for (row, values) in values.chunks_mut(per_row).enumerate() {
                    explain(tree, &|column| bins[column].0[row], workspace, values);
                }
            }
        })?;
        Ok(values)
    }

    /// [`TreeExplainer::interactions`].
    fn interaction_values(
        &self,
        features: &Features<'_>,
        sources: &[[usize; 2]],
        width: usize,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let trees = self.tree_explainers(context)?;
        let outputs = self.base_scores.len();
        // For each used column, the columns of the result that share its credit equally.
        let credited = |features: [usize; 2]| {
            let columns = features.map(|feature| sources[feature]).concat();
            if columns.iter().all(|&column| column == columns[0]) {
                vec![columns[0]]
            } else {
                columns
            }
        };
        let credited: Vec<Vec<usize>> = self.source_features().into_iter().map(credited).collect();
        self.explain_rows(
            features,
            width * width * outputs,
            context,
            |tree, bin, workspace, values| {
                trees[tree].explain_interactions(bin, workspace, |pair, value| {
                    let [ones, others] = pair.map(|column| &credited[column]);
                    let share = value / (ones.len() * others.len()) as f64;
                    for one in ones {
                        for other in others {
                            values[(one * width + other) * outputs + tree % outputs] += share;
                        }
                    }
                });
            },
        )
    }
}

impl Explainer for TreeEnsemble {
    fn feature_importances(&self) -> Vec<f64> {
        let mut gains = vec![0.0; self.binning.columns.len()];
        let source_features = self.source_features();
        for tree in &self.trees {
            let splits = tree.splits.iter().zip(&tree.gains);
            splits.for_each(|(split, gain)| {
                source_features[split.column as usize]
                    .iter()
                    .for_each(|&feature| gains[feature] += gain / 2.0)
            });
        }
        let total = gains.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        gains.into_iter().map(|gain| gain / total).collect()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        dump::of_ensemble(self, schema, target)
    }

    fn base_scores(&self) -> &[f64] {
        &self.base_scores
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let source_features = self.source_features();
        let trees = self.tree_explainers(context)?;
        let outputs = self.base_scores.len();
        let mut base = self.base_scores.clone();
        trees.iter().enumerate().for_each(|(index, tree)| base[index % outputs] += tree.mean);

        let per_row = features.width() * outputs;
        let values =
            self.explain_rows(features, per_row, context, |tree, bin, workspace, values| {
                trees[tree].explain(bin, workspace, |column, contribution| {
                    for feature in source_features[column] {
                        values[feature * outputs + tree % outputs] += contribution / 2.0;
                    }
                });
            })?;
        Ok(Contributions { base, values })
    }

    fn trees(&self) -> Option<&dyn TreeExplainer> {
        Some(self)
    }
}
