//! What all model families share: tasks, targets, losses, metrics, and the traits that they fill.

mod baseline;
mod direction;
mod explainer;
mod held_out;
mod hold_out;
mod learner;
mod log_link;
mod loss;
mod metric;
pub mod parameters;
mod stored;
mod target;
mod task;
mod truth;

pub use baseline::Baseline;
pub use direction::Direction;
pub use explainer::{Contributions, Explainer};
pub use held_out::HeldOut;
pub use hold_out::hold_out;
pub use learner::{Examples, Family, Fitted, Learner, Predictor, Training};
pub use log_link::LogLink;
pub use loss::{Loss, Peaks};
pub use metric::{Metric, most_probable};
pub use stored::{Stored, Tensor};
pub use target::Target;
pub use task::Task;
pub use truth::{Labelled, Truth};
