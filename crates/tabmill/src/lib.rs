//! Turns a table into an accurate model.
//!
//! ```
//! use tabmill::{Column, FitOptions, Label, Model, Table};
//!
//! let ages: Vec<f64> = (0..200).map(|row| f64::from(20 + row % 50)).collect();
//! let plans = (0..200).map(|row| ["basic", "plus", "max"][row % 3]);
//! let churn = ages.iter().map(|&age| age < 35.0).collect::<Vec<_>>();
//! let table = Table::new([
//!     Column::numbers("age", ages.as_slice()),
//!     Column::values("plan", plans),
//!     Column::numbers("churn", churn),
//! ])?;
//!
//! // The path of a file serves in place of the table.
//! let mut options = FitOptions::new("churn").set("boost.max_depth", 3);
//! options.effort = Some("fast".into());
//! let model = tabmill::fit(&table, &options)?;
//! let model = Model::from_bytes(&model.to_bytes()?)?;
//! assert_eq!(model.predict(&table)?.label(0), Some(&Label::Bool(true)));
//!
//! let mut probabilities = [0.0; 2];
//! model.predict_row(&[61.into(), "basic".into()], &mut probabilities)?;
//! assert!(probabilities[0] > 0.9);
//! # Ok::<(), tabmill::Error>(())
//! ```

mod checks;
mod data;
mod devices;
mod evaluate;
mod explain;
mod families;
mod fit;
mod import;
mod model;
mod options;
mod predict;
mod report;
mod sql;

pub use checks::drift::{ColumnDrift, Drift};
pub use checks::signal::{Check, check};
pub use data::describe::{Description, describe};
pub use data::input::Input;
pub use devices::{devices, measure_devices};
pub use evaluate::{Comparison, Difference, DoubleLift, Evaluation, Segment};
pub use explain::Explanation;
pub use explain::partial_dependence::Dependence;
pub use explain::permutation::{Permutation, Shuffled};
pub use explain::rules::{FiredRules, Votes};
pub use fit::{DistillOptions, Trainer, fit};
pub use import::{ImportOptions, import_model};
pub use model::export::ExportOptions;
pub use model::leaderboard::{Entry, Scores};
pub use model::{Model, RowDependence, Strength};
pub use options::{ClassWeight, Cv, FitOptions, PredictOptions, Split};
pub use predict::batches::PredictionBatches;
pub use predict::binning::{Binning, Bins};
pub use predict::forecast::Forecast;
pub use predict::posterior::Latent;
pub use predict::predictions::Predictions;
pub use predict::trees::Staged;
pub use serde_json;
pub use sql::SqlOptions;
pub use tabmill_auto::RowKind;
pub use tabmill_auto::checks::Signal;
pub use tabmill_base::{Error, ErrorKind, Note, Observer, Progress, Result, Silent};
pub use tabmill_device::{Crossover, Device, Placement};
pub use tabmill_learn::{
    CustomLoss, CustomMetric, Decile, Direction, MetricInput, Points, Spread, Task, Totals,
};
pub use tabmill_sql::Dialect;
pub use tabmill_table::read::ReadOptions;
pub use tabmill_table::{
    Clock, Column, ColumnSchema, Label, Number, Role, Schema, Summary, Table, Value,
};

/// What the command line and the Python package need besides. It may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use tabmill_auto::Executor;
    pub use tabmill_base::{Communicator, Context, catch_panic, clock, file, memory, text};
    pub use tabmill_device::{Policy, Producer, profile as gpu_profile, set_python_path};
    pub use tabmill_table::bins::Binned;
    pub use tabmill_table::read::{MAX_COLUMNS, table_of_batches};
    pub use tabmill_table::write::Format;
    pub use tabmill_table::{
        Coded, ColumnBuilder, Data, Origin, SparseMatrix, SparseRows, Storage, parse,
    };
    pub use tabmill_trees::{Answer, BinArray};

    /// How the Python package brings in other libraries.
    pub mod external {
        pub use tabmill_auto::{Embedder, Pretrained, register_embedder};
        pub use tabmill_device::ExternalPlacement;
        pub use tabmill_external::{
            Batch, Host, Job, LoadedModel, ProgressCallback, TrainedModel, register_host,
        };
        pub use tabmill_learn::Contributions;
    }

    pub use crate::evaluate::DEFAULT_RESAMPLES;
    pub use crate::families::{FAMILIES, nameable};
    pub use crate::fit::ShardInput;
    pub use crate::model::file::{ExternalModelPolicy, is_model_file};
    pub use crate::options::DEFAULT_EMBEDDING;
}
