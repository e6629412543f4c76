//! What the rest of the engine knows about transparent models, whose terms a person can read.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};
use tabmill_base::math::ln;

/// The kind of terms that a transparent model has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TermKind {
    /// A coefficient for each numeric column and each level, as in a GLM.
    Coefficients,
    /// Points for each bin of each column, as in a scorecard.
    Points,
    /// Rules with a coefficient each, as in RuleFit.
    Rules,
    /// Shape functions of one or two columns, as in an additive model.
    Curves,
}

/// The scale of a scorecard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Points {
    /// The points of a row that has the base odds.
    pub base_points: f64,
    /// The odds of the favoured class against the other.
    pub base_odds: f64,
    /// The increase in points that doubles those odds.
    pub points_to_double: f64,
    /// The index of the favoured class.
    pub favoured: usize,
}

impl Points {
    #[doc(hidden)]
    pub fn new(base_points: f64, base_odds: f64, points_to_double: f64, favoured: usize) -> Self {
        Self { base_points, base_odds, points_to_double, favoured }
    }

    /// What one point adds to the raw score.
    #[doc(hidden)]
    pub fn score_per_point(&self) -> f64 {
        (if self.favoured == 1 { LN_2 } else { -LN_2 }) / self.points_to_double
    }

    /// The raw score that corresponds to 0 points.
    #[doc(hidden)]
    pub fn score_at_zero(&self) -> f64 {
        self.score_per_point()
            * (ln(self.base_odds) / LN_2 * self.points_to_double - self.base_points)
    }

    /// The whole points that are nearest to a raw `score`.
    #[doc(hidden)]
    pub fn nearest_points(&self, score: f64) -> f64 {
        ((score - self.score_at_zero()) / self.score_per_point()).round()
    }
}
