//! Tests whether a model predicts held-out rows better than a constant does.

use serde::{Deserialize, Serialize};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{FitInput, LabelledData, Metric, ValidationScore, kfold_split};

use crate::ensemble::selection::{loss, select_rows};

const BLOCKS: usize = 50;
const MIN_BLOCKS: usize = 5;
const RESAMPLES: usize = 1000;
/// The association test shrinks predictions towards the constant by this factor. Shrunken
/// predictions gain from any real association, and lose little from their noise.
const SHRINKAGE: f64 = 0.1;
/// The association test's threshold, in standard errors. Folds share their training rows, so noise
/// would exceed the usual 2 too often.
const ASSOCIATION_Z_SCORE: f64 = 3.0;

/// The fraction of a constant prediction's loss that a model removes, on held-out rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signal {
    /// The name of the loss.
    pub metric: String,
    /// 0 is no better than the constant, and 1 is perfect.
    pub skill: f64,
    /// The lower end of a 95% bootstrap interval.
    pub lower: f64,
    /// The upper end of that interval.
    pub upper: f64,
    /// Whether the predictions are clearly associated with the target, even if they are too
    /// overconfident to give a significant gain.
    #[serde(skip)]
    is_associated: bool,
}

/// The total loss on one block of rows.
struct BlockLosses {
    model: f64,
    constant: f64,
    /// The loss of the model's predictions after shrinking them towards the constant.
    shrunken: f64,
}

impl Signal {
    /// Runs a block bootstrap whose blocks keep groups whole. Returns `None` if there are too few
    /// blocks, or no loss to reduce.
    #[doc(hidden)]
    pub fn measure(
        input: FitInput<'_>,
        validation: &ValidationScore,
        context: &Context<'_>,
    ) -> Result<Option<Self>> {
        // The constant is fitted on the held-out rows, which may be later than the training rows.
        let data = LabelledData { labels: &validation.labels, ..input.train };
        let target = input.target;
        let constant = FitInput { train: data, ..input }.constant_scores();
        let metric = Metric::defaults_for(target)[0];
        let mut blocks = Vec::new();
        let power = if metric == Metric::Rmse { 2 } else { 1 };
        for rows in kfold_split(target, &validation.labels, BLOCKS, input.seed)
            .iter()
            .filter(|rows| !rows.is_empty())
        {
            let labels = validation.labels.select(rows);
            let weight: f64 = (0..rows.len()).map(|row| labels.weight(row)).sum();
            let total = |scores| {
                loss(metric, target, &labels, scores, context)
                    .map(|loss| weight * (loss + f64::from(metric.greater_is_better())).powi(power))
            };
            let scores = select_rows(&validation.scores, constant.len(), rows);
            let centred = scores.iter().zip(constant.iter().cycle());
            let shrunken =
                centred.map(|(score, centre)| centre + SHRINKAGE * (score - centre)).collect();
            let block = BlockLosses {
                model: total(scores)?,
                constant: total(constant.repeat(rows.len()))?,
                shrunken: total(shrunken)?,
            };
            if [block.model, block.constant, block.shrunken].iter().all(|loss| loss.is_finite()) {
                blocks.push(block);
            }
        }
        // `pick` maps each draw to the block that it takes.
        let skill = |pick: &dyn Fn(usize) -> usize| {
            let drawn = || (0..blocks.len()).map(|draw| &blocks[pick(draw)]);
            let model_loss: f64 = drawn().map(|block| block.model).sum();
            let constant_loss: f64 = drawn().map(|block| block.constant).sum();
            let ratio = model_loss / constant_loss;
            1.0 - if power == 2 { ratio.sqrt() } else { ratio }
        };
        let gains: Vec<f64> = blocks.iter().map(|block| block.constant - block.shrunken).collect();
        let count = gains.len() as f64;
        let mean_gain = gains.iter().sum::<f64>() / count;
        let variance =
            gains.iter().map(|gain| (gain - mean_gain).powi(2)).sum::<f64>() / (count - 1.0);
        let stream = Stream::new(input.seed, Purpose::Bootstrap);
        let resampled = (0..RESAMPLES as u64).map(|resample| {
            skill(&|draw| stream.branch(resample).below(draw as u64, blocks.len()))
        });
        let mut skills: Vec<f64> = resampled.filter(|skill| skill.is_finite()).collect();
        skills.sort_unstable_by(f64::total_cmp);
        Ok((blocks.len() >= MIN_BLOCKS && skills.len() > RESAMPLES / 2).then(|| Self {
            metric: metric.to_string(),
            skill: skill(&|draw| draw),
            lower: skills[skills.len() / 40],
            upper: skills[skills.len() - 1 - skills.len() / 40],
            is_associated: mean_gain > ASSOCIATION_Z_SCORE * (variance / count).sqrt(),
        }))
    }

    /// Whether the whole interval is better than the constant.
    pub fn is_found(&self) -> bool {
        self.lower > 0.0
    }

    /// The `no_signal` note. There is none if the gain is significant, or if it is positive and the
    /// predictions are clearly associated with the target.
    #[doc(hidden)]
    pub fn note(&self) -> Option<Note> {
        let message = format!(
            "the model shows no skill: {self}. Add rows, or features that are related to the \
             target"
        );
        let has_skill = self.is_found() || (self.skill > 0.0 && self.is_associated);
        (!has_skill).then(|| Note::new("no_signal", message))
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let skill = 100.0 * self.skill;
        let lower = 100.0 * self.lower;
        let upper = 100.0 * self.upper;
        write!(
            formatter,
            "its {} is {:.1}% {} than that of a constant prediction. The gain has a 95% interval from {lower:.1}% to {upper:.1}%",
            self.metric,
            skill.abs(),
            if skill < 0.0 { "worse" } else { "better" }
        )
    }
}
