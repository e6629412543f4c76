//! The weights of an ensemble: greedy selection with replacement (Caruana et al. 2004), and then a
//! temperature, or for two classes Platt's slope and shift, if that clearly helps.

use tabmill_base::{Context, Result};
use tabmill_learn::{Metric, Target, Task, Truth, folds, others};
use tabmill_table::Rows;

const STEPS: usize = 25;
/// The scores that one choice is made on, at most.
const MOST_SCORES: usize = 60_000;
const PARTS: usize = 4;
const SLOPES: [f64; 2] = [0.0, 2.0];
const SHIFTS: [f64; 2] = [-1.0, 1.0];
/// The log-likelihood that each number of a calibration must gain. Chance gives a half on average.
const LEAST_GAIN: f64 = 2.0;

/// Lists of rows: for each of a few parts, the rows to choose on and the rows to apply the choice to.
pub fn crossings(target: &Target, truth: &Truth, seed: u64) -> Vec<[Vec<usize>; 2]> {
    let parts = folds(target, truth, PARTS, seed).into_iter();
    parts
        .map(|own| [others(&own, truth.rows()), own])
        .filter(|own| own.iter().all(|own| !own.is_empty()))
        .collect()
}

pub fn rows_of(all: &[f64], width: usize, rows: &[usize]) -> Vec<f64> {
    rows.iter().flat_map(|row| &all[row * width..][..width]).copied().collect()
}

/// The metric of raw `scores` that lack their baseline, signed so that less is better.
pub fn loss(
    metric: Metric,
    target: &Target,
    truth: &Truth,
    mut scores: Vec<f64>,
    context: &Context<'_>,
) -> Result<f64> {
    truth.baseline.add_to(&mut scores);
    let score = metric.score(target, truth, &target.respond(&scores, context)?, context)?;
    Ok(score.map_or(f64::INFINITY, |own| metric.as_loss(own)))
}

pub struct Mixture {
    /// One for each candidate. They sum to the slope.
    pub weights: Vec<f64>,
    pub slope: f64,
    pub shift: f64,
}

pub struct Selection<'a> {
    pub target: &'a Target,
    pub truth: &'a Truth,
    pub metric: Metric,
    /// The raw scores of each.
    pub candidates: Vec<&'a [f64]>,
    /// Those of a constant model, which a slope below 1 draws towards.
    pub centres: &'a [f64],
    pub most_members: usize,
    /// Whether there is no time for another step.
    pub is_late: &'a (dyn Fn() -> bool + Sync),
}

impl Selection<'_> {
    /// The mixture of all rows, and for each row the scores of one that was chosen without it.
    pub fn run(&self, seed: u64, context: &Context<'_>) -> Result<(Mixture, Vec<f64>)> {
        let all: Vec<_> = (0..self.truth.rows()).collect();
        let outputs = self.centres.len();
        let crossings = crossings(self.target, self.truth, seed);
        let alone = context.detached();
        let lists = [&all].into_iter().chain(crossings.iter().map(|own| &own[0]));
        let mixtures = context.map(lists, |rows, _| self.choose(rows, &alone))?;
        let mut mixtures = mixtures.into_iter().collect::<Result<Vec<_>>>()?;
        let mut scores = self.mix(&mixtures[0], &all);
        for (mixture, [_, rows]) in mixtures[1..].iter().zip(&crossings) {
            for (row, own) in rows.iter().zip(self.mix(mixture, rows).chunks(outputs)) {
                scores[row * outputs..][..outputs].copy_from_slice(own);
            }
        }
        Ok((mixtures.remove(0), scores))
    }

    fn mix(&self, Mixture { weights, shift, .. }: &Mixture, rows: &[usize]) -> Vec<f64> {
        let mut sums: Vec<f64> =
            self.centres.repeat(rows.len()).iter().map(|own| own + shift).collect();
        for (scores, weight) in self.candidates.iter().zip(weights).filter(|own| *own.1 > 0.0) {
            let own = rows_of(scores, self.centres.len(), rows)
                .into_iter()
                .zip(self.centres.iter().cycle());
            sums.iter_mut()
                .zip(own)
                .for_each(|(sum, (own, centre))| *sum += weight * (own - centre));
        }
        sums
    }

    fn choose(&self, rows: &[usize], context: &Context<'_>) -> Result<Mixture> {
        let outputs = self.centres.len();
        let rows = Rows::List(rows).spread(MOST_SCORES.div_ceil(outputs));
        let truth = self.truth.select(&rows);
        let candidates: Vec<_> =
            self.candidates.iter().map(|own| rows_of(own, outputs, &rows)).collect();
        let mut counts = vec![0_usize; candidates.len()];
        let mut mean = vec![0.0; rows.len() * outputs];
        let mut best = (f64::INFINITY, Vec::new(), Vec::new());
        for step in
            (1..=STEPS).take_while(|&step| step == 1 || (candidates.len() > 1 && !(self.is_late)()))
        {
            let is_full = counts.iter().filter(|&&own| own > 0).count() >= self.most_members;
            let with = |own: usize| -> Vec<f64> {
                mean.iter()
                    .zip(&candidates[own])
                    .map(|(mean, own)| mean + (own - mean) / step as f64)
                    .collect()
            };
            let mut least = (f64::NAN, 0);
            for own in (0..counts.len()).filter(|&own| !is_full || counts[own] > 0) {
                let loss = loss(self.metric, self.target, &truth, with(own), context)?;
                least = if least.0.is_nan() || loss < least.0 { (loss, own) } else { least };
            }
            mean = with(least.1);
            counts[least.1] += 1;
            if step == 1 || least.0 < best.0 {
                best = (
                    least.0,
                    counts.iter().map(|&own| own as f64 / step as f64).collect(),
                    mean.clone(),
                );
            }
        }
        let [slope, shift] = self.calibrate(&truth, &best.2, context)?;
        Ok(Mixture { weights: best.1.iter().map(|own| own * slope).collect(), slope, shift })
    }

    fn calibrate(&self, truth: &Truth, scores: &[f64], context: &Context<'_>) -> Result<[f64; 2]> {
        if !self.target.task.has_probabilities() || (self.is_late)() {
            return Ok([1.0, 0.0]);
        }
        let effective_rows = truth.effective_rows();
        let unlikelihood = |[slope, shift]: [f64; 2]| {
            let centred = scores.iter().zip(self.centres.iter().cycle());
            let own =
                centred.map(|(own, centre)| centre + shift + slope * (own - centre)).collect();
            Ok(loss(Metric::LogLoss, self.target, truth, own, context)? * effective_rows)
        };
        let mut found = vec![[1.0, 0.0], [least(SLOPES, |own| unlikelihood([own, 0.0]))?, 0.0]];
        if self.target.task == Task::Binary {
            let mut both = found[1];
            for _ in 0..2 {
                both[1] = least(SHIFTS, |own| unlikelihood([both[0], own]))?;
                both[0] = least(SLOPES, |own| unlikelihood([own, both[1]]))?;
            }
            found.push(both);
        }
        let mut best = (f64::INFINITY, found[0]);
        for (numbers, own) in found.into_iter().enumerate() {
            let loss = unlikelihood(own)? + LEAST_GAIN * numbers as f64;
            best = if loss < best.0 { (loss, own) } else { best };
        }
        Ok(best.1)
    }
}

/// Where a convex function is least, strictly between two ends, by golden sections.
fn least([mut low, mut high]: [f64; 2], function: impl Fn(f64) -> Result<f64>) -> Result<f64> {
    const SHORTER: f64 = 0.381_966;
    let mut inner = low + SHORTER * (high - low);
    let mut value = function(inner)?;
    for _ in 0..12 {
        let next = high + SHORTER * (low - high);
        match function(next)? {
            own if own < value => (low, inner, value) = (inner, next, own),
            _ => (low, high) = (next, low),
        }
    }
    Ok(inner)
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;
    use tabmill_base::math::sigmoid;
    use tabmill_base::random::{Purpose, Stream};
    use tabmill_table::Label;

    use super::*;

    /// Log odds, with targets that are drawn from them.
    fn mixture(candidates: &[fn(f64, f64) -> f64], most_members: usize) -> Mixture {
        let draws = |branch, row| Stream::new(0, Purpose::Samples).branch(branch).unit(row);
        let odds = |row| 6.0 * draws(0, row) - 3.0;
        let targets = (0..8000).map(|row| f64::from(draws(1, row) < sigmoid(odds(row)))).collect();
        let scores = |of: &fn(f64, f64) -> f64| {
            (0..8000).map(|row| of(odds(row), 4.0 * draws(2, row) - 2.0)).collect()
        };
        let scores: Vec<Vec<f64>> = candidates.iter().map(scores).collect();
        let selection = Selection {
            target: &Target {
                classes: vec![Label::Int(0), Label::Int(1)],
                ..Target::new(vec!["y".to_owned()], Task::Binary)
            },
            truth: &Truth { targets, ..Truth::default() },
            metric: Metric::LogLoss,
            candidates: scores.iter().map(Vec::as_slice).collect(),
            centres: &[0.0],
            most_members,
            is_late: &|| false,
        };
        selection.run(0, &Context::new(Some(1), &Silent).unwrap()).unwrap().0
    }

    #[test]
    fn errors_that_cancel_are_mixed_and_a_useless_candidate_is_left_out() {
        let all: [fn(f64, f64) -> f64; 3] =
            [|odds, error| odds + error, |odds, error| odds - error, |odds, _| -odds];
        let weights = mixture(&all, 9).weights;
        assert!((weights[0] - 0.5).abs() < 0.07 && weights[2] < 0.03, "{weights:?}");
        assert_eq!(mixture(&all, 1).weights.iter().filter(|&&own| own > 0.0).count(), 1);
    }

    #[test]
    fn only_scores_that_are_off_are_calibrated() {
        let right = mixture(&[|odds, _| odds], 9);
        assert_eq!([right.slope, right.shift], [1.0, 0.0]);
        let Mixture { slope, shift, .. } = mixture(&[|odds, _| 2.0 * odds + 1.0], 9);
        assert!((slope - 0.5).abs() < 0.04 && (shift + 0.5).abs() < 0.08, "{slope} {shift}");
    }
}
