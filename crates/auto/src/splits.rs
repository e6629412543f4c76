//! Which rows each learner of a search is scored on.

use tabmill_base::text::count;
use tabmill_base::{Error, Result};
use tabmill_learn::{Training, full_folds, hold_out};

use crate::Effort;

/// Fewer rows cannot tell learners apart.
const FEWEST_ROWS: usize = 20;
const HELD_OUT_SHARE: f64 = 0.1;
const MOST_HELD_OUT_ROWS: f64 = 50_000.0;
const USUAL_PERIODS: usize = 3;
/// The share of the earliest rows that is only learned from.
const FIRST_SHARE: f64 = 0.5;
const MOST_ROWS_FOR_PERIODS: usize = 200_000;

/// What a column says of the splits.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub enum Arrangement {
    /// Nothing.
    #[default]
    Free,
    /// The rows of each fold.
    Folds(Vec<Vec<usize>>),
    /// The time of each row.
    Times(Vec<f64>),
    /// The rows to learn from and the rows to score, for each split.
    Splits(Vec<[Vec<usize>; 2]>),
}

/// Lists of positions among the training rows, each in rising order.
pub enum Splits {
    /// Each is scored by a model of all other rows.
    Folds(Vec<Vec<usize>>),
    /// Earlier rows to learn from, and later ones to score.
    Forward(Vec<[Vec<usize>; 2]>),
    /// The same, for any rows that the user chose.
    Given(Vec<[Vec<usize>; 2]>),
    /// The last validation table is scored.
    Valid,
}

impl Splits {
    /// None if the rows are too few for a search.
    pub fn new(
        training: Training<'_>,
        arrangement: &Arrangement,
        effort: Effort,
    ) -> Result<Option<Self>> {
        let Training { target, seed, folds, .. } = training;
        let truth = training.examples.truth;
        let rows = truth.rows();
        let usual = match (effort, rows) {
            (Effort::Fast, ..=30_000) => 4,
            (Effort::Fast, _) | (_, 200_001..) => 1,
            (_, ..=50_000) => 6,
            _ => 4,
        };
        Ok(match (arrangement, folds) {
            (Arrangement::Times(times), _) => Some(Self::Forward(forward(times, folds)?)),
            (Arrangement::Splits(given), _) => Some(Self::Given(given.clone())),
            (Arrangement::Folds(given), _) => Some(Self::Folds(given.clone())),
            (_, Some(count)) => Some(Self::Folds(full_folds(target, truth, count, seed)?)),
            _ if !training.valid.is_empty() => Some(Self::Valid),
            _ if rows < FEWEST_ROWS => None,
            _ if usual == 1 => {
                let held = hold_out(
                    target,
                    truth,
                    HELD_OUT_SHARE.min(MOST_HELD_OUT_ROWS / rows as f64),
                    seed,
                );
                (!held.is_empty()).then(|| Self::Folds(vec![held]))
            }
            _ => (2..=usual)
                .rev()
                .find_map(|count| full_folds(target, truth, count, seed).ok())
                .map(Self::Folds),
        })
    }

    /// The rows that are scored, split after split.
    pub fn held(&self) -> Vec<usize> {
        match self {
            Self::Folds(folds) => folds.concat(),
            Self::Forward(periods) | Self::Given(periods) => {
                periods.iter().flat_map(|own| &own[1]).copied().collect()
            }
            Self::Valid => Vec::new(),
        }
    }

    /// The same splits of only some rising `rows`, as positions among those.
    pub fn within(&self, rows: &[usize]) -> Result<Self> {
        let part = |all: &Vec<usize>| {
            let own: Vec<usize> =
                all.iter().filter_map(|row| rows.binary_search(row).ok()).collect();
            let is_sound = !own.is_empty() && own.len() < rows.len();
            is_sound.then_some(own).ok_or_else(|| Error::data("the sample leaves a split empty"))
        };
        let pair = |[train, test]: &[Vec<usize>; 2]| Ok([part(train)?, part(test)?]);
        Ok(match self {
            Self::Folds(folds) => Self::Folds(folds.iter().map(part).collect::<Result<_>>()?),
            Self::Forward(pairs) => Self::Forward(pairs.iter().map(pair).collect::<Result<_>>()?),
            Self::Given(pairs) => Self::Given(pairs.iter().map(pair).collect::<Result<_>>()?),
            Self::Valid => Self::Valid,
        })
    }

    /// The models that one trial trains.
    pub fn fits(&self) -> usize {
        match self {
            Self::Folds(folds) => folds.len(),
            Self::Forward(periods) | Self::Given(periods) => periods.len() + 1,
            Self::Valid => 1,
        }
    }

    /// So many scored `rows`, to complete "scored on ...".
    pub fn describe(&self, rows: usize) -> String {
        match self {
            Self::Folds(folds) if folds.len() > 1 => {
                format!("{} in {} folds", count(rows, "held-out row"), folds.len())
            }
            Self::Folds(_) => count(rows, "held-out row"),
            Self::Forward(periods) => format!(
                "the latest {} in {}, each predicted from earlier rows alone",
                count(rows, "row"),
                count(periods.len(), "period")
            ),
            Self::Given(pairs) => {
                format!(
                    "{} in {} given by cv",
                    count(rows, "held-out row"),
                    count(pairs.len(), "split")
                )
            }
            Self::Valid => format!("{} of the validation table", count(rows, "row")),
        }
    }
}

/// Rows of one time are never parted.
fn forward(times: &[f64], periods: Option<usize>) -> Result<Vec<[Vec<usize>; 2]>> {
    let is_large = times.len() > MOST_ROWS_FOR_PERIODS;
    let first = if is_large && periods.is_none() { 1.0 - HELD_OUT_SHARE } else { FIRST_SHARE };
    let periods = periods.unwrap_or(if is_large { 1 } else { USUAL_PERIODS });
    let mut sorted = times.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let Some(&second) = sorted.iter().find(|&&time| time > sorted[0]) else {
        return Err(Error::data(
            "the column to order by has one value in all rows. Choose one that tells earlier from later",
        ));
    };
    let start = |period: usize| {
        let share = first + (1.0 - first) * period as f64 / periods as f64;
        sorted[(share * sorted.len() as f64) as usize].max(second)
    };
    let mut starts: Vec<f64> = (0..periods).map(start).collect();
    starts.dedup();
    let split = |(period, &start): (usize, &f64)| {
        let is_within = |row: &usize| starts.get(period + 1).is_none_or(|&end| times[*row] < end);
        let (earlier, later) =
            (0..times.len()).filter(is_within).partition(|&row| times[row] < start);
        [earlier, later]
    };
    Ok(starts.iter().enumerate().map(split).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_is_later_than_all_that_it_is_predicted_from() {
        let times: Vec<f64> = (0..100).map(|row| f64::from(row * 37 % 20)).collect();
        let periods = forward(&times, None).unwrap();
        assert_eq!(periods.iter().map(|own| own[1].len()).collect::<Vec<_>>(), [15, 15, 20]);
        for [earlier, later] in periods {
            assert!(earlier.iter().all(|&a| later.iter().all(|&b| times[a] < times[b])));
        }
        assert!(forward(&[3.0; 9], None).is_err());
    }
}
