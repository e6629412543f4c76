//! Training while rows that are not learned from are scored after each epoch.

use std::time::Instant;

use tabmill_base::{Context, Progress, Result};
use tabmill_device::Seat;
use tabmill_learn::{Training, Truth};

use crate::automata::Automata;
use crate::bits::Packed;
use crate::model::{Machine, Scale, breadths};
use crate::setup::Setup;
use crate::training::Run;
use crate::yardstick::Yardstick;

/// Rows to score: one part for each run, and the truth of all parts in their order.
pub struct Exam {
    pub name: String,
    pub parts: Vec<Packed>,
    pub truth: Truth,
}

/// An epoch, as the last exam saw it.
pub struct Sitting {
    pub epochs: usize,
    pub votes: Vec<i32>,
    pub scale: Scale,
    /// The mean of the machines' [`breadths`] on the stage's yardstick.
    pub breadths: Vec<f64>,
    /// Their mean votes on it.
    pub levels: Vec<f64>,
    loss: f64,
}

#[derive(Default)]
pub struct Outcome {
    /// The best epoch, or without early stopping the last.
    pub chosen: Option<Sitting>,
    /// The machine at that epoch, if it was wanted and training went on beyond it.
    pub snapshot: Option<Automata>,
    pub history: Vec<(String, Vec<f64>)>,
    pub epochs: usize,
    /// Whether the stage's time ran out.
    pub was_cut_short: bool,
}

pub struct Stage<'a> {
    pub name: &'a str,
    pub setup: &'a Setup,
    pub training: Training<'a>,
    pub epochs: usize,
    pub exams: &'a [Exam],
    /// If the machines are not to be kept, the rows on which their successor is compared with them.
    pub yardstick: Option<&'a Yardstick>,
    /// How long it may take.
    pub seconds: f64,
}

impl Stage<'_> {
    pub fn run(&self, runs: &mut [Run<'_>], seat: &Seat, context: &Context<'_>) -> Result<Outcome> {
        let Training { target, metric, .. } = self.training;
        let Setup { design, used, .. } = self.setup;
        let history = self.exams.iter().map(|exam| (exam.name.clone(), Vec::new())).collect();
        let mut outcome = Outcome { history, ..Outcome::default() };
        let started = Instant::now();
        for epochs in 1..=self.epochs {
            let mut votes = vec![Vec::new(); self.exams.len()];
            let mut mean_breadths = vec![0.0; design.voters];
            let parts = runs.len() as f64;
            let mut levels = vec![0.0; design.voters];
            for (part, run) in runs.iter_mut().enumerate() {
                run.advance(seat, context)?;
                if !self.exams.is_empty() {
                    let machine = Machine::new(design, run.automata(seat, context)?)?;
                    for (exam, votes) in self.exams.iter().zip(&mut votes) {
                        votes.extend(machine.votes(&exam.parts[part], seat, context)?);
                    }
                    if let Some(yardstick) = self.yardstick {
                        let votes = machine.votes(&yardstick.rows, seat, context)?;
                        yardstick.add_levels(part, &votes, &mut levels);
                        let own = breadths(design.aim, &votes, design.voters);
                        mean_breadths
                            .iter_mut()
                            .zip(own)
                            .for_each(|(mean, own)| *mean += own / parts);
                    }
                }
            }
            outcome.epochs = epochs;
            if let Some((exam, own)) = self.exams.last().zip(votes.last()) {
                let scale = Scale::fit(design.aim, own, &exam.truth, context)?;
                let mut score = None;
                for ((exam, votes), (_, history)) in
                    self.exams.iter().zip(&votes).zip(&mut outcome.history)
                {
                    score = metric.score(
                        target,
                        &exam.truth,
                        &target.respond(&scale.scores(votes), context)?,
                        context,
                    )?;
                    history.push(score.unwrap_or(f64::NAN));
                }
                // Where the metric is undefined, every epoch is taken to be better than the last.
                let loss = score.map_or(f64::NAN, |own| if metric.rises() { -own } else { own });
                if !used.early_stopping
                    || !outcome.chosen.as_ref().is_some_and(|best| best.loss <= loss)
                {
                    outcome.chosen = Some(Sitting {
                        epochs,
                        votes: own.clone(),
                        scale,
                        breadths: mean_breadths,
                        levels,
                        loss,
                    });
                    outcome.snapshot = None;
                    if self.yardstick.is_none() && used.early_stopping && epochs < self.epochs {
                        outcome.snapshot = Some(runs[0].automata(seat, context)?.clone());
                    }
                }
            }
            let latest: Vec<_> =
                outcome.history.iter().map(|(name, all)| (&**name, all[epochs - 1])).collect();
            context.report(Progress::round(
                self.name,
                [epochs, self.epochs],
                &metric.to_string(),
                &latest,
            ));
            let has_stalled = outcome
                .chosen
                .as_ref()
                .is_some_and(|best| epochs - best.epochs >= self.setup.patience);
            let with_next = started.elapsed().as_secs_f64() * (epochs + 1) as f64 / epochs as f64;
            outcome.was_cut_short =
                with_next > self.seconds && !has_stalled && epochs < self.epochs;
            if context.has_enough() || has_stalled || outcome.was_cut_short {
                break;
            }
        }
        Ok(outcome)
    }
}
