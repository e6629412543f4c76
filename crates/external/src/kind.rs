//! The kinds of learner that other libraries have.

/// The name under which all scikit-learn estimators are stored.
pub const ESTIMATOR_NAME: &str = "estimator";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Boosted trees.
    Booster,
    /// A network that is trained on the table.
    Network,
    /// A pretrained network that reads the training rows whenever it predicts.
    InContext,
    /// Built-in learners that imitate such a network, and need no training rows.
    Distilled,
    /// Anything with the methods of scikit-learn.
    Estimator,
}

impl Kind {
    /// Whether it stops early on its validation rows, so that its model is the mean of its folds.
    pub fn stops_early(self) -> bool {
        matches!(self, Self::Booster | Self::Network)
    }
}
