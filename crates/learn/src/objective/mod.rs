//! The declarations of tasks, losses and metrics: what a user can ask a model to optimise.
//!
//! Nothing here sees a row. `crate::loss` computes derivatives, and `crate::metric` scores.

mod loss;
mod metric;
mod task;
mod tweedie;

pub(crate) use loss::Link;
pub use loss::{LossOptions, Objective};
pub use metric::{Metric, RankingMetric};
pub use task::Task;
pub use tweedie::TweedieLoss;
