//! From options and a table to a model. [`Trainer::run`] has the stages, each in a module here.

mod candidates;
mod cautious;
mod checkpoint;
pub(crate) mod classes;
mod dataset;
mod distill;
mod encode;
mod finalize;
mod leaderboard;
mod load;
pub(crate) mod monotone;
mod names;
mod remote;
mod scheme;
mod selection;
mod sharded;
mod spec;
mod split;
mod structure;
mod support;
mod survival;
mod train;
mod warm_start;

use std::sync::Arc;

use tabmill_auto::Executor;
use tabmill_base::clock::Stopwatch;
use tabmill_base::{Context, Error, Observer, Result, Shard, Silent, catch_panic};
use tabmill_learn::{Checkpoint, CustomLoss, CustomMetric, SharedMetric};

use self::checkpoint::SnapshotFile;
use self::dataset::Dataset;
pub use self::distill::DistillOptions;
pub use self::sharded::ShardInput;
use self::spec::FitSpec;
use crate::{FitOptions, Input, Model};

/// Trains a model on a table. [`Trainer`] adds validation tables, progress and interruption.
///
/// # Errors
/// If an option is wrong, the device is refused, or the table does not suit the job.
pub fn fit<'a>(input: impl Into<Input<'a>>, options: &FitOptions) -> Result<Model> {
    Trainer::new(options)?.fit(input.into(), &[], &Silent)
}

/// Options that have been checked, ready to train.
pub struct Trainer {
    spec: FitSpec,
}

/// This process's part in a fit on a cluster. The default is a fit on one machine.
#[derive(Default)]
struct Cluster<'a> {
    /// Other machines to run trials on.
    executor: Option<&'a dyn Executor>,
    /// Where this process's rows are among those of all.
    shard: Shard,
    /// Where a shard keeps its progress.
    checkpoint: Option<&'a dyn Checkpoint>,
}

impl Trainer {
    /// The one fit, which every front end and every kind of model goes through.
    fn run(
        &self,
        source: Input<'_>,
        valid: &[Input<'_>],
        cluster: &Cluster<'_>,
        observer: &dyn Observer,
    ) -> Result<Model> {
        let stopwatch = Stopwatch::start();
        let context = &Context::new(self.spec.options.threads, observer)?;
        let storage = &self.spec.storage()?;
        let snapshot = SnapshotFile::open(&self.spec.options)?;

        let table = load::train_table(&self.spec, source, valid, storage, context)?;
        let spec =
            &self.spec.for_table(&table, snapshot.as_ref().and_then(SnapshotFile::origin))?;
        let labels = encode::labels(spec, &table, &cluster.shard)?;
        let (spec, selection) =
            selection::select(spec, &table, &labels, !valid.is_empty(), context)?;
        let spec = &*spec;
        let train_set = encode::train_set(spec, &table, &labels, &cluster.shard, context)?;
        let eval_tables = load::eval_tables(spec, &train_set, valid, storage, context)?;
        let mut data = Dataset::new(spec, &train_set, &eval_tables, storage)?;
        data.notes.extend(selection.note.clone());

        let snapshot = snapshot.map(|file| file.for_job(spec, &mut data, context)).transpose()?;
        let checkpoint = snapshot.as_ref().map(|snapshot| snapshot as _).or(cluster.checkpoint);

        let mut split =
            split::split(spec, &data, structure::orders_by_sub_model(spec, &data), context)?;
        let structure = structure::find(spec, &data, &mut split, context)
            .map_err(|error| source.add_context(error))?;
        selection.restrict(&mut split);
        let plan = train::plan(spec, &data, &split, stopwatch, cluster.executor);
        let trained = train::train(spec, plan, &split, structure, checkpoint, context)?;
        let model = finalize::finalize(spec, plan, &data, trained, context)?;
        let rows = (&table.loaded, train_set.features.rows());
        distill::within_latency(model, rows, &spec.options, context)
    }

    /// Checks all that can be checked before any data is read.
    ///
    /// # Errors
    /// If an option is wrong or the device is refused.
    pub fn new(options: &FitOptions) -> Result<Self> {
        distill::check_latency(options)?;
        match &options.init_model {
            Some(path) => Self::from_model(options, Model::load(path)?),
            None => Ok(Self { spec: FitSpec::new(options)? }),
        }
    }

    /// [`Self::continuing`] for options that make sense only with what they inherit from `model`.
    #[doc(hidden)]
    pub fn from_model(options: &FitOptions, model: Model) -> Result<Self> {
        Self { spec: FitSpec::new(&warm_start::inherit_options(options, &model)?)? }
            .continuing(model)
    }

    /// Minimises `loss` in place of the task's default. The raw scores keep their usual meaning.
    ///
    /// # Errors
    /// If the options name a loss, or a task, family or snapshot that cannot take one.
    pub fn with_loss(mut self, loss: Arc<dyn CustomLoss>) -> Result<Self> {
        self.spec = self.spec.with_custom_loss(loss)?;
        Ok(self)
    }

    /// Follows `metric` in early stopping and in the choice of the ensemble. Whether higher is better
    /// is found by scoring right and shuffled predictions.
    ///
    /// # Errors
    /// If the options ask for snapshots.
    pub fn with_metric(mut self, metric: Arc<dyn CustomMetric>) -> Result<Self> {
        if self.spec.options.checkpoint.is_some() {
            return Err(Error::parameter(
                "a snapshot cannot tell whether a metric function has changed. Leave checkpoint out",
            ));
        }
        self.spec.custom_metric = Some(SharedMetric(metric));
        Ok(self)
    }

    /// Lets [`Model::oof`] repeat the table's identifiers, and these `columns`.
    #[must_use]
    pub fn keeping(mut self, columns: Vec<String>) -> Self {
        self.spec.kept_columns = Some(columns);
        self
    }

    /// Adds rounds or epochs to `model`, whose columns, classes and loss then hold for the new table.
    /// So do its costs, threshold, positive class, constraints and read options, unless others are given.
    ///
    /// # Errors
    /// If it is not a booster or a Tsetlin machine. Whether the options suit it is checked by [`Self::fit`].
    pub fn continuing(mut self, model: Model) -> Result<Self> {
        self.spec.options = warm_start::inherit_options(&self.spec.options, &model)?;
        Ok(Self { spec: self.spec.with_init_model(model)? })
    }

    /// Uses only a sample of a table with over `max_rows`.
    pub(crate) fn with_max_rows(mut self, max_rows: usize) -> Self {
        self.spec.max_rows = Some(max_rows);
        self
    }

    /// Trains on `input`. Each of `valid` is scored after every round and never trained on; the last
    /// decides when to stop.
    ///
    /// # Errors
    /// If a table does not suit the job, or `observer` interrupts.
    pub fn fit(
        &self,
        input: Input<'_>,
        valid: &[Input<'_>],
        observer: &dyn Observer,
    ) -> Result<Model> {
        catch_panic(|| self.run(input, valid, &Cluster::default(), observer))
    }
}
