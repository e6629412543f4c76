//! Tuning by brackets of successive halving over the folds (Jamieson and Talwalkar 2016).

mod tpe;

use tabmill_base::Result;
use tabmill_base::random::{Purpose, Stream};
use tabmill_learn::parameters::Settings;

use self::tpe::TpeSampler;
use super::config::Candidate;
use super::study::Study;
use super::trial::Trial;
use crate::Splits;

const TRIALS_PER_BRACKET: usize = 6;
/// One trial in so many is promoted to the next rung.
const REDUCTION_FACTOR: usize = 3;
const MAX_BRACKETS: usize = 8;

/// A trial in a bracket, with its loss on the last rung.
struct Contender {
    trial: Trial,
    loss: f64,
}

impl Study<'_> {
    /// Runs a bracket for each family in turn.
    pub fn tune(&mut self) -> Result<()> {
        let random = Stream::new(self.runner.input.seed, Purpose::Search);
        let mut samplers = Vec::new();
        for (candidate, position) in self.config.candidates.iter().zip(0..) {
            let space = candidate.family.search_space(&self.shape);
            if !space.is_empty() && self.trials_of(candidate.family).next().is_some() {
                samplers.push((candidate, TpeSampler::new(space, random.branch(position))));
            }
        }
        for turn in (0..samplers.len()).cycle().take(MAX_BRACKETS) {
            let (candidate, sampler) = &mut samplers[turn];
            self.run_bracket(candidate, sampler)?;
        }
        Ok(())
    }

    /// The rungs before the last, which has all splits: one fold, and half of the folds.
    fn early_rungs(&self) -> Vec<Splits> {
        let folds = self.splits.folds();
        let mut counts = vec![1, folds.len() / 2];
        counts.retain(|&count| count > 0 && count < folds.len());
        counts.dedup();
        counts.into_iter().map(|count| Splits::Folds(folds[..count].to_vec())).collect()
    }

    fn run_bracket(&mut self, candidate: &Candidate, sampler: &mut TpeSampler) -> Result<()> {
        let rungs = self.early_rungs();
        // Work on some of the folds is wasted unless the winner can then run on all.
        let reserve = 2.0 * self.work(&self.trial(candidate, &Settings::new()));
        // All are drawn before any has run, so that a cluster can run them at once.
        let count = if rungs.is_empty() { 1 } else { TRIALS_PER_BRACKET };
        let points: Vec<_> = (0..count).map(|_| sampler.ask()).collect();
        let trials: Vec<_> =
            points.iter().map(|point| self.trial(candidate, &sampler.settings(point))).collect();
        if self.work_done + reserve <= self.work_allowed {
            self.runner.prefetch(trials.clone(), rungs.first().unwrap_or(self.splits))?;
        }
        let mut contenders = Vec::new();
        for (point, trial) in points.into_iter().zip(trials) {
            if self.work_done + reserve > self.work_allowed {
                break;
            }
            let loss = self.loss_on(&trial, rungs.first())?;
            sampler.tell(point, loss);
            contenders.push(Contender { trial, loss });
        }
        for rung in (1..=rungs.len()).map(|level| rungs.get(level)) {
            contenders.sort_by(|a, b| a.loss.total_cmp(&b.loss));
            let promoted = rung.map_or(1, |_| contenders.len().div_ceil(REDUCTION_FACTOR));
            contenders.truncate(promoted);
            contenders.retain(|contender| contender.loss.is_finite());
            let trials = contenders.iter().map(|contender| contender.trial.clone()).collect();
            self.runner.prefetch(trials, rung.unwrap_or(self.splits))?;
            for contender in &mut contenders {
                contender.loss = self.loss_on(&contender.trial, rung)?;
            }
        }
        Ok(())
    }

    /// A trial's loss on an early `rung`, or else on all splits. Infinite if it is not run.
    fn loss_on(&mut self, trial: &Trial, rung: Option<&Splits>) -> Result<f64> {
        let fraction = rung.map_or(1.0, |rung| rung.fits() as f64 / self.shape.fits);
        if !self.reserve(fraction * self.work(trial), false) {
            return Ok(f64::INFINITY);
        }
        let Some(rung) = rung else { return self.complete(trial.clone()) };
        Ok(self.evaluate(trial.clone(), rung)?.map_or(f64::INFINITY, |scored| scored.loss))
    }
}
