//! Which rows a guest learns from, stops on and is scored on.

use std::cell::Cell;
use std::time::Instant;

use tabmill_base::text::count;
use tabmill_base::{Context, Note, Progress, Result};
use tabmill_device::{Berth, Demand, Seat};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{
    Examples, Family, Fitted, Guest, HeldOut, Learner, Tensor, Training, full_folds, others,
    parts_to_score,
};

use crate::host::{Batch, Job, host};
use crate::model::{Lodger, Mean, cells};

const HELD_OUT_SHARE: f64 = 0.2;
const CALIBRATION_FOLDS: usize = 4;
/// From this many rows on, one fold is enough to measure the prevalence.
const MIN_ROWS_FOR_ONE_FOLD: usize = 5000;
/// The only setting that is not for the library.
const IS_SCORED: &str = "held_out_score";

/// Where a guest of a `family` would run, as far as that can be told before the table is read.
pub fn admit(
    family: &Family,
    settings: &Settings,
    request: String,
    is_monotone: bool,
) -> Result<Berth> {
    let guest = family.kind();
    let mut settings = settings.clone();
    settings.remove(IS_SCORED);
    host(guest)?.place(&Job { guest, settings, request, is_monotone, ..Job::default() })
}

pub struct Invited {
    name: &'static str,
    guest: Guest,
    settings: Settings,
    is_scored: bool,
}

fn batch(Examples { features, truth }: Examples<'_>) -> Result<Batch> {
    let targets = truth.targets.clone();
    let weights = truth.weights.clone();
    Ok(Batch { cells: cells(features, features.rows())?, targets, weights })
}
/// The rows that further models are trained without, only to measure the prevalence. There are none
/// if the rows are too few.
fn calibration_folds(Training { target, examples, seed, .. }: Training<'_>) -> Vec<Vec<usize>> {
    let mut folds = full_folds(target, examples.truth, CALIBRATION_FOLDS, seed).unwrap_or_default();
    if examples.truth.rows() >= MIN_ROWS_FOR_ONE_FOLD {
        folds.truncate(1);
    }
    folds
}

impl Invited {
    pub fn new(name: &'static str, guest: Guest, settings: &Settings) -> Result<Self> {
        host(name)?;
        let mut settings = settings.clone();
        let is_scored = settings.shift_remove(IS_SCORED) != Some(json!(false));
        Ok(Self { name, guest, settings, is_scored })
    }

    fn job(&self, training: Training<'_>, request: &str, threads: usize) -> Job {
        let Training { schema, target, examples, directions, seed, .. } = training;
        let mut job = Job {
            settings: self.settings.clone(),
            request: request.to_owned(),
            is_monotone: !directions.is_empty(),
            is_weighted: examples.truth.weights.is_some(),
            rows: examples.truth.rows(),
            seed,
            threads,
            ..Job::new(self.name, schema, target)
        };
        job.columns.iter_mut().zip(directions).for_each(|(column, &own)| column.direction = own);
        job
    }

    fn method(&self, rows: usize, parts: usize) -> String {
        let held = count(rows, "held-out row");
        let stops = self.guest.stops_early();
        let role = if stops { ", which also chose when to stop" } else { "" };
        match parts {
            0 => format!("{} of the validation table{role}", count(rows, "row")),
            1 if stops => format!("{held}{role}"),
            1 => format!("{held}; the model was then refitted on all rows"),
            _ if stops => {
                format!("{held} in {parts} folds{role}; the model is the mean of the folds")
            }
            _ => format!("{held} in {parts} folds; the model was then refitted on all rows"),
        }
    }
}

impl Learner for Invited {
    fn demand(&self, training: Training<'_>, threads: usize) -> Result<Demand> {
        let features = training.examples.features;
        features.require_values(self.name)?;
        let job = self.job(training, "", threads);
        let host = host(self.name)?;
        let bytes = 2 * size_of::<f64>() * features.len() * features.width();
        let choose =
            move |request: &str| host.place(&Job { request: request.to_owned(), ..job.clone() });
        Ok(Demand { cpu_bytes: bytes, own_choice: Some(Box::new(choose)), ..Demand::default() })
    }

    fn separable_folds(&self, training: Training<'_>) -> usize {
        training.folds.unwrap_or(0)
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let job = self.job(training, seat.request(), context.threads());
        let host = host(self.name)?;
        let mut notes = host.place(&job)?.notes;
        let stops = self.guest.stops_early();
        let all = training.examples;
        let parts = parts_to_score(
            training,
            if self.is_scored { HELD_OUT_SHARE } else { 0.0 },
            &mut notes,
        )?;
        // A model that fits its few heavy rows closely misses their class's share of new ones.
        let is_tilted = all.truth.is_sampled_by_class(training.target);
        let calibration =
            if is_tilted && parts.is_empty() { calibration_folds(training) } else { Vec::new() };
        let started = Instant::now();
        let was_late = Cell::new(false);
        let all_fits = parts.len().max(1) + calibration.len();
        let mut fits = 0;
        let mut train = |learned: Examples<'_>,
                         stop_on: Option<Examples<'_>>,
                         scored: Option<Examples<'_>>|
         -> Result<_> {
            fits += 1;
            let allowed = training.seconds * fits as f64 / all_fits as f64;
            let pulse = |done, limit| {
                context.report(Progress::round(self.name, [done, limit], "", &[]));
                let is_late = started.elapsed().as_secs_f64() > allowed;
                was_late.set(was_late.get() || is_late);
                is_late || context.has_enough() || context.check().is_err()
            };
            let stop_on = stop_on.filter(|_| stops).map(batch).transpose()?;
            let mut trained = host.fit(&job, batch(learned)?, stop_on, &pulse)?;
            context.check()?;
            let lodger = Lodger::new(std::mem::take(&mut trained.bytes));
            let score = |Examples { features, .. }: Examples<'_>| {
                lodger.predict(&job, (features, features.rows()), seat.request(), context)
            };
            Ok((scored.map(score).transpose()?.unwrap_or_default(), (lodger, trained)))
        };
        let mut of_part = |part: &[usize]| {
            training.on_rows(&others(part, all.truth.rows()), |learned| {
                training.on_rows(part, |held| {
                    train(learned.examples, Some(held.examples), Some(held.examples))
                })
            })
        };
        let done = training.division.results(|fold| {
            let (scores, (lodger, trained)) = of_part(&parts[fold])?;
            let bytes = if stops { lodger.bytes } else { Vec::new() };
            Ok([
                ("scores", Tensor::F64(scores)),
                ("bytes", Tensor::U8(bytes)),
                ("account", Tensor::json(&trained)),
            ]
            .into())
        })?;
        let mut scores = Vec::new();
        let mut kept = Vec::new();
        for (fold, part) in parts.iter().enumerate() {
            let (own, model) = match done.get(fold) {
                Some(own) => (
                    own.numbers("scores")?.to_vec(),
                    (Lodger::new(own.bytes("bytes")?.to_vec()), own.json("account")?),
                ),
                None => of_part(part)?,
            };
            scores.extend(own);
            kept.extend(stops.then_some(model));
        }
        let valid = training.valid.last().copied();
        if kept.is_empty() {
            let (own, model) = train(all, valid, valid)?;
            scores.extend(own);
            kept.push(model);
        }
        let mut calibration_scores = Vec::new();
        for fold in &calibration {
            let (scores, _) = training.on_rows(&others(fold, all.truth.rows()), |learned| {
                training.on_rows(fold, |held| train(learned.examples, valid, Some(held.examples)))
            })?;
            calibration_scores.extend(scores);
        }

        let mut held_out = (!scores.is_empty()).then(|| {
            let rows = parts.concat();
            let truth = training
                .valid
                .last()
                .map_or_else(|| all.truth.select(&rows), |own| own.truth.clone());
            HeldOut { method: self.method(truth.rows(), parts.len()), truth, rows, scores }
        });
        let (lodgers, accounts): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
        let mut parameters = accounts[0].parameters.clone();
        let library = accounts[0].library.clone();
        if let Some(rounds) = accounts.iter().map(|own| own.rounds).sum::<Option<usize>>() {
            let name = if self.guest == Guest::Network { "epochs" } else { "n_estimators" };
            parameters.insert(name.to_owned(), json!(rounds.div_ceil(accounts.len())));
        }
        if was_late.get() {
            let message = format!(
                "the time limit cut the rounds of {} short, so another run may give another model",
                self.name
            );
            notes.push(Note::new("time_limit", message));
        }
        if accounts.iter().any(|account| account.stores_rows) {
            let shown = parameters.get("estimator").and_then(|shown| shown.as_str());
            let name = shown.and_then(|shown| shown.split('(').next()).unwrap_or(self.name);
            let message = format!(
                "{name} predicts from training rows, so the model file holds them. Share it only as you would the table"
            );
            notes.push(Note::new("stores_training_rows", message));
        }
        let start = training.constant_scores();
        let is_exact = self.guest == Guest::Booster;
        let mut predictor = Box::new(Mean::new(job, (lodgers, all), library, (start, is_exact))?);
        if !calibration.is_empty() {
            let rows = calibration.concat();
            let mut unseen = HeldOut {
                truth: all.truth.select(&rows),
                rows,
                scores: calibration_scores,
                method: String::new(),
            };
            let shifts = unseen.match_prevalence(training.target, context)?;
            let scores = held_out.iter_mut().flat_map(|held_out| &mut held_out.scores);
            scores.zip(shifts.iter().cycle()).for_each(|(score, shift)| *score += shift);
            predictor.set_shifts(shifts);
        } else if let Some(held_out) = held_out.as_mut().filter(|_| is_tilted && valid.is_none()) {
            predictor.set_shifts(held_out.match_prevalence(training.target, context)?);
        }
        Ok(Fitted { predictor, held_out, history: Vec::new(), parameters, notes })
    }
}
