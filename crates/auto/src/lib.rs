//! The automatic run, above any families.
//!
//! A [`search`] trains learners on the same [`splits`], each on a [`view`] of the features. The
//! [`selection`] weighs them into a [`blend`]. From the held-out scores of any model come its
//! [`threshold`], its [`conformal`] intervals and sets, its [`diagnostics`] and the [`checks`].

mod blend;
pub mod checks;
mod conformal;
mod diagnostics;
mod sample;
mod search;
mod selection;
mod splits;
pub mod threshold;
mod view;

pub use blend::{ENSEMBLE, load};
pub use conformal::{Conformal, error_scale_target};
pub use diagnostics::Diagnostics;
pub use search::{
    Candidate, Executor, RemoteTask, ResidualModel, SearchConfig, SearchMode, SearchResult,
    TimeLimit, TrialSummary, predict_in_place, search, seconds_to_predict,
};
pub use splits::{SplitScheme, Splits, TrainTest, search_validation_policy};
pub use view::WithFeatures;
pub use view::embedding::{Embedder, Pretrained, embedder, register_embedder};
