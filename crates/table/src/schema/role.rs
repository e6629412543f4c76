//! The ways in which a model can use a column.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

/// How a model uses a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Numbers; true and false count as 1 and 0.
    Numeric,
    /// Levels, matched by value.
    Categorical,
    /// Free text, of which a model uses the words.
    Text,
    /// Dates and times, used as seconds since 1970.
    Datetime,
    /// Not used, but repeated beside the predictions.
    Id,
    /// Not used.
    Dropped,
}

impl Role {
    const NAMES: [(&str, Self); 6] = [
        ("numeric", Self::Numeric),
        ("categorical", Self::Categorical),
        ("text", Self::Text),
        ("datetime", Self::Datetime),
        ("id", Self::Id),
        ("dropped", Self::Dropped),
    ];

    /// Whether the model predicts from such a column.
    pub fn is_feature(self) -> bool {
        !matches!(self, Self::Id | Self::Dropped)
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|(known, _)| *known == name);
        found.map(|(_, role)| role).ok_or_else(|| {
            let hint = suggestion(name, Self::NAMES.map(|(known, _)| known));
            Error::parameter(format!("there is no role {}. {hint}", quoted(name)))
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES
            .iter()
            .filter(|(_, role)| role == self)
            .try_for_each(|(name, _)| formatter.pad(name))
    }
}
