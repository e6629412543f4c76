//! Validation: which rows are held out, and a model's predictions on them.

mod policy;
mod split;
mod validation_score;

pub use policy::ValidationPolicy;
pub use split::{folds, full_folds, hold_out, others};
pub use validation_score::HeldOut;
