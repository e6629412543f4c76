//! The flags that several commands share.

pub mod config;
mod options;
mod values;

use std::path::{Path, PathBuf};

use clap::Args;
use tabmill::internal::ExternalModelPolicy;
use tabmill::{FitOptions, Model, PredictOptions, ReadOptions, Result};

pub use self::options::{OptionFlag, OptionFlags, OptionSet};

#[derive(Args)]
pub struct ReadFlag {
    #[command(flatten)]
    options: OptionFlags<ReadFlag>,
}

impl OptionSet for ReadFlag {
    fn flags() -> Vec<OptionFlag> {
        vec![OptionFlag::named("read")]
    }
}

impl ReadFlag {
    pub fn read_options(&self) -> Result<ReadOptions> {
        Ok(self.options.apply(FitOptions::default())?.read)
    }
}

#[derive(Args)]
pub struct TrustFlag {
    /// Open a model that holds a pickled estimator, which runs any code that is in it
    #[arg(long)]
    pub trust: bool,
}

impl TrustFlag {
    pub fn load(&self, path: &Path) -> Result<Model> {
        Model::load_with(path, ExternalModelPolicy::from_trust(self.trust))
    }
}

#[derive(Args)]
pub struct ScoringFlags {
    /// A file saved by fit
    pub model: PathBuf,
    /// A file in any format that fit takes, or - for standard input
    pub table: PathBuf,
    /// Refuse a level or class that training did not have, and a number far outside its range in
    /// training
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    read: ReadFlag,
    /// A budget such as 200MB, which makes the batches of rows smaller [default: none]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// As for fit [default: TABMILL_DEVICE, or cpu]
    #[arg(long)]
    device: Option<String>,
    /// How many threads to use [default: TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    pub trust: TrustFlag,
}

impl ScoringFlags {
    pub fn model(&self) -> Result<Model> {
        self.trust.load(&self.model)?.to_device_or_default(self.device.as_deref())
    }

    pub fn options(&self) -> Result<PredictOptions> {
        let mut options = PredictOptions::default();
        options.strict = self.strict;
        options.threads = self.threads;
        options.read = self.read.read_options()?;
        options.memory.clone_from(&self.memory);
        Ok(options)
    }
}

/// What `evaluate` and `report` can ask about a labelled table.
#[derive(Args)]
pub struct EvaluationFlags {
    /// The probability threshold for predicting the positive class [default: the model's]
    #[arg(long, value_name = "P")]
    threshold: Option<f64>,
    #[command(flatten)]
    cost: OptionFlags<EvaluationFlags>,
    /// Also score each value of a column, or each of ten ranges of its numbers or dates
    #[arg(long, value_name = "COL")]
    by: Option<String>,
    /// A second model of the same target, to test whether the two differ
    #[arg(long, value_name = "MODEL")]
    pub compare: Option<PathBuf>,
}

impl OptionSet for EvaluationFlags {
    fn flags() -> Vec<OptionFlag> {
        vec![OptionFlag::named("cost")]
    }
}

impl EvaluationFlags {
    pub fn apply(&self, mut options: PredictOptions) -> Result<PredictOptions> {
        options.threshold = self.threshold;
        options.cost = self.cost.apply(FitOptions::default())?.cost;
        options.by.clone_from(&self.by);
        Ok(options)
    }

    pub fn other_model(&self, trust: &TrustFlag) -> Result<Option<Model>> {
        self.compare.as_deref().map(|path| trust.load(path)).transpose()
    }
}
