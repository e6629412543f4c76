//! Calibration of networks that were trained on unequal weights without early stopping.
//!
//! Such a network memorises the few heavy rows and gives the space between them to the light ones,
//! so it is overconfident and misses the prevalence. A shift alone would be decided by the few
//! held-out rows that it gets confidently wrong, so the scores are first shrunk, as in temperature
//! scaling.

use tabmill_base::math::ln;
use tabmill_base::{Context, Result};
use tabmill_learn::{Target, ValidationScore};

/// The factors that are tried are the multiples of one over this, up to 1.
const FACTOR_STEPS: usize = 20;

/// Maps a raw score to `factor * score + shift`.
pub struct Calibration {
    pub factor: f64,
    /// One for each output.
    shifts: Vec<f64>,
}

impl Calibration {
    /// Finds the factor with the lowest log loss on the held-out rows, and the shifts with which
    /// the mean probabilities of those rows are their class frequencies. `offsets` are the raw
    /// scores of the constant model, towards which the scores shrink.
    pub fn fit(
        validation: &ValidationScore,
        offsets: &[f64],
        target: &Target,
        context: &Context<'_>,
    ) -> Result<Self> {
        let mut best = Self { factor: 1.0, shifts: vec![0.0; offsets.len()] };
        let mut best_loss = f64::INFINITY;
        for step in 1..=FACTOR_STEPS {
            let factor = step as f64 / FACTOR_STEPS as f64;
            let shifts = offsets.iter().map(|offset| (1.0 - factor) * offset).collect();
            let mut candidate = Self { factor, shifts };
            let mut scaled = validation.clone();
            candidate.apply(&mut scaled.scores);
            let corrections = scaled.match_prevalence(target, context)?;
            for (shift, correction) in candidate.shifts.iter_mut().zip(corrections) {
                *shift += correction;
            }
            let loss = log_loss(&scaled, target, context)?;
            if loss < best_loss {
                best_loss = loss;
                best = candidate;
            }
        }
        Ok(best)
    }

    /// Calibrates raw scores, which are laid out row after row.
    pub fn apply(&self, scores: &mut [f64]) {
        for (score, shift) in scores.iter_mut().zip(self.shifts.iter().cycle()) {
            *score = self.factor * *score + shift;
        }
    }
}

/// The weighted sum of the rows' log losses.
fn log_loss(validation: &ValidationScore, target: &Target, context: &Context<'_>) -> Result<f64> {
    let labels = &validation.labels;
    let probabilities = validation.responses(target, context)?;
    let row_loss = |(row, probabilities): (usize, &[f64])| {
        let probability = probabilities[labels.targets[row] as usize];
        -labels.weight(row) * ln(probability.max(f64::MIN_POSITIVE))
    };
    Ok(probabilities.chunks(target.response_count()).enumerate().map(row_loss).sum())
}
