//! Trees as a learner: which rows are held out, the score on them, and the refit that follows.

use std::ops::Range;

use tabmill_base::text::count;
use tabmill_base::{Context, ErrorKind, Note, Progress, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::{Fitted, HeldOut, Learner, Predictor, Training, full_folds, hold_out};
use tabmill_table::{Features, Rows};

use crate::budget::Budget;
use crate::columns::Plan;
use crate::gpu;
use crate::job::Job;
use crate::journal::Journal;
use crate::predict::Ensemble;
use crate::recipe::{Parameters, Recipe};
use crate::stage::{Outcome, Stage};

/// In a smaller table one held-out part is a noisy guide to when to stop, and folds are cheap.
const FEWEST_ROWS_FOR_ONE_PART: usize = 5000;
const USUAL_FOLDS: usize = 4;
const HELD_OUT_SHARE: f64 = 0.2;
const MOST_HELD_OUT_ROWS: f64 = 50_000.0;
/// Fewer rows say nothing about when to stop.
const FEWEST_HELD_OUT_ROWS: usize = 5;
const ROWS_FOR_FOLDS: Range<usize> = USUAL_FOLDS * FEWEST_HELD_OUT_ROWS..FEWEST_ROWS_FOR_ONE_PART;
/// If less was held out, training again on all rows is not worth its time.
const LEAST_SHARE_TO_REFIT: f64 = 0.05;
/// About when early stopping ends, for planning.
const USUAL_ROUNDS: usize = 300;

/// The rows that further boosters go without, only to measure the prevalence. None if they are too few.
fn parts_for_prevalence(Training { target, examples, seed, .. }: Training<'_>) -> Vec<Vec<usize>> {
    let truth = examples.truth;
    let has_folds = truth.groups.is_none() && ROWS_FOR_FOLDS.contains(&truth.all_rows());
    has_folds.then(|| full_folds(target, truth, USUAL_FOLDS, seed).ok()).flatten().unwrap_or_else(
        || {
            let part = hold_out(target, truth, HELD_OUT_SHARE, seed);
            Vec::from_iter((truth.shard.count(part.len()) >= FEWEST_HELD_OUT_ROWS).then_some(part))
        },
    )
}

impl Parameters {
    /// The number of folds, if there are any. Groups are left to one part, which can keep every class.
    fn folds(&self, Training { folds, valid, examples, .. }: Training<'_>) -> Option<usize> {
        let stops = matches!(self, Self::Boost(given) if given.early_stopping) && valid.is_empty();
        folds.or((stops
            && examples.truth.groups.is_none()
            && ROWS_FOR_FOLDS.contains(&examples.truth.all_rows()))
        .then_some(USUAL_FOLDS))
    }

    /// For each booster of the first stage, the training rows that it does not learn from.
    fn held_out(&self, training: Training<'_>, notes: &mut Vec<Note>) -> Result<Vec<Vec<usize>>> {
        let Training { target, seed, .. } = training;
        let truth = training.examples.truth;
        let usual = || full_folds(target, truth, self.folds(training)?, seed).ok().map(Ok);
        if let Some(folds) = training.chosen_folds().or_else(usual) {
            return folds;
        }
        if !self.holds_out() || !training.valid.is_empty() {
            return Ok(vec![Vec::new()]);
        }
        let mut held = hold_out(
            target,
            truth,
            HELD_OUT_SHARE.min(MOST_HELD_OUT_ROWS / truth.all_rows() as f64),
            seed,
        );
        if truth.shard.count(held.len()) < FEWEST_HELD_OUT_ROWS {
            held.clear();
            let message = "there are too few rows to hold some out, so there is no early stopping and no score";
            notes.push(Note::new("too_few_rows", message).counting(truth.all_rows()));
        }
        Ok(vec![held])
    }
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, threads: usize) -> Result<Demand> {
        let recipe = self.recipe(training, true);
        let boosters = self.folds(training).unwrap_or(1);
        let budget = Budget::new(training, boosters, threads);
        let features = training.examples.features;
        let rounds =
            if recipe.patience.is_some() { recipe.rounds.min(USUAL_ROUNDS) } else { recipe.rounds };
        let leaves = recipe.shape.most_leaves.min(features.len() / recipe.fewest_rows);
        let (derived, is_shared) = Plan::estimate(&recipe, training);
        let job = gpu::Job {
            features,
            valid: training.valid.iter().map(|valid| valid.features).collect(),
            derived,
            copies: if is_shared { 1 } else { boosters },
            boosters,
            trees: boosters * rounds * training.target.outputs(),
            leaves: leaves.min(1 << recipe.shape.most_depth.min(16)),
            bins: recipe.most_bins.min(255) + 1,
            state_bytes: budget.state_bytes,
            room: budget.bins.bytes + budget.histogram_bytes,
        };
        Ok(job.demand())
    }

    fn separable_folds(&self, training: Training<'_>) -> usize {
        training.folds.unwrap_or(0)
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let mut notes = Vec::new();
        let held = self.held_out(training, &mut notes)?;
        let truth = training.examples.truth;
        let held_share = truth.shard.count(held[0].len()) as f64 / truth.all_rows() as f64;
        let recipe = self.recipe(training, held_share > 0.0 || !training.valid.is_empty());
        context.report(Progress::Stage("binning"));
        let (job, of_columns) = Job::new(&recipe, training, held.len(), seat, context)?;
        notes.extend(of_columns);
        let shared = job.shared_bins(&recipe)?;
        let mut journal = Journal::open(training.checkpoint, training.target.outputs())?;
        journal.adopt(training.division.results(|fold| {
            // The mean of the folds may stop later than this one would. Rounds that it lacks are grown then.
            let mut ahead = recipe.clone();
            let mut journal = Journal::for_one_fold();
            ahead.patience = ahead.patience.map(|own| own.saturating_mul(2));
            let folds = &job.folds(&ahead, (&held[fold..=fold], fold), shared.as_ref())?;
            let grown =
                Stage { name: "training", job: &job, recipe: &ahead, folds }.run(&mut journal);
            // Only the whole job can tell whether another error matters.
            grown.map(drop).or_else(|error| {
                if error.kind() == ErrorKind::Interrupted { Err(error) } else { Ok(()) }
            })?;
            Ok(journal.stored())
        })?)?;
        let mut run = |name: &str, recipe: &Recipe, held: &[Vec<usize>]| {
            let folds = job.folds(recipe, (held, 0), shared.as_ref())?;
            let notes = job.budget.notes(recipe, &folds);
            Stage { name, job: &job, recipe, folds: &folds }
                .run(&mut journal)
                .map(|outcome| (outcome, notes))
        };
        let (Outcome { mut ensembles, history, was_cut_short }, of_memory) =
            run("training", &recipe, &held)?;
        notes.extend(of_memory);
        if was_cut_short && recipe.is_open_ended {
            let message = format!(
                "the held-out loss was still falling after {}. Raise n_estimators or learning_rate",
                count(recipe.rounds, "round")
            );
            notes.push(Note::new("round_limit", message));
        }
        let mut held_out = job.score(&recipe, &held, &ensembles)?;
        let mut rounds = ensembles[0].round_ends.len();
        let refits = recipe.refits && (held_share >= LEAST_SHARE_TO_REFIT || held.len() > 1);
        if refits {
            // More rows bear a few more rounds.
            let more = if recipe.patience.is_some() { held_share / 2.0 } else { 0.0 };
            let mut again = recipe.clone();
            (again.rounds, again.patience) =
                (((rounds as f64 * (1.0 + more)) as usize).min(recipe.rounds), None);
            again.rounds = if recipe.is_forest { recipe.rounds } else { again.rounds };
            ensembles = run("refitting", &again, &[Vec::new()])?.0.ensembles;
            rounds = ensembles[0].round_ends.len();
        }
        if let Some(held_out) = &mut held_out {
            held_out.method += match ensembles.len() {
                _ if refits => "; the model was then refitted on all rows",
                1 => "",
                _ => "; the model is the mean of the folds",
            };
            notes.extend(held_out.doubt(training.target));
        }
        // Trees that attend to one class fit its own rows closely, and miss its share of new ones.
        let is_tilted =
            !training.class_weights.is_empty() || truth.is_sampled_by_class(training.target);
        let shifts = match &mut held_out {
            _ if recipe.is_forest || !is_tilted || ensembles[0].is_constant() => Vec::new(),
            Some(held_out) if training.valid.is_empty() => {
                held_out.match_prevalence(training.target, context)?
            }
            validated => {
                let parts = parts_for_prevalence(training);
                let mut alike = recipe.clone();
                alike.rounds = rounds;
                alike.patience = None;
                let mut unseen = None;
                if !parts.is_empty() {
                    let others = run("calibrating", &alike, &parts)?.0.ensembles;
                    unseen = job.score_held_out("", &parts, &others)?;
                }
                let shifts = unseen.map(|mut rows| rows.match_prevalence(training.target, context));
                let shifts = shifts.transpose()?.unwrap_or_default();
                let scores = validated.iter_mut().flat_map(|rows| &mut rows.scores);
                scores.zip(shifts.iter().cycle()).for_each(|(score, shift)| *score += shift);
                shifts
            }
        };
        let mut own =
            if ensembles.len() > 1 { Ensemble::mean(&ensembles) } else { ensembles.remove(0) };
        let ensemble = match &job.earlier {
            Some(earlier) => {
                // The shift goes into the first new round, so that the earlier ones predict what they did.
                for (tree, shift) in own.trees.iter_mut().zip(&shifts) {
                    tree.values.iter_mut().for_each(|value| *value += shift);
                }
                earlier.followed_by(&own)
            }
            None => {
                own.base.iter_mut().zip(shifts).for_each(|(base, shift)| *base += shift);
                own
            }
        };
        if ensemble.is_constant() {
            let cure = match recipe.shape.choice.significance {
                Some(_) => "Raise split_significance, or set split to \"gain\"",
                None => "If the table is small, lower min_samples_leaf",
            };
            let message = format!("no split helped, so every row gets the same prediction. {cure}");
            notes.push(Note::new("constant_model", message));
        }
        Ok(Fitted {
            predictor: Box::new(ensemble),
            held_out,
            history,
            parameters: self.as_used(&recipe, rounds),
            notes,
        })
    }
}

impl Job<'_> {
    /// The scores of the last validation table, or else of the rows that each fold `held` out.
    fn score(
        &self,
        recipe: &Recipe,
        held: &[Vec<usize>],
        ensembles: &[Ensemble],
    ) -> Result<Option<HeldOut>> {
        let role =
            if recipe.patience.is_some() { ", which also chose the number of rounds" } else { "" };
        let Some(valid) = self.training.valid.last() else {
            return self.score_held_out(role, held, ensembles);
        };
        let method =
            format!("{} of the validation table{role}", count(valid.features.len(), "row"));
        let scores = self.predict(&ensembles[0], valid.features, valid.features.rows())?;
        Ok(Some(HeldOut { truth: valid.truth.clone(), rows: Vec::new(), scores, method }))
    }

    /// With the earlier model.
    fn predict(
        &self,
        later: &Ensemble,
        features: &Features<'_>,
        rows: &Rows<'_>,
    ) -> Result<Vec<f64>> {
        let whole = self.earlier.as_ref().map(|earlier| earlier.followed_by(later));
        whole.as_ref().unwrap_or(later).predict(features, rows, self.seat, self.context)
    }

    /// The scores of the rows that each fold `held` out. `role` ends the account of them.
    fn score_held_out(
        &self,
        role: &str,
        held: &[Vec<usize>],
        ensembles: &[Ensemble],
    ) -> Result<Option<HeldOut>> {
        let examples = self.training.examples;
        let shard = &examples.truth.shard;
        let mut all = Vec::new();
        let mut scores = Vec::new();
        for (rows, ensemble) in held.iter().zip(ensembles) {
            let in_table: Vec<usize> =
                rows.iter().map(|&row| examples.features.rows().at(row)).collect();
            let own = (!rows.is_empty())
                .then(|| self.predict(ensemble, examples.features, &Rows::List(&in_table)));
            scores.extend(shard.in_order(rows, own.transpose()?.unwrap_or_default()));
            all.extend(shard.in_order(rows, rows.iter().map(|&row| shard.position(row)).collect()));
        }
        let truth = if shard.is_alone() {
            examples.truth.select(&all)
        } else {
            let mut own = held.concat();
            let mut sorted = all.clone();
            own.sort_unstable();
            sorted.sort_unstable();
            let places: Vec<_> =
                all.iter().map(|row| sorted.partition_point(|own| own < row)).collect();
            examples.truth.gathered(&own).select(&places)
        };
        let folds =
            if held.len() > 1 { format!(" in {} folds", held.len()) } else { String::new() };
        let method = format!("{}{folds}{role}", count(all.len(), "held-out row"));
        Ok((!all.is_empty()).then(|| HeldOut { truth, rows: all, scores, method }))
    }
}
