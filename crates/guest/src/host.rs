//! What the engine asks of the program that has the guests' libraries.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_device::Berth;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Contributions, Direction, Target, Task};
use tabmill_table::{Label, Role, Schema};

static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

/// Makes guests available in this process.
pub fn welcome(host: &'static dyn Host) {
    HOST.get_or_init(|| host);
}

pub(crate) fn host(guest: &str) -> Result<&'static dyn Host> {
    HOST.get().copied().ok_or_else(|| {
        let extra = if guest == "estimator" { "sklearn" } else { guest }.replace('_', "-");
        Error::parameter(format!(
            "{guest} is a guest, which runs only in the Python package. Run pip install 'tabmill[{extra}]', \
             and use the tabmill command that it installs"
        ))
    })
}

/// All that a guest is told besides the rows. Before the table is read it has no task and no columns.
#[derive(Clone, Default, Serialize)]
pub struct Job {
    pub(crate) guest: &'static str,
    pub(crate) settings: Settings,
    /// The device as the user asked for it.
    pub(crate) request: String,
    pub(crate) is_monotone: bool,
    pub(crate) is_weighted: bool,
    pub(crate) task: Option<Task>,
    pub(crate) classes: usize,
    pub(crate) labels: Vec<Label>,
    pub(crate) columns: Vec<Column>,
    /// Those of the table that are not among them.
    pub(crate) withheld: Vec<String>,
    pub(crate) rows: usize,
    pub(crate) seed: u64,
    pub(crate) threads: usize,
}

#[derive(Clone, Serialize)]
pub(crate) struct Column {
    name: String,
    /// None for numbers.
    levels: Option<Vec<String>>,
    is_date: bool,
    pub direction: Option<Direction>,
}

impl Job {
    pub(crate) fn new(guest: &'static str, schema: &Schema, target: &Target) -> Self {
        let columns = schema.features().map(|own| Column {
            name: own.name.clone(),
            levels: (own.role == Role::Categorical).then(|| own.levels.clone()),
            is_date: own.role == Role::Datetime,
            direction: None,
        });
        let task = Some(target.task);
        let classes = target.classes.len();
        let withheld =
            schema.columns.iter().filter(|own| !own.role.is_feature() || own.role == Role::Text);
        let withheld = withheld.map(|own| own.name.clone()).collect();
        let labels = target.classes.clone();
        Self {
            guest,
            task,
            classes,
            labels,
            columns: columns.collect(),
            withheld,
            ..Self::default()
        }
    }
}

/// Rows with their answers.
pub struct Batch {
    /// Column after column. A level is its position, and a gap is NaN.
    pub cells: Vec<f64>,
    /// A value, or the position of a class.
    pub targets: Vec<f64>,
    /// If there are any.
    pub weights: Option<Vec<f64>>,
}

/// One model of a guest.
#[derive(Serialize, Deserialize)]
pub struct Trained {
    /// All that [`Host::open`] needs.
    pub bytes: Vec<u8>,
    /// The rounds or epochs that it kept, if it has any.
    pub rounds: Option<usize>,
    /// As they were used.
    pub parameters: Settings,
    /// The name and the version of its library.
    pub library: String,
    /// Whether `bytes` has training rows in it.
    #[serde(default)]
    pub stores_rows: bool,
}

/// Is told the rounds that are done and their limit, and says whether that is enough.
pub type Pulse<'a> = &'a dyn Fn(usize, usize) -> bool;

/// The program that has the guests' libraries.
pub trait Host: Sync {
    /// Where a job would run. It fails for anything that is known to be wrong with the job.
    fn place(&self, job: &Job) -> Result<Berth>;

    /// Trains one model, which may choose its rounds by the rows to `stop_on`.
    fn fit(
        &self,
        job: &Job,
        learned: Batch,
        stop_on: Option<Batch>,
        pulse: Pulse<'_>,
    ) -> Result<Trained>;

    /// Reads a model. For an estimator that runs the code in it.
    fn open(&self, job: &Job, bytes: &[u8]) -> Result<Box<dyn Opened>>;
}

/// One model, ready to be run. Cells are as in a [`Batch`].
pub trait Opened: Send + Sync {
    /// The raw scores, row after row.
    fn predict(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>>;

    /// How much it makes of each column of some training rows, in any unit.
    fn importance(&self, cells: Vec<f64>, request: &str, threads: usize) -> Result<Vec<f64>>;

    /// Each column's part in the raw scores.
    fn contributions(&self, cells: Vec<f64>, threads: usize) -> Result<Contributions>;
}
