//! The parameters as the user gives them. Their doc comments are the reference that users see.

use serde::{Deserialize, Serialize};
use tabmill_learn::parameters::Domain::{
    BelowOne, Boolean, Choice, ColumnLists, Fraction, Fractions, Integer, NonNegative,
};

use crate::tree::MAX_LEAVES;

/// Which leaf is split next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Growth {
    /// The leaf with the greatest gain.
    Leafwise,
    /// The shallowest leaf, and among those the one with the greatest gain.
    Depthwise,
    /// All leaves of a level, by the same rule, as in CatBoost's oblivious trees.
    Symmetric,
}

/// How categorical features are split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Categorical {
    Auto,
    Native,
    Statistics,
}

/// How a split's column is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Criterion {
    Gain,
    Conditional,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rates {
    Constant(f64),
    /// One rate for each round. The last one applies to all later rounds.
    Schedule(Vec<f64>),
}

tabmill_learn::parameters! {
    /// The parameters of the family `boost`.
    pub struct BoostParameters {
        /// The number of boosting rounds, or with early stopping the maximum. Unset, it is 100
        /// without early stopping and 3,000 with it.
        n_estimators: Option<usize> = null, Integer(1, 1_000_000);
        /// The factor by which each tree's Newton step is shrunk. A list has one for each round,
        /// and its last holds from there on. Unset, it is 0.1 without early stopping; with it, it
        /// grows with the number of rows from 0.02 to 0.2, or to 0.1 with leafwise_after.
        learning_rate: Option<Rates> = null, Fractions;
        /// The factor that the learning rate is multiplied by after each round.
        learning_rate_decay: f64 = 1.0, Fraction;
        /// Whether the leaf with the greatest gain is split next, or the shallowest, or all by one
        /// rule. Unset, it is leafwise if max_leaf_nodes is set or there are over 1,000 features,
        /// depthwise if max_depth is over 8, and else symmetric.
        growth: Option<Growth> = null, Choice(&["leafwise", "depthwise", "symmetric"]);
        /// The maximum number of leaves in a tree. Unset, it is 31 when leafwise, and else limited
        /// only by the depth.
        max_leaf_nodes: Option<usize> = null, Integer(2, MAX_LEAVES);
        /// The maximum depth of a tree; at most 16 when symmetric. Unset, there is no limit when
        /// leafwise, and else it is 6.
        max_depth: Option<usize> = null, Integer(1, MAX_LEAVES);
        /// The number of rounds after which trees grow leafwise instead, with up to 127 leaves of
        /// at least 20 rows. Unset, held-out rows choose it with early stopping on 50,000 rows or
        /// more, unless growth, max_leaf_nodes or max_depth is set.
        leafwise_after: Option<usize> = null, Integer(0, 1_000_000);
        /// The maximum number of bins for the values of a numeric column. Missing values have one
        /// more. Every further 254 bins cost as much as another column.
        max_bins: usize = 255, Integer(2, 65_535);
        /// The minimum number of rows in a leaf, whatever their weights. Unset, it is 20, and less
        /// on tables of under 1,000 rows; when symmetric it is 1, except for quantiles and absolute
        /// error.
        min_samples_leaf: Option<usize> = null, Integer(1, 1_000_000_000);
        /// The L2 penalty on leaf values, which is added to a leaf's hessian sum. With sample
        /// weights, it is multiplied by their geometric mean.
        l2_regularization: f64 = 1.0, NonNegative;
        /// The fraction of rows that each tree is grown on.
        subsample: f64 = 1.0, Fraction;
        /// The fraction of its allowed columns that each node may split on, or each level when
        /// symmetric.
        max_features: f64 = 1.0, Fraction;
        /// Whether trees on 200 columns or more split only on those that a short pilot booster used.
        select_columns: bool = false, Boolean;
        /// Groups of columns. Each path through a tree uses one group, so only columns of the same
        /// group interact. Columns in no group form one more. Unset, all may interact.
        interaction_cst: Option<Vec<Vec<serde_json::Value>>> = null, ColumnLists;
        /// Whether a categorical split partitions the levels, or uses their ordered target
        /// statistic (target encoding). "auto" decides for each column.
        categorical: Categorical = "auto", Choice(&["auto", "native", "statistics"]);
        /// The maximum number of pairs of categorical columns that get a joint target statistic.
        /// One column of each pair must have a target statistic of its own.
        max_pairs: usize = 8, Integer(0, 256);
        /// Whether a pair must show a significant interaction. Pairs of columns with very many
        /// levels can help without one.
        test_pairs: bool = true, Boolean;
        /// Whether a split's column is the one with the greatest gain, or with the smallest p-value
        /// in a test of its association with the gradients.
        split: Criterion = "gain", Choice(&["gain", "conditional"]);
        /// For conditional splits, the significance level: the largest p-value at which a node is
        /// split.
        split_significance: f64 = 0.05, Fraction;
        /// For conditional splits, whether that level is divided by the number of columns tested.
        bonferroni: bool = false, Boolean;
        /// The standard deviation of the noise that is added to the square root of each split's
        /// gain, where 1 is the root of a typical gain with no signal. Unset, it is 1 when
        /// symmetric, and else 0.
        split_noise: Option<f64> = null, NonNegative;
        /// Whether each column offers one random threshold rather than its best, as in extra trees.
        extra_trees: bool = false, Boolean;
        /// DART: the probability that an earlier round is dropped while a new one is grown.
        dropout: f64 = 0.0, BelowOne;
        /// Whether held-out rows or a validation table choose the number of rounds. If not, one
        /// booster of n_estimators rounds is trained on all rows.
        early_stopping: bool = true, Boolean;
        /// Early stopping ends training after this many rounds without a better held-out score.
        n_iter_no_change: usize = 100, Integer(1, 1_000_000);
        /// Whether the model is then refitted on all rows. If not, it is the mean of the boosters
        /// that were stopped early.
        refit: bool = true, Boolean;
    }
}

tabmill_learn::parameters! {
    /// The parameters of the family `forest`.
    pub struct ForestParameters {
        /// The number of trees for each output.
        n_estimators: usize = 200, Integer(1, 1_000_000);
        /// Whether each column offers one random threshold rather than its best, as in extra trees.
        extra_trees: bool = false, Boolean;
        /// The maximum number of leaves in a tree. Unset, it is 65,536.
        max_leaf_nodes: Option<usize> = null, Integer(2, MAX_LEAVES);
        /// The maximum depth of a tree. Unset, there is no limit.
        max_depth: Option<usize> = null, Integer(1, MAX_LEAVES);
        /// As for boost.
        max_bins: usize = 255, Integer(2, 65_535);
        /// The minimum number of rows in a leaf, whatever their weights. Unset, it is 2, or a
        /// 4,000th of the rows if that is more.
        min_samples_leaf: Option<usize> = null, Integer(1, 1_000_000_000);
        /// The fraction of rows that each tree is grown on, drawn without replacement. Unset, it is
        /// 0.632, as many as a bootstrap has, or 1 for extra trees.
        subsample: Option<f64> = null, Fraction;
        /// The fraction of its allowed columns that each node may split on.
        max_features: f64 = 0.5, Fraction;
        /// As for boost.
        interaction_cst: Option<Vec<Vec<serde_json::Value>>> = null, ColumnLists;
        /// As for boost.
        categorical: Categorical = "auto", Choice(&["auto", "native", "statistics"]);
        /// Whether a first forest is grown with some rows held out, to give a validation score.
        held_out_score: bool = true, Boolean;
    }
}
