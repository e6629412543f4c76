//! One bag: the tables that are boosted on one fold. Its held-out rows have a weight of 0, so their
//! scores are updated along with the others at no extra cost.

use std::ops::Range;

use super::Parameters;
use super::binned_term::{BinnedTerm, histogram};
use super::steps::StepFinder;
use crate::likelihood::{Derivatives, Distribution, Likelihood};

/// The limits on the greedy steps of a round, which otherwise equal the number of terms.
const STEPS_PER_ROUND: std::ops::RangeInclusive<usize> = 20..=100;
/// The derivatives are recomputed this often. In between, gradients are updated to first order.
const STEPS_PER_REFRESH: usize = 10;
/// This often a round visits every term. In between, each step goes greedily to the term that
/// gained the most at its last visit.
const ROUNDS_PER_CYCLE: usize = 10;
/// With more terms per row, stepping on every term would fit noise, so cyclic rounds only measure.
const MAX_TERMS_PER_ROW: f64 = 0.2;
/// A step averages all stumps, each weighted by its gain to this power. The smoothing rounds use a
/// low power, and later rounds a high one that favours the best stump.
const SMOOTH_GAIN_POWER: i32 = 2;
const SHARP_GAIN_POWER: i32 = 16;
const MAX_LOG_STEP: f64 = 3.0;

/// A bag's model, and the scores that it gives all rows.
#[derive(Clone)]
pub struct State {
    /// Each term's table, indexed by output and then cell.
    pub tables: Vec<Vec<f64>>,
    pub scores: Vec<f64>,
}

impl State {
    pub fn mean(states: &[Self]) -> Self {
        let mean = |values: &dyn Fn(&Self) -> &[f64]| {
            (0..values(&states[0]).len())
                .map(|index| {
                    states.iter().map(|state| values(state)[index]).sum::<f64>()
                        / states.len() as f64
                })
                .collect()
        };
        Self {
            tables: (0..states[0].tables.len())
                .map(|term| mean(&|state| &state.tables[term]))
                .collect(),
            scores: mean(&|state| &state.scores),
        }
    }
}

pub struct Bag<'a> {
    pub held_out: &'a [usize],
    pub current: State,
    /// The state with the lowest held-out loss so far.
    pub best: State,
    pub weights: Vec<f64>,
    means: Vec<f64>,
    derivatives: Derivatives,
    histogram: Derivatives,
    /// One for each output.
    step_finders: Vec<StepFinder>,
    /// Each term's gain at its last visit.
    gains: Vec<f64>,
    steps: usize,
}

impl<'a> Bag<'a> {
    pub fn new(
        parameters: &Parameters,
        likelihood: &Likelihood,
        intercepts: &[f64],
        held_out: &'a [usize],
    ) -> Self {
        let mut weights = likelihood.weights.clone();
        let current = State { tables: Vec::new(), scores: likelihood.constant_scores(intercepts) };
        held_out.iter().for_each(|&row| weights[row] = 0.0);
        let max_step =
            if likelihood.distribution == Distribution::Gaussian { f64::MAX } else { MAX_LOG_STEP };
        let step_finder = |derivatives: &[[f64; 2]]| {
            let mean_hessian = derivatives.iter().map(|[_, hessian]| hessian).sum::<f64>()
                / likelihood.rows as f64;
            StepFinder::new(
                (parameters.l2_regularization.max(1e-6) * mean_hessian).max(f64::MIN_POSITIVE),
                max_step,
            )
        };
        let step_finders = likelihood
            .derivatives_at(&current.scores)
            .chunks(likelihood.rows)
            .map(step_finder)
            .collect();
        Self {
            held_out,
            best: current.clone(),
            current,
            weights,
            means: Vec::new(),
            derivatives: Vec::new(),
            histogram: Vec::new(),
            step_finders,
            gains: Vec::new(),
            steps: 0,
        }
    }

    /// Starts a stage from the best scores so far, with a table of zeros for each of `terms`.
    pub fn begin_stage(&mut self, terms: &[BinnedTerm]) {
        self.best.tables = terms.iter().map(|binned| vec![0.0; binned.term.values.len()]).collect();
        self.current = self.best.clone();
        self.gains = vec![0.0; terms.len()];
        self.steps = 0;
    }

    pub fn save_best(&mut self) {
        self.best.tables.clone_from(&self.current.tables);
        self.best.scores.clone_from(&self.current.scores);
    }

    /// Takes the given `steps` of a round, and returns whether the round has more.
    pub fn round(
        &mut self,
        round: usize,
        steps: Range<usize>,
        parameters: &Parameters,
        likelihood: &Likelihood,
        terms: &[BinnedTerm],
    ) -> bool {
        if terms.is_empty() {
            return false;
        }
        let is_smooth = round < parameters.smoothing_rounds;
        let is_wide = terms.len() as f64 > MAX_TERMS_PER_ROW * likelihood.rows as f64;
        let gain_power = if is_smooth { SMOOTH_GAIN_POWER } else { SHARP_GAIN_POWER };
        let learning_rate = parameters.learning_rate;
        let is_cyclic = round.is_multiple_of(ROUNDS_PER_CYCLE) || (is_smooth && !is_wide);
        let cyclic_steps = if is_cyclic { terms.len() } else { 0 };
        let greedy_steps = terms.len().clamp(*STEPS_PER_ROUND.start(), *STEPS_PER_ROUND.end());
        let total_steps = cyclic_steps + if is_cyclic && !is_wide { 0 } else { greedy_steps };
        for step in steps.start..steps.end.min(total_steps) {
            if step < cyclic_steps {
                self.step(
                    step,
                    terms,
                    likelihood,
                    gain_power,
                    if is_wide { 0.0 } else { learning_rate },
                );
                continue;
            }
            let best = (0..terms.len())
                .max_by(|&a, &b| self.gains[a].total_cmp(&self.gains[b]))
                .unwrap_or(0);
            self.step(best, terms, likelihood, gain_power, learning_rate);
        }
        steps.end < total_steps
    }

    /// Takes one boosting step on the term at `index`. A `learning_rate` of 0 only measures its
    /// gain.
    fn step(
        &mut self,
        index: usize,
        terms: &[BinnedTerm],
        likelihood: &Likelihood,
        gain_power: i32,
        learning_rate: f64,
    ) {
        if self.steps == 0
            || (likelihood.distribution != Distribution::Gaussian
                && learning_rate > 0.0
                && self.steps.is_multiple_of(STEPS_PER_REFRESH))
        {
            likelihood.write_means(&self.current.scores, &mut self.means);
            likelihood.write_derivatives(&self.means, &self.weights, &mut self.derivatives);
        }
        let binned = &terms[index];
        let mut gain = 0.0;
        let outputs = self
            .derivatives
            .chunks_mut(likelihood.rows)
            .zip(self.current.scores.chunks_mut(likelihood.rows));
        for (((derivatives, scores), table), step_finder) in outputs
            .zip(self.current.tables[index].chunks_mut(binned.size()))
            .zip(&mut self.step_finders)
        {
            histogram(
                binned.cells.iter().copied(),
                derivatives,
                binned.size(),
                &mut self.histogram,
            );
            gain += match &binned.term.axes[..] {
                [first, second] => {
                    step_finder.pair(&self.histogram, [first.bin_count, second.bin_count])
                }
                axes => step_finder.main_effect(
                    &self.histogram,
                    axes[0].edges.is_none(),
                    binned.sign,
                    gain_power,
                ),
            };
            if learning_rate > 0.0 {
                for (step, value) in step_finder.step.iter_mut().zip(table) {
                    *step *= learning_rate;
                    *value += *step;
                }
                for ((&cell, [gradient, hessian]), score) in
                    binned.cells.iter().zip(derivatives).zip(scores)
                {
                    let step = step_finder.step[usize::from(cell)];
                    *score += step;
                    *gradient += *hessian * step;
                }
            }
        }
        self.gains[index] = gain;
        self.steps += 1;
    }
}
