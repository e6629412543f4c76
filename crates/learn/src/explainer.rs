//! How a trained model of any family accounts for itself.

use tabmill_base::{Context, Result};
use tabmill_table::{Features, Schema};

use crate::Target;
use crate::parameters::Settings;

/// Parts that sum to the raw scores of some rows.
pub struct Contributions {
    /// For each output, the score before any feature is known.
    pub base: Vec<f64>,
    /// For each row, feature and output.
    pub values: Vec<f64>,
}

/// What a predictor tells of itself.
pub trait Explainer {
    /// Each feature's share of the fall in training loss.
    fn importance(&self) -> Vec<f64>;

    /// The whole model, as rows that have the same keys.
    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings>;

    /// The score of each output that the terms add to.
    fn start(&self) -> &[f64];

    /// Each feature's part in the scores of all rows of `features`.
    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions>;
}
