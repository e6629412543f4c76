//! The training loop: main effects, then pairs. All bags boost in step, and stop early together.

use tabmill_base::{Context, Progress, Result};
use tabmill_learn::{FitInput, Labels, Metric, TermKind};

use super::bag::{Bag, State};
use super::binned_term::BinnedTerm;
use super::{Parameters, pairs, standard_errors};
use crate::likelihood::Likelihood;
use crate::term_model::{Axis, Term, TermModel};

/// The score updates between two checks for an interruption.
const SCORES_PER_BATCH: usize = 20_000_000;
const MAX_LEVELS: usize = 20_000;
/// The rounds to boost if there are no held-out rows for early stopping.
const ROUNDS_WITHOUT_VALIDATION: usize = 20;
/// The fraction by which a round must lower the held-out loss to count as an improvement.
const MIN_IMPROVEMENT: f64 = 2e-5;

pub struct BoostResult {
    pub model: TermModel,
    /// The raw scores of the held-out rows, fold after fold.
    pub scores: Vec<f64>,
    pub history: Vec<f64>,
    pub pairs: usize,
}

struct Booster<'a> {
    parameters: &'a Parameters,
    input: FitInput<'a>,
    context: &'a Context<'a>,
    likelihood: Likelihood,
    bags: Vec<Bag<'a>>,
    /// The labels of the held-out rows.
    labels: Labels,
    history: Vec<f64>,
    intercepts: Vec<f64>,
}

/// Trains a model with one bag for each of `folds`, or with a single bag if there are none.
pub fn run(
    parameters: &Parameters,
    input: FitInput<'_>,
    folds: &[Vec<usize>],
    context: &Context<'_>,
) -> Result<BoostResult> {
    let features = input.train.features;
    let likelihood = Likelihood::new(input.target, input.train.labels);
    let intercepts = input.constant_scores();
    let held_out = folds.iter().map(|fold| &fold[..]).chain(folds.is_empty().then_some(&[][..]));
    let bags =
        context.map(held_out, |rows, _| Bag::new(parameters, &likelihood, &intercepts, rows))?;
    let labels = input.train.labels.select(&folds.concat());
    let mut booster = Booster {
        parameters,
        input,
        context,
        likelihood,
        bags,
        labels,
        history: Vec::new(),
        intercepts,
    };
    let terms = context.map(input.schema.features().enumerate(), |(feature, column), _| {
        BinnedTerm::new(
            vec![Axis::fit(
                features,
                feature,
                column,
                if column.levels.is_empty() { parameters.max_bins } else { MAX_LEVELS },
            )],
            input,
        )
    })?;
    booster.boost(
        "training",
        &vec![&terms[..]; booster.bags.len()],
        folds.is_empty().then_some(ROUNDS_WITHOUT_VALIDATION),
    )?;
    let mut fitted_terms = booster.average_terms(&terms);
    let mut scores = booster.held_out_scores();
    if !folds.is_empty() && !context.has_enough() {
        scores = booster.add_pairs(&terms, &mut fitted_terms)?;
    }
    fitted_terms.retain(|term| !term.is_zero());
    fitted_terms.insert(0, Term::intercept(&booster.intercepts));
    let pairs = fitted_terms.iter().filter(|term| term.axes.len() == 2).count();
    Ok(BoostResult {
        model: TermModel::new(TermKind::Curves, fitted_terms),
        scores,
        history: booster.history,
        pairs,
    })
}

impl Booster<'_> {
    fn held_out_loss(&self) -> f64 {
        self.bags
            .iter()
            .map(|bag| self.likelihood.loss_of(&bag.current.scores, bag.held_out.iter().copied()))
            .sum()
    }

    /// The user's metric on the held-out rows, for the history.
    fn score(&self, metric: Metric) -> Result<f64> {
        let mut scores: Vec<f64> = self
            .bags
            .iter()
            .flat_map(|bag| self.likelihood.without_baseline(&bag.current.scores, bag.held_out))
            .collect();
        self.labels.baseline.add_to(&mut scores);
        let target = self.input.target;
        let context = self.context;
        Ok(metric
            .score(target, &self.labels, &target.inverse_link(&scores, context)?, context)?
            .unwrap_or(f64::NAN))
    }

    fn held_out_scores(&self) -> Vec<f64> {
        self.bags
            .iter()
            .flat_map(|bag| self.likelihood.without_baseline(&bag.best.scores, bag.held_out))
            .collect()
    }

    /// Boosts pairwise interactions, and returns the held-out scores.
    ///
    /// Each bag first chooses its own pairs, so that no held-out row influences the model that
    /// scores it. Then all bags boost the pairs chosen on all rows, for the same number of rounds.
    fn add_pairs(
        &mut self,
        terms: &[BinnedTerm],
        fitted_terms: &mut Vec<Term>,
    ) -> Result<Vec<f64>> {
        let choose = |state: &State, weights: &[f64]| {
            pairs::choose(
                self.parameters,
                self.input,
                terms,
                state,
                &self.likelihood,
                weights,
                self.context,
            )
        };
        let states: Vec<State> = self.bags.iter().map(|bag| bag.best.clone()).collect();
        let final_pairs = choose(&State::mean(&states), &self.likelihood.weights)?;
        let bag_pairs: Vec<Vec<BinnedTerm>> = self
            .bags
            .iter()
            .map(|bag| {
                if final_pairs.is_empty() {
                    Ok(Vec::new())
                } else {
                    choose(&bag.best, &bag.weights)
                }
            })
            .collect::<Result<_>>()?;
        let rounds = self.boost(
            "choosing the rounds for pairwise interactions",
            &Vec::from_iter(bag_pairs.iter().map(|pairs| &pairs[..])),
            None,
        )?;
        let scores = self.held_out_scores();
        self.bags.iter_mut().zip(states).for_each(|(bag, state)| bag.best = state);
        self.boost("pairs", &vec![&final_pairs[..]; self.bags.len()], Some(rounds))?;
        fitted_terms.extend(self.average_terms(&final_pairs));
        Ok(scores)
    }

    /// Boosts each bag's terms for the given `rounds`, or else until the held-out loss stops
    /// falling. Returns the number of rounds that are kept.
    fn boost(
        &mut self,
        stage: &str,
        bag_terms: &[&[BinnedTerm]],
        rounds: Option<usize>,
    ) -> Result<usize> {
        let parameters = self.parameters;
        let metric = self.input.metric;
        let has_fixed_rounds = rounds.is_some();
        self.context.for_each(self.bags.iter_mut().zip(bag_terms), |(bag, terms), _| {
            bag.begin_stage(terms)
        })?;
        let limit = if bag_terms.iter().all(|terms| terms.is_empty()) {
            0
        } else {
            parameters.max_rounds.min(rounds.unwrap_or(usize::MAX))
        };
        let mut best_loss = self.held_out_loss();
        let mut best_round = 0;
        let earlier_rounds = self.history.len();
        for round in 0..limit {
            self.round(round, bag_terms)?;
            let loss = if has_fixed_rounds { best_loss } else { self.held_out_loss() };
            if has_fixed_rounds || loss < best_loss * (1.0 - MIN_IMPROVEMENT) {
                best_loss = loss;
                best_round = round + 1;
                self.bags.iter_mut().for_each(Bag::save_best);
            }
            let scores = Vec::from_iter(
                (!has_fixed_rounds)
                    .then(|| self.score(metric))
                    .transpose()?
                    .map(|score| ("held_out", score)),
            );
            self.history.extend(scores.iter().map(|&(_, score)| score));
            self.context.report(Progress::round(
                stage,
                round + 1,
                limit,
                &metric.to_string(),
                &scores,
            ));
            if round + 1 >= best_round + parameters.n_iter_no_change || self.context.has_enough() {
                break;
            }
        }
        self.history.truncate(earlier_rounds + best_round);
        Ok(best_round)
    }

    /// Runs one round in batches of steps, so that a long round can be interrupted.
    fn round(&mut self, round: usize, bag_terms: &[&[BinnedTerm]]) -> Result<()> {
        let batch_size = SCORES_PER_BATCH.div_ceil(self.likelihood.targets.len());
        for first in (0..).step_by(batch_size) {
            let have_more =
                self.context.map(self.bags.iter_mut().zip(bag_terms), |(bag, terms), _| {
                    bag.round(
                        round,
                        first..first + batch_size,
                        self.parameters,
                        &self.likelihood,
                        terms,
                    )
                })?;
            if !have_more.contains(&true) {
                break;
            }
        }
        Ok(())
    }

    /// The final form of each of `terms`, averaged over the bags.
    fn average_terms(&mut self, terms: &[BinnedTerm]) -> Vec<Term> {
        let scores: Vec<f64> = (0..self.likelihood.targets.len())
            .map(|cell| {
                self.bags.iter().map(|bag| bag.best.scores[cell]).sum::<f64>()
                    / self.bags.len() as f64
            })
            .collect();
        let derivatives = self.likelihood.derivatives_at(&scores);
        terms
            .iter()
            .enumerate()
            .map(|(index, binned)| self.average_term(index, binned, &derivatives))
            .collect()
    }

    /// The centred mean of the bags' tables for one term, with standard errors. The amount that
    /// centring removes is added to the intercept.
    fn average_term(
        &mut self,
        index: usize,
        binned: &BinnedTerm,
        derivatives: &[[f64; 2]],
    ) -> Term {
        let mut term = binned.term.clone();
        let mut cell_weights = vec![0.0; binned.size()];
        let total = self.likelihood.total_weight();
        binned
            .cells
            .iter()
            .zip(&self.likelihood.weights)
            .for_each(|(&cell, weight)| cell_weights[usize::from(cell)] += weight / total);
        let outputs = self.likelihood.outputs;
        let bags = self.bags.len() as f64;
        for (output, derivatives) in derivatives.chunks(self.likelihood.rows).enumerate() {
            let biases = standard_errors::biases(binned, derivatives);
            let tables: Vec<&[f64]> = self
                .bags
                .iter()
                .map(|bag| &bag.best.tables[index][output * binned.size()..][..binned.size()])
                .collect();
            let centres: Vec<f64> = tables
                .iter()
                .map(|table| {
                    table.iter().zip(&cell_weights).map(|(value, weight)| value * weight).sum()
                })
                .collect();
            self.intercepts[output] += centres.iter().sum::<f64>() / bags;
            // A missing value or level that training did not have keeps a value of 0: the mean.
            for cell in (0..binned.size())
                .filter(|&cell| {
                    cell_weights[cell] > 0.0
                        || term.axes.len() > 1
                        || (cell > 0 && term.axes[0].edges.is_some())
                })
                .collect::<Vec<_>>()
            {
                let values =
                    || tables.iter().zip(&centres).map(|(table, centre)| table[cell] - centre);
                let mean = values().sum::<f64>() / bags;
                let squares: f64 = values().map(|value| (value - mean) * (value - mean)).sum();
                term.values[cell * outputs + output] = mean;
                if bags > 1.0 {
                    let variance = standard_errors::jackknife_error(squares, bags).powi(2)
                        + biases[cell].powi(2);
                    term.errors[cell * outputs + output] = variance.sqrt();
                }
            }
        }
        term
    }
}
