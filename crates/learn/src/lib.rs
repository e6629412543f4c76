//! What all model families share: tasks, targets, losses, metrics, and the traits that they fill.

mod baseline;
mod clipped;
mod decision;
mod direction;
mod division;
mod explainer;
mod groups;
mod held_out;
mod hold_out;
mod labelled;
mod learner;
mod log_link;
mod loss;
mod metric;
mod objective;
pub mod parameters;
mod per_target;
mod posterior;
mod quantile;
mod ranking;
mod readable;
mod response;
mod stored;
mod survival;
mod target;
mod task;
mod truth;
mod weights;

pub use baseline::Baseline;
pub use clipped::{Bounds, Clipped};
pub use decision::Decision;
pub use direction::Direction;
pub use division::Division;
pub use explainer::{Contributions, Explainer, Rules, Trees, Turn};
pub use held_out::HeldOut;
pub use hold_out::{folds, full_folds, hold_out, others, parts_to_score};
pub use labelled::{Labelled, UnseenClasses, Uses, read_weights};
pub use learner::{
    Checkpoint, Examples, Family, Fitted, Guest, Learner, Manner, Predictor, Training,
};
pub use log_link::{LogLink, balancing_shift};
pub use loss::{CustomLoss, Joint, Loss, Peaks};
pub use metric::Metric;
pub use objective::Objective;
pub use per_target::PerTarget;
pub use posterior::{Latent, Posterior, Spread, normal_reach};
pub use quantile::weighted_quantile;
pub use ranking::Ranked;
pub use readable::{Form, Points};
pub use response::{expected_value, most_probable};
pub use stored::{Stored, Tensor};
pub use tabmill_onnx as onnx;
pub use target::Target;
pub use task::Task;
pub use truth::Truth;
pub use weights::rounded_weight;
