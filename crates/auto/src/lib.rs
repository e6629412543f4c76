//! The training and the ensembling of a fit, above any family.
//!
//! A [`search`] trains trials on the same [`splits`], each with its own generated [`features`], and
//! weighs them into an [`ensemble`]. From the validation scores of any model come its
//! [`calibration`] and the [`checks`].
//!
//! If the rows have a [`dependence`] on time or on an entity, or are series to [`forecast`], further
//! searches train [`sub_models`], and the model is [`routed`] among them.

mod calibration;
pub mod checks;
mod dependence;
mod ensemble;
mod features;
mod forecast;
mod routed;
mod sample;
mod search;
mod splits;
mod sub_models;
mod time;

pub use calibration::conformal::{Conformal, error_scale_target};
pub use calibration::threshold;
pub use checks::diagnostics::Diagnostics;
pub use checks::timeline::Timeline;
pub use dependence::{Dependence, TimeOrder, calendar_times};
pub use ensemble::{ENSEMBLE, load};
pub use features::embedding::{Embedder, Pretrained, embedder, register_embedder};
pub use features::{FeatureGeneration, WithFeatures, export_text};
pub use forecast::{Backtest, FutureRows, History, SeriesLayout, SeriesUpdate};
pub use routed::{ROUTED, RoutedEnsemble, RowKind};
pub use search::{
    Candidate, Executor, Quiet, RemoteTask, ResidualModel, SearchConfig, SearchMode, SearchResult,
    TimeLimit, TrialSummary, predict_in_place, search, seconds_to_predict,
};
pub use splits::{SplitScheme, Splits, TrainTest, groups_of, periods, search_validation_policy};
pub use sub_models::{SubModel, SubModelJob, SubModels};
pub use time::{TimeAxis, export_local_time};
