//! The schema: the role, levels and distribution that each column had in training.

mod clock;
mod role;
mod summary;

use serde::{Deserialize, Serialize};

use crate::parse::LeadingUnit;

pub use clock::Clock;
pub use role::Role;
pub use summary::Summary;

/// One column, as it was at fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnSchema {
    /// Its name.
    pub name: String,
    /// How it is used.
    pub role: Role,
    /// The levels of a categorical column, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    /// The levels of an ordered category, from the lowest. The column is numeric: a level's rank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<String>,
    /// How its times were given. Models that lack it read every time as UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Clock>,
    /// Whether a dash stood for zero, as in accounts, and not for a missing value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dash_is_zero: bool,
    /// Whether it holds yes and no, or true and false. A learner sees 1 and 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_boolean: bool,
    /// The unit of cells such as `9:47`, unless they are times of day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leading_unit: Option<LeadingUnit>,
    /// Words found in a column that was declared numeric or datetime. They are missing values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_words: Vec<String>,
    /// The distribution of a feature's values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// The metadata that the user gave for it, unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<serde_json::Value>,
}

impl ColumnSchema {
    /// The schema of a numeric column, with no summary yet.
    #[doc(hidden)]
    pub fn numeric(name: String) -> Self {
        Self {
            name,
            role: Role::Numeric,
            levels: Vec::new(),
            order: Vec::new(),
            clock: None,
            dash_is_zero: false,
            is_boolean: false,
            leading_unit: None,
            missing_words: Vec::new(),
            summary: None,
            metadata: None,
        }
    }

    /// Whether its cells are matched with [`Self::labels`].
    #[doc(hidden)]
    pub fn has_labels(&self) -> bool {
        self.role == Role::Categorical || !self.order.is_empty()
    }

    /// The levels, ordered or not, whose positions a learner sees.
    #[doc(hidden)]
    pub fn labels(&self) -> &Vec<String> {
        if self.order.is_empty() { &self.levels } else { &self.order }
    }

    /// The highest level of an ordered category whose rank is at most `number`.
    #[doc(hidden)]
    pub fn level_up_to(&self, number: f64) -> Option<&String> {
        self.order.get(number as usize).or(self.order.last()).filter(|_| number >= 0.0)
    }

    /// For a column of yes and no, the condition that the numbers above `low` and up to `high` stand
    /// for, if they are one of the two.
    #[doc(hidden)]
    pub fn boolean_condition(&self, low: Option<f64>, high: Option<f64>) -> Option<&'static str> {
        let holds =
            |value| low.is_none_or(|low| value > low) && high.is_none_or(|high| value <= high);
        match (self.is_boolean && self.role == Role::Numeric, holds(0.0), holds(1.0)) {
            (true, true, false) => Some("is no"),
            (true, false, true) => Some("is yes"),
            _ => None,
        }
    }

    /// Whether training may have had missing values in it.
    #[doc(hidden)]
    pub fn has_missing(&self) -> bool {
        self.summary.as_ref().is_none_or(|summary| summary.missing > 0)
    }

    /// Whether it is a feature that had no value in any row.
    #[doc(hidden)]
    pub fn was_empty(&self) -> bool {
        self.levels.is_empty() && self.summary.as_ref().is_some_and(|summary| summary.present == 0)
    }
}

/// The columns that a model was given, in order, without the target and the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// One entry for each column.
    pub columns: Vec<ColumnSchema>,
}

impl Schema {
    /// A schema that was not inferred from a table.
    #[doc(hidden)]
    pub fn new(columns: Vec<ColumnSchema>) -> Self {
        Self { columns }
    }

    /// The columns that the model predicts from.
    pub fn features(&self) -> impl Iterator<Item = &ColumnSchema> {
        self.columns.iter().filter(|column| column.role.is_feature())
    }
}
