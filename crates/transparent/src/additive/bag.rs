//! One fold's tables. Its held-out rows have no weight, so their scores follow at no cost.

use std::ops::Range;

use super::Parameters;
use super::grid::{Grid, histogram};
use super::steps::Stepper;
use crate::answers::{Answers, Kind, Slopes};

const STEPS_PER_ROUND: std::ops::RangeInclusive<usize> = 20..=100;
/// Between these the gradients follow the steps to first order.
const STEPS_PER_RELINKING: usize = 10;
/// Between these rounds, each step goes to the term that last gained the most.
const ROUNDS_PER_TURN: usize = 10;
/// With more terms a row, a step for each would fit noise.
const MOST_TERMS_PER_ROW: f64 = 0.2;
/// Of the gains that weight a curve's edges, in the smoothing rounds and later.
const POWERS: [i32; 2] = [2, 16];
const LONGEST_LOG_STEP: f64 = 3.0;

#[derive(Clone)]
pub struct State {
    /// For each grid, output and cell.
    pub tables: Vec<Vec<f64>>,
    pub scores: Vec<f64>,
}

impl State {
    pub fn mean(all: &[Self]) -> Self {
        let mean = |of: &dyn Fn(&Self) -> &[f64]| {
            (0..of(&all[0]).len())
                .map(|place| all.iter().map(|own| of(own)[place]).sum::<f64>() / all.len() as f64)
                .collect()
        };
        Self {
            tables: (0..all[0].tables.len()).map(|grid| mean(&|own| &own.tables[grid])).collect(),
            scores: mean(&|own| &own.scores),
        }
    }
}

pub struct Bag<'a> {
    pub held: &'a [usize],
    pub now: State,
    pub best: State,
    pub weights: Vec<f64>,
    means: Vec<f64>,
    slopes: Slopes,
    sums: Slopes,
    /// One for each output.
    steppers: Vec<Stepper>,
    gains: Vec<f64>,
    steps: usize,
}

impl<'a> Bag<'a> {
    pub fn new(given: &Parameters, answers: &Answers, start: &[f64], held: &'a [usize]) -> Self {
        let mut weights = answers.weights.clone();
        let now = State { tables: Vec::new(), scores: answers.scores(start) };
        held.iter().for_each(|&row| weights[row] = 0.0);
        let longest = if answers.kind == Kind::Gaussian { f64::MAX } else { LONGEST_LOG_STEP };
        let stepper = |slopes: &[[f64; 2]]| {
            let of_row = slopes.iter().map(|own| own[1]).sum::<f64>() / answers.rows as f64;
            Stepper::new(
                (given.l2_regularization.max(1e-6) * of_row).max(f64::MIN_POSITIVE),
                longest,
            )
        };
        let steppers = answers.slopes_at(&now.scores).chunks(answers.rows).map(stepper).collect();
        let (means, slopes, sums, gains, steps) = Default::default();
        Self { held, best: now.clone(), now, weights, means, slopes, sums, steppers, gains, steps }
    }

    /// Goes on from the best scores, with new tables for some `grids`.
    pub fn begin(&mut self, grids: &[Grid]) {
        self.best.tables = grids.iter().map(|own| vec![0.0; own.term.values.len()]).collect();
        (self.now, self.gains, self.steps) = (self.best.clone(), vec![0.0; grids.len()], 0);
    }

    pub fn keep(&mut self) {
        self.best.tables.clone_from(&self.now.tables);
        self.best.scores.clone_from(&self.now.scores);
    }

    /// Takes some of the `steps` of a round. Returns whether it has later ones.
    pub fn round(
        &mut self,
        (number, steps): (usize, Range<usize>),
        given: &Parameters,
        answers: &Answers,
        grids: &[Grid],
    ) -> bool {
        if grids.is_empty() {
            return false;
        }
        let is_smooth = number < given.smoothing_rounds;
        let is_wide = grids.len() as f64 > MOST_TERMS_PER_ROW * answers.rows as f64;
        let power = POWERS[usize::from(!is_smooth)];
        let rate = given.learning_rate;
        let has_turns = number.is_multiple_of(ROUNDS_PER_TURN) || (is_smooth && !is_wide);
        let turns = if has_turns { grids.len() } else { 0 };
        let greedy = grids.len().clamp(*STEPS_PER_ROUND.start(), *STEPS_PER_ROUND.end());
        let all = turns + if has_turns && !is_wide { 0 } else { greedy };
        for step in steps.start..steps.end.min(all) {
            if step < turns {
                self.step(step, grids, answers, power, if is_wide { 0.0 } else { rate });
                continue;
            }
            let best = (0..grids.len())
                .max_by(|&a, &b| self.gains[a].total_cmp(&self.gains[b]))
                .unwrap_or(0);
            self.step(best, grids, answers, power, rate);
        }
        steps.end < all
    }

    fn step(&mut self, number: usize, grids: &[Grid], answers: &Answers, power: i32, rate: f64) {
        if self.steps == 0
            || (answers.kind != Kind::Gaussian
                && rate > 0.0
                && self.steps.is_multiple_of(STEPS_PER_RELINKING))
        {
            answers.means(&self.now.scores, &mut self.means);
            answers.slopes(&self.means, &self.weights, &mut self.slopes);
        }
        let grid = &grids[number];
        let mut gain = 0.0;
        let outputs =
            self.slopes.chunks_mut(answers.rows).zip(self.now.scores.chunks_mut(answers.rows));
        for (((slopes, scores), table), stepper) in
            outputs.zip(self.now.tables[number].chunks_mut(grid.size())).zip(&mut self.steppers)
        {
            histogram(grid.cells.iter().copied(), slopes, grid.size(), &mut self.sums);
            gain += match &grid.term.axes[..] {
                [first, second] => stepper.pair(&self.sums, [first.count, second.count]),
                axes => stepper.curve(&self.sums, axes[0].edges.is_none(), grid.sign, power),
            };
            if rate > 0.0 {
                stepper.step.iter_mut().zip(table).for_each(|(step, value)| {
                    (*step, *value) = (rate * *step, *value + rate * *step)
                });
                for ((&cell, slopes), score) in grid.cells.iter().zip(slopes).zip(scores) {
                    let step = stepper.step[usize::from(cell)];
                    (*score, slopes[0]) = (*score + step, slopes[0] + slopes[1] * step);
                }
            }
        }
        (self.gains[number], self.steps) = (gain, self.steps + 1);
    }
}
