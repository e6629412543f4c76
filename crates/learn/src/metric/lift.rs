//! Actual against expected amounts of rows in the order of their predictions: deciles, the Lorenz
//! curve and the Gini coefficient.

use serde::{Deserialize, Serialize};

use crate::{Labels, Objective, Target, Task, rounded_weight};

const DECILES: usize = 10;
const LORENZ_STEPS: usize = 100;

/// Sums over some rows. For a class, the amount of a row is 1 if the row is of that class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The number of rows. A decile may have a fraction of a row.
    pub rows: f64,
    /// Their weight times their exposure. A row that has neither counts as 1.
    pub exposure: f64,
    /// The weighted sum of the target.
    pub actual: f64,
    /// The weighted sum of the predictions.
    pub expected: f64,
}

impl Totals {
    fn add(&mut self, other: &Self, fraction: f64) {
        self.rows += fraction * other.rows;
        self.exposure += fraction * other.exposure;
        self.actual += fraction * other.actual;
        self.expected += fraction * other.expected;
    }

    /// The amounts of each row, unless the target has none: several classes, targets or quantiles,
    /// a ranking or durations.
    #[doc(hidden)]
    pub fn of_rows(target: &Target, labels: &Labels, responses: &[f64]) -> Option<Vec<Self>> {
        let has_amounts = matches!(target.task, Task::Binary | Task::Regression)
            && target.names.len() == 1
            && !matches!(target.loss, Objective::Quantile { .. });
        let output = if target.task == Task::Binary { target.positive_class() } else { 0 };
        has_amounts.then(|| Self::of_output(target, labels, responses, output))
    }

    fn of_output(target: &Target, labels: &Labels, responses: &[f64], output: usize) -> Vec<Self> {
        let of_row = |(row, responses): (usize, &[f64])| {
            let weight = labels.weight(row);
            let actual = match target.task.has_classes() {
                true => f64::from(labels.targets[row] == output as f64),
                false => labels.output_targets(output)[row],
            };
            Self {
                rows: 1.0,
                exposure: weight * labels.exposure(target, row),
                actual: weight * actual,
                expected: weight * responses[output],
            }
        };
        responses.chunks(target.response_count()).enumerate().map(of_row).collect()
    }

    #[doc(hidden)]
    pub fn sum(parts: &[Self]) -> Self {
        let mut total = Self::default();
        parts.iter().for_each(|part| total.add(part, 1.0));
        total
    }
}

/// A tenth of the exposure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decile {
    /// 1 has the highest predictions.
    pub decile: usize,
    /// Its sums.
    #[serde(flatten)]
    pub totals: Totals,
    /// Its actual rate over that of all rows.
    pub lift: f64,
    /// The lift of this decile and those before it together.
    pub cumulative_lift: f64,
    /// The fraction of the actual total that is in this decile and those before it.
    pub gain: f64,
}

/// Rows in descending order of a key, with tied rows merged.
pub struct RankedRows {
    steps: Vec<Totals>,
    total: Totals,
    has_negative_amounts: bool,
}

impl RankedRows {
    /// Ranks `rows` by their `keys`.
    pub fn new(rows: &[Totals], keys: impl Iterator<Item = f64>) -> Self {
        // Dividing by a weight leaves rounding errors, which must not separate tied rows.
        let rounded = |key: f64| key.signum() * rounded_weight(key.abs());
        let mut ranked: Vec<(f64, usize)> = keys.map(|key| rounded(key + 0.0)).zip(0..).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let merged = |tied: &[(f64, usize)]| {
            let mut step = Totals::default();
            tied.iter().for_each(|&(_, row)| step.add(&rows[row], 1.0));
            step
        };
        Self {
            steps: ranked.chunk_by(|a, b| a.0 == b.0).map(merged).collect(),
            total: Totals::sum(rows),
            has_negative_amounts: rows.iter().any(|row| row.actual < 0.0),
        }
    }

    /// Ranks `rows` by their prediction for a unit of exposure.
    pub fn by_prediction(rows: &[Totals]) -> Self {
        Self::new(rows, rows.iter().map(|row| row.expected / row.exposure))
    }

    /// Ranks the rows by one target's prediction, or one class's probability.
    pub fn of_output(target: &Target, labels: &Labels, responses: &[f64], output: usize) -> Self {
        Self::by_prediction(&Totals::of_output(target, labels, responses, output))
    }

    /// Whether fractions of the actual total have a meaning.
    fn has_shares(&self) -> bool {
        !self.has_negative_amounts
            && self.total.actual.is_normal()
            && self.total.expected.is_finite()
    }

    /// Cuts the rows into groups of equal exposure. Rows on a boundary, with all that they are tied
    /// with, are shared between its sides, so that the order of the table does not matter.
    fn groups(&self, count: usize) -> Vec<Totals> {
        let size = self.total.exposure / count as f64;
        let mut groups = vec![Totals::default(); count];
        let mut start = 0.0;
        for step in &self.steps {
            let end = start + step.exposure / size;
            for (index, group) in groups.iter_mut().enumerate().skip(start as usize) {
                let overlap = end.min(index as f64 + 1.0) - start.max(index as f64);
                if overlap <= 0.0 {
                    break;
                }
                group.add(step, overlap / (end - start));
            }
            start = end;
        }
        groups
    }

    /// The sums of each decile.
    pub fn decile_totals(&self) -> Vec<Totals> {
        self.groups(DECILES)
    }

    /// The deciles with their lift. Empty if an amount is negative, or all are 0.
    pub fn deciles(&self) -> Vec<Decile> {
        let mut gain = 0.0;
        let decile = |(totals, decile): (Totals, usize)| {
            let share = totals.actual / self.total.actual;
            gain += share;
            let cumulative_lift = gain * DECILES as f64 / decile as f64;
            Decile { decile, totals, lift: share * DECILES as f64, cumulative_lift, gain }
        };
        let groups = if self.has_shares() { self.decile_totals() } else { Vec::new() };
        groups.into_iter().zip(1..).map(decile).collect()
    }

    /// The fractions of the exposure and of the actual total, from the lowest key up. Empty where
    /// the deciles are.
    pub fn lorenz(&self) -> Vec<[f64; 2]> {
        if !self.has_shares() {
            return Vec::new();
        }
        let mut curve = vec![[0.0; 2]];
        for (step, group) in self.groups(LORENZ_STEPS).iter().rev().enumerate() {
            let share = curve[step][1] + group.actual / self.total.actual;
            curve.push([(step + 1) as f64 / LORENZ_STEPS as f64, share]);
        }
        curve
    }

    pub(super) fn gini(&self) -> Option<f64> {
        let mut area = 0.0;
        let mut gain = 0.0;
        for step in &self.steps {
            let share = step.actual / self.total.actual;
            area += step.exposure / self.total.exposure * (gain + share / 2.0);
            gain += share;
        }
        self.has_shares().then_some(2.0 * area - 1.0)
    }
}
