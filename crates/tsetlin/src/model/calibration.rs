//! Calibration from votes to raw scores: log odds for classes and labels, or the target's unit.
//!
//! The map is linear, so that each rule has a score. It uses only arithmetic that gives the same
//! bits on every platform.

use tabmill_base::math::{exp, ln};
use tabmill_base::{Context, Result};
use tabmill_learn::Labels;

use super::labelled_votes::LabelledVotes;
use crate::architecture::OutputKind;

const MAX_NEWTON_STEPS: usize = 30;
const MAX_HALVINGS: usize = 12;
/// The fit ends after a step that lowers the mean loss by less than this.
const MIN_IMPROVEMENT: f64 = 1e-5;
/// The factor stays positive, so that a vote never counts against its class.
const MIN_FACTOR: f64 = 1e-6;
/// The precision of a normal prior on each class's offset, which matters when rows are few.
const OFFSET_PRECISION: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Calibration {
    /// For each voter, what one vote adds to its output. Two classes have one output.
    pub factors: Vec<f64>,
    /// One for each output.
    pub intercepts: Vec<f64>,
}

impl Calibration {
    /// Fits the calibration that best predicts `labels` from the `votes` of their rows.
    pub fn fit(
        output_kind: OutputKind,
        votes: &[i32],
        labels: &Labels,
        context: &Context<'_>,
    ) -> Result<Self> {
        Self::solve(output_kind, votes, labels, None, context)
    }

    /// Adapts this calibration to another machine that was trained in the same way. The votes of
    /// the two differ at random in mean and spread. The factors are rescaled by the machines'
    /// spreads on the same rows, and the intercepts are refitted on the other machine's `recent`
    /// votes.
    pub fn transfer(
        &self,
        output_kind: OutputKind,
        spreads: &[f64],
        new_spreads: &[f64],
        recent: &LabelledVotes,
        context: &Context<'_>,
    ) -> Result<Self> {
        let rescaled = |voter: usize| match new_spreads[voter] {
            new_spread if new_spread > 0.0 => self.factors[voter] * spreads[voter] / new_spread,
            _ => self.factors[voter],
        };
        let factors: Vec<f64> = (0..self.factors.len()).map(rescaled).collect();
        Self::solve(output_kind, &recent.votes, &recent.labels, Some(&factors), context)
    }

    /// Sets the intercepts so that the mean votes `means` get the scores that the `earlier`
    /// calibration gives to `earlier_means`.
    pub fn match_mean_scores(
        mut self,
        earlier: &Self,
        earlier_means: &[f64],
        means: &[f64],
    ) -> Self {
        self.intercepts.clone_from(&earlier.intercepts);
        for voter in 0..self.factors.len() {
            let output = self.output_of(voter);
            self.intercepts[output] +=
                earlier.factors[voter] * earlier_means[voter] - self.factors[voter] * means[voter];
        }
        self
    }

    fn solve(
        output_kind: OutputKind,
        votes: &[i32],
        labels: &Labels,
        factors: Option<&[f64]>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let fixed_factor = |voter: usize| factors.map(|factors| factors[voter]);
        let voters = votes.len() / labels.rows();
        let max_weight = (0..labels.rows()).map(|row| labels.weight(row)).fold(0.0, f64::max);
        let mut weights: Vec<f64> =
            (0..labels.rows()).map(|row| labels.weight(row) / max_weight).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let votes_of =
            |voter: usize| votes[voter..].iter().step_by(voters).map(|&vote| f64::from(vote));
        let separate = |voter: usize| match output_kind {
            OutputKind::Values => Ok(least_squares(
                votes_of(voter),
                labels.output_targets(voter),
                &weights,
                fixed_factor(voter),
            )),
            _ => {
                let votes = votes_of(voter).flat_map(|vote| [0.0, vote]).collect();
                let (factor, offsets) = Softmax::new(
                    votes,
                    labels.output_targets(voter),
                    &weights,
                    fixed_factor(voter),
                )
                .fit(context)?;
                Ok((factor, offsets[1] - offsets[0]))
            }
        };
        if output_kind != OutputKind::Classes {
            let (factors, intercepts) = (0..voters).map(separate).collect::<Result<_>>()?;
            return Ok(Self { factors, intercepts });
        }
        let votes = votes.iter().map(|&vote| f64::from(vote)).collect();
        Ok(
            match Softmax::new(votes, &labels.targets, &weights, fixed_factor(voters - 1))
                .fit(context)?
            {
                (factor, offsets) if voters == 2 => Self {
                    factors: vec![-factor, factor],
                    intercepts: vec![offsets[1] - offsets[0]],
                },
                (factor, intercepts) => Self { factors: vec![factor; voters], intercepts },
            },
        )
    }

    pub fn output_of(&self, voter: usize) -> usize {
        voter.min(self.intercepts.len() - 1)
    }

    pub fn score_row(&self, votes: &[i32], scores: &mut [f64]) {
        if let ([negative, positive], [score]) = (votes, &mut *scores) {
            *score = self.intercepts[0]
                + self.factors[1] * (f64::from(*positive) - f64::from(*negative));
            return;
        }
        for (voter, score) in scores.iter_mut().enumerate() {
            *score = self.intercepts[voter] + self.factors[voter] * f64::from(votes[voter]);
        }
    }

    pub fn scores(&self, votes: &[i32]) -> Vec<f64> {
        let voters = self.factors.len();
        let outputs = self.intercepts.len();
        let mut scores = vec![0.0; votes.len() / voters * outputs];
        votes
            .chunks(voters)
            .zip(scores.chunks_mut(outputs))
            .for_each(|(votes, scores)| self.score_row(votes, scores));
        scores
    }
}

/// The standard deviation of each voter's votes. For classes only differences between voters count,
/// and all voters get one pooled value.
pub fn vote_spreads(output_kind: OutputKind, votes: &[i32], voters: usize) -> Vec<f64> {
    let mut votes: Vec<f64> = votes.iter().map(|&vote| f64::from(vote)).collect();
    for row in votes.chunks_mut(voters).filter(|_| output_kind == OutputKind::Classes) {
        let mean = row.iter().sum::<f64>() / voters as f64;
        row.iter_mut().for_each(|vote| *vote -= mean);
    }
    let variance = |voter: usize| {
        let column = votes[voter..].iter().step_by(voters);
        let rows = (votes.len() / voters) as f64;
        let mean = column.clone().sum::<f64>() / rows;
        column.map(|vote| (vote - mean) * (vote - mean)).sum::<f64>() / rows
    };
    match output_kind {
        OutputKind::Classes => vec![(0..voters).map(variance).sum::<f64>().sqrt(); voters],
        _ => (0..voters).map(|voter| variance(voter).sqrt()).collect(),
    }
}

/// The slope and the intercept of a line. Targets are taken relative to the first one, so that a
/// constant target is predicted exactly.
fn least_squares(
    votes: impl Iterator<Item = f64> + Clone,
    targets: &[f64],
    weights: &[f64],
    slope: Option<f64>,
) -> (f64, f64) {
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        let rows = votes.clone().zip(targets).zip(weights);
        rows.map(|((vote, target), weight)| weight * of(vote, target - targets[0])).sum::<f64>()
            / weights.len() as f64
    };
    let mean_vote = mean(&|mean_vote, _| mean_vote);
    let mean_target = mean(&|_, mean_target| mean_target);
    let variance = mean(&|vote, _| (vote - mean_vote) * (vote - mean_vote));
    let covariance = mean(&|vote, target| (vote - mean_vote) * (target - mean_target));
    let slope =
        slope.unwrap_or(if variance > 1e-9 { (covariance / variance).max(0.0) } else { 0.0 });
    (slope, targets[0] + mean_target - slope * mean_vote)
}

/// The likelihood of classes under one factor for all votes, and an offset for each class.
struct Softmax<'a> {
    /// Centred in each row, and divided by `spread`.
    votes: Vec<f64>,
    spread: f64,
    classes: &'a [f64],
    weights: &'a [f64],
    /// The factor for one unscaled vote, if it is fixed.
    factor: Option<f64>,
}

/// The loss at a point, and Newton's direction from there. Both list the offsets and then the
/// factor.
struct NewtonStep {
    loss: f64,
    direction: Vec<f64>,
}

impl<'a> Softmax<'a> {
    fn new(
        mut votes: Vec<f64>,
        classes: &'a [f64],
        weights: &'a [f64],
        factor: Option<f64>,
    ) -> Self {
        let count = votes.len() / classes.len();
        for row in votes.chunks_mut(count) {
            let mean = row.iter().sum::<f64>() / row.len() as f64;
            row.iter_mut().for_each(|vote| *vote -= mean);
        }
        let spread = (votes.iter().map(|vote| vote * vote).sum::<f64>() / votes.len() as f64)
            .sqrt()
            .max(0.5);
        votes.iter_mut().for_each(|vote| *vote /= spread);
        Self { votes, spread, classes, weights, factor }
    }

    /// The offsets' block of the Hessian is bounded by twice its diagonal, which is exact for two
    /// classes. As in Platt scaling, the labels are smoothed by about one over the number of rows.
    fn newton_step(&self, point: &[f64]) -> NewtonStep {
        let count = point.len() - 1;
        let smoothing = 1.0 / (self.classes.len() as f64 + 2.0);
        let offsets = &point[..count];
        let factor = point[count];
        let mut loss =
            offsets.iter().map(|offset| OFFSET_PRECISION * offset * offset / 2.0).sum::<f64>();
        let mut offset_gradients: Vec<f64> =
            offsets.iter().map(|offset| OFFSET_PRECISION * offset).collect();
        let mut offset_hessians = vec![OFFSET_PRECISION; count];
        let mut cross_hessians = vec![0.0; count];
        let mut factor_gradient = 0.0;
        let mut factor_hessian = 1e-9;
        let mut exponentials = vec![0.0; count];
        for ((votes, &class), &weight) in
            self.votes.chunks(count).zip(self.classes).zip(self.weights)
        {
            let score = |index: usize| factor * votes[index] + offsets[index];
            let max_score = (0..count).map(score).fold(f64::MIN, f64::max);
            exponentials
                .iter_mut()
                .enumerate()
                .for_each(|(index, exponential)| *exponential = exp(score(index) - max_score));
            let total: f64 = exponentials.iter().sum();
            let mean = exponentials
                .iter()
                .zip(votes)
                .map(|(exponential, vote)| exponential * vote)
                .sum::<f64>()
                / total;
            loss += weight * (max_score + ln(total));
            for index in 0..count {
                let probability = exponentials[index] / total;
                let smoothed_label = (1.0 - smoothing) * f64::from(index == class as usize)
                    + smoothing / count as f64;
                loss -= weight * smoothed_label * score(index);
                offset_gradients[index] += weight * (probability - smoothed_label);
                factor_gradient += weight * (probability - smoothed_label) * votes[index];
                offset_hessians[index] += weight * 2.0 * probability * (1.0 - probability);
                cross_hessians[index] += weight * probability * (votes[index] - mean);
                factor_hessian +=
                    weight * probability * (votes[index] - mean) * (votes[index] - mean);
            }
        }
        let eliminate = |values: &[f64]| {
            (0..count)
                .map(|index| cross_hessians[index] * values[index] / offset_hessians[index])
                .sum::<f64>()
        };
        let factor_step = (-(factor_gradient - eliminate(&offset_gradients))
            / (factor_hessian - eliminate(&cross_hessians)).max(1e-9))
        .max(MIN_FACTOR - factor);
        let factor_step = if self.factor.is_some() { 0.0 } else { factor_step };
        let direction = (0..count)
            .map(|index| {
                -(offset_gradients[index] + cross_hessians[index] * factor_step)
                    / offset_hessians[index]
            })
            .chain([factor_step]);
        NewtonStep { loss, direction: direction.collect() }
    }

    fn fit(&self, context: &Context<'_>) -> Result<(f64, Vec<f64>)> {
        let count = self.votes.len() / self.classes.len();
        let mut point =
            [vec![0.0; count], vec![self.factor.map_or(1.0, |factor| factor * self.spread)]]
                .concat();
        let mut current = self.newton_step(&point);
        for _ in 0..MAX_NEWTON_STEPS {
            context.check()?;
            let candidates = (0..MAX_HALVINGS).map(|halvings| {
                let length = 1.0 / f64::from(1 << halvings);
                let next: Vec<f64> = point
                    .iter()
                    .zip(&current.direction)
                    .map(|(value, step)| value + length * step)
                    .collect();
                (self.newton_step(&next), next)
            });
            let Some((step, next)) = { candidates }.find(|(step, _)| step.loss <= current.loss)
            else {
                break;
            };
            let improvement = current.loss - step.loss;
            current = step;
            point = next;
            if improvement < MIN_IMPROVEMENT * self.classes.len() as f64 {
                break;
            }
        }
        let factor = point.split_off(count)[0];
        Ok((factor / self.spread, point))
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;
    use tabmill_base::math::sigmoid;
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    #[test]
    fn the_factor_and_the_offset_of_known_odds_are_recovered() {
        let stream = Stream::new(0, Purpose::Probes);
        let context = Context::new(Some(1), &Silent).unwrap();
        let votes: Vec<i32> = (0..40_000).map(|row| row % 200 - 60).collect();
        let label =
            |(&vote, row)| f64::from(stream.unit(row) < sigmoid(0.03 * f64::from(vote) - 3.0));
        let labels =
            Labels { targets: votes.iter().zip(0..).map(label).collect(), ..Labels::default() };
        let pairs: Vec<i32> = votes.iter().flat_map(|vote| [7, vote + 7]).collect();
        for (output_kind, votes) in [(OutputKind::Labels, votes), (OutputKind::Classes, pairs)] {
            let Calibration { factors, intercepts } =
                Calibration::fit(output_kind, &votes, &labels, &context).unwrap();
            assert!((factors[factors.len() - 1] - 0.03).abs() < 0.001, "{factors:?}");
            assert!((intercepts[0] + 3.0).abs() < 0.1, "{intercepts:?}");
        }
    }
}
