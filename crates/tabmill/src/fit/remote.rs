//! A fit whose trials and folds run on other machines, each of which has the whole table.

use tabmill_auto::{Executor, RemoteTask};
use tabmill_base::clock::Stopwatch;
use tabmill_base::wire::{decode, encode as serialize};
use tabmill_base::{Context, Observer, Result, Shard, catch_panic};
use tabmill_learn::Stored;

use super::dataset::Dataset;
use super::{Cluster, Trainer, encode, load, split, structure, train};
use crate::{Input, Model};

#[doc(hidden)]
impl Trainer {
    /// [`Self::fit`] with an `executor`, whose workers are to call [`Self::run_task`].
    pub fn fit_with_executor(
        &self,
        source: Input<'_>,
        valid: &[Input<'_>],
        executor: &dyn Executor,
        observer: &dyn Observer,
    ) -> Result<Model> {
        let cluster = Cluster { executor: Some(executor), ..Cluster::default() };
        catch_panic(|| self.run(source, valid, &cluster, observer))
    }

    /// Repeats the stages of the fit before training, and then runs one `task`, given the results of
    /// its `dependencies`.
    pub fn run_task(
        &self,
        source: Input<'_>,
        valid: &[Input<'_>],
        task: &[u8],
        dependencies: &[Vec<u8>],
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        let task: RemoteTask = decode(task)?;
        let folds: Vec<Stored> =
            dependencies.iter().map(|bytes| decode(bytes)).collect::<Result<_>>()?;
        catch_panic(|| {
            let context = &Context::new(self.spec.options.threads, observer)?;
            let storage = &self.spec.storage()?;
            let table = load::train_table(&self.spec, source, valid, storage, context)?;
            let spec = &self.spec.for_table(&table, None)?;
            let labels = encode::labels(spec, &table, &Shard::default())?;
            let train_set = encode::train_set(spec, &table, &labels, &Shard::default(), context)?;
            let eval_tables = load::eval_tables(spec, &train_set, valid, storage, context)?;
            let data = Dataset::new(spec, &train_set, &eval_tables, storage)?;
            let split =
                split::split(spec, &data, structure::orders_by_sub_model(spec, &data), context)?;
            let plan = train::plan(spec, &data, &split, Stopwatch::start(), None);
            let valid = split.eval_data();
            Ok(serialize(&task.run(plan, split.input(&valid), &split.splits, &folds, context)?))
        })
    }
}
