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
    /// The rows that were measured.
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
        let (rows, width) = (truth.rows(), target.responses());
        if target.task.has_classes() {
            let errors = (0..rows).map(|row| -responses[row * width + truth.targets[row] as usize]);
            return Some(Self { rows, sizes: Vec::new(), errors: vec![thinned(errors.collect())] });
        }
        (target.task == Task::Regression && responses.iter().all(|own| own.abs() < 1e150))
            .then_some(())?;
        let sizes = (0..target.names.len()).map(|column| {
            let pair =
                |row| (responses[row * width + target.point(column)], truth.of_output(column)[row]);
            sizes((0..rows).map(pair).map(|(own, right)| [own, (right - own).abs()]).collect())
        });
        let mut own = Self { rows, sizes: sizes.collect(), errors: Vec::new() };
        own.errors = (0..own.sizes.len())
            .map(|column| thinned(own.errors_of(column, target, truth, responses)))
            .collect();
        Some(own)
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

    /// The same for one target whose `errors` were also divided by a model of their size.
    pub(crate) fn with_errors(&self, errors: Vec<f64>) -> Self {
        Self { rows: errors.len(), sizes: self.sizes.clone(), errors: vec![thinned(errors)] }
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
                let ([from, low], [to, high]) = (knots[next - 1], knots[next]);
                low + (high - low) * ((prediction - from) / (to - from))
            }
        }
    }

    /// The errors that a new one is below, and above, with at most this `chance` each.
    fn bounds(&self, column: usize, chance: f64) -> [f64; 2] {
        let (errors, rank) =
            (&self.errors[column], ((self.rows as f64 + 1.0) * chance + 1e-9) as usize);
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

/// From pairs of a prediction and the size of its error.
fn sizes(mut pairs: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    let mean = |pairs: &[[f64; 2]]| {
        [0, 1].map(|side| pairs.iter().map(|own| own[side] / pairs.len() as f64).sum::<f64>())
    };
    pairs.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let (knots, least) =
        ((pairs.len() / ROWS_PER_KNOT).clamp(1, MOST_KNOTS), LEAST_SIZE * mean(&pairs)[1]);
    let all = pairs.chunks(pairs.len().div_ceil(knots)).map(mean);
    all.map(|[prediction, size]| [prediction, size.max(least).max(f64::MIN_POSITIVE)]).collect()
}

fn thinned(mut errors: Vec<f64>) -> Vec<f64> {
    errors.sort_unstable_by(f64::total_cmp);
    let (last, kept) = (errors.len() - 1, errors.len().min(MOST_KEPT));
    (0..kept).map(|own| errors[own * last / (kept - 1).max(1)]).collect()
}
