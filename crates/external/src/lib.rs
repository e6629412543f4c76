//! External models: the learners of other libraries, as families.
//!
//! The engine links none of those libraries. A [`host`], which is the Python package, trains and
//! runs one model at a time, as a [`job`] describes. The [`learner`] gives it the rows of each
//! fold, and the [`model`] stores the bytes that the library saved.

mod family;
mod host;
mod job;
mod kind;
mod learner;
mod model;

pub use family::{ESTIMATOR, NAMED_FAMILIES, estimator, installed_pretrained};
pub use host::{Batch, Host, LoadedModel, ProgressCallback, TrainedModel, register_host};
pub use job::Job;
pub use model::has_pickle;
