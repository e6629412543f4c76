//! Validation: which rows are held out, and a model's predictions on them.

mod policy;
mod split;
mod validation_score;

pub use policy::{LARGE_TABLE_ROWS, ValidationPolicy};
pub use split::{checked_kfold_split, complement_rows, holdout_split, kfold_split};
pub use validation_score::{ValidationScore, describe_folds};
