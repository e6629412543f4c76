//! A model as its library states it, in the terms that all three readers share.

use std::fmt::Display;

use tabmill_base::{Error, Note};
use tabmill_learn::{Objective, TweedieLoss};
use tabmill_table::Label;
use tabmill_trees::import::SourceNode;

/// A file may state a count that nothing else in it backs, so memory is not reserved for more.
pub const MAX_OUTPUTS: usize = 1 << 16;

pub struct Source {
    pub library: &'static str,
    pub features: Vec<Feature>,
    /// The objective as the library calls it.
    pub objective: String,
    pub prediction: Prediction,
    /// The class of each output, or the two of one output. Empty if the file has no labels.
    pub classes: Vec<Label>,
    /// The probability from which the second class is predicted, if it is not a half.
    pub threshold: Option<f64>,
    /// The starting score of each output.
    pub base_scores: Vec<f64>,
    /// The trees of a round take the outputs in turn. Their sets hold codes, not positions.
    pub rounds: Vec<Vec<Vec<SourceNode>>>,
    /// Whether a score is the mean over the rounds, and not their sum.
    pub is_average: bool,
    pub notes: Vec<Note>,
}

#[derive(Clone, Default)]
pub struct Feature {
    /// Empty if the library was given no names.
    pub name: String,
    pub is_categorical: bool,
    /// What the codes 0, 1 and so on stand for. A numeric feature has them if it was ordered.
    pub categories: Categories,
}

#[derive(Clone)]
pub enum Categories {
    /// The file has no labels. A categorical feature has these codes, and those in its splits.
    Codes(Vec<u32>),
    Labels(Vec<Label>),
    /// The file has labels that cannot be trusted, for this reason.
    Unreadable(&'static str),
}

impl Default for Categories {
    fn default() -> Self {
        Self::Codes(Vec::new())
    }
}

/// What the library makes of the raw scores.
pub enum Prediction {
    /// The value of each output, by the link of this loss.
    Values(Objective),
    /// The exponential of a survival model's score, which is described by these words.
    Survival(&'static str),
    /// A score that orders the rows of a query.
    Ranks(Objective),
    /// For each output, the logistic function of its score times this factor.
    Logistic(f64),
    /// The same, where each output is one class against all others.
    OneVsAll(f64),
    Softmax,
    /// Something that no loss of tabmill does.
    Unsupported,
}

impl Prediction {
    /// The exponential of the score, from a Poisson, gamma or Tweedie deviance.
    pub fn log_link(power: f64) -> Self {
        Self::Values(Objective::Tweedie(TweedieLoss { power, has_exposure: false }))
    }

    /// The score itself, from a loss with this parameter if the file states it.
    pub fn with_parameter(value: Option<f64>, loss: fn(f64) -> Objective) -> Self {
        Self::Values(value.map(loss).filter(Objective::is_valid).unwrap_or(Objective::Custom))
    }

    pub fn quantile(level: Option<f64>) -> Self {
        Self::with_parameter(level, |level| Objective::Quantile { levels: vec![level] })
    }

    pub fn huber(delta: Option<f64>) -> Self {
        Self::with_parameter(delta, |delta| Objective::Huber { delta })
    }
}

impl Source {
    /// A sum of `rounds` with no labels and no notes.
    pub fn new(
        library: &'static str,
        features: Vec<Feature>,
        (objective, prediction): (String, Prediction),
        base_scores: Vec<f64>,
        rounds: Vec<Vec<Vec<SourceNode>>>,
    ) -> Self {
        Self {
            library,
            features,
            objective,
            prediction,
            classes: Vec::new(),
            threshold: None,
            base_scores,
            rounds,
            is_average: false,
            notes: Vec::new(),
        }
    }

    /// Multiplies all raw scores.
    pub fn scale(&mut self, factor: f64) {
        self.base_scores.iter_mut().for_each(|score| *score *= factor);
        self.rounds.iter_mut().flatten().for_each(|tree| scale_tree(tree, factor));
    }
}

pub fn scale_tree(nodes: &mut [SourceNode], factor: f64) {
    for node in nodes {
        if let SourceNode::Leaf { value, .. } = node {
            *value *= factor;
        }
    }
}

/// The greatest double that is at most `bound` once it is rounded to single precision.
pub fn last_double_up_to(bound: f32) -> f64 {
    if bound == f32::INFINITY {
        return f64::INFINITY;
    }
    // Rounding treats an infinity as the next power of two.
    let limit = f64::from(f32::MAX) + f64::from(f32::MAX - f32::MAX.next_down());
    let [low, high] = [bound, bound.next_up()].map(|end| f64::from(end).clamp(-limit, limit));
    let middle = low.midpoint(high);
    if middle as f32 <= bound { middle } else { middle.next_down() }
}

pub fn damaged(cause: impl Display) -> Error {
    Error::model_file(format!("{cause}, so the file is damaged. Save the model again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_threshold_divides_doubles_as_single_precision_does() {
        let ends = [f32::NEG_INFINITY, f32::MIN, f32::MAX, -0.0, 0.0, f32::MIN_POSITIVE, -1e-45];
        let plain = [0.1, 1.0, 1.0_f32.next_up(), 1.0_f32.next_down(), -3.7, 16_777_216.0];
        for bound in ends.into_iter().chain(plain) {
            let last = last_double_up_to(bound);
            assert!(last as f32 <= bound && last.next_up() as f32 > bound, "{bound}");
        }
    }
}
