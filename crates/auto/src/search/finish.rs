//! From the trials of a search to its model, and the account of how that was made.

use tabmill_base::text::{count, listed, number};
use tabmill_base::{Context, ErrorKind, Note, Progress, Result, Silent};
use tabmill_device::{Placement, Seat};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Examples, Form, HeldOut, Manner, Predictor, Task, Training, balancing_shift};

use super::bench::{Outcome, timed_rows};
use super::race::{Race, Tried};
use super::sizer;
use super::watch::LAST_STEP;
use crate::blend::{Blend, Member};
use crate::selection::{Mixture, Selection, rows_of};
use crate::{Conformal, Splits};

/// One learner that was trained on all splits.
pub struct Rival {
    /// Its family's name, with a number from the second on.
    pub name: String,
    /// That family.
    pub family: &'static str,
    /// Its share of the model.
    pub weight: f64,
    /// Its raw scores of the held-out rows.
    pub scores: Vec<f64>,
    /// As they were used.
    pub parameters: Settings,
    /// The metric after each round.
    pub history: Vec<Option<f64>>,
    /// Seconds to train, and to predict a thousand rows.
    pub times: [f64; 2],
}

/// What a search returns.
pub struct Found {
    /// The name of the predictor's loader.
    pub family: &'static str,
    /// The model.
    pub predictor: Box<dyn Predictor>,
    /// How many rows it has learned from or was scored on.
    pub rows: usize,
    /// In the order of the table, and each by weights that were chosen without it.
    pub held_out: HeldOut,
    /// The best first.
    pub rivals: Vec<Rival>,
    /// Of the ensemble itself.
    pub parameters: Settings,
    /// For a regression, its errors in the sizes that a model gives, and that model.
    pub sizes: Option<(Conformal, Box<dyn Predictor>)>,
    /// Where each family ran.
    pub plan: Vec<Placement>,
    /// Findings.
    pub notes: Vec<Note>,
}

impl Race<'_> {
    pub fn finish(mut self) -> Result<Found> {
        let training = self.bench.training;
        let watch = self.bench.watch;
        let Training { schema, target, metric, seed, .. } = training;
        let centres = training.constant_scores();
        watch.outer.report(Progress::Stage("choosing the ensemble"));
        self.tried.sort_by(|a, b| a.loss.total_cmp(&b.loss));
        let mut rows = self.splits.held();
        let mut order: Vec<usize> = (0..self.truth.rows()).collect();
        order.sort_by_key(|&own| rows.get(own).copied());
        rows.sort_unstable();
        let truth = self.truth.select(&order);
        self.tried.iter_mut().for_each(|own| {
            own.outcome.scores = rows_of(&own.outcome.scores, centres.len(), &order)
        });

        let chosen = self
            .tried
            .iter()
            .position(|own| self.brief.may_serve(own.outcome.trial.family))
            .unwrap_or(0);
        let (mixture, mut scores) = loop {
            if self.brief.is_transparent {
                let weights = (0..self.tried.len()).map(|own| f64::from(own == chosen)).collect();
                break (
                    Mixture { weights, slope: 1.0, shift: 0.0 },
                    self.tried[chosen].outcome.scores.clone(),
                );
            }
            let selection = Selection {
                target,
                truth: &truth,
                metric,
                candidates: self.tried.iter().map(|own| &own.outcome.scores[..]).collect(),
                centres: &centres,
                most_members: self.brief.most_members.unwrap_or(usize::MAX),
                is_late: &|| watch.spent() > LAST_STEP,
            };
            match selection.run(seed, watch.outer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => self.stop(error)?,
                outcome => break outcome?,
            }
        };
        watch.set([f64::INFINITY, LAST_STEP]);
        let averaged = self.refit(&mixture)?;
        if target.link().is_some() {
            let shift = self.balance(&mixture)?;
            scores.iter_mut().for_each(|score| *score += shift);
        }
        let truth = truth.for_scoring(target);
        let held_out =
            HeldOut { method: self.method(truth.rows(), &mixture, averaged), truth, rows, scores };
        let sizes = self.sizes(&held_out)?;
        let notes = self.notes(&mixture, &held_out);

        let features = training.examples.features;
        self.usual.embedding.iter().for_each(|own| own.keep_only(features, &timed_rows(features)));

        let mut members = Vec::new();
        let mut rivals = Vec::new();
        for (Tried { name, outcome: own, .. }, &weight) in
            self.tried.into_iter().zip(&mixture.weights)
        {
            let family = own.trial.family;
            let record = own.record;
            let parameters = record.parameters;
            let times = [record.fit_time, record.predict_time];
            let scores = own.scores;
            let history = record.history;
            rivals.push(Rival {
                name,
                family: family.kind(),
                weight: weight / mixture.slope,
                scores,
                parameters,
                history,
                times,
            });
            members.extend((weight > 0.0).then_some(Member {
                family,
                view: own.trial.view,
                weight,
                predictor: own.predictor,
            }));
        }
        let facts = [
            ("effort", json!(self.brief.effort.name())),
            ("members", json!(members.len())),
            ("calibration_slope", json!(mixture.slope)),
            ("calibration_shift", json!(mixture.shift)),
        ];
        let parameters = facts.into_iter().map(|own| (own.0.to_owned(), own.1)).collect();
        let offsets = centres.iter().map(|own| own + mixture.shift).collect();
        let (family, predictor) =
            Blend::new(members, [centres, offsets], schema, target).simplest();
        Ok(Found {
            family,
            predictor,
            rows: training.examples.truth.rows(),
            held_out,
            rivals,
            parameters,
            sizes,
            plan: self.bench.plan,
            notes,
        })
    }

    /// The result of a step that the model can do without.
    fn optional<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        match (!self.was_interrupted).then(|| step(self)) {
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {
                self.stop(error).map(|()| None)
            }
            outcome => Ok(outcome.and_then(Result::ok)),
        }
    }

    /// Where few members are asked for, makes each one model of all rows. Returns whether any is still
    /// the mean of the models that were scored.
    fn refit(&mut self, mixture: &Mixture) -> Result<bool> {
        let mut is_any_averaged = false;
        for number in (0..self.tried.len()).filter(|&own| mixture.weights[own] > 0.0) {
            let trial = &self.tried[number].outcome.trial;
            let is_averaged = (trial.family.manner.stops_early()
                && trial.family.manner != Manner::Boosting)
                || trial.settings.get("refit") == Some(&json!(false));
            if !is_averaged || !matches!(self.splits, Splits::Folds(_)) {
                continue;
            }
            let is_wanted = self.brief.most_members.is_some() && self.splits.fits() > 1;
            let refitted = is_wanted
                .then(|| self.optional(|race| race.bench.refit(&race.tried[number].outcome)));
            match refitted.transpose()?.flatten() {
                Some(own) => self.tried[number].outcome.predictor = own,
                None => is_any_averaged = true,
            }
        }
        Ok(is_any_averaged)
    }

    /// Shifts the members so that the predicted total of the training rows is the actual one, and
    /// returns the shift. Under a log link their weights add up to 1.
    fn balance(&mut self, mixture: &Mixture) -> Result<f64> {
        let Training { target, examples: Examples { features, truth }, .. } = self.bench.training;
        // The step must be finished even after an interruption, and takes one prediction.
        let context = Context::new(Some(self.bench.context.threads()), &Silent)?;
        let weighted = self.tried.iter_mut().map(|tried| &mut tried.outcome).zip(&mixture.weights);
        let members: Vec<_> = weighted.filter(|(_, weight)| **weight > 0.0).collect();
        let mut sums = vec![0.0; truth.rows()];
        for (Outcome { trial, predictor, .. }, weight) in &members {
            let seen = trial.view.of(features, features.rows(), &context)?;
            let scores =
                predictor.predict(&seen.features(), features.rows(), &Seat::default(), &context)?;
            sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += *weight * score);
        }
        let Some(shift) = balancing_shift(target, truth, &sums) else { return Ok(0.0) };
        for (member, _) in members {
            member.predictor.shift(shift);
            member.scores.iter_mut().for_each(|score| *score += shift);
        }
        Ok(shift)
    }

    fn sizes(&mut self, held: &HeldOut) -> Result<Option<(Conformal, Box<dyn Predictor>)>> {
        let target = self.bench.training.target;
        let outer = self.bench.watch.outer;
        let booster = self.brief.entrants.iter().find(|own| own.family.manner == Manner::Boosting);
        let Some(booster) =
            booster.filter(|_| target.task == Task::Regression && !self.brief.is_transparent)
        else {
            return Ok(None);
        };
        let found = self.optional(|race| {
            let responses = held.responses(target, outer)?;
            let Some(conformal) = Conformal::new(target, &held.truth, &responses) else {
                return Ok(None);
            };
            sizer::fit(&race.bench, (booster.family, &race.usual), held, (&conformal, &responses))
        });
        found.map(Option::flatten)
    }

    fn method(&self, rows: usize, mixture: &Mixture, is_averaged: bool) -> String {
        let rivals =
            self.tried.iter().filter(|own| self.brief.may_serve(own.outcome.trial.family)).count();
        let is_bagged = |(own, &weight): (&Tried, &f64)| {
            weight == 1.0 && own.outcome.trial.family.manner == Manner::Transparent(Form::Curves)
        };
        let choice = match (rivals, mixture.slope) {
            (2.., _) if self.brief.is_transparent => ", and the family",
            (1, 1.0) => "",
            _ => {
                "; each row was scored with weights and a calibration that were chosen on other rows"
            }
        };
        let model = match self.splits {
            Splits::Valid => "",
            Splits::Folds(folds) if folds.len() == 1 => "",
            Splits::Folds(_) if self.tried.iter().zip(&mixture.weights).any(is_bagged) => {
                "; the model is the mean of the folds"
            }
            _ if is_averaged => "; the model's boosters and networks are the means of their folds",
            _ => "; the model was then refitted on all rows",
        };
        format!("{}, which also chose when to stop{choice}{model}", self.splits.describe(rows))
    }

    fn cost_of_transparency(&self) -> Option<Note> {
        let [own, booster] = [true, false].map(|serves| {
            self.tried.iter().find(|own| self.brief.may_serve(own.outcome.trial.family) == serves)
        });
        let metric = self.bench.training.metric;
        let (own, booster) = own.zip(booster)?;
        let share = 100.0 * (own.loss - booster.loss) / booster.loss.abs().max(f64::MIN_POSITIVE);
        let [ours, theirs] = [own, booster].map(|own| number(Some(metric.as_loss(own.loss))));
        let verdict = if share > 0.0 {
            format!("transparency costs {:.1}%", share.min(1e6))
        } else {
            "transparency costs nothing".to_owned()
        };
        Some(Note::new(
            "transparency_cost",
            format!(
                "{verdict}: the {metric} of {} is {ours}, and that of a booster on the same rows {theirs}",
                own.name
            ),
        ))
    }

    /// Its own, and those of the members.
    fn notes(&mut self, mixture: &Mixture, held: &HeldOut) -> Vec<Note> {
        let mut notes = std::mem::take(&mut self.notes);
        let tried = count(self.tried.len(), "learner");
        let members =
            || self.tried.iter().zip(&mixture.weights).filter(|own| *own.1 > 0.0).map(|own| own.0);
        // The others are about one learner's parameters, which the search chose.
        let of_columns = (members().flat_map(|own| &own.outcome.record.notes)).filter(|own| {
            (own.column.is_some()
                || self.brief.is_transparent
                || own.code == "stores_training_rows")
                && own.code != "doubtful_score"
        });
        let of_machine =
            (self.tried.iter().flat_map(|own| &own.outcome.record.notes)).filter(|own| {
                ["device_lost", "self_test_failed", "bins_on_disk", "over_budget"]
                    .contains(&&*own.code)
            });
        for note in of_columns.chain(of_machine) {
            if !notes.iter().any(|own| (&own.code, &own.column) == (&note.code, &note.column)) {
                notes.push(note.clone());
            }
        }
        for Tried { outcome: Outcome { trial, record, .. }, .. } in
            self.tried.iter().filter(|own| own.outcome.trial.family.manner.is_guest())
        {
            let is_blind = trial.view.hides_text
                && trial.view == trial.view.without_grams()
                && trial.view.embedding.is_none();
            let message = format!(
                "{} did not use the columns of text, which it reads only if they are embedded (--embed, or embed=)",
                trial.family.name
            );
            for note in record
                .notes
                .iter()
                .cloned()
                .chain(is_blind.then(|| Note::new("text_unused", message)))
            {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        notes.extend(self.cost_of_transparency());
        notes.extend(held.doubt(self.bench.training.target));
        if self.was_interrupted {
            let names = listed(members().map(|own| &own.name));
            notes.push(Note::new("interrupted", format!("the search was interrupted after {tried}, and this is the best model so far: {names}")));
        } else if self.bench.was_hurried {
            let message = format!(
                "the time limit cut the search short, with {tried} trained. Another run may get further, and so give another model"
            );
            notes.push(Note::new("time_limit", message));
        }
        notes.dedup();
        notes
    }
}
