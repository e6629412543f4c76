//! The distribution of a training column.

use serde::{Deserialize, Serialize};

/// The distribution of one training column, kept so that later data can be compared with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// Rows with a value.
    pub present: u64,
    /// Rows without one.
    pub missing: u64,
    /// The smallest finite number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The largest finite number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// Rows that hold minus and plus infinity.
    pub infinite: [u64; 2],
    /// Up to 19 distinct quantiles of a numeric column, from a sample of a large table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<f64>,
    /// Rows of each level; or sampled rows up to each cut, and above the last.
    pub counts: Vec<u64>,
}

impl Summary {
    /// The minimum, the maximum and any infinities, which a sample may miss.
    pub(crate) fn extremes(&self) -> impl Iterator<Item = f64> {
        let [low, high] = self.infinite.map(|rows| rows > 0);
        let ends =
            [low.then_some(f64::NEG_INFINITY), self.min, self.max, high.then_some(f64::INFINITY)];
        ends.into_iter().flatten()
    }
}
