//! Proportional hazards: the likelihood, the baseline hazard and concordance.
//!
//! An event that is alone at its time adds Cox's partial likelihood. Events that share a time add
//! that of a period in which each row at risk may end (Prentice and Gloeckler 1978), at the best
//! baseline hazard for that period. Unlike Breslow's and Efron's rules, that holds for any share of ties.

use tabmill_base::OrderFreeSum;
use tabmill_base::math::{exp, ln};

use super::{log_failure, over_expm1, root};
use crate::Truth;

/// About the most steps that a model keeps of its baseline hazard.
const MAX_STEPS: usize = 4096;
/// Keeps the square of a sum of hazards above zero.
const MIN_LOG_HAZARD: f64 = -200.0;
const MAX_NEWTON_STEPS: usize = 50;
const NEWTON_TOLERANCE: f64 = 1e-10;
/// If a smaller share of the rows at risk ends, their mean hazard is all that matters.
const SMALL_SHARE: f64 = 0.02;
/// What counts as surviving where no row does, so that the hazard is finite.
const MIN_SURVIVING_SHARE: f64 = 1e-12;
/// The hazards of fewer rows of a sample do not stand for all that are at risk.
const MIN_SAMPLED_ROWS: usize = 10;

/// Of the logarithm of a slope, and the precision of its prior around 0.
const LOG_SLOPES: [f64; 2] = [-3.0, 3.0];
const SLOPE_PRECISION: f64 = 2.0;

/// The rows from the shortest duration up.
pub(crate) struct RiskSets(Vec<usize>);

/// Each row's hazard, as a share of the greatest.
struct Hazards<'a> {
    truth: &'a Truth,
    relative: Vec<f64>,
    /// The score whose hazard is 1.
    top: f64,
}

/// The rows that share a duration.
struct Moment<'a> {
    rows: &'a [usize],
    /// The weight of their events.
    events: f64,
    is_tied: bool,
    /// The weighted hazard of these and all longer rows.
    at_risk: f64,
    /// The same without the rows that end here.
    surviving: f64,
}

impl<'a> Hazards<'a> {
    fn new(truth: &'a Truth, scores: &[f64]) -> Self {
        let top = scores.iter().copied().fold(f64::MIN, f64::max);
        let relative = scores.iter().map(|score| exp((score - top).max(MIN_LOG_HAZARD))).collect();
        Self { truth, relative, top }
    }

    fn weighted(&self, row: usize) -> f64 {
        self.truth.weight(row) * self.relative[row]
    }

    /// The baseline hazard under which a `share` of some `rows` is expected to end. Newton's method
    /// rises to it from `start`, because the logarithm of the surviving weight is convex.
    fn for_share(&self, rows: &[usize], share: f64, start: f64) -> f64 {
        let total: f64 = rows.iter().map(|&row| self.truth.weight(row)).sum();
        newton(start, |baseline| {
            let mut surviving = f64::MIN_POSITIVE;
            let mut slope = f64::MIN_POSITIVE;
            for &row in rows {
                let survival = exp(-baseline * self.relative[row]);
                surviving += self.truth.weight(row) * survival;
                slope += self.weighted(row) * survival;
            }
            ln(surviving / total / (1.0 - share)) * surviving / slope
        })
    }
}

/// Takes rising steps from `value` until they no longer matter.
fn newton(mut value: f64, step_at: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..MAX_NEWTON_STEPS {
        let step = step_at(value).max(0.0);
        value += step;
        if step <= NEWTON_TOLERANCE * value {
            break;
        }
    }
    value
}

/// The slope and the curvature, in its score, of the loss of a row that ended under this hazard.
fn derivatives_of_event(hazard: f64) -> [f64; 2] {
    let ratio = over_expm1(hazard);
    [-ratio, ratio * (ratio + hazard - 1.0)]
}

impl Moment<'_> {
    fn ended(&self, truth: &Truth) -> impl Iterator<Item = usize> {
        self.rows.iter().copied().filter(|&row| truth.events[row])
    }

    /// The most likely baseline hazard of tied events. It is infinite, so `None`, if no row survives.
    fn tied_baseline(&self, hazards: &Hazards<'_>) -> Option<f64> {
        let start = self.events / self.at_risk.midpoint(self.surviving);
        (self.surviving > 0.0).then(|| {
            newton(start, |baseline| {
                let mut pull = f64::MIN_POSITIVE;
                let mut slope = f64::MIN_POSITIVE;
                for row in self.ended(hazards.truth) {
                    let hazard = baseline * hazards.relative[row];
                    let ratio = over_expm1(hazard);
                    pull += hazards.truth.weight(row) * ratio;
                    slope += hazards.truth.weight(row) * ratio * (ratio + hazard);
                }
                baseline * ln(pull / (baseline * self.surviving)) * pull / slope
            })
        })
    }
}

impl RiskSets {
    pub fn new(truth: &Truth) -> Self {
        let mut order: Vec<usize> = (0..truth.rows()).collect();
        order.sort_by(|&a, &b| truth.targets[a].total_cmp(&truth.targets[b]));
        Self(order)
    }

    /// In rising order.
    fn moments(&self, hazards: &Hazards<'_>) -> Vec<Moment<'_>> {
        let truth = hazards.truth;
        let mut at_risk = 0.0;
        let tied = self.0.chunk_by(|&a, &b| truth.targets[a] == truth.targets[b]);
        let moments = tied.rev().map(|rows| {
            let with = |event: bool| rows.iter().filter(move |&&row| truth.events[row] == event);
            let surviving = at_risk + with(false).map(|&row| hazards.weighted(row)).sum::<f64>();
            at_risk += rows.iter().map(|&row| hazards.weighted(row)).sum::<f64>();
            let events = with(true).map(|&row| truth.weight(row)).sum();
            Moment { rows, events, is_tied: with(true).count() > 1, at_risk, surviving }
        });
        let mut moments: Vec<_> = moments.collect();
        moments.reverse();
        moments
    }

    /// Those of minus the log likelihood.
    pub fn derivatives(&self, truth: &Truth, scores: &[f64]) -> Vec<[f64; 2]> {
        let hazards = Hazards::new(truth, scores);
        let mut all = vec![[0.0; 2]; scores.len()];
        // What a row's weighted hazard, and its square, are multiplied by for the moments so far.
        let mut sums = [0.0; 2];
        let so_far = |row: usize, [first, second]: [f64; 2]| {
            let hazard = hazards.weighted(row);
            [hazard * first, hazard * first - hazard * hazard * second]
        };
        for moment in self.moments(&hazards) {
            let Moment { rows, events, at_risk, .. } = moment;
            let before = sums;
            if !moment.is_tied {
                sums = [sums[0] + events / at_risk, sums[1] + events / at_risk / at_risk];
                rows.iter().for_each(|&row| all[row] = so_far(row, sums));
                moment.ended(truth).for_each(|row| all[row][0] -= truth.weight(row));
                continue;
            }
            let Some(baseline) = moment.tied_baseline(&hazards) else {
                rows.iter().for_each(|&row| all[row] = so_far(row, before));
                continue;
            };
            let of_event = |row: usize| {
                derivatives_of_event(baseline * hazards.relative[row])
                    .map(|x| x * truth.weight(row))
            };
            let total_curvature = baseline * moment.surviving
                + moment.ended(truth).map(|row| of_event(row)[1]).sum::<f64>();
            sums = [sums[0] + baseline, sums[1] + baseline * baseline / total_curvature];
            rows.iter().for_each(|&row| all[row] = so_far(row, sums));
            for row in moment.ended(truth) {
                let [slope, curvature] = of_event(row);
                let [gradient, hessian] = so_far(row, before);
                all[row] =
                    [gradient + slope, hessian + curvature * (1.0 - curvature / total_curvature)];
            }
        }
        all.iter_mut().for_each(|pair| pair[1] = pair[1].max(0.0));
        all
    }

    /// Minus the log likelihood for each event, with weights scaled to a mean of 1. A constant is
    /// added for tied events, with which it nears Breslow's as their share of the rows at risk falls.
    pub fn loss(&self, truth: &Truth, scores: &[f64]) -> f64 {
        let hazards = Hazards::new(truth, scores);
        let moments = self.moments(&hazards);
        let unit =
            OrderFreeSum::of((0..truth.rows()).map(|row| truth.weight(row))) / truth.rows() as f64;
        let of_moment = |moment: &Moment<'_>| {
            let of_events = |loss: &dyn Fn(usize) -> f64| -> f64 {
                moment.ended(truth).map(|row| truth.weight(row) * loss(row)).sum()
            };
            if !moment.is_tied {
                return of_events(&|row| hazards.top - scores[row] + ln(moment.at_risk / unit));
            }
            let of_period = moment.tied_baseline(&hazards).map_or(0.0, |baseline| {
                baseline * moment.surviving
                    - of_events(&|row| log_failure(baseline * hazards.relative[row]))
            });
            of_period + moment.events * (ln(moment.events / unit) - 1.0)
        };
        OrderFreeSum::of(moments.iter().map(of_moment))
            / OrderFreeSum::of(moments.iter().map(|moment| moment.events))
    }

    /// The multiple of `scores` with the least loss. It is above 1 if training has shrunk them.
    pub fn best_slope(&self, truth: &Truth, scores: &[f64]) -> f64 {
        let unit =
            (0..truth.rows()).map(|row| truth.weight(row)).sum::<f64>() / truth.rows() as f64;
        exp(root(LOG_SLOPES, 16, |log_slope| {
            let scaled: Vec<f64> = scores.iter().map(|score| exp(log_slope) * score).collect();
            let derivatives = self.derivatives(truth, &scaled);
            let pull: f64 =
                derivatives.iter().zip(&scaled).map(|(pair, score)| pair[0] * score).sum();
            pull / unit + SLOPE_PRECISION * log_slope
        }))
    }

    /// Rising times, each with the logarithm of the cumulative hazard at a score of 0.
    ///
    /// At each time, the rows of a `sample` that are at risk are expected to end in the share in
    /// which those of `truth` did. If the sample is all rows and nothing is tied, that is Breslow's estimate.
    pub fn baseline_hazard(&self, truth: &Truth, sample: &Truth, scores: &[f64]) -> Vec<[f64; 2]> {
        let hazards = Hazards::new(sample, scores);
        let order = Self::new(sample).0;
        let min_rows = if sample.rows() < truth.rows() { MIN_SAMPLED_ROWS } else { 1 };
        let mut mean_hazards = vec![0.0; order.len()];
        let mut sums = [0.0; 2];
        for (mean, &row) in mean_hazards.iter_mut().zip(&order).rev() {
            sums = [sums[0] + hazards.weighted(row), sums[1] + sample.weight(row)];
            *mean = sums[0] / sums[1];
        }
        // With equal hazards, the sums of a moment are weights.
        let mut moments = self.moments(&Hazards::new(truth, &vec![0.0; truth.rows()]));
        moments.retain(|moment| moment.events > 0.0);
        let stride = moments.len().div_ceil(MAX_STEPS);
        let heavy = moments.iter().map(|moment| moment.events).sum::<f64>() / MAX_STEPS as f64;
        let mut steps: Vec<[f64; 2]> = Vec::new();
        let mut total = 0.0;
        for (number, moment) in moments.iter().enumerate() {
            let time = truth.targets[moment.rows[0]];
            let first = order.partition_point(|&row| sample.targets[row] < time);
            let first = first.min(order.len().saturating_sub(min_rows));
            let share = moment.events / moment.at_risk;
            total += if moment.is_tied {
                let share = share.min(1.0 - MIN_SURVIVING_SHARE);
                let rough = -ln(1.0 - share) / mean_hazards[first];
                if share < SMALL_SHARE {
                    rough
                } else {
                    hazards.for_share(&order[first..], share, rough)
                }
            } else {
                share / mean_hazards[first]
            };
            // A long list is thinned, but a large step stays at its own time.
            if (moments.len() - 1 - number).is_multiple_of(stride) || moment.events > heavy {
                let previous = steps.last().map_or(f64::MIN, |step| step[1]);
                steps.push([time, previous.max(ln(total) - hazards.top)]);
            }
        }
        steps
    }

    /// Harrell's index: of the pairs whose order is known, the share in which the sooner is riskier.
    pub fn concordance(&self, truth: &Truth, scores: &[f64]) -> f64 {
        let mut levels = scores.to_vec();
        levels.sort_unstable_by(f64::total_cmp);
        // A Fenwick tree of the weights of the rows that lasted longer, by the rank of their score.
        let mut later = vec![0.0; levels.len() + 1];
        let mut right = 0.0;
        let mut all = 0.0;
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
