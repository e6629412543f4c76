//! The training and the ensembling of a fit, above any family.
//!
//! A [`search`] trains trials on the same [`splits`], each with its own generated [`features`], and
//! weighs them into an [`ensemble`]. From the validation scores of any model come its
//! [`calibration`] and the [`checks`].

mod calibration;
pub mod checks;
mod ensemble;
mod features;
mod sample;
mod search;
mod splits;

pub use calibration::conformal::{Conformal, error_scale_target};
pub use calibration::threshold;
pub use checks::diagnostics::Diagnostics;
pub use ensemble::{ENSEMBLE, load};
pub use features::embedding::{Embedder, Pretrained, embedder, register_embedder};
pub use features::{FeatureGeneration, WithFeatures};
pub use search::{
    Candidate, Executor, RemoteTask, ResidualModel, SearchConfig, SearchMode, SearchResult,
    TimeLimit, TrialSummary, predict_in_place, search, seconds_to_predict,
};
pub use splits::{SplitScheme, Splits, TrainTest, search_validation_policy};
