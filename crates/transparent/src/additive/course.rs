//! The bags go through their rounds side by side, and stop together.

use tabmill_base::{Context, Progress, Result};
use tabmill_learn::{Form, Metric, Training, Truth};

use super::bag::{Bag, State};
use super::grid::Grid;
use super::{Parameters, bands, pairs};
use crate::answers::Answers;
use crate::sheet::{Axis, Sheet, Term};

const SCORES_PER_STINT: usize = 20_000_000;
const MOST_LEVELS: usize = 20_000;
/// With no rows to stop on.
const BLIND_ROUNDS: usize = 20;
/// The share of the loss that a round must gain to count as better.
const LEAST_GAIN: f64 = 2e-5;

pub struct Outcome {
    pub sheet: Sheet,
    /// Of the held-out rows, fold after fold.
    pub scores: Vec<f64>,
    pub history: Vec<f64>,
    pub pairs: usize,
}

struct Course<'a> {
    given: &'a Parameters,
    training: Training<'a>,
    context: &'a Context<'a>,
    answers: Answers,
    bags: Vec<Bag<'a>>,
    /// Of the held-out rows.
    truth: Truth,
    history: Vec<f64>,
    start: Vec<f64>,
}

/// Each bag holds out one of the `folds`. With none there is one bag.
pub fn run(
    given: &Parameters,
    training: Training<'_>,
    folds: &[Vec<usize>],
    context: &Context<'_>,
) -> Result<Outcome> {
    let features = training.examples.features;
    let answers = Answers::new(training.target, training.examples.truth);
    let start = training.constant_scores();
    let held = folds.iter().map(|own| &own[..]).chain(folds.is_empty().then_some(&[][..]));
    let bags = context.map(held, |own, _| Bag::new(given, &answers, &start, own))?;
    let truth = training.examples.truth.select(&folds.concat());
    let mut course =
        Course { given, training, context, answers, bags, truth, history: Vec::new(), start };
    let grids = context.map(training.schema.features().enumerate(), |(feature, column), _| {
        Grid::new(
            vec![Axis::fit(
                features,
                feature,
                column,
                if column.levels.is_empty() { given.max_bins } else { MOST_LEVELS },
            )],
            training,
        )
    })?;
    course.boost(
        "training",
        &vec![&grids[..]; course.bags.len()],
        folds.is_empty().then_some(BLIND_ROUNDS),
    )?;
    let mut terms = course.means(&grids);
    let mut scores = course.held_scores();
    if !folds.is_empty() && !context.has_enough() {
        scores = course.add_pairs(&grids, &mut terms)?;
    }
    terms.retain(|own| !own.is_zero());
    terms.insert(0, Term::constant(&course.start));
    let pairs = terms.iter().filter(|own| own.axes.len() == 2).count();
    Ok(Outcome { sheet: Sheet::new(Form::Curves, terms), scores, history: course.history, pairs })
}

impl Course<'_> {
    fn loss(&self) -> f64 {
        self.bags
            .iter()
            .map(|own| self.answers.loss_of(&own.now.scores, own.held.iter().copied()))
            .sum()
    }

    /// The user's metric on the held-out rows, for the history.
    fn score(&self, metric: Metric) -> Result<f64> {
        let mut scores: Vec<f64> = self
            .bags
            .iter()
            .flat_map(|own| self.answers.added_to(&own.now.scores, own.held))
            .collect();
        self.truth.baseline.add_to(&mut scores);
        let target = self.training.target;
        let context = self.context;
        Ok(metric
            .score(target, &self.truth, &target.respond(&scores, context)?, context)?
            .unwrap_or(f64::NAN))
    }

    fn held_scores(&self) -> Vec<f64> {
        self.bags.iter().flat_map(|own| self.answers.added_to(&own.best.scores, own.held)).collect()
    }

    /// Each bag first chooses its own pairs, so that no held-out row has a say in what it is scored by.
    /// Then all take those of all rows, for as many rounds. Returns the held-out scores.
    fn add_pairs(&mut self, grids: &[Grid], terms: &mut Vec<Term>) -> Result<Vec<f64>> {
        let choose = |state: &State, weights: &[f64]| {
            pairs::choose(
                self.given,
                self.training,
                (grids, state),
                (&self.answers, weights),
                self.context,
            )
        };
        let states: Vec<State> = self.bags.iter().map(|own| own.best.clone()).collect();
        let shared = choose(&State::mean(&states), &self.answers.weights)?;
        let own: Vec<Vec<Grid>> =
            self.bags
                .iter()
                .map(|own| {
                    if shared.is_empty() { Ok(Vec::new()) } else { choose(&own.best, &own.weights) }
                })
                .collect::<Result<_>>()?;
        let rounds = self.boost(
            "choosing the rounds of pairs",
            &Vec::from_iter(own.iter().map(|own| &own[..])),
            None,
        )?;
        let scores = self.held_scores();
        self.bags.iter_mut().zip(states).for_each(|(bag, state)| bag.best = state);
        self.boost("pairs", &vec![&shared[..]; self.bags.len()], Some(rounds))?;
        terms.extend(self.means(&shared));
        Ok(scores)
    }

    /// Boosts each bag's `grids` for some `rounds`, or else until the held-out loss stops falling.
    /// Returns the rounds that are kept.
    fn boost(&mut self, stage: &str, grids: &[&[Grid]], rounds: Option<usize>) -> Result<usize> {
        let given = self.given;
        let metric = self.training.metric;
        let is_blind = rounds.is_some();
        self.context.for_each(self.bags.iter_mut().zip(grids), |(bag, own), _| bag.begin(own))?;
        let limit = if grids.iter().all(|own| own.is_empty()) {
            0
        } else {
            given.max_rounds.min(rounds.unwrap_or(usize::MAX))
        };
        let mut least = self.loss();
        let mut best = 0;
        let before = self.history.len();
        for round in 0..limit {
            self.round(round, grids)?;
            let loss = if is_blind { least } else { self.loss() };
            if is_blind || loss < least * (1.0 - LEAST_GAIN) {
                (least, best) = (loss, round + 1);
                self.bags.iter_mut().for_each(Bag::keep);
            }
            let scores = Vec::from_iter(
                (!is_blind).then(|| self.score(metric)).transpose()?.map(|own| ("held_out", own)),
            );
            self.history.extend(scores.iter().map(|own| own.1));
            self.context.report(Progress::round(
                stage,
                [round + 1, limit],
                &metric.to_string(),
                &scores,
            ));
            if round + 1 >= best + given.n_iter_no_change || self.context.has_enough() {
                break;
            }
        }
        self.history.truncate(before + best);
        Ok(best)
    }

    /// A long round is taken in stints, between which an interruption is heard.
    fn round(&mut self, number: usize, grids: &[&[Grid]]) -> Result<()> {
        let stint = SCORES_PER_STINT.div_ceil(self.answers.targets.len());
        for first in (0..).step_by(stint) {
            let have_more =
                self.context.map(self.bags.iter_mut().zip(grids), |(bag, own), _| {
                    bag.round((number, first..first + stint), self.given, &self.answers, own)
                })?;
            if !have_more.contains(&true) {
                break;
            }
        }
        Ok(())
    }

    fn means(&mut self, grids: &[Grid]) -> Vec<Term> {
        let scores: Vec<f64> = (0..self.answers.targets.len())
            .map(|cell| {
                self.bags.iter().map(|bag| bag.best.scores[cell]).sum::<f64>()
                    / self.bags.len() as f64
            })
            .collect();
        let slopes = self.answers.slopes_at(&scores);
        grids.iter().enumerate().map(|(number, grid)| self.mean(number, grid, &slopes)).collect()
    }

    /// The mean of the bags' tables, centred, with its errors. The centre goes to the start.
    fn mean(&mut self, number: usize, grid: &Grid, slopes: &[[f64; 2]]) -> Term {
        let mut term = grid.term.clone();
        let mut shares = vec![0.0; grid.size()];
        let total = self.answers.weight();
        grid.cells
            .iter()
            .zip(&self.answers.weights)
            .for_each(|(&cell, weight)| shares[usize::from(cell)] += weight / total);
        let outputs = self.answers.outputs;
        let bags = self.bags.len() as f64;
        for (output, slopes) in slopes.chunks(self.answers.rows).enumerate() {
            let shortfalls = bands::shortfalls(grid, slopes);
            let tables: Vec<&[f64]> = self
                .bags
                .iter()
                .map(|own| &own.best.tables[number][output * grid.size()..][..grid.size()])
                .collect();
            let centres: Vec<f64> = tables
                .iter()
                .map(|own| own.iter().zip(&shares).map(|(value, share)| value * share).sum())
                .collect();
            self.start[output] += centres.iter().sum::<f64>() / bags;
            // A gap or a level that training did not have adds what the mean row does.
            for cell in (0..grid.size())
                .filter(|&own| {
                    shares[own] > 0.0
                        || term.axes.len() > 1
                        || (own > 0 && term.axes[0].edges.is_some())
                })
                .collect::<Vec<_>>()
            {
                let values = || tables.iter().zip(&centres).map(|(own, centre)| own[cell] - centre);
                let mean = values().sum::<f64>() / bags;
                let squares: f64 = values().map(|own| (own - mean) * (own - mean)).sum();
                term.values[cell * outputs + output] = mean;
                if bags > 1.0 {
                    let variance = bands::spread(squares, bags).powi(2) + shortfalls[cell].powi(2);
                    term.errors[cell * outputs + output] = variance.sqrt();
                }
            }
        }
        term
    }
}
