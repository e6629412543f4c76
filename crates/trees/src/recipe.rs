//! Everything that decides the trees apart from the rows, with the defaults filled in. A default
//! looks only at the table's shape, the loss and other parameters.

use serde_json::Value;
use tabmill_base::math::{exp, ln};
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::{self, Settings, json};
use tabmill_learn::{Objective, Training};

use crate::grower::{Choice, Shape};
use crate::parameters::{BoostParameters, Categorical, Criterion, ForestParameters, Growth, Rates};
use crate::predict::stored_rounds;
use crate::tree::MOST_LEAVES;

/// Beyond this a shared rule suits few leaves, and the fast predictor does not apply.
const DEEPEST_UNASKED_SYMMETRY: usize = 8;
/// In a wider table most columns are rare or weak, and a tree of six of them learns slowly.
const MOST_FEATURES_FOR_SYMMETRY: usize = 1000;
/// The share of different rows in a bootstrap sample.
const BOOTSTRAP_SHARE: f64 = 0.632;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub shape: Shape,
    pub rounds: usize,
    /// Those of the model that these go on from. Schedules and random draws count them too.
    pub rounds_before: usize,
    rates: Rates,
    decay: f64,
    pub fewest_rows: usize,
    /// For weights whose mean is at least 1.
    pub penalty: f64,
    pub row_share: f64,
    pub dropout: f64,
    /// Whether every tree is grown from the starting scores.
    pub is_forest: bool,
    /// If set, stop after this many rounds with no better held-out score, and keep the best round.
    pub patience: Option<usize>,
    /// Whether the rounds were left to early stopping alone.
    pub is_open_ended: bool,
    pub refits: bool,
    pub most_bins: usize,
    pub categorical: Categorical,
    pub most_pairs: usize,
    pub groups: Option<Vec<Vec<Value>>>,
}

impl Recipe {
    pub fn rate(&self, round: usize) -> f64 {
        let round = self.rounds_before + round;
        let rate = match &self.rates {
            Rates::Constant(rate) => *rate,
            Rates::Schedule(rates) => rates[round.min(rates.len() - 1)],
        };
        rate * exp(ln(self.decay.max(f64::MIN_POSITIVE)) * round as f64)
    }
}

/// The checked parameters of one of the two families.
pub enum Parameters {
    Boost(BoostParameters),
    Forest(ForestParameters),
}

impl Parameters {
    pub fn boost(settings: &Settings) -> Result<Self> {
        let given: BoostParameters =
            parameters::parse("boost", &BoostParameters::declared(), settings)?;
        let most_depth = MOST_LEAVES.ilog2() as usize;
        if let (Some(Growth::Symmetric), Some(depth)) =
            (given.growth, given.max_depth.filter(|&own| own > most_depth))
        {
            return Err(Error::parameter(format!(
                "boost.max_depth is {depth}, but a symmetric tree has at most {most_depth} levels. Lower it, or choose another growth"
            )));
        }
        Ok(Self::Boost(given))
    }

    pub fn forest(settings: &Settings) -> Result<Self> {
        parameters::parse("forest", &ForestParameters::declared(), settings).map(Self::Forest)
    }

    /// Whether rows are held out if the user has given neither folds nor a validation table.
    pub fn holds_out(&self) -> bool {
        match self {
            Self::Boost(given) => given.early_stopping,
            Self::Forest(given) => given.held_out_score,
        }
    }

    /// `is_scored` says whether any rows are there to stop on.
    pub fn recipe(&self, training: Training<'_>, is_scored: bool) -> Recipe {
        let rows = training.examples.truth.all_rows();
        match self {
            Self::Boost(given) => given.recipe(training, given.early_stopping && is_scored),
            Self::Forest(given) => given.recipe(rows, training.target.task.has_probabilities()),
        }
    }

    /// Those that would give the same trees again, of which there are so many `rounds`.
    pub fn as_used(&self, recipe: &Recipe, rounds: usize) -> Settings {
        let Shape { growth, most_leaves, most_depth, choice, .. } = recipe.shape;
        let min_samples_leaf = Some(recipe.fewest_rows);
        let limit = |value: usize| (value < MOST_LEAVES).then_some(value);
        let used = match self {
            Self::Boost(given) => json!(BoostParameters {
                n_estimators: Some(rounds),
                learning_rate: Some(match &recipe.rates {
                    Rates::Schedule(rates) => Rates::Schedule(
                        rates[..rates.len().min(recipe.rounds_before + rounds)].to_vec()
                    ),
                    constant => constant.clone(),
                }),
                growth: Some(growth),
                max_leaf_nodes: limit(most_leaves).or(given.max_leaf_nodes),
                max_depth: limit(most_depth).or(given.max_depth),
                min_samples_leaf,

                split_noise: Some(choice.noise),
                ..given.clone()
            }),
            Self::Forest(given) => json!(ForestParameters {
                n_estimators: rounds,
                min_samples_leaf,
                subsample: Some(recipe.row_share),
                ..given.clone()
            }),
        };
        used.as_object().cloned().unwrap_or_default()
    }
}

impl BoostParameters {
    fn growth(&self, features: usize) -> Growth {
        self.growth.unwrap_or(match (self.max_leaf_nodes, self.max_depth) {
            (Some(_), _) => Growth::Leafwise,
            _ if features > MOST_FEATURES_FOR_SYMMETRY => Growth::Leafwise,
            (_, Some(depth)) if depth > DEEPEST_UNASKED_SYMMETRY => Growth::Depthwise,
            _ => Growth::Symmetric,
        })
    }

    fn recipe(&self, training: Training<'_>, stops_early: bool) -> Recipe {
        let growth = self.growth(training.examples.features.width());
        let rows = training.examples.truth.all_rows();
        let takes_quantiles =
            matches!(training.target.loss, Objective::Quantile { .. } | Objective::AbsoluteError);
        let (rounds, rate) = match stops_early {
            true => (3000, (0.1 * (rows as f64 / 1e5).sqrt().sqrt()).clamp(0.02, 0.2)),
            false => (100, 0.1),
        };
        let (leaves, depth) =
            if growth == Growth::Leafwise { (31, MOST_LEAVES) } else { (MOST_LEAVES, 6) };
        // Each leaf of a symmetric tree has its rule from all rows, so it needs few of its own.
        // A quantile of few rows is far off, though.
        let is_symmetric = growth == Growth::Symmetric;
        let fewest_rows =
            if is_symmetric && !takes_quantiles { 1 } else { (rows / 50).clamp(1, 20) };
        let is_tested = self.split == Criterion::Conditional;
        Recipe {
            shape: Shape {
                growth,
                most_leaves: self.max_leaf_nodes.unwrap_or(leaves),
                most_depth: self.max_depth.unwrap_or(depth),
                column_share: self.max_features,
                choice: Choice {
                    noise: self.split_noise.unwrap_or(f64::from(is_symmetric)),
                    is_random: false,
                    significance: is_tested.then_some(self.split_significance),
                    is_bonferroni: is_tested && self.bonferroni,
                },
                is_grown_out: false,
            },
            rounds: self.n_estimators.unwrap_or(rounds),
            rates: self.learning_rate.clone().unwrap_or(Rates::Constant(rate)),
            decay: self.learning_rate_decay,
            rounds_before: training.earlier.map_or(0, stored_rounds),
            fewest_rows: self.min_samples_leaf.unwrap_or(fewest_rows),
            penalty: self.l2_regularization,
            row_share: self.subsample,
            dropout: self.dropout,
            is_forest: false,
            patience: stops_early.then_some(self.n_iter_no_change),
            is_open_ended: stops_early && self.n_estimators.is_none(),
            refits: self.refit || !stops_early,
            most_bins: self.max_bins,
            categorical: self.categorical,
            most_pairs: self.max_pairs,
            groups: self.interaction_cst.clone(),
        }
    }
}

impl ForestParameters {
    fn recipe(&self, rows: usize, has_probabilities: bool) -> Recipe {
        let most_leaves = self.max_leaf_nodes.unwrap_or(MOST_LEAVES);
        let fewest_rows = self.min_samples_leaf.unwrap_or((rows / 4000).max(2));
        // The classes' shares count as one more tree, so that no probability is 0.
        let voters = self.n_estimators + usize::from(has_probabilities);
        Recipe {
            shape: Shape {
                growth: Growth::Leafwise,
                most_leaves,
                most_depth: self.max_depth.unwrap_or(MOST_LEAVES),
                column_share: self.max_features,
                choice: Choice { is_random: self.extra_trees, ..Choice::default() },
                is_grown_out: rows / fewest_rows <= most_leaves,
            },
            rounds: self.n_estimators,
            rates: Rates::Constant(1.0 / voters as f64),
            decay: 1.0,
            rounds_before: 0,
            fewest_rows,
            penalty: 0.0,
            row_share: self.subsample.unwrap_or(if self.extra_trees {
                1.0
            } else {
                BOOTSTRAP_SHARE
            }),
            dropout: 0.0,
            is_forest: true,
            patience: None,
            is_open_ended: false,
            refits: true,
            most_bins: self.max_bins,
            categorical: self.categorical,
            most_pairs: 0,
            groups: self.interaction_cst.clone(),
        }
    }
}
