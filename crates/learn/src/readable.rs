//! What a model has whose terms a person can apply by hand.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};
use tabmill_base::math::ln;

/// What the terms of a transparent model are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// Of numbers and levels.
    Coefficients,
    /// For each bin of each column.
    Points,
    /// With a coefficient each.
    Rules,
    /// Of one column or two.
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
    /// So many more points double those odds.
    pub points_to_double: f64,
    /// The position of that class.
    pub favoured: usize,
}

impl Points {
    #[doc(hidden)]
    pub fn new([base_points, base_odds, points_to_double]: [f64; 3], favoured: usize) -> Self {
        Self { base_points, base_odds, points_to_double, favoured }
    }

    /// What one point adds to the raw score.
    #[doc(hidden)]
    pub fn unit(&self) -> f64 {
        (if self.favoured == 1 { LN_2 } else { -LN_2 }) / self.points_to_double
    }

    /// The raw score of no points.
    #[doc(hidden)]
    pub fn origin(&self) -> f64 {
        self.unit() * (ln(self.base_odds) / LN_2 * self.points_to_double - self.base_points)
    }

    /// The whole points that are nearest to a raw `score`.
    #[doc(hidden)]
    pub fn of(&self, score: f64) -> f64 {
        ((score - self.origin()) / self.unit()).round()
    }
}
