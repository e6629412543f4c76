//! Boosting on a table whose rows are on several machines. Each runs all of this on its own.

use std::sync::Arc;
use std::time::Instant;

use tabmill_auto::Arrangement;
use tabmill_base::text::grouped;
use tabmill_base::wire::{decode, encode};
use tabmill_base::{Context, Crew, Error, Observer, Result, Shard, catch_panic};
use tabmill_learn::{Checkpoint, Examples, Manner, Objective, Stored, Training};
use tabmill_table::census::Counted;
use tabmill_table::{Schema, Storage, Table};
use tabmill_trees::MOST_SHARDED_ROWS;

use super::Trainer;
use super::tables::{First, require_features};
use crate::needs::Needs;
use crate::{Input, Model, answers};

/// One worker's part in a job.
pub struct Share<'a> {
    /// One or more, with their rising numbers.
    pub partitions: &'a [(usize, &'a Table<'a>)],
    /// All workers.
    pub crew: Arc<dyn Crew>,
    /// The trees of an earlier attempt, which are replayed. All workers must have the same.
    pub trees: Option<&'a [u8]>,
    /// Is given the trees so far, now and then.
    pub keep: &'a (dyn Fn(Vec<u8>) -> Result<()> + Sync),
}

struct Kept<'a>(Option<Stored>, &'a Share<'a>);

impl Checkpoint for Kept<'_> {
    fn saved(&self) -> Option<&Stored> {
        self.0.as_ref()
    }

    fn save(&self, state: &Stored) -> Result<()> {
        (self.1.keep)(encode(state))
    }
}

#[doc(hidden)]
impl Trainer {
    /// Fails if the options ask for more than shards can do.
    pub fn check_shardable(&self) -> Result<()> {
        let options = &self.options;
        let whole = "or train with sharded=False";
        let problem = match &self.aims.loss {
            Some(
                loss @ (Objective::Cox { .. }
                | Objective::AbsoluteError
                | Objective::Quantile { .. }),
            ) => {
                format!(
                    "the loss {} needs the rows of several shards at once. Choose another, {whole}",
                    loss.name()
                )
            }
            None if self.aims.uses.event.is_some() => {
                format!(
                    "the loss cox needs the rows of several shards at once. Choose aft, {whole}"
                )
            }
            Some(Objective::Custom) => {
                format!(
                    "a loss function may need the rows of several shards at once. Name a loss, {whole}"
                )
            }
            _ if self.family.manner != Manner::Boosting || self.course.effort.is_some() => format!(
                "sharded training is one booster, and no search. Leave out other families, effort, time_limit, \
                 order_by, embed and roles of text, {whole}"
            ),
            _ => {
                let given = [
                    ("cv", options.cv.is_some()),
                    ("checkpoint", options.checkpoint.is_some()),
                    ("init_model", self.earlier.is_some()),
                ];
                let Some((name, _)) = given.into_iter().find(|own| own.1) else { return Ok(()) };
                format!("sharded training cannot take {name}. Leave it out, {whole}")
            }
        };
        Err(Error::parameter(problem))
    }

    /// Every worker gets the model that [`Self::fit`] gives for all rows. Each has all of `valid`.
    pub fn fit_share(
        &self,
        share: &Share<'_>,
        valid: &[Input<'_>],
        observer: &dyn Observer,
    ) -> Result<Model> {
        self.check_shardable()?;
        if let Some((_, table)) = share.partitions.first()
            && let Some(trainer) = self.for_table(table)?
        {
            return trainer.fit_share(share, valid, observer);
        }
        catch_panic(|| {
            let started = Instant::now();
            let context = &Context::new(self.options.threads, observer)?;
            let storage = Storage::new(self.budget, self.options.spill_dir.as_deref())?;
            let (sizes, tables): (_, Vec<_>) =
                share.partitions.iter().map(|&(number, own)| ([number, own.rows()], own)).unzip();
            let shard = Shard::new(share.crew.clone(), sizes);
            let table = Table::stacked(&tables)?;
            if shard.total(0) > MOST_SHARDED_ROWS {
                let most = grouped(MOST_SHARDED_ROWS);
                return Err(Error::data(format!(
                    "the table has over {most} rows, which is the limit. Give a sample of it"
                )));
            }

            let needs = Needs::to_train(&self.aims, &self.declared.roles, &self.options.read);
            needs.suit_memory()?;
            let (mut target, labelled) = answers::infer_sharded(&table, &self.aims, &shard)?;
            target.settle(&labelled.truth);
            let mut reading = needs.reading();
            let columns = self.feature_columns(&table)?;
            let counted = Counted { rows: &labelled.rows(), shard: &shard };
            let (declared, serials) =
                self.with_serial_numbers(&columns, counted, &labelled.truth.targets);
            let (schema, features, notes) = Schema::infer_sharded(
                &columns,
                (labelled.rows(), &shard),
                &declared,
                (&mut reading, &|name| needs.may_vote(name)),
                context,
            )?;
            require_features(&features)?;
            let first = First {
                read: self.remembered(&schema, &reading),
                schema,
                target,
                examples: Examples { features: &features, truth: &labelled.truth },
                arrangement: Arrangement::Free,
                table_rows: table.rows(),
                notes: [labelled.notes.clone(), serials, notes].concat(),
            };
            let kept = Kept(share.trees.map(decode).transpose()?, share);
            self.with_training(first, valid, &storage, context, |training, arrangement, setting| {
                let learned = self.learn(
                    Training { checkpoint: Some(&kept), ..training },
                    arrangement,
                    (started, None),
                    context,
                )?;
                self.account(training, learned, setting, context)
            })
        })
    }
}
