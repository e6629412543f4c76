//! What all model families share.
//!
//! A [`Family`] makes a [`Learner`], which trains on a [`Training`] and returns a [`Predictor`] of
//! raw scores. The [`Target`] describes what is predicted and turns raw scores into probabilities
//! or values, and [`Truth`] holds each row's target and weight. An [`Objective`] declares a loss,
//! [`Loss`] computes its derivatives, and a [`Metric`] scores predictions.

mod explainer;
mod family;
mod fit_input;
mod fold_task;
mod labels;
mod learner;
mod loss;
mod metric;
mod monotone;
mod objective;
pub mod parameters;
mod posterior;
mod predictor;
mod ranking;
mod stored;
mod survival;
mod target;
mod terms;
mod validation;
mod wrappers;

pub use explainer::{Contributions, Explainer, Rules, Trees, Turn};
pub use family::{
    Capabilities, Cost, Distribution, Effort, Family, FeatureInput, Losses, Preset, SearchHints,
    SearchSpace, Shape, Signature, Stopping, WarmStart,
};
pub use fit_input::{Checkpoint, Examples, Training};
pub use fold_task::Division;
pub use labels::{Baseline, Labelled, Truth, UnseenClasses, Uses, read_weights, rounded_weight};
pub use learner::{Fitted, Learner};
pub use loss::{CustomLoss, Joint, Loss, Peaks, balancing_shift, weighted_quantile};
pub use monotone::Direction;
pub use objective::{LogLink, LossOptions, Metric, Objective, RankingMetric, Task};
pub use posterior::{Latent, Posterior, Spread, normal_reach};
pub use predictor::Predictor;
pub use stored::{Stored, Tensor};
pub use tabmill_onnx as onnx;
pub use target::{Decision, Target, expected_value, most_probable};
pub use terms::{Form, Points};
pub use validation::{HeldOut, ValidationPolicy, folds, full_folds, hold_out, others};
pub use wrappers::{Bounds, Clipped, PerTarget};
