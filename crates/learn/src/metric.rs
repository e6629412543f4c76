use tabmill_base::math::ln;
use tabmill_base::{Context, OrderFreeSum, Result};
use tabmill_table::Rows;

use crate::{LogLink, Target, Task, Truth};

const ROWS_PER_TASK: usize = 1 << 16;

/// A weighted measure of how good predictions are, with its natural sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// Mean of minus the log of the true class's probability.
    LogLoss,
    /// Share of rows whose most probable class is the true one.
    Accuracy,
    /// Chance that a row of the second class is ranked above one of the first.
    RocAuc,
    /// Mean of twice the loss above that of a perfect prediction.
    Deviance(LogLink),
    /// Root of the mean squared error.
    Rmse,
    /// Mean absolute error.
    Mae,
    /// Share of the variance explained.
    R2,
}

impl Metric {
    /// The metrics that suit a target, the main one first.
    pub fn of(target: &Target) -> Vec<Self> {
        let usual: &[Self] = match target.task {
            Task::Binary => &[Self::LogLoss, Self::Accuracy, Self::RocAuc],
            Task::Multiclass => &[Self::LogLoss, Self::Accuracy],
            Task::Regression => &[Self::Rmse, Self::Mae, Self::R2],
        };
        target.link.map(Self::Deviance).into_iter().chain(usual.iter().copied()).collect()
    }

    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::LogLoss => "log_loss",
            Self::Accuracy => "accuracy",
            Self::RocAuc => "roc_auc",
            Self::Deviance(link) => match link.power {
                1.0 => "poisson_deviance",
                2.0 => "gamma_deviance",
                _ => "tweedie_deviance",
            },
            Self::Rmse => "rmse",
            Self::Mae => "mae",
            Self::R2 => "r2",
        }
    }

    /// Scores `responses`. `None` where the metric is undefined, as the AUC of one class is.
    pub fn score(
        self,
        target: &Target,
        truth: &Truth,
        responses: &[f64],
        context: &Context<'_>,
    ) -> Result<Option<f64>> {
        let sum = |of: &(dyn Fn(usize) -> f64 + Sync)| -> Result<f64> {
            let rows = Rows::Span(0..truth.targets.len());
            let parts = context.map(rows.chunks(ROWS_PER_TASK), |rows, _| {
                let mut sum = OrderFreeSum::default();
                rows.iter().for_each(|row| sum.add(truth.weight(row) * of(row)));
                sum
            })?;
            let mut total = OrderFreeSum::default();
            parts.iter().for_each(|part| total.merge(part));
            Ok(total.value())
        };
        let weight = sum(&|_| 1.0)?;
        let mean = |of: &(dyn Fn(usize) -> f64 + Sync)| sum(of).map(|sum| sum / weight);
        let of_row = |row: usize| &responses[row * target.responses()..][..target.responses()];
        let own = |row: usize| truth.targets[row] as usize;
        let error = |row: usize| responses[row] - truth.targets[row];
        let score = match self {
            Self::LogLoss => mean(&|row| -ln(of_row(row)[own(row)]))?,
            Self::Accuracy => mean(&|row| f64::from(most_probable(of_row(row)) == own(row)))?,
            Self::RocAuc => roc_auc(truth, |row| of_row(row)[1], context)?,
            Self::Deviance(link) => mean(&|row| link.deviance(responses[row], truth.targets[row]))?,
            Self::Rmse => mean(&|row| error(row) * error(row))?.sqrt(),
            Self::Mae => mean(&|row| error(row).abs())?,
            Self::R2 => {
                let offset = |row: usize| truth.targets[row] - truth.targets[0];
                let centre = mean(&offset)?;
                let variance = mean(&|row| (offset(row) - centre) * (offset(row) - centre))?;
                1.0 - mean(&|row| error(row) * error(row))? / variance
            }
        };
        Ok(score.is_finite().then_some(score))
    }
}

/// The position of the greatest probability; the first of equals.
pub fn most_probable(probabilities: &[f64]) -> usize {
    let better = |best: usize, class: usize| {
        if probabilities[class] > probabilities[best] { class } else { best }
    };
    (1..probabilities.len()).fold(0, better)
}

fn roc_auc(truth: &Truth, score: impl Fn(usize) -> f64, context: &Context<'_>) -> Result<f64> {
    let mut ranked: Vec<(f64, usize)> =
        (0..truth.targets.len()).map(|row| (score(row), row)).collect();
    let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
    // Halved until the pieces are short, so that they sort in parallel and Ctrl-C is noticed.
    let mut pieces = vec![&mut ranked[..]];
    while pieces[0].len() > 4 * ROWS_PER_TASK {
        let halves = context.map(pieces, |piece, _| {
            piece.select_nth_unstable_by(piece.len() / 2, order);
            <[_; 2]>::from(piece.split_at_mut(piece.len() / 2))
        })?;
        pieces = halves.into_flattened();
    }
    context.for_each(pieces, |piece, _| piece.sort_unstable_by(order))?;
    let (mut area, mut negatives, mut positives) = (0.0, 0.0, 0.0);
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let mut weights = [0.0; 2];
        tied.iter().for_each(|&(_, row)| weights[truth.targets[row] as usize] += truth.weight(row));
        area += weights[1] * (negatives + weights[0] / 2.0);
        negatives += weights[0];
        positives += weights[1];
    }
    Ok(area / (negatives * positives))
}
