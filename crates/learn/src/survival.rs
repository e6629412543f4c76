//! Durations of which some were cut short: their likelihoods, concordance and survival curves.

use tabmill_base::OrderFreeSum;
use tabmill_base::math::{exp, ln, sigmoid};

use crate::{Objective, Target, Truth};

/// The most steps that a model keeps of its baseline hazard.
const MOST_STEPS: usize = 4096;
/// Keeps the square of a sum of hazards above zero.
const LOWEST_LOG_HAZARD: f64 = -200.0;
/// Of the logarithm of an AFT model's scale.
const LOG_SCALES: [f64; 2] = [-5.0, 4.0];

/// The rows from the shortest duration up.
pub(crate) struct RiskSets(Vec<usize>);

/// The rows that share a duration.
struct Moment<'a> {
    rows: &'a [usize],
    /// The weight of their events.
    events: f64,
    /// The weighted hazard of these and all longer rows.
    at_risk: f64,
}

impl RiskSets {
    pub fn new(truth: &Truth) -> Self {
        let mut order: Vec<usize> = (0..truth.rows()).collect();
        order.sort_by(|&a, &b| truth.targets[a].total_cmp(&truth.targets[b]));
        Self(order)
    }

    /// The moments in rising order; each row's weighted hazard; and the score whose hazard is 1.
    fn moments(&self, truth: &Truth, scores: &[f64]) -> (Vec<Moment<'_>>, Vec<f64>, f64) {
        let top = scores.iter().copied().fold(f64::MIN, f64::max);
        let hazard =
            |row: usize| truth.weight(row) * exp((scores[row] - top).max(LOWEST_LOG_HAZARD));
        let (hazards, mut at_risk): (Vec<f64>, _) = ((0..scores.len()).map(hazard).collect(), 0.0);
        let tied = self.0.chunk_by(|&a, &b| truth.targets[a] == truth.targets[b]);
        let moments = tied.rev().map(|rows| {
            at_risk += rows.iter().map(|&row| hazards[row]).sum::<f64>();
            let events =
                rows.iter().filter(|&&row| truth.events[row]).map(|&row| truth.weight(row)).sum();
            Moment { rows, events, at_risk }
        });
        let mut moments: Vec<_> = moments.collect();
        moments.reverse();
        (moments, hazards, top)
    }

    /// Those of minus the log partial likelihood.
    pub fn derivatives(&self, truth: &Truth, scores: &[f64]) -> Vec<[f64; 2]> {
        let (moments, hazards, _) = self.moments(truth, scores);
        let (mut all, mut first, mut second) = (vec![[0.0; 2]; scores.len()], 0.0, 0.0);
        for Moment { rows, events, at_risk } in moments {
            (first, second) = (first + events / at_risk, second + events / at_risk / at_risk);
            for &row in rows {
                let (expected, seen) =
                    (hazards[row] * first, f64::from(truth.events[row]) * truth.weight(row));
                all[row] =
                    [expected - seen, (expected - hazards[row] * hazards[row] * second).max(0.0)];
            }
        }
        all
    }

    /// Minus the log partial likelihood for each event, with weights scaled to a mean of 1.
    pub fn loss(&self, truth: &Truth, scores: &[f64]) -> f64 {
        let (moments, _, top) = self.moments(truth, scores);
        let unit =
            OrderFreeSum::of((0..truth.rows()).map(|row| truth.weight(row))) / truth.rows() as f64;
        let observed = (0..truth.rows()).filter(|&row| truth.events[row]);
        let own = observed.map(|row| truth.weight(row) * (top - scores[row]));
        let others = moments.iter().map(|moment| moment.events * ln(moment.at_risk / unit));
        OrderFreeSum::of(own.chain(others)) / OrderFreeSum::of(moments.iter().map(|own| own.events))
    }

    /// Breslow's estimate, thinned evenly if it is long.
    fn hazard(&self, truth: &Truth, scores: &[f64]) -> Vec<[f64; 2]> {
        let ((moments, _, top), mut total, mut last) = (self.moments(truth, scores), 0.0, f64::MIN);
        let steps = moments.iter().filter(|moment| moment.events > 0.0).map(|moment| {
            total += moment.events / moment.at_risk;
            last = last.max(ln(total) - top);
            [truth.targets[moment.rows[0]], last]
        });
        let steps: Vec<[f64; 2]> = steps.collect();
        steps
            .chunks(steps.len().div_ceil(MOST_STEPS).max(1))
            .map(|run| run[run.len() - 1])
            .collect()
    }

    /// Harrell's index: of the pairs whose order is known, the share in which the sooner is riskier.
    pub fn concordance(&self, truth: &Truth, scores: &[f64]) -> f64 {
        let mut levels = scores.to_vec();
        levels.sort_unstable_by(f64::total_cmp);
        // A Fenwick tree of the weights of the rows that lasted longer, by the rank of their score.
        let (mut later, mut right, mut all) = (vec![0.0; levels.len() + 1], 0.0, 0.0);
        let below = |later: &[f64], rank: usize| -> f64 {
            let nodes =
                std::iter::successors(Some(rank), |&node| (node > 0).then(|| node & (node - 1)));
            nodes.map(|node| later[node]).sum()
        };
        let rank = |row: usize| levels.partition_point(|&level| level < scores[row]);
        let add = |later: &mut [f64], row: usize| {
            let mut node = rank(row) + 1;
            while node < later.len() {
                later[node] += truth.weight(row);
                node += node & node.wrapping_neg();
            }
        };
        for tied in self.0.chunk_by(|&a, &b| truth.targets[a] == truth.targets[b]).rev() {
            let with =
                |event: bool| tied.iter().copied().filter(move |&row| truth.events[row] == event);
            with(false).for_each(|row| add(&mut later, row));
            for row in with(true) {
                right += truth.weight(row)
                    * below(&later, rank(row)).midpoint(below(&later, rank(row) + 1));
                all += truth.weight(row) * below(&later, levels.len());
            }
            with(true).for_each(|row| add(&mut later, row));
        }
        right / all
    }
}

/// Those of [`aft_loss`] at `z`, the log duration's distance from its median in scales.
#[inline(always)]
pub(crate) fn aft_derivatives(z: f64, event: bool) -> [f64; 2] {
    let (ended, event) = (sigmoid(z), f64::from(event));
    [(1.0 + event) * ended - event, (1.0 + event) * ended * (1.0 - ended)]
}

/// Minus the log-likelihood of a row's log duration.
pub(crate) fn aft_loss(truth: &Truth, row: usize, score: f64, scale: f64) -> f64 {
    let (z, event) = ((ln(truth.targets[row]) + score) / scale, f64::from(truth.events[row]));
    (1.0 + event) * (z.max(0.0) + ln(1.0 + exp(-z.abs()))) + event * (ln(scale) - z)
}

/// Where a rising function passes zero.
fn root([mut low, mut high]: [f64; 2], steps: usize, of: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..steps {
        let middle = low.midpoint(high);
        *(if of(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    low.midpoint(high)
}

/// The constant to add to the baseline that has the least AFT loss.
pub(crate) fn best_shift(truth: &Truth, scale: f64) -> f64 {
    let rows = 0..truth.rows();
    let logs: Vec<f64> =
        rows.map(|row| ln(truth.targets[row]) + truth.baseline.at(row, 0)).collect();
    let [least, most] =
        [f64::min, f64::max].map(|pick| logs.iter().copied().reduce(pick).unwrap_or(0.0));
    root([-most - 10.0 * scale, -least + scale], 30, |shift| {
        let slope = |(row, log): (usize, &f64)| {
            truth.weight(row) * aft_derivatives((log + shift) / scale, truth.events[row])[0]
        };
        logs.iter().enumerate().map(slope).sum()
    })
}

/// The scale with the least AFT loss, where `score` gives a row's score for a scale.
fn best_scale<F: Fn(usize) -> f64>(truth: &Truth, scores: impl Fn(f64) -> F) -> f64 {
    exp(root(LOG_SCALES, 16, |log_scale| {
        let (scale, score) = (exp(log_scale), scores(exp(log_scale)));
        let slope = |row: usize| {
            let (z, event) = ((ln(truth.targets[row]) + score(row)) / scale, truth.events[row]);
            truth.weight(row) * (f64::from(event) - z * aft_derivatives(z, event)[0])
        };
        (0..truth.rows()).map(slope).sum()
    }))
}

/// The scale of an AFT model that knows only the baseline.
pub(crate) fn first_scale(truth: &Truth) -> f64 {
    best_scale(truth, |scale| {
        let shift = best_shift(truth, scale);
        move |row| shift + truth.baseline.at(row, 0)
    })
}

impl Target {
    /// Fits what a survival curve needs besides the score, to some rows' `scores` with their baseline.
    pub fn fit_curve(&mut self, truth: &Truth, scores: &[f64]) {
        match &mut self.loss {
            Objective::Cox { hazard } => *hazard = RiskSets::new(truth).hazard(truth, scores),
            Objective::Aft { scale } => {
                let rows = truth.sampled(0..truth.rows());
                let scores =
                    truth.shard.in_order(&rows, rows.iter().map(|&row| scores[row]).collect());
                *scale = best_scale(&truth.gathered(&rows), |_| |row| scores[row]);
            }
            _ => {}
        }
    }

    /// The chance that a row of this score has no event up to `time`; `None` for another task.
    pub fn survival(&self, score: f64, time: f64) -> Option<f64> {
        match &self.loss {
            Objective::Cox { hazard } => {
                let last = hazard[..hazard.partition_point(|step| step[0] <= time)].last();
                Some(last.map_or(1.0, |step| exp(-exp(step[1] + score))))
            }
            Objective::Aft { .. } if time < f64::MIN_POSITIVE => Some(1.0),
            Objective::Aft { scale } => Some(sigmoid(-(ln(time) + score) / scale)),
            _ => None,
        }
    }
}
