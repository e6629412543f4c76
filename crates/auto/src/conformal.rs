//! Intervals and sets of classes from the errors on held-out rows (Barber et al. 2021). An error is
//! measured in the size that was to be expected of it (Papadopoulos et al. 2008).

use serde::{Deserialize, Serialize};
use tabmill_learn::{LogLink, Objective, Target, Task, Truth, most_probable};

const MOST_KEPT: usize = 1001;
const ROWS_PER_KNOT: usize = 100;
const MOST_KNOTS: usize = 10;
/// Of the mean size. Without a floor, a stretch with no errors would make all others boundless.
const LEAST_SIZE: f64 = 0.05;

/// What a model keeps of its errors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conformal {
    /// The rows that were measured; if they had weights, as many equal rows as would tell as much.
    pub rows: usize,
    /// For each target of a regression: rising predictions, each with the mean error near it.
    sizes: Vec<Vec<[f64; 2]>>,
    /// For each, rising errors at evenly spaced ranks. For classes, minus the true one's probability.
    errors: Vec<Vec<f64>>,
}

/// That of a model of how much larger a row's error is than its prediction suggests.
pub fn size_target() -> Target {
    let loss = Objective::Tweedie(LogLink { power: 1.0, has_exposure: false });
    Target { loss, ..Target::new(vec!["size".to_owned()], Task::Regression) }
}

impl Conformal {
    /// None for a task that has neither intervals nor sets.
    pub fn new(target: &Target, truth: &Truth, responses: &[f64]) -> Option<Self> {
        let width = target.responses();
        if target.task.has_classes() {
            let error = |row: usize| -responses[row * width + truth.targets[row] as usize];
            let errors = (0..truth.rows()).map(|row| [error(row), truth.weight(row)]).collect();
            return Some(Self::of_errors(Vec::new(), vec![errors]));
        }
        (target.task == Task::Regression && responses.iter().all(|own| own.abs() < 1e150))
            .then_some(())?;
        let columns = 0..target.names.len();
        let sizes_of_column = |column: usize| {
            let residual = |row: usize| {
                let prediction = responses[row * width + target.point(column)];
                let size = (truth.of_output(column)[row] - prediction).abs();
                Residual { prediction, size, weight: truth.weight(row) }
            };
            let residuals: Vec<_> = truth.rows_with_target(column).map(residual).collect();
            (!residuals.is_empty()).then(|| sizes(residuals))
        };
        let sizes = columns.clone().map(sizes_of_column).collect::<Option<_>>()?;
        let sized = Self { rows: 0, sizes, errors: Vec::new() };
        let errors_of_column = |column: usize| {
            let errors = sized.errors_of(column, target, truth, responses);
            truth.rows_with_target(column).map(|row| [errors[row], truth.weight(row)]).collect()
        };
        Some(Self::of_errors(sized.sizes.clone(), columns.map(errors_of_column).collect()))
    }

    /// From each target's pairs of an error and its weight.
    fn of_errors(sizes: Vec<Vec<[f64; 2]>>, errors: Vec<Vec<[f64; 2]>>) -> Self {
        let effective_rows = |pairs: &Vec<[f64; 2]>| {
            let weights = Some(pairs.iter().map(|pair| pair[1]).collect());
            Truth { weights, ..Truth::default() }.effective_rows().round() as usize
        };
        let rows = errors.iter().map(effective_rows).min().unwrap_or(1).max(1);
        let errors = errors.into_iter().map(|pairs| quantiles(pairs, rows.min(MOST_KEPT)));
        Self { rows, sizes, errors: errors.collect() }
    }

    /// Each row's error in one target, in the size that its prediction suggests.
    pub(crate) fn errors_of(
        &self,
        column: usize,
        target: &Target,
        truth: &Truth,
        responses: &[f64],
    ) -> Vec<f64> {
        let predictions = responses[target.point(column)..].iter().step_by(target.responses());
        predictions
            .zip(truth.of_output(column))
            .map(|(&own, right)| (right - own) / self.size(column, own))
            .collect()
    }

    /// The same for one target whose errors, each with its weight, were also divided by a model of their size.
    pub(crate) fn with_errors(&self, errors: Vec<[f64; 2]>) -> Self {
        Self::of_errors(self.sizes.clone(), vec![errors])
    }

    /// Whether it has what a target needs.
    pub fn suits(&self, target: &Target) -> bool {
        let columns = if target.task == Task::Regression { target.names.len() } else { 0 };
        (self.sizes.len(), self.errors.len()) == (columns, columns.max(1))
            && self.sizes.iter().all(|own| !own.is_empty())
            && self.errors.iter().all(|own| (1..=self.rows).contains(&own.len()))
    }

    /// Whether the rows were enough to tell a range that is missed with only this `chance` on one side.
    pub fn resolves(&self, chance: f64) -> bool {
        (self.rows as f64 + 1.0) * chance >= 1.0 - 1e-9
    }

    fn size(&self, column: usize, prediction: f64) -> f64 {
        let knots = &self.sizes[column];
        match knots.partition_point(|own| own[0] <= prediction) {
            0 => knots[0][1],
            all if all == knots.len() => knots[all - 1][1],
            next => {
                let [from, low] = knots[next - 1];
                let [to, high] = knots[next];
                low + (high - low) * ((prediction - from) / (to - from))
            }
        }
    }

    /// The errors that a new one is below, and above, with at most this `chance` each.
    fn bounds(&self, column: usize, chance: f64) -> [f64; 2] {
        let errors = &self.errors[column];
        let rank = ((self.rows as f64 + 1.0) * chance + 1e-9) as usize;
        let last = errors.len() - 1;
        let place =
            (rank.saturating_sub(1).saturating_mul(last) / (self.rows - 1).max(1)).min(last);
        [errors[place], errors[last - place]]
    }

    /// For each row and target, the lower and the upper end. `factors` are those of a model of sizes.
    pub fn intervals(
        &self,
        target: &Target,
        responses: &[f64],
        factors: Option<&[f64]>,
        level: f64,
    ) -> Vec<f64> {
        let least = if target.link().is_some() { 0.0 } else { f64::MIN };
        let bounds: Vec<_> =
            (0..self.sizes.len()).map(|own| self.bounds(own, (1.0 - level) / 2.0)).collect();
        let mut ends = Vec::new();
        for (row, responses) in responses.chunks(target.responses()).enumerate() {
            for (column, bounds) in bounds.iter().enumerate() {
                let own = responses[target.point(column)];
                let size = self.size(column, own) * factors.map_or(1.0, |all| all[row]);
                ends.extend(bounds.map(|error| (own + error * size).max(least)));
            }
        }
        ends
    }

    /// For each row and class, whether it is in the set. The most probable always is.
    pub fn sets(&self, classes: usize, responses: &[f64], level: f64) -> Vec<bool> {
        let least = if self.resolves(1.0 - level) { -self.bounds(0, 1.0 - level)[1] } else { 0.0 };
        let set = |own: &[f64]| {
            let best = most_probable(own);
            (0..classes).map(|class| class == best || own[class] >= least).collect::<Vec<_>>()
        };
        responses.chunks(classes).flat_map(set).collect()
    }
}

struct Residual {
    prediction: f64,
    size: f64,
    weight: f64,
}

/// Rising predictions, each with the mean size of the errors near it.
fn sizes(mut residuals: Vec<Residual>) -> Vec<[f64; 2]> {
    let mean = |some: &[Residual]| {
        let total: f64 = some.iter().map(|residual| residual.weight).sum();
        let of = |value: fn(&Residual) -> f64| {
            some.iter().map(|residual| value(residual) * residual.weight / total).sum::<f64>()
        };
        [of(|residual| residual.prediction), of(|residual| residual.size)]
    };
    residuals.sort_by(|a, b| a.prediction.total_cmp(&b.prediction));
    let knots = (residuals.len() / ROWS_PER_KNOT).clamp(1, MOST_KNOTS);
    let least = LEAST_SIZE * mean(&residuals)[1];
    let all = residuals.chunks(residuals.len().div_ceil(knots)).map(mean);
    all.map(|[prediction, size]| [prediction, size.max(least).max(f64::MIN_POSITIVE)]).collect()
}

/// So many evenly spaced quantiles of pairs of an error and its weight, from the least to the greatest.
fn quantiles(mut pairs: Vec<[f64; 2]>, count: usize) -> Vec<f64> {
    pairs.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    let running_total = |total: &mut f64, pair: &[f64; 2]| {
        *total += pair[1];
        Some(*total)
    };
    let totals: Vec<f64> = pairs.iter().scan(0.0, running_total).collect();
    let last = pairs.len() - 1;
    let quantile = |step: usize| {
        let wanted = totals[last] * step as f64 / (count - 1).max(1) as f64;
        pairs[totals.partition_point(|&total| total <= wanted).min(last)][0]
    };
    (0..count).map(quantile).collect()
}
