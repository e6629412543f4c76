//! Monotone constraints.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

/// A monotone constraint: the way a prediction may move when one column increases and the others
/// stay fixed. With two classes, it constrains the probability of the positive class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Direction {
    /// The prediction never decreases.
    Up,
    /// The prediction never increases.
    Down,
}

impl Direction {
    /// The opposite direction.
    #[must_use]
    pub fn reversed(self) -> Self {
        if self == Self::Up { Self::Down } else { Self::Up }
    }
}

impl FromStr for Direction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Up, Self::Down]
            .into_iter()
            .find(|direction| direction.to_string() == name)
            .ok_or_else(|| {
                Error::parameter(format!(
                    "there is no direction {}. Choose up or down",
                    quoted(name)
                ))
            })
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::Up { "up" } else { "down" })
    }
}
