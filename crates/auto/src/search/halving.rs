//! Tuning by brackets of successive halving over the folds (Jamieson and Talwalkar 2016).

use tabmill_base::Result;
use tabmill_base::random::{Purpose, Stream};
use tabmill_learn::parameters::Settings;

use super::bench::Trial;
use super::race::Race;
use super::tuning::Tuner;
use super::{Entrant, portfolio};
use crate::Splits;

/// In each bracket of successive halving: the settings that are drawn, and the share that goes on.
const DRAWN: usize = 6;
const GOING_ON: usize = 3;
const MOST_BRACKETS: usize = 8;

impl<'a> Race<'a> {
    /// A bracket for each family in turn.
    pub fn tune(&mut self) -> Result<()> {
        let draws = Stream::new(self.bench.training.seed, Purpose::Search);
        let tuner = |(entrant, number): (&'a Entrant, u64)| {
            let ranges = portfolio::ranges(entrant.family, &self.size);
            let was_tried =
                self.tried.iter().any(|own| own.outcome.trial.family.name == entrant.family.name);
            (was_tried && !ranges.is_empty())
                .then(|| (entrant, Tuner::new(ranges, draws.branch(number))))
        };
        let mut tuners: Vec<_> = self.brief.entrants.iter().zip(0..).filter_map(tuner).collect();
        for turn in (0..tuners.len()).cycle().take(MOST_BRACKETS) {
            let (entrant, tuner) = &mut tuners[turn];
            self.bracket(entrant, tuner)?;
        }
        Ok(())
    }

    fn bracket(&mut self, entrant: &Entrant, tuner: &mut Tuner) -> Result<()> {
        let folds = if let Splits::Folds(folds) = self.splits { &folds[..] } else { &[] };
        let mut rungs = vec![1, folds.len() / 2];
        rungs.retain(|&own| own > 0 && own < folds.len());
        rungs.dedup();
        let mut field: Vec<(f64, Trial)> = Vec::new();
        let usual = self.work(&self.trial(entrant, &Settings::new()), false);
        // All are drawn before any has run, so that a cluster can run them at once.
        let points: Vec<_> =
            (0..if rungs.is_empty() { 1 } else { DRAWN }).map(|_| tuner.ask()).collect();
        let trials: Vec<_> =
            points.iter().map(|own| self.trial(entrant, &tuner.settings(own))).collect();
        if self.spent + 2.0 * usual <= self.allowance {
            self.foresee(trials.clone(), rungs.first().map(|&own| &folds[..own]))?;
        }
        for (point, trial) in points.into_iter().zip(trials) {
            // Work on a part of the folds is wasted unless the winner can run on all.
            if self.spent + 2.0 * usual > self.allowance {
                break;
            }
            let loss = self.heat(&trial, rungs.first().map(|&own| &folds[..own]))?;
            tuner.tell(point, loss);
            field.push((loss, trial));
        }
        for rung in (1..=rungs.len()).map(|own| rungs.get(own)) {
            field.sort_by(|a, b| a.0.total_cmp(&b.0));
            field.truncate(if rung.is_some() { field.len().div_ceil(GOING_ON) } else { 1 });
            let going_on = field.iter().filter(|own| own.0.is_finite()).map(|own| own.1.clone());
            self.foresee(going_on.collect(), rung.map(|&own| &folds[..own]))?;
            for (loss, trial) in field.iter_mut().filter(|own| own.0.is_finite()) {
                *loss = self.heat(trial, rung.map(|&own| &folds[..own]))?;
            }
        }
        Ok(())
    }

    fn foresee(&mut self, trials: Vec<Trial>, folds: Option<&[Vec<usize>]>) -> Result<()> {
        let fewer = folds.map(|own| Splits::Folds(own.to_vec()));
        self.bench.foresee(trials, fewer.as_ref().unwrap_or(self.splits))
    }

    /// The loss on some `folds`, or else on all splits.
    fn heat(&mut self, trial: &Trial, folds: Option<&[Vec<usize>]>) -> Result<f64> {
        let share = folds.map_or(1.0, |own| own.len() as f64 / self.size.fits);
        match folds {
            _ if !self.admits(share * self.work(trial, false), false) => Ok(f64::INFINITY),
            None => self.enter(trial.clone()),
            Some(folds) => Ok(self
                .attempt(trial.clone(), &Splits::Folds(folds.to_vec()))?
                .map_or(f64::INFINITY, |own| own.1)),
        }
    }
}
