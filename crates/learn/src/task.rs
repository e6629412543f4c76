use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabmill_base::math::{exp, sigmoid};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};

/// Beyond this a probability would round to 1.
const SUREST_LOG_ODDS: f64 = 36.0;

/// What kind of thing a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// One of two classes.
    Binary,
    /// One of several classes.
    Multiclass,
    /// A number.
    Regression,
}

impl Task {
    const ALL: [Self; 3] = [Self::Binary, Self::Multiclass, Self::Regression];

    fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Multiclass => "multiclass",
            Self::Regression => "regression",
        }
    }

    /// Turns one row's raw scores into its class probabilities, or its value.
    #[doc(hidden)]
    #[inline]
    pub fn respond(self, scores: &[f64], response: &mut [f64]) {
        match self {
            Self::Regression => response.copy_from_slice(scores),
            Self::Binary => {
                let score = scores[0].clamp(-SUREST_LOG_ODDS, SUREST_LOG_ODDS);
                response.copy_from_slice(&[sigmoid(-score), sigmoid(score)]);
            }
            Self::Multiclass => {
                let top = scores.iter().copied().fold(f64::MIN, f64::max);
                for (odds, score) in response.iter_mut().zip(scores) {
                    *odds = exp((score - top).max(-SUREST_LOG_ODDS));
                }
                let total: f64 = response.iter().sum();
                response.iter_mut().for_each(|odds| *odds /= total);
            }
        }
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|task| task.name() == name).ok_or_else(|| {
            let cure = suggestion(name, Self::ALL.map(Self::name));
            Error::parameter(format!("there is no task {}. {cure}", quoted(name)))
        })
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_stay_strictly_between_zero_and_one() {
        let mut probabilities = [0.0; 2];
        for (task, scores) in [(Task::Binary, &[1e9][..]), (Task::Multiclass, &[-1e9, 1e9])] {
            task.respond(scores, &mut probabilities);
            assert!(probabilities[0] > 0.0 && probabilities[1] < 1.0, "{probabilities:?}");
            assert!((probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-15);
        }
    }
}
