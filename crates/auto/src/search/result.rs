//! What a search returns.

use tabmill_base::Note;
use tabmill_device::Placement;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Predictor, Target, ValidationScore};

use crate::Conformal;

/// The model of a search, and how it was made.
pub struct SearchResult {
    /// The family's name in the model file.
    pub family: &'static str,
    /// The model.
    pub predictor: Box<dyn Predictor>,
    /// The target, with the loss that gives the predictor's raw scores their meaning.
    pub target: Target,
    /// The rows that were trained or scored on; fewer than all if a time limit allowed only a sample.
    pub rows: usize,
    /// The model's out-of-sample scores, if any rows were scored.
    pub validation: Option<ValidationScore>,
    /// The parameters of the ensemble, or of the single learner.
    pub parameters: Settings,
    /// By name, the metric after each round.
    pub history: Vec<(String, Vec<Option<f64>>)>,
    /// The trials that the model was chosen from, best first; none for a single learner.
    pub trials: Vec<TrialSummary>,
    /// For adaptive intervals in regression.
    pub residual_model: Option<ResidualModel>,
    /// Where each family ran.
    pub placements: Vec<Placement>,
    /// Findings.
    pub notes: Vec<Note>,
}

/// A trial that was trained on all splits, for the leaderboard.
pub struct TrialSummary {
    /// Its family's name, with a number from the second on.
    pub name: String,
    /// That family's name in the model file.
    pub family: &'static str,
    /// Its weight in the model.
    pub weight: f64,
    /// Its raw scores of the validation rows.
    pub scores: Vec<f64>,
    /// How those rows were scored, to complete "scored on ...".
    pub scored_on: String,
    /// The parameters that it used.
    pub parameters: Settings,
    /// The seconds that training took.
    pub fit_time: f64,
    /// The seconds that predicting a thousand rows takes.
    pub predict_time: f64,
}

/// A model of how large the error of each row is likely to be.
pub struct ResidualModel {
    /// Predicts the logarithm of that size.
    pub predictor: Box<dyn Predictor>,
    /// The validation errors, divided by their predicted sizes.
    pub conformal: Conformal,
}
