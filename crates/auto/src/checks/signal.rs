//! Whether a model does better than a constant.

use serde::{Deserialize, Serialize};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{Examples, HeldOut, Metric, Training, folds};

use crate::selection::{loss, rows_of};

const BLOCKS: usize = 50;
const FEWEST_BLOCKS: usize = 5;
const RESAMPLES: usize = 1000;
/// Predictions that are drawn this near the constant gain by any association, and lose little by their noise.
const SHRINKAGE: f64 = 0.1;
/// In standard errors. Folds share their training rows, so chance passes 2 too often.
const CLEAR_ASSOCIATION: f64 = 3.0;

/// The share of a constant prediction's loss that a model does away with, on held-out rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signal {
    /// The loss.
    pub metric: String,
    /// 0 is no better than the constant, and 1 is perfect.
    pub skill: f64,
    /// The lower end of a 95% bootstrap interval.
    pub lower: f64,
    /// Its upper end.
    pub upper: f64,
    /// Whether the predictions clearly go with the target, even if they overshoot too much to gain for sure.
    #[serde(skip)]
    is_associated: bool,
}

impl Signal {
    /// Resamples blocks of rows, which keep groups whole. None if there are too few, or no loss to reduce.
    #[doc(hidden)]
    pub fn measure(
        training: Training<'_>,
        held: &HeldOut,
        context: &Context<'_>,
    ) -> Result<Option<Self>> {
        // The best for these rows, which may be later ones than those of training.
        let examples = Examples { truth: &held.truth, ..training.examples };
        let target = training.target;
        let constant = Training { examples, ..training }.constant_scores();
        let metric = Metric::of(target)[0];
        let mut blocks = Vec::new();
        let power = if metric == Metric::Rmse { 2 } else { 1 };
        for rows in
            folds(target, &held.truth, BLOCKS, training.seed).iter().filter(|own| !own.is_empty())
        {
            let truth = held.truth.select(rows);
            let weight: f64 = (0..rows.len()).map(|row| truth.weight(row)).sum();
            let total = |scores| {
                loss(metric, target, &truth, scores, context)
                    .map(|own| weight * (own + f64::from(metric.rises())).powi(power))
            };
            let scores = rows_of(&held.scores, constant.len(), rows);
            let centred = scores.iter().zip(constant.iter().cycle());
            let shrunken =
                centred.map(|(score, centre)| centre + SHRINKAGE * (score - centre)).collect();
            let losses = [total(scores)?, total(constant.repeat(rows.len()))?, total(shrunken)?];
            blocks.extend(losses.iter().all(|loss| loss.is_finite()).then_some(losses));
        }
        let skill = |block: &dyn Fn(usize) -> usize| {
            let [own, constant] = [0, 1]
                .map(|side| (0..blocks.len()).map(|place| blocks[block(place)][side]).sum::<f64>());
            1.0 - if power == 2 { (own / constant).sqrt() } else { own / constant }
        };
        let gains: Vec<f64> =
            blocks.iter().map(|[_, constant, shrunken]| constant - shrunken).collect();
        let count = gains.len() as f64;
        let mean_gain = gains.iter().sum::<f64>() / count;
        let variance =
            gains.iter().map(|gain| (gain - mean_gain).powi(2)).sum::<f64>() / (count - 1.0);
        let draws = Stream::new(training.seed, Purpose::Bootstrap);
        let resampled = (0..RESAMPLES as u64)
            .map(|own| skill(&|place| draws.branch(own).below(place as u64, blocks.len())));
        let mut all: Vec<f64> = resampled.filter(|own| own.is_finite()).collect();
        all.sort_unstable_by(f64::total_cmp);
        Ok((blocks.len() >= FEWEST_BLOCKS && all.len() > RESAMPLES / 2).then(|| Self {
            metric: metric.to_string(),
            skill: skill(&|place| place),
            lower: all[all.len() / 40],
            upper: all[all.len() - 1 - all.len() / 40],
            is_associated: mean_gain > CLEAR_ASSOCIATION * (variance / count).sqrt(),
        }))
    }

    /// Whether the whole interval is better than the constant.
    pub fn is_found(&self) -> bool {
        self.lower > 0.0
    }

    /// The finding if it is not, unless the model gains and its predictions clearly go with the target.
    #[doc(hidden)]
    pub fn note(&self) -> Option<Note> {
        let message = format!(
            "the model shows no skill: {self}. Add rows, or columns that bear on the target"
        );
        let has_skill = self.is_found() || (self.skill > 0.0 && self.is_associated);
        (!has_skill).then(|| Note::new("no_signal", message))
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [skill, lower, upper] = [self.skill, self.lower, self.upper].map(|own| 100.0 * own);
        write!(
            formatter,
            "in {} it gains {skill:.1}% on a constant prediction, with a 95% interval from {lower:.1}% to {upper:.1}%",
            self.metric
        )
    }
}
