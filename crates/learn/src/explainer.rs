//! Traits for explaining a trained model.

use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, DeviceHandle};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Schema};

use crate::parameters::Settings;
use crate::{Points, Target, TermKind};

/// Per-feature parts that add up to the raw scores of some rows, as SHAP values do.
pub struct Contributions {
    /// For each output, the expected score before any feature is known.
    pub base: Vec<f64>,
    /// The contributions, indexed by row, then feature, then output.
    pub values: Vec<f64>,
}

/// The explanations that every predictor gives. What only some kinds of model can give is in other
/// traits, reached through [`Self::trees`], [`Self::transparent`] and [`Self::rules`].
pub trait Explainer {
    /// Each feature's importance, as a fraction of the total.
    fn feature_importances(&self) -> Vec<f64>;

    /// The whole model as a table of terms. All rows have the same keys.
    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings>;

    /// For each output, the initial score that the terms are added to.
    fn base_scores(&self) -> &[f64];

    /// Each feature's contribution to the scores of all rows of `features`.
    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions>;

    /// Whether the contributions are exact Shapley values, and not estimates from samples.
    fn is_exact(&self) -> bool {
        true
    }

    /// The explanations of a tree ensemble, if the model is one.
    fn trees(&self) -> Option<&dyn TreeExplainer> {
        None
    }

    /// The explanations of a transparent model, if the model is one.
    fn transparent(&self) -> Option<&dyn TransparentExplainer> {
        None
    }

    /// The explanations of a model whose terms are voting rules, if it is one.
    fn rules(&self) -> Option<&dyn RuleExplainer> {
        None
    }
}

/// The explanations that only a transparent model gives: one that a person can apply by hand.
pub trait TransparentExplainer {
    /// The kind of its terms.
    fn term_kind(&self) -> TermKind;

    /// The points scale, if the model is a scorecard.
    fn points_scale(&self) -> Option<Points> {
        None
    }

    /// Whether each numeric input is first clipped to its training range.
    fn is_clipped(&self) -> bool {
        false
    }
}

/// The explanations that only a model of voting rules gives.
pub trait RuleExplainer {
    /// For each row of `features`, the votes for each class, or else for each output.
    fn votes(
        &self,
        features: &Features<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<i32>>;

    /// For each row, the index of each term that votes on it, and how many times its weight counts.
    fn fired_rules(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<(usize, u32)>>>;

    /// The shape of a row as an image, if it is one.
    fn input_shape(&self) -> Option<Vec<usize>>;
}

/// One branch on the path from the root of a tree to a node.
#[derive(Clone, Copy)]
pub struct PathStep {
    /// The feature that the branch splits on.
    pub feature: usize,
    /// For each bin of that feature, whether its rows take this branch.
    pub is_taken: [bool; 256],
}

/// The explanations that only a tree ensemble gives.
pub trait TreeExplainer {
    /// The bins of the table's features, or `None` if the trees do not see all of them as they are.
    fn binning(&self) -> Option<&Binning>;

    /// Whether those bins are all that the trees need to predict.
    fn takes_bins(&self) -> bool {
        false
    }

    /// The raw scores of bins that are on a CUDA device, if they can be left there.
    fn device_scores(
        &self,
        _features: &Features<'_>,
        _device: &DeviceHandle,
        _context: &Context<'_>,
    ) -> Result<Option<Buffer>> {
        Ok(None)
    }

    /// The number of trees.
    fn tree_count(&self) -> usize;

    /// The number of rounds that they were grown in.
    fn rounds(&self) -> usize;

    /// The path to each node other than the roots, leaving out paths that use derived columns.
    fn decision_paths(&self) -> Vec<Vec<PathStep>>;

    /// For each row of `features` and each tree, the index of the leaf that the row reaches.
    fn leaf_indices(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u32>>;

    /// SHAP interaction values, indexed by row, two of `width` columns, and output. `sources` has for
    /// each feature the two columns that share its credit.
    fn interactions(
        &self,
        features: &Features<'_>,
        sources: &[[usize; 2]],
        width: usize,
        context: &Context<'_>,
    ) -> Result<Vec<f64>>;

    /// The raw scores after each of the sorted `rounds`, indexed by row, then stage, then output.
    fn staged_scores(
        &self,
        features: &Features<'_>,
        rounds: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<f64>>;
}
