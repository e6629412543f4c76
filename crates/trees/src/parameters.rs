use serde::{Deserialize, Serialize};
use tabmill_learn::parameters::Domain::{Choice, ColumnLists, Flag, NotNegative, Share, Whole};

use crate::tree::MOST_LEAVES;

/// Which leaf is split next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Growth {
    /// The one with the greatest gain.
    Leafwise,
    /// The shallowest, and among those the one with the greatest gain.
    Depthwise,
}

tabmill_learn::parameters! {
    /// The parameters of the family `boost`.
    pub struct BoostParameters {
        /// Rounds of boosting, or with early stopping the most rounds. Unset, it is 100 without
        /// early stopping and 3,000 with it.
        n_estimators: Option<usize> = null, Whole(1, 1_000_000);
        /// The share of each tree's Newton step that is taken. Unset, it is 0.1 without early
        /// stopping; with it, it rises with the number of rows from 0.02 to 0.1.
        learning_rate: Option<f64> = null, Share;
        /// Whether the leaf with the greatest gain is split next, or the shallowest.
        growth: Growth = "leafwise", Choice(&["leafwise", "depthwise"]);
        /// The most leaves in a tree. Unset, it is 31 when leafwise, and left to the depth when
        /// depthwise.
        max_leaf_nodes: Option<usize> = null, Whole(2, MOST_LEAVES);
        /// The most splits between the root and a leaf. Unset, there is no limit when leafwise,
        /// and it is 6 when depthwise.
        max_depth: Option<usize> = null, Whole(1, MOST_LEAVES);
        /// The most bins for the values of a numeric column. Gaps have one more.
        max_bins: usize = 255, Whole(2, 255);
        /// The fewest rows in a leaf, whatever their weights. Unset, it is 20, and less on tables
        /// of under 1,000 rows.
        min_samples_leaf: Option<usize> = null, Whole(1, 1_000_000_000);
        /// What is added to a leaf's hessian sum, which shrinks its value. If the mean weight is
        /// below 1, it is multiplied by that mean.
        l2_regularization: f64 = 1.0, NotNegative;
        /// The share of rows that each tree is grown on.
        subsample: f64 = 1.0, Share;
        /// The share of its allowed columns that each node may split on.
        max_features: f64 = 1.0, Share;
        /// Groups of columns. A path through a tree keeps to one group, so only those interact.
        /// Columns in no group form one more. Unset, all may interact.
        interaction_cst: Option<Vec<Vec<serde_json::Value>>> = null, ColumnLists;
        /// How levels are split. Both choices send a set of levels each way; "native" pins that.
        categorical: String = "auto", Choice(&["auto", "native"]);
        /// Whether held-out rows or a validation table choose the number of rounds. If not, one
        /// booster of n_estimators rounds is trained on all rows.
        early_stopping: bool = true, Flag;
        /// Early stopping ends training after this many rounds without a better held-out loss.
        n_iter_no_change: usize = 50, Whole(1, 1_000_000);
    }
}
