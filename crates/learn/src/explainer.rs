//! How a trained model of any family accounts for itself.

use tabmill_base::{Context, Result};
use tabmill_device::Seat;
use tabmill_table::{Features, Schema};

use crate::parameters::Settings;
use crate::{Form, Points, Target};

/// Parts that sum to the raw scores of some rows.
pub struct Contributions {
    /// For each output, the score before any feature is known.
    pub base: Vec<f64>,
    /// For each row, feature and output.
    pub values: Vec<f64>,
}

/// What a predictor tells of itself.
pub trait Explainer {
    /// Each feature's share of what the model has learned.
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

    /// Whether the contributions are exact Shapley values, and not estimates from samples.
    fn is_exact(&self) -> bool {
        true
    }

    /// Whether each number is first brought within its range in training.
    fn is_clipped(&self) -> bool {
        false
    }

    /// Itself, if it is made of trees.
    fn trees(&self) -> Option<&dyn Trees> {
        None
    }

    /// What its terms are, if a person can apply them by hand.
    fn form(&self) -> Option<Form> {
        None
    }

    /// Its scale, if it is a scorecard.
    fn points(&self) -> Option<Points> {
        None
    }

    /// Itself, if its terms are rules that vote.
    fn rules(&self) -> Option<&dyn Rules> {
        None
    }
}

/// What only rules that vote can tell.
pub trait Rules {
    /// For each row of `features`, the votes for each class, or else for each output.
    fn votes(
        &self,
        features: &Features<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<i32>>;

    /// For each row, the position of each term that votes on it, and how many times its weight counts.
    fn fired(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<Vec<(usize, u32)>>>;

    /// The shape of the image that a row is, if it is one.
    fn input_shape(&self) -> Option<Vec<usize>>;
}

/// One step from the root of a tree.
#[derive(Clone, Copy)]
pub struct Turn {
    /// What it looks at.
    pub feature: usize,
    /// For each of that feature's bins, whether its rows take the step.
    pub is_taken: [bool; 256],
}

/// What only a sum of trees can tell.
pub trait Trees {
    /// The number of trees.
    fn count(&self) -> usize;

    /// The number of rounds that they were grown in.
    fn rounds(&self) -> usize;

    /// The way to each node but the roots, if it looks only at the features' own bins.
    fn paths(&self) -> Vec<Vec<Turn>>;

    /// For each row of `features` and each tree, the number of the node that it ends in.
    fn leaves(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u32>>;

    /// For each row, each of some rising numbers of `rounds`, and each output, the raw score so far.
    fn staged(
        &self,
        features: &Features<'_>,
        rounds: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<f64>>;
}
