//! Cox's proportional hazards model: the likelihood, the baseline hazard and concordance.
//!
//! An untied event adds its term of the partial likelihood. Tied events add the grouped-data
//! likelihood (Prentice and Gloeckler 1978), at the best baseline hazard for their time. Unlike
//! Breslow's and Efron's approximations, that is accurate however many events are tied.

use tabmill_base::OrderFreeSum;
use tabmill_base::math::{exp, ln};

use super::{bisect, log_failure, over_expm1};
use crate::Labels;

/// The baseline hazard that a model stores is thinned to about this many steps.
const MAX_STEPS: usize = 4096;
/// Keeps the square of a sum of hazards above zero.
const MIN_LOG_HAZARD: f64 = -200.0;
const MAX_NEWTON_STEPS: usize = 50;
const NEWTON_TOLERANCE: f64 = 1e-10;
/// Below this event rate, the mean hazard of the risk set gives the baseline hazard well enough.
const SMALL_EVENT_RATE: f64 = 0.02;
/// The surviving fraction that is assumed where no row survives, so that the hazard is finite.
const MIN_SURVIVING_FRACTION: f64 = 1e-12;
/// The minimum number of sampled rows that may stand for a whole risk set.
const MIN_SAMPLED_ROWS: usize = 10;

/// The interval in which the logarithm of the calibration slope is searched for.
const LOG_SLOPE_BOUNDS: [f64; 2] = [-3.0, 3.0];
/// The precision of the zero-mean normal prior on that logarithm.
const SLOPE_PRECISION: f64 = 2.0;

/// The rows sorted by duration, so that each risk set is a suffix.
pub(crate) struct RiskSets(Vec<usize>);

/// Each row's hazard relative to the largest.
struct Hazards<'a> {
    labels: &'a Labels,
    relative: Vec<f64>,
    /// The score whose hazard is 1.
    max_score: f64,
}

/// The rows that share a duration.
struct TimePoint<'a> {
    rows: &'a [usize],
    /// The weight of their events.
    events: f64,
    is_tied: bool,
    /// The weighted hazard of the risk set: these rows and all with longer durations.
    at_risk: f64,
    /// The same sum without the rows that have their event at this time.
    surviving: f64,
}

impl<'a> Hazards<'a> {
    fn new(labels: &'a Labels, scores: &[f64]) -> Self {
        let max_score = scores.iter().copied().fold(f64::MIN, f64::max);
        let relative =
            scores.iter().map(|score| exp((score - max_score).max(MIN_LOG_HAZARD))).collect();
        Self { labels, relative, max_score }
    }

    fn weighted(&self, row: usize) -> f64 {
        self.labels.weight(row) * self.relative[row]
    }

    /// The baseline hazard at which the expected event rate of `rows` is `event_rate`. Newton's
    /// method converges from below, because the logarithm of the surviving weight is convex.
    fn baseline_for_event_rate(&self, rows: &[usize], event_rate: f64, start: f64) -> f64 {
        let total: f64 = rows.iter().map(|&row| self.labels.weight(row)).sum();
        newton(start, |baseline| {
            let mut surviving = f64::MIN_POSITIVE;
            let mut derivative = f64::MIN_POSITIVE;
            for &row in rows {
                let survival = exp(-baseline * self.relative[row]);
                surviving += self.labels.weight(row) * survival;
                derivative += self.weighted(row) * survival;
            }
            ln(surviving / total / (1.0 - event_rate)) * surviving / derivative
        })
    }
}

/// Newton's method from below: adds non-negative steps to `value` until they are negligible.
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

/// The gradient and hessian of the loss of a tied event that has this hazard.
fn derivatives_of_event(hazard: f64) -> [f64; 2] {
    let ratio = over_expm1(hazard);
    [-ratio, ratio * (ratio + hazard - 1.0)]
}

impl TimePoint<'_> {
    fn event_rows(&self, labels: &Labels) -> impl Iterator<Item = usize> {
        self.rows.iter().copied().filter(|&row| labels.events[row])
    }

    /// The maximum-likelihood baseline hazard of tied events, or `None` if no row survives, when
    /// it would be infinite.
    fn tied_baseline(&self, hazards: &Hazards<'_>) -> Option<f64> {
        let start = self.events / self.at_risk.midpoint(self.surviving);
        (self.surviving > 0.0).then(|| {
            newton(start, |baseline| {
                let mut event_sum = f64::MIN_POSITIVE;
                let mut derivative = f64::MIN_POSITIVE;
                for row in self.event_rows(hazards.labels) {
                    let hazard = baseline * hazards.relative[row];
                    let ratio = over_expm1(hazard);
                    event_sum += hazards.labels.weight(row) * ratio;
                    derivative += hazards.labels.weight(row) * ratio * (ratio + hazard);
                }
                baseline * ln(event_sum / (baseline * self.surviving)) * event_sum / derivative
            })
        })
    }
}

impl RiskSets {
    pub fn new(labels: &Labels) -> Self {
        let mut order: Vec<usize> = (0..labels.rows()).collect();
        order.sort_by(|&a, &b| labels.targets[a].total_cmp(&labels.targets[b]));
        Self(order)
    }

    /// The distinct durations in increasing order.
    fn time_points(&self, hazards: &Hazards<'_>) -> Vec<TimePoint<'_>> {
        let labels = hazards.labels;
        let mut at_risk = 0.0;
        let tied = self.0.chunk_by(|&a, &b| labels.targets[a] == labels.targets[b]);
        let times = tied.rev().map(|rows| {
            let rows_where =
                |event: bool| rows.iter().filter(move |&&row| labels.events[row] == event);
            let surviving =
                at_risk + rows_where(false).map(|&row| hazards.weighted(row)).sum::<f64>();
            at_risk += rows.iter().map(|&row| hazards.weighted(row)).sum::<f64>();
            let events = rows_where(true).map(|&row| labels.weight(row)).sum();
            TimePoint { rows, events, is_tied: rows_where(true).count() > 1, at_risk, surviving }
        });
        let mut times: Vec<_> = times.collect();
        times.reverse();
        times
    }

    /// The gradient and hessian of the negative log-likelihood for each row.
    pub fn derivatives(&self, labels: &Labels, scores: &[f64]) -> Vec<[f64; 2]> {
        let hazards = Hazards::new(labels, scores);
        let mut derivatives = vec![[0.0; 2]; scores.len()];
        // The multipliers of a row's weighted hazard and of its square, summed over earlier times.
        let mut sums = [0.0; 2];
        let accumulated = |row: usize, [first, second]: [f64; 2]| {
            let hazard = hazards.weighted(row);
            [hazard * first, hazard * first - hazard * hazard * second]
        };
        for time_point in self.time_points(&hazards) {
            let TimePoint { rows, events, at_risk, .. } = time_point;
            let before = sums;
            if !time_point.is_tied {
                sums = [sums[0] + events / at_risk, sums[1] + events / at_risk / at_risk];
                rows.iter().for_each(|&row| derivatives[row] = accumulated(row, sums));
                time_point
                    .event_rows(labels)
                    .for_each(|row| derivatives[row][0] -= labels.weight(row));
                continue;
            }
            let Some(baseline) = time_point.tied_baseline(&hazards) else {
                rows.iter().for_each(|&row| derivatives[row] = accumulated(row, before));
                continue;
            };
            let event_derivatives = |row: usize| {
                derivatives_of_event(baseline * hazards.relative[row])
                    .map(|derivative| derivative * labels.weight(row))
            };
            let total_hessian = baseline * time_point.surviving
                + time_point.event_rows(labels).map(|row| event_derivatives(row)[1]).sum::<f64>();
            sums = [sums[0] + baseline, sums[1] + baseline * baseline / total_hessian];
            rows.iter().for_each(|&row| derivatives[row] = accumulated(row, sums));
            for row in time_point.event_rows(labels) {
                let [event_gradient, event_hessian] = event_derivatives(row);
                let [gradient, hessian] = accumulated(row, before);
                derivatives[row] = [
                    gradient + event_gradient,
                    hessian + event_hessian * (1.0 - event_hessian / total_hessian),
                ];
            }
        }
        derivatives.iter_mut().for_each(|pair| pair[1] = pair[1].max(0.0));
        derivatives
    }

    /// The negative log-likelihood per event, with weights scaled to a mean of 1. Tied events add a
    /// constant, so that the result tends to Breslow's as the event rate falls.
    pub fn loss(&self, labels: &Labels, scores: &[f64]) -> f64 {
        let hazards = Hazards::new(labels, scores);
        let times = self.time_points(&hazards);
        let mean_weight = OrderFreeSum::of((0..labels.rows()).map(|row| labels.weight(row)))
            / labels.rows() as f64;
        let loss_at = |time_point: &TimePoint<'_>| {
            let sum_over_events = |loss: &dyn Fn(usize) -> f64| -> f64 {
                time_point.event_rows(labels).map(|row| labels.weight(row) * loss(row)).sum()
            };
            if !time_point.is_tied {
                return sum_over_events(&|row| {
                    hazards.max_score - scores[row] + ln(time_point.at_risk / mean_weight)
                });
            }
            let period_loss = time_point.tied_baseline(&hazards).map_or(0.0, |baseline| {
                baseline * time_point.surviving
                    - sum_over_events(&|row| log_failure(baseline * hazards.relative[row]))
            });
            period_loss + time_point.events * (ln(time_point.events / mean_weight) - 1.0)
        };
        OrderFreeSum::of(times.iter().map(loss_at))
            / OrderFreeSum::of(times.iter().map(|time_point| time_point.events))
    }

    /// The calibration slope: the multiple of `scores` with the lowest loss. It is above 1 if
    /// training has shrunk the scores.
    pub fn best_slope(&self, labels: &Labels, scores: &[f64]) -> f64 {
        let mean_weight =
            (0..labels.rows()).map(|row| labels.weight(row)).sum::<f64>() / labels.rows() as f64;
        let [low, high] = LOG_SLOPE_BOUNDS;
        exp(bisect(low, high, 16, |log_slope| {
            let scaled: Vec<f64> = scores.iter().map(|score| exp(log_slope) * score).collect();
            let derivatives = self.derivatives(labels, &scaled);
            let gradient: f64 =
                derivatives.iter().zip(&scaled).map(|(pair, score)| pair[0] * score).sum();
            gradient / mean_weight + SLOPE_PRECISION * log_slope
        }))
    }

    /// Sorted pairs of a time and the log cumulative hazard there, for a score of 0.
    ///
    /// At each time, the expected event rate among the at-risk rows of `sample` is matched to the
    /// observed rate in `labels`. With all rows sampled and no ties, that is Breslow's estimator.
    pub fn baseline_hazard(
        &self,
        labels: &Labels,
        sample: &Labels,
        scores: &[f64],
    ) -> Vec<[f64; 2]> {
        let hazards = Hazards::new(sample, scores);
        let order = Self::new(sample).0;
        let min_rows = if sample.rows() < labels.rows() { MIN_SAMPLED_ROWS } else { 1 };
        let mut mean_hazards = vec![0.0; order.len()];
        let mut hazard_sum = 0.0;
        let mut weight_sum = 0.0;
        for (mean, &row) in mean_hazards.iter_mut().zip(&order).rev() {
            hazard_sum += hazards.weighted(row);
            weight_sum += sample.weight(row);
            *mean = hazard_sum / weight_sum;
        }
        // With all hazards equal to 1, the sums at each time are plain sums of weights.
        let mut times = self.time_points(&Hazards::new(labels, &vec![0.0; labels.rows()]));
        times.retain(|time_point| time_point.events > 0.0);
        let stride = times.len().div_ceil(MAX_STEPS);
        let large_step =
            times.iter().map(|time_point| time_point.events).sum::<f64>() / MAX_STEPS as f64;
        let mut steps: Vec<[f64; 2]> = Vec::new();
        let mut total = 0.0;
        for (index, time_point) in times.iter().enumerate() {
            let time = labels.targets[time_point.rows[0]];
            let first = order.partition_point(|&row| sample.targets[row] < time);
            let first = first.min(order.len().saturating_sub(min_rows));
            let event_rate = time_point.events / time_point.at_risk;
            total += if time_point.is_tied {
                let event_rate = event_rate.min(1.0 - MIN_SURVIVING_FRACTION);
                let approximation = -ln(1.0 - event_rate) / mean_hazards[first];
                if event_rate < SMALL_EVENT_RATE {
                    approximation
                } else {
                    hazards.baseline_for_event_rate(&order[first..], event_rate, approximation)
                }
            } else {
                event_rate / mean_hazards[first]
            };
            // A long list is thinned, but a large step stays at its own time.
            if (times.len() - 1 - index).is_multiple_of(stride) || time_point.events > large_step {
                let previous = steps.last().map_or(f64::MIN, |step| step[1]);
                steps.push([time, previous.max(ln(total) - hazards.max_score)]);
            }
        }
        steps
    }

    /// Harrell's index: the fraction of comparable pairs in which the earlier event has the higher
    /// score.
    pub fn concordance(&self, labels: &Labels, scores: &[f64]) -> f64 {
        let mut sorted_scores = scores.to_vec();
        sorted_scores.sort_unstable_by(f64::total_cmp);
        // A Fenwick tree of the weights of the rows that lasted longer, by the rank of their score.
        let mut later = vec![0.0; sorted_scores.len() + 1];
        let mut concordant = 0.0;
        let mut comparable = 0.0;
        let below = |later: &[f64], rank: usize| -> f64 {
            let nodes =
                std::iter::successors(Some(rank), |&node| (node > 0).then(|| node & (node - 1)));
            nodes.map(|node| later[node]).sum()
        };
        let rank = |row: usize| sorted_scores.partition_point(|&score| score < scores[row]);
        let add = |later: &mut [f64], row: usize| {
            let mut node = rank(row) + 1;
            while node < later.len() {
                later[node] += labels.weight(row);
                node += node & node.wrapping_neg();
            }
        };
        for tied in self.0.chunk_by(|&a, &b| labels.targets[a] == labels.targets[b]).rev() {
            let rows_where =
                |event: bool| tied.iter().copied().filter(move |&row| labels.events[row] == event);
            rows_where(false).for_each(|row| add(&mut later, row));
            for row in rows_where(true) {
                concordant += labels.weight(row)
                    * below(&later, rank(row)).midpoint(below(&later, rank(row) + 1));
                comparable += labels.weight(row) * below(&later, sorted_scores.len());
            }
            rows_where(true).for_each(|row| add(&mut later, row));
        }
        concordant / comparable
    }
}
