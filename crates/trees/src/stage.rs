//! The rounds of one stage: a booster for each fold, all in step, so that their mean decides when to stop.

use std::borrow::Cow;

use tabmill_base::{Context, Progress, Result};
use tabmill_learn::{Training, Truth};
use tabmill_table::bins::PanelLayout;

use crate::job::{Fold, Job};
use crate::journal::Journal;
use crate::predict::Ensemble;
use crate::recipe::Recipe;
use crate::stopping::Stopping;
use crate::store::RowStore;
use crate::tree::Tree;

/// A round over more bins takes too long for Ctrl-C to wait for, and has work for all threads anyway.
const MOST_BINS_SIDE_BY_SIDE: usize = 20_000_000;
/// The same for the far deeper trees of a forest.
const MOST_FOREST_BINS_SIDE_BY_SIDE: usize = 5_000_000;
/// A booster keeps a thread busy for each so many rows.
const ROWS_PER_THREAD: usize = 8192;

pub struct Stage<'a> {
    pub name: &'a str,
    pub job: &'a Job<'a>,
    pub recipe: &'a Recipe,
    pub folds: &'a [Fold<'a>],
}

#[derive(Default)]
pub struct Outcome {
    /// One for each fold, without the earlier model.
    pub ensembles: Vec<Ensemble>,
    pub history: Vec<(String, Vec<f64>)>,
    /// Whether the rounds ran out while they still lowered the held-out loss.
    pub was_cut_short: bool,
}

impl Stage<'_> {
    pub fn run(&self, journal: &mut Journal<'_>) -> Result<Outcome> {
        for (trees, fold) in journal.stage(self.folds.len()).iter().zip(self.folds) {
            Journal::check(
                trees,
                fold.binned.layout.panels.iter().flat_map(PanelLayout::columns).collect(),
            )?;
        }
        let mut outcome = Outcome::default();
        let rounds = if self.recipe.is_forest {
            self.grow_forests(journal)
        } else {
            self.boost(journal, &mut outcome)
        };
        // What ended the run matters more than a snapshot that then fails too.
        let rounds = rounds.inspect_err(|_| drop(journal.save()))?;
        let finished = journal.finish(self.folds.len())?.into_iter().zip(self.folds);
        outcome.ensembles =
            finished.map(|(trees, fold)| self.ensemble(fold, trees, rounds)).collect();
        Ok(outcome)
    }

    fn ensemble(&self, fold: &Fold<'_>, trees: Vec<Tree>, rounds: usize) -> Ensemble {
        let mut dropout = fold.dropout.clone();
        let mut trees = trees.into_iter();
        let base = fold.lesson.base.clone();
        (0..rounds).for_each(|round| dropout.advance(self.recipe.rate(round)));
        // A forest that was stopped is still a mean.
        let voters =
            |rounds: usize| 1.0 / self.recipe.rate(0) + rounds as f64 - self.recipe.rounds as f64;
        let share =
            if self.recipe.is_forest { voters(self.recipe.rounds) / voters(rounds) } else { 1.0 };
        let round = |weight: &f64| {
            let mut own: Vec<Tree> = trees.by_ref().take(base.len()).collect();
            own.iter_mut()
                .flat_map(|tree| &mut tree.values)
                .for_each(|value| *value *= weight * share);
            own
        };
        let rounds = dropout.weights.iter().map(round).collect();
        let columns = &fold.binned.columns;
        Ensemble::new(columns.of_features().clone(), columns.derived(), base, rounds)
    }

    /// Whether so many boosters do better with a thread each than with all threads in turn.
    fn go_side_by_side(&self, boosters: usize, most_bins: usize) -> bool {
        let Job { training, seat, context, .. } = self.job;
        let rows = training.examples.truth.rows();
        let bins = rows * self.folds[0].binned.layout.stored_per_row * training.target.outputs();
        let uses_threads = boosters >= context.threads() || boosters * ROWS_PER_THREAD > rows;
        boosters > 1
            && uses_threads
            && bins <= most_bins
            && training.examples.truth.shard.is_alone()
            && seat.gpu().is_none()
            && training.custom_loss.is_none()
    }

    /// Returns the rounds to keep.
    fn boost(&self, journal: &mut Journal<'_>, outcome: &mut Outcome) -> Result<usize> {
        let Self { job, recipe, folds, .. } = *self;
        let metric = job.training.metric;
        let detached = job.context.detached();
        let is_side_by_side = self.go_side_by_side(folds.len(), MOST_BINS_SIDE_BY_SIDE);
        let context = if is_side_by_side { &detached } else { job.context };
        let start =
            |fold| Ok((job.booster(recipe, fold, folds.len(), context)?, self.scored(fold)));
        let mut boosters: Vec<_> = folds.iter().map(start).collect::<Result<_>>()?;
        let names = boosters[0].1.iter().map(|(table, _)| {
            table.checked_sub(1).map_or("held_out".to_owned(), |own| format!("valid_{own}"))
        });
        outcome.history = names.map(|name| (name, Vec::new())).collect();
        let mut stopping = Stopping::default();
        let mut done = 0;
        while done < recipe.rounds {
            let tasks = boosters.iter_mut().zip(journal.stage(folds.len()));
            let scores = each(
                is_side_by_side.then_some(job.context),
                tasks,
                |((booster, scored), trees)| {
                    booster.advance(trees)?;
                    scored
                        .iter()
                        .map(|(table, truth)| {
                            score(
                                job.training,
                                truth,
                                &booster.store.held_out_scores(*table)?,
                                context,
                            )
                        })
                        .collect::<Result<Vec<_>>>()
                },
            )?;
            for (set, (_, history)) in outcome.history.iter_mut().enumerate() {
                let defined = || scores.iter().filter_map(|own| own[set]);
                history.push(defined().sum::<f64>() / defined().count() as f64);
            }
            done += 1;
            journal.save_if_due()?;
            let latest: Vec<_> =
                outcome.history.iter().map(|(name, all)| (&**name, all[done - 1])).collect();
            job.context.report(Progress::round(
                self.name,
                [done, recipe.rounds],
                &metric.to_string(),
                &latest,
            ));
            let mut is_over = job.truths[0].shard.any(job.context.has_enough());
            if let Some((patience, &(_, score))) = recipe.patience.zip(latest.last()) {
                if score.is_nan() && done == 1 {
                    return Err(metric.cannot_stop());
                }
                is_over |= stopping.add(metric.as_loss(score)) >= patience;
            }
            if is_over {
                break;
            }
        }
        outcome.was_cut_short = stopping.was_cut_short(recipe.rounds);
        Ok(if recipe.patience.is_some() { stopping.rounds() } else { done })
    }

    /// The tables of a fold's store that have held-out rows, with the truth of those.
    fn scored(&self, fold: &Fold<'_>) -> Vec<(usize, Cow<'_, Truth>)> {
        let held_out = self.job.truths[0].gathered(fold.held_out);
        let held_out = (held_out.rows() > 0).then_some((0, Cow::Owned(held_out)));
        held_out
            .into_iter()
            .chain(self.job.truths.iter().map(|own| Cow::Borrowed(&**own)).enumerate().skip(1))
            .collect()
    }

    /// The rounds of a forest do not depend on each other, so each thread may take one.
    fn grow_forests(&self, journal: &mut Journal<'_>) -> Result<usize> {
        let Self { job, recipe, folds, .. } = *self;
        let outputs = job.training.target.outputs();
        let detached = job.context.detached();
        let is_side_by_side = job.training.storage.spill().is_none()
            && self.go_side_by_side(job.context.threads(), MOST_FOREST_BINS_SIDE_BY_SIDE);
        let (count, context) =
            if is_side_by_side { (job.context.threads(), &detached) } else { (1, job.context) };
        let mut rounds = recipe.rounds;
        for (number, fold) in folds.iter().enumerate() {
            let mut boosters: Vec<_> = (0..count)
                .map(|_| job.booster(recipe, fold, count, context))
                .collect::<Result<_>>()?;
            for round in 0..rounds {
                let trees = &mut journal.stage(folds.len())[number];
                if trees.len() == round * outputs {
                    let tasks = boosters.iter_mut().zip(round..rounds);
                    trees.extend(
                        each(is_side_by_side.then_some(job.context), tasks, |(booster, round)| {
                            booster.grow(round, None)
                        })?
                        .into_iter()
                        .flatten(),
                    );
                }
                journal.save_if_due()?;
                job.context.report(Progress::round(
                    self.name,
                    [round + 1, recipe.rounds],
                    &job.training.metric.to_string(),
                    &[],
                ));
                if job.context.has_enough() {
                    rounds = round + 1;
                    break;
                }
            }
        }
        Ok(rounds)
    }
}

/// On the threads of a context, or else one after the other.
fn each<T: Send, U: Send>(
    context: Option<&Context<'_>>,
    tasks: impl Iterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    match context {
        Some(context) => context.map(tasks, |task, _| work(task))?.into_iter().collect(),
        None => tasks.map(work).collect(),
    }
}

fn score(
    Training { target, metric, .. }: Training<'_>,
    truth: &Truth,
    scores: &[f64],
    context: &Context<'_>,
) -> Result<Option<f64>> {
    metric.score(target, truth, &target.respond(scores, context)?, context)
}
