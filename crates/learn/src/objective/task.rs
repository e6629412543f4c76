//! The kinds of supervised learning problem.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

/// What kind of thing a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// One of two classes.
    Binary,
    /// One of several classes.
    Multiclass,
    /// A number, or several.
    Regression,
    /// Any of several labels, each a column of 0 and 1.
    Multilabel,
    /// The order of the rows within each query.
    Ranking,
    /// The time to an event that some rows have not had yet.
    Survival,
}

impl Task {
    const ALL: [Self; 6] = [
        Self::Binary,
        Self::Multiclass,
        Self::Regression,
        Self::Multilabel,
        Self::Ranking,
        Self::Survival,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Multiclass => "multiclass",
            Self::Regression => "regression",
            Self::Multilabel => "multilabel",
            Self::Ranking => "ranking",
            Self::Survival => "survival",
        }
    }

    /// Whether each row belongs to exactly one class: binary or multiclass classification.
    pub fn has_classes(self) -> bool {
        matches!(self, Self::Binary | Self::Multiclass)
    }

    /// Whether a model of this task predicts probabilities.
    pub fn has_probabilities(self) -> bool {
        self.has_classes() || self == Self::Multilabel
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|task| task.name() == name).ok_or_else(|| {
            let hint = suggestion(name, Self::ALL.map(Self::name));
            Error::parameter(format!("there is no task {}. {hint}", quoted(name)))
        })
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
