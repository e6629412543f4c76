//! The configuration of a training run: the user's [`parameters`] with every default filled in. A
//! default depends only on the table's shape, the loss and other parameters.

pub mod parameters;

use serde_json::Value;
use tabmill_base::math::{exp, ln};
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::{Settings, json, parse};
use tabmill_learn::{Checkpoint, FitInput, LARGE_TABLE_ROWS, Objective};

use self::parameters::{BoostParameters, Categorical, Criterion, ForestParameters, Growth, Rates};
use crate::predict::stored_rounds;
use crate::tree::MAX_LEAVES;

/// Deeper trees are not symmetric by default: one rule would suit few of a level's leaves, and the
/// table-based predictor would not apply.
const MAX_DEFAULT_SYMMETRIC_DEPTH: usize = 8;
/// Wider tables get leafwise trees by default. Most of their columns are rare or weak, and a
/// symmetric tree uses only six, so it learns slowly.
const MAX_DEFAULT_SYMMETRIC_FEATURES: usize = 1000;
/// Symmetric trees learn the broad effects with little noise. A large table that is still
/// improving after so many of them may have local interactions, which leafwise trees find sooner.
pub const FIRST_LEAFWISE_TRIAL: usize = 300;
const LATER_MAX_LEAF_NODES: usize = 127;
const LATER_MIN_SAMPLES_LEAF: usize = 20;
const PILOT_MAX_LEAF_NODES: usize = 12;
const PILOT_MIN_SAMPLES_LEAF: usize = 5;
const PILOT_LEARNING_RATE: f64 = 0.3;
/// The expected fraction of distinct rows in a bootstrap sample.
const BOOTSTRAP_FRACTION: f64 = 0.632;

/// The settings that the grower needs for one tree.
#[derive(Clone, Copy, Debug)]
pub struct GrowerConfig {
    pub growth: Growth,
    pub max_leaf_nodes: usize,
    pub max_depth: usize,
    /// The fraction of the columns that a node may split on.
    pub max_features: f64,
    pub selection: SplitSelection,
    /// Whether `max_leaf_nodes` cannot be reached, so that every node is split until it is pure or
    /// too small.
    pub is_fully_grown: bool,
    /// Whether a categorical split below the root must beat the gain of random levels.
    pub penalizes_levels: bool,
}

/// How a node's split is selected. The default is the split with the greatest gain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SplitSelection {
    /// The standard deviation of the noise that is added to the square root of each gain. Its unit
    /// is the square root of the gain that a random split would have.
    pub split_noise: f64,
    /// Whether each column offers a single random threshold instead of its best.
    pub extra_trees: bool,
    /// If columns are selected by a significance test, the greatest p-value at which a node splits.
    pub split_significance: Option<f64>,
    /// Whether that p-value is divided by the number of columns tested.
    pub bonferroni: bool,
}

/// Everything but the data that determines the trees.
#[derive(Clone, Debug)]
pub struct TrainConfig {
    pub grower: GrowerConfig,
    /// The number of rounds, with those of the initial model, after which trees grow leafwise.
    pub leafwise_after: Option<usize>,
    /// Whether each booster finds out by a trial when to grow leafwise, if at all.
    pub tries_leafwise: bool,
    pub select_columns: bool,
    /// Whether this is the booster that selects them.
    pub is_pilot: bool,
    pub n_estimators: usize,
    /// The number of rounds in the initial model. Schedules and random streams continue from there.
    pub initial_rounds: usize,
    learning_rate: Rates,
    learning_rate_decay: f64,
    pub min_samples_leaf: usize,
    /// In units of the geometric mean of the sample weights.
    pub l2_regularization: f64,
    pub subsample: f64,
    pub dropout: f64,
    /// Whether every tree is grown from the initial scores, and the trees are averaged.
    pub is_forest: bool,
    /// Set if training stops early: after this many rounds with no better held-out score.
    pub n_iter_no_change: Option<usize>,
    /// Whether `n_estimators` is unset, so that early stopping should be what ends training.
    pub is_open_ended: bool,
    pub refit: bool,
    pub max_bins: usize,
    pub categorical: Categorical,
    pub max_pairs: usize,
    pub test_pairs: bool,
    pub interaction_cst: Option<Vec<Vec<Value>>>,
}

impl TrainConfig {
    /// The settings of the rounds from `leafwise_after` on.
    pub fn later_grower(&self) -> Option<GrowerConfig> {
        (self.leafwise_after.is_some() || self.tries_leafwise).then_some(GrowerConfig {
            growth: Growth::Leafwise,
            max_leaf_nodes: LATER_MAX_LEAF_NODES,
            max_depth: MAX_LEAVES,
            selection: SplitSelection { split_noise: 0.0, ..self.grower.selection },
            penalizes_levels: true,
            ..self.grower
        })
    }

    /// The configuration of the booster that selects columns. Its small trees try many cheaply.
    pub fn pilot(&self) -> Self {
        Self {
            grower: GrowerConfig {
                growth: Growth::Leafwise,
                max_leaf_nodes: PILOT_MAX_LEAF_NODES,
                max_depth: MAX_LEAVES,
                selection: SplitSelection::default(),
                penalizes_levels: true,
                ..self.grower
            },
            leafwise_after: None,
            tries_leafwise: false,
            is_pilot: true,
            learning_rate: Rates::Constant(PILOT_LEARNING_RATE),
            learning_rate_decay: 1.0,
            min_samples_leaf: self.min_samples_leaf.max(PILOT_MIN_SAMPLES_LEAF),
            ..self.clone()
        }
    }

    /// The minimum rows of a leaf, before or from `leafwise_after` on.
    pub fn min_samples_leaf_in(&self, is_later_round: bool) -> usize {
        self.min_samples_leaf.max(if is_later_round { LATER_MIN_SAMPLES_LEAF } else { 1 })
    }

    pub fn learning_rate_at(&self, round: usize) -> f64 {
        let round = self.initial_rounds + round;
        let rate = match &self.learning_rate {
            Rates::Constant(rate) => *rate,
            Rates::Schedule(rates) => rates[round.min(rates.len() - 1)],
        };
        rate * exp(ln(self.learning_rate_decay.max(f64::MIN_POSITIVE)) * round as f64)
    }
}

/// A learner of one of the two families, with its validated parameters.
pub enum TreeLearner {
    Boost(BoostParameters),
    Forest(ForestParameters),
}

impl TreeLearner {
    pub fn boost(settings: &Settings) -> Result<Self> {
        let params: BoostParameters = parse("boost", &BoostParameters::declared(), settings)?;
        let max_depth = MAX_LEAVES.ilog2() as usize;
        if let (Some(Growth::Symmetric), Some(depth)) =
            (params.growth, params.max_depth.filter(|&depth| depth > max_depth))
        {
            return Err(Error::parameter(format!(
                "boost.max_depth is {depth}, but a symmetric tree has at most {max_depth} levels. Lower it, or choose another growth"
            )));
        }
        Ok(Self::Boost(params))
    }

    pub fn forest(settings: &Settings) -> Result<Self> {
        parse("forest", &ForestParameters::declared(), settings).map(Self::Forest)
    }

    /// Whether rows are held out if the user has given neither folds nor a validation table.
    pub fn holds_out(&self) -> bool {
        match self {
            Self::Boost(params) => params.early_stopping,
            Self::Forest(params) => params.held_out_score,
        }
    }

    /// Fills in the defaults. `is_scored` says whether there are held-out or validation rows, which
    /// early stopping needs.
    pub fn config(&self, input: FitInput<'_>, is_scored: bool) -> TrainConfig {
        let rows = input.train.labels.total_rows();
        match self {
            Self::Boost(params) => params.config(input, params.early_stopping && is_scored),
            Self::Forest(params) => params.config(rows, input.target.task.has_probabilities()),
        }
    }

    /// The parameters that would reproduce a model that was trained with `config` for `rounds`.
    pub fn effective_parameters(&self, config: &TrainConfig, rounds: usize) -> Settings {
        let GrowerConfig {
            growth,
            max_leaf_nodes: leaf_limit,
            max_depth: depth_limit,
            selection,
            ..
        } = config.grower;
        let min_samples_leaf = Some(config.min_samples_leaf);
        let limit = |value: usize| (value < MAX_LEAVES).then_some(value);
        let used = match self {
            Self::Boost(params) => json!(BoostParameters {
                n_estimators: Some(rounds),
                learning_rate: Some(match &config.learning_rate {
                    Rates::Schedule(rates) => Rates::Schedule(
                        rates[..rates.len().min(config.initial_rounds + rounds)].to_vec()
                    ),
                    constant => constant.clone(),
                }),
                growth: Some(growth),
                max_leaf_nodes: limit(leaf_limit).or(params.max_leaf_nodes),
                max_depth: limit(depth_limit).or(params.max_depth),
                leafwise_after: config.leafwise_after,
                min_samples_leaf,
                split_noise: Some(selection.split_noise),
                ..params.clone()
            }),
            Self::Forest(params) => json!(ForestParameters {
                n_estimators: rounds,
                min_samples_leaf,
                subsample: Some(config.subsample),
                ..params.clone()
            }),
        };
        used.as_object().cloned().unwrap_or_default()
    }
}

/// An array that the checkpoints of the first release lack.
pub const LARGE_TABLE_DEFAULTS: &str = "large_table_defaults";

/// Whether a job has the defaults for large tables. One that the first release began goes on without.
pub fn has_large_table_defaults(checkpoint: Option<&dyn Checkpoint>) -> bool {
    let saved = checkpoint.and_then(Checkpoint::saved);
    saved.is_none_or(|stored| stored.0.contains_key(LARGE_TABLE_DEFAULTS))
}

/// Whether the defaults for large tables apply.
pub fn is_large_table(input: FitInput<'_>) -> bool {
    input.train.labels.total_rows() >= LARGE_TABLE_ROWS
        && has_large_table_defaults(input.checkpoint)
}

/// That of a booster with early stopping.
pub fn default_learning_rate(rows: f64) -> f64 {
    (0.1 * (rows / 1e5).sqrt().sqrt()).clamp(0.02, 0.2)
}

impl BoostParameters {
    fn growth(&self, features: usize) -> Growth {
        self.growth.unwrap_or(match (self.max_leaf_nodes, self.max_depth) {
            (Some(_), _) => Growth::Leafwise,
            _ if features > MAX_DEFAULT_SYMMETRIC_FEATURES => Growth::Leafwise,
            (_, Some(depth)) if depth > MAX_DEFAULT_SYMMETRIC_DEPTH => Growth::Depthwise,
            _ => Growth::Symmetric,
        })
    }

    fn config(&self, input: FitInput<'_>, stops_early: bool) -> TrainConfig {
        let growth = self.growth(input.train.features.width());
        let rows = input.train.labels.total_rows();
        let has_quantile_leaves =
            matches!(input.target.loss, Objective::Quantile { .. } | Objective::AbsoluteError);
        let is_symmetric = growth == Growth::Symmetric;
        let has_default_trees = is_symmetric
            && self.growth.is_none()
            && self.max_depth.is_none()
            && self.max_leaf_nodes.is_none();
        let leafwise_after = self.leafwise_after;
        let tries_leafwise =
            leafwise_after.is_none() && has_default_trees && stops_early && is_large_table(input);
        let max_rate = if leafwise_after.is_some() || tries_leafwise { 0.1 } else { 0.2 };
        let (rounds, rate) = match stops_early {
            true => (3000, default_learning_rate(rows as f64).min(max_rate)),
            false => (100, 0.1),
        };
        let (leaves, depth) =
            if growth == Growth::Leafwise { (31, MAX_LEAVES) } else { (MAX_LEAVES, 6) };
        // A symmetric tree chooses each rule from all rows, so its leaves can be small. That does
        // not hold for quantile leaves, since a quantile of few rows is too noisy.
        let min_samples_leaf =
            if is_symmetric && !has_quantile_leaves { 1 } else { (rows / 50).clamp(1, 20) };
        let is_conditional = self.split == Criterion::Conditional;
        TrainConfig {
            grower: GrowerConfig {
                growth,
                max_leaf_nodes: self.max_leaf_nodes.unwrap_or(leaves),
                max_depth: self.max_depth.unwrap_or(depth),
                max_features: self.max_features,
                selection: SplitSelection {
                    split_noise: self.split_noise.unwrap_or(f64::from(is_symmetric)),
                    extra_trees: self.extra_trees,
                    split_significance: is_conditional.then_some(self.split_significance),
                    bonferroni: is_conditional && self.bonferroni,
                },
                is_fully_grown: false,
                penalizes_levels: false,
            },
            leafwise_after,
            tries_leafwise,
            select_columns: self.select_columns,
            is_pilot: false,
            n_estimators: self.n_estimators.unwrap_or(rounds),
            learning_rate: self.learning_rate.clone().unwrap_or(Rates::Constant(rate)),
            learning_rate_decay: self.learning_rate_decay,
            initial_rounds: input.init_model.map_or(0, stored_rounds),
            min_samples_leaf: self.min_samples_leaf.unwrap_or(min_samples_leaf),
            l2_regularization: self.l2_regularization,
            subsample: self.subsample,
            dropout: self.dropout,
            is_forest: false,
            n_iter_no_change: stops_early.then_some(self.n_iter_no_change),
            is_open_ended: stops_early && self.n_estimators.is_none(),
            refit: self.refit || !stops_early,
            max_bins: self.max_bins,
            categorical: self.categorical,
            max_pairs: self.max_pairs,
            test_pairs: self.test_pairs,
            interaction_cst: self.interaction_cst.clone(),
        }
    }
}

impl ForestParameters {
    fn config(&self, rows: usize, has_probabilities: bool) -> TrainConfig {
        let max_leaf_nodes = self.max_leaf_nodes.unwrap_or(MAX_LEAVES);
        let min_samples_leaf = self.min_samples_leaf.unwrap_or((rows / 4000).max(2));
        // The class frequencies count as one more tree, so that no probability is 0.
        let tree_count = self.n_estimators + usize::from(has_probabilities);
        TrainConfig {
            grower: GrowerConfig {
                growth: Growth::Leafwise,
                max_leaf_nodes,
                max_depth: self.max_depth.unwrap_or(MAX_LEAVES),
                max_features: self.max_features,
                selection: SplitSelection {
                    extra_trees: self.extra_trees,
                    ..SplitSelection::default()
                },
                is_fully_grown: rows / min_samples_leaf <= max_leaf_nodes,
                penalizes_levels: false,
            },
            leafwise_after: None,
            tries_leafwise: false,
            select_columns: false,
            is_pilot: false,
            n_estimators: self.n_estimators,
            learning_rate: Rates::Constant(1.0 / tree_count as f64),
            learning_rate_decay: 1.0,
            initial_rounds: 0,
            min_samples_leaf,
            l2_regularization: 0.0,
            subsample: self.subsample.unwrap_or(if self.extra_trees {
                1.0
            } else {
                BOOTSTRAP_FRACTION
            }),
            dropout: 0.0,
            is_forest: true,
            n_iter_no_change: None,
            is_open_ended: false,
            refit: true,
            max_bins: self.max_bins,
            categorical: self.categorical,
            max_pairs: 0,
            test_pairs: true,
            interaction_cst: self.interaction_cst.clone(),
        }
    }
}
