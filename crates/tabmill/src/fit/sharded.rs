//! A fit on a table whose rows are on several machines. Each runs the whole fit on its own rows.

use std::sync::Arc;

use tabmill_base::text::grouped;
use tabmill_base::wire::{decode, encode};
use tabmill_base::{Communicator, Error, Observer, PartitionSize, Result, Shard, catch_panic};
use tabmill_learn::{Checkpoint, Objective, Stored};
use tabmill_table::Table;
use tabmill_trees::MAX_SHARDED_ROWS;

use super::{Cluster, Trainer};
use crate::{Input, Model};

/// One worker's part in a sharded fit.
pub struct ShardInput<'a> {
    /// One or more partitions of the table, with their numbers in ascending order.
    pub partitions: &'a [(usize, &'a Table<'a>)],
    /// Connects all workers.
    pub communicator: Arc<dyn Communicator>,
    /// The progress of an earlier attempt, which is replayed. All workers must have the same.
    pub saved: Option<&'a [u8]>,
    /// Is called with the progress so far, now and then.
    pub save: &'a (dyn Fn(Vec<u8>) -> Result<()> + Sync),
}

struct ShardCheckpoint<'a> {
    saved: Option<Stored>,
    input: &'a ShardInput<'a>,
}

impl Checkpoint for ShardCheckpoint<'_> {
    fn saved(&self) -> Option<&Stored> {
        self.saved.as_ref()
    }

    fn save(&self, state: &Stored) -> Result<()> {
        (self.input.save)(encode(state))
    }
}

#[doc(hidden)]
impl Trainer {
    /// Fails if the options ask for more than sharded training can do.
    pub fn check_shardable(&self) -> Result<()> {
        let spec = &self.spec;
        let needs_all_rows = "needs the rows of several shards at once";
        let unsupported = [
            ("cv", spec.options.cv.is_some()),
            ("checkpoint", spec.options.checkpoint.is_some()),
            ("max_features", spec.options.max_features.is_some()),
            ("max_latency", spec.options.max_latency.is_some()),
            ("init_model", spec.init_model.is_some()),
        ];
        let problem = match &spec.task.loss {
            Some(Objective::Custom) => {
                "a loss function may need the rows of several shards at once. Name a loss"
                    .to_owned()
            }
            Some(loss) if !loss.is_shardable() => {
                format!("the loss {} {needs_all_rows}. Choose another", loss.name())
            }
            None if spec.task.columns.event.is_some() => {
                format!("the loss cox {needs_all_rows}. Choose aft")
            }
            _ if !spec.family().capabilities().sharding || !spec.candidates.trains_once => {
                "sharded training fits one booster and runs no search. Leave out other families, \
                 effort, time_limit, order_by and embed"
                    .to_owned()
            }
            _ => match unsupported.into_iter().find(|(_, is_given)| *is_given) {
                Some((name, _)) => format!("sharded training cannot take {name}. Leave it out"),
                None => return Ok(()),
            },
        };
        Err(Error::parameter(format!("{problem}, or train with sharded=False")))
    }

    /// Every worker gets the model that [`Self::fit`] gives for all rows. Each has all of `valid`.
    pub fn fit_shard(
        &self,
        input: &ShardInput<'_>,
        valid: &[Input<'_>],
        observer: &dyn Observer,
    ) -> Result<Model> {
        self.check_shardable()?;
        catch_panic(|| {
            let sizes = input
                .partitions
                .iter()
                .map(|&(index, table)| PartitionSize { index, rows: table.rows() })
                .collect();
            let shard = Shard::new(input.communicator.clone(), sizes);
            let partitions: Vec<_> = input.partitions.iter().map(|(_, table)| *table).collect();
            let table = Table::stacked(&partitions)?;
            if shard.total(0) > MAX_SHARDED_ROWS {
                return Err(Error::data(format!(
                    "the table has over {} rows, which is the limit. Give a sample of it",
                    grouped(MAX_SHARDED_ROWS)
                )));
            }
            let checkpoint = ShardCheckpoint { saved: input.saved.map(decode).transpose()?, input };
            let cluster = Cluster { executor: None, shard, checkpoint: Some(&checkpoint) };
            self.run(Input::Table(&table), valid, &cluster, observer)
        })
    }
}
