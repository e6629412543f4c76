//! From votes to scores: log odds for classes and labels, or the target's own unit.
//!
//! It is linear, so each rule has a score of its own, and it uses only arithmetic that gives the same
//! bits everywhere.

use tabmill_base::math::{exp, ln};
use tabmill_base::{Context, Result};
use tabmill_learn::Truth;

use crate::design::Aim;

const MOST_STEPS: usize = 30;
const MOST_HALVINGS: usize = 12;
/// A step that lowers the loss of a row by less is the last.
const LEAST_GAIN: f64 = 1e-5;
/// A vote never counts against its own class.
const LEAST_FACTOR: f64 = 1e-6;
/// As a normal prior on each class's offset, which keeps few rows from setting them.
const OFFSET_PRECISION: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Scale {
    /// For each voter, what one vote adds to its output. Two classes have one output.
    pub factors: Vec<f64>,
    /// For each output.
    pub start: Vec<f64>,
}

impl Scale {
    /// The one that best explains `truth` by the `votes` of its rows.
    pub fn fit(aim: Aim, votes: &[i32], truth: &Truth, context: &Context<'_>) -> Result<Self> {
        Self::solve(aim, votes, truth, None, context)
    }

    /// This one for another machine that was trained alike. Their votes differ by chance in level and
    /// in breadth: `breadths` has both machines' on the same rows, and the level is fitted to `votes`.
    pub fn carried_over(
        &self,
        aim: Aim,
        breadths: [&[f64]; 2],
        (votes, truth): &(Vec<i32>, Truth),
        context: &Context<'_>,
    ) -> Result<Self> {
        let stretch = |voter: usize| match breadths.map(|own| own[voter]) {
            [then, now] if now > 0.0 => self.factors[voter] * then / now,
            _ => self.factors[voter],
        };
        let factors: Vec<f64> = (0..self.factors.len()).map(stretch).collect();
        Self::solve(aim, votes, truth, Some(&factors), context)
    }

    /// With the scores at the mean votes `now` that an `earlier` scale gave to those of `then`.
    pub fn levelled(mut self, earlier: &Self, then: &[f64], now: &[f64]) -> Self {
        self.start.clone_from(&earlier.start);
        for voter in 0..self.factors.len() {
            let output = self.output_of(voter);
            self.start[output] +=
                earlier.factors[voter] * then[voter] - self.factors[voter] * now[voter];
        }
        self
    }

    fn solve(
        aim: Aim,
        votes: &[i32],
        truth: &Truth,
        factors: Option<&[f64]>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let given = |voter: usize| factors.map(|own| own[voter]);
        let voters = votes.len() / truth.rows();
        let heaviest = (0..truth.rows()).map(|row| truth.weight(row)).fold(0.0, f64::max);
        let mut weights: Vec<f64> =
            (0..truth.rows()).map(|row| truth.weight(row) / heaviest).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let own = |voter: usize| votes[voter..].iter().step_by(voters).map(|&vote| f64::from(vote));
        let separate = |voter: usize| match aim {
            Aim::Values => Ok(line(own(voter), truth.of_output(voter), &weights, given(voter))),
            _ => {
                let votes = own(voter).flat_map(|vote| [0.0, vote]).collect();
                let (factor, offsets) =
                    Softmax::new(votes, truth.of_output(voter), &weights, given(voter))
                        .fit(context)?;
                Ok((factor, offsets[1] - offsets[0]))
            }
        };
        if aim != Aim::Classes {
            let (factors, start) = (0..voters).map(separate).collect::<Result<_>>()?;
            return Ok(Self { factors, start });
        }
        let votes = votes.iter().map(|&vote| f64::from(vote)).collect();
        Ok(match Softmax::new(votes, &truth.targets, &weights, given(voters - 1)).fit(context)? {
            (factor, offsets) if voters == 2 => {
                Self { factors: vec![-factor, factor], start: vec![offsets[1] - offsets[0]] }
            }
            (factor, start) => Self { factors: vec![factor; voters], start },
        })
    }

    pub fn output_of(&self, voter: usize) -> usize {
        voter.min(self.start.len() - 1)
    }

    pub fn score_row(&self, votes: &[i32], scores: &mut [f64]) {
        if let ([against, along], [score]) = (votes, &mut *scores) {
            *score = self.start[0] + self.factors[1] * (f64::from(*along) - f64::from(*against));
            return;
        }
        for (voter, score) in scores.iter_mut().enumerate() {
            *score = self.start[voter] + self.factors[voter] * f64::from(votes[voter]);
        }
    }

    pub fn scores(&self, votes: &[i32]) -> Vec<f64> {
        let voters = self.factors.len();
        let outputs = self.start.len();
        let mut scores = vec![0.0; votes.len() / voters * outputs];
        votes
            .chunks(voters)
            .zip(scores.chunks_mut(outputs))
            .for_each(|own| self.score_row(own.0, own.1));
        scores
    }
}

/// How far each voter's votes vary between rows. For classes only their differences count.
pub fn breadths(aim: Aim, votes: &[i32], voters: usize) -> Vec<f64> {
    let mut votes: Vec<f64> = votes.iter().map(|&vote| f64::from(vote)).collect();
    for row in votes.chunks_mut(voters).filter(|_| aim == Aim::Classes) {
        let mean = row.iter().sum::<f64>() / voters as f64;
        row.iter_mut().for_each(|vote| *vote -= mean);
    }
    let variance = |voter: usize| {
        let own = votes[voter..].iter().step_by(voters);
        let rows = (votes.len() / voters) as f64;
        let mean = own.clone().sum::<f64>() / rows;
        own.map(|vote| (vote - mean) * (vote - mean)).sum::<f64>() / rows
    };
    match aim {
        Aim::Classes => vec![(0..voters).map(variance).sum::<f64>().sqrt(); voters],
        _ => (0..voters).map(|voter| variance(voter).sqrt()).collect(),
    }
}

/// The slope and the intercept, by least squares. Targets are measured from the first, so that a
/// constant one is predicted exactly.
fn line(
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
    let vote = mean(&|vote, _| vote);
    let target = mean(&|_, target| target);
    let variance = mean(&|own, _| (own - vote) * (own - vote));
    let covariance = mean(&|own, other| (own - vote) * (other - target));
    let slope =
        slope.unwrap_or(if variance > 1e-9 { (covariance / variance).max(0.0) } else { 0.0 });
    (slope, targets[0] + target - slope * vote)
}

/// The likelihood of classes under one factor for all votes, and an offset for each class.
struct Softmax<'a> {
    /// In units of their spread.
    votes: Vec<f64>,
    spread: f64,
    classes: &'a [f64],
    weights: &'a [f64],
    /// For one vote, if it is not to be fitted.
    factor: Option<f64>,
}

/// The loss at a point, and the step to try from there. The factor comes last in both.
struct Trial {
    loss: f64,
    step: Vec<f64>,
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

    /// Newton's method. The offsets' block of the Hessian is bounded by twice its diagonal, which is
    /// exact for two classes. As in Platt scaling, a row's label is doubted by about 1 in their number.
    fn trial(&self, point: &[f64]) -> Trial {
        let count = point.len() - 1;
        let doubt = 1.0 / (self.classes.len() as f64 + 2.0);
        let offsets = &point[..count];
        let factor = point[count];
        let mut loss = offsets.iter().map(|own| OFFSET_PRECISION * own * own / 2.0).sum::<f64>();
        let mut slopes: Vec<f64> = offsets.iter().map(|own| OFFSET_PRECISION * own).collect();
        let mut curves = vec![OFFSET_PRECISION; count];
        let mut mixed = vec![0.0; count];
        let mut slope = 0.0;
        let mut curve = 1e-9;
        let mut chances = vec![0.0; count];
        for ((votes, &class), &weight) in
            self.votes.chunks(count).zip(self.classes).zip(self.weights)
        {
            let score = |at: usize| factor * votes[at] + offsets[at];
            let top = (0..count).map(score).fold(f64::MIN, f64::max);
            chances.iter_mut().enumerate().for_each(|(at, own)| *own = exp(score(at) - top));
            let total: f64 = chances.iter().sum();
            let mean = chances.iter().zip(votes).map(|(own, vote)| own * vote).sum::<f64>() / total;
            loss += weight * (top + ln(total));
            for at in 0..count {
                let chance = chances[at] / total;
                let wanted = (1.0 - doubt) * f64::from(at == class as usize) + doubt / count as f64;
                loss -= weight * wanted * score(at);
                slopes[at] += weight * (chance - wanted);
                slope += weight * (chance - wanted) * votes[at];
                curves[at] += weight * 2.0 * chance * (1.0 - chance);
                mixed[at] += weight * chance * (votes[at] - mean);
                curve += weight * chance * (votes[at] - mean) * (votes[at] - mean);
            }
        }
        let through =
            |of: &[f64]| (0..count).map(|at| mixed[at] * of[at] / curves[at]).sum::<f64>();
        let along = (-(slope - through(&slopes)) / (curve - through(&mixed)).max(1e-9))
            .max(LEAST_FACTOR - factor);
        let along = if self.factor.is_some() { 0.0 } else { along };
        let step =
            (0..count).map(|at| -(slopes[at] + mixed[at] * along) / curves[at]).chain([along]);
        Trial { loss, step: step.collect() }
    }

    fn fit(&self, context: &Context<'_>) -> Result<(f64, Vec<f64>)> {
        let count = self.votes.len() / self.classes.len();
        let mut point =
            [vec![0.0; count], vec![self.factor.map_or(1.0, |own| own * self.spread)]].concat();
        let mut here = self.trial(&point);
        for _ in 0..MOST_STEPS {
            context.check()?;
            let tried = (0..MOST_HALVINGS).map(|halvings| {
                let length = 1.0 / f64::from(1 << halvings);
                let next: Vec<f64> =
                    point.iter().zip(&here.step).map(|(own, step)| own + length * step).collect();
                (self.trial(&next), next)
            });
            let Some((there, next)) = { tried }.find(|(there, _)| there.loss <= here.loss) else {
                break;
            };
            let gain = here.loss - there.loss;
            (here, point) = (there, next);
            if gain < LEAST_GAIN * self.classes.len() as f64 {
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
        let draws = Stream::new(0, Purpose::Probes);
        let context = Context::new(Some(1), &Silent).unwrap();
        let votes: Vec<i32> = (0..40_000).map(|row| row % 200 - 60).collect();
        let label =
            |(&vote, row)| f64::from(draws.unit(row) < sigmoid(0.03 * f64::from(vote) - 3.0));
        let truth =
            Truth { targets: votes.iter().zip(0..).map(label).collect(), ..Truth::default() };
        let pairs: Vec<i32> = votes.iter().flat_map(|vote| [7, vote + 7]).collect();
        for (aim, votes) in [(Aim::Labels, votes), (Aim::Classes, pairs)] {
            let Scale { factors, start } = Scale::fit(aim, &votes, &truth, &context).unwrap();
            assert!((factors[factors.len() - 1] - 0.03).abs() < 0.001, "{factors:?}");
            assert!((start[0] + 3.0).abs() < 0.1, "{start:?}");
        }
    }
}
