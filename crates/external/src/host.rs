//! The interface to the program that runs the external libraries.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_device::ExternalPlacement;
use tabmill_learn::Contributions;
use tabmill_learn::parameters::Settings;

use crate::job::Job;

static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

/// Makes external models available in this process.
pub fn register_host(host: &'static dyn Host) {
    HOST.get_or_init(|| host);
}

pub(crate) fn host(family: &str) -> Result<&'static dyn Host> {
    HOST.get().copied().ok_or_else(|| {
        let extra = if family == "estimator" { "sklearn" } else { family }.replace('_', "-");
        Error::parameter(format!(
            "{family} is an external model, which runs only in the Python package. Run pip install 'tabmill[{extra}]', \
             and use the tabmill command that it installs"
        ))
    })
}

/// Labelled rows, as the host receives them.
pub struct Batch {
    /// The feature values, column after column. A level is its index, and a missing value is NaN.
    pub cells: Vec<f64>,
    /// For each row, the target's value or the index of its class.
    pub targets: Vec<f64>,
    /// The sample weights, if there are any.
    pub weights: Option<Vec<f64>>,
}

/// One model that an external library has trained.
#[derive(Serialize, Deserialize)]
pub struct TrainedModel {
    /// The saved model, which is all that [`Host::open`] needs.
    pub bytes: Vec<u8>,
    /// The rounds or epochs that it kept, if it has any.
    pub rounds: Option<usize>,
    /// The parameters that were used, with defaults filled in.
    pub parameters: Settings,
    /// The name and the version of its library.
    pub library: String,
    /// Whether `bytes` contains training rows.
    #[serde(default)]
    pub stores_rows: bool,
}

/// Receives the number of finished rounds and their limit, and returns whether to stop.
pub type ProgressCallback<'a> = &'a dyn Fn(usize, usize) -> bool;

/// The program that runs the external libraries.
pub trait Host: Sync {
    /// Whether a pretrained `family` has its library and its weights on this machine.
    fn is_installed(&self, family: &str) -> Result<bool>;

    /// Chooses the device for a job. Fails if anything is already known to be wrong with the job.
    fn choose_device(&self, job: &Job) -> Result<ExternalPlacement>;

    /// Trains one model, which may stop early by its score on `eval_set`.
    fn fit(
        &self,
        job: &Job,
        train_set: Batch,
        eval_set: Option<Batch>,
        on_progress: ProgressCallback<'_>,
    ) -> Result<TrainedModel>;

    /// Loads a saved model. For a scikit-learn estimator this unpickles it, which can run code.
    fn open(&self, job: &Job, bytes: &[u8]) -> Result<Box<dyn LoadedModel>>;
}

/// One loaded model. Its methods take `cells` in the layout of [`Batch::cells`].
pub trait LoadedModel: Send + Sync {
    /// The raw scores, row after row.
    fn predict(&self, cells: Vec<f64>, device: &str, threads: usize) -> Result<Vec<f64>>;

    /// The importance of each feature on some training rows, in any unit.
    fn importance(&self, cells: Vec<f64>, device: &str, threads: usize) -> Result<Vec<f64>>;

    /// Each feature's contribution to the raw scores.
    fn contributions(&self, cells: Vec<f64>, threads: usize) -> Result<Contributions>;
}
