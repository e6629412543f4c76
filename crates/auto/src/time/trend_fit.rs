//! Fitting a trend: a smooth curve for all rows, and one for each group's difference from it.

use serde::Serialize;
use tabmill_base::math::{exp, ln};
use tabmill_learn::Labels;
use tabmill_table::{Features, Rows};

use super::axis::TimeAxis;
use super::spline::{Point, Smoothing, Spline};
use super::trend::{Extrapolation, Trend};

const MAX_KNOTS: usize = 25;
/// The slope is that of this last fraction of the training period.
const SLOPE_WINDOW: f64 = 1.0 / 3.0;
/// The damping time, as a fraction of the training period.
const DAMPING: f64 = 0.5;
/// A slope is noisy, and is shrunk by this factor.
const SLOPE_WEIGHT: f64 = 0.8;
/// A group's own slope is noisier than the common one, and counts only so much.
const GROUP_SLOPE_WEIGHT: f64 = 0.6;
const BACKFITTING_ROUNDS: usize = 4;
const MONTHS: usize = 12;
/// With fewer years, a season cannot be told from a trend.
const MIN_SEASONAL_YEARS: f64 = 1.9;
const NO_RIDGE: f64 = 1e-9;

/// The scale that a trend is measured on, and how it is taken out of the labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum TrendKind {
    /// It is subtracted from the target.
    Additive,
    /// The target is divided by it.
    Multiplicative,
    /// It is a baseline under a log link.
    LogLink,
    /// It is a baseline of log odds.
    LogitLink,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TrendOptions {
    pub axis: TimeAxis,
    pub kind: TrendKind,
    /// Without one, the last level is carried forward.
    pub has_slope: bool,
    pub group: Option<usize>,
}

impl TrendKind {
    /// The targets on the trend's scale.
    fn values(self, labels: &Labels) -> Vec<f64> {
        let rows = 0..labels.rows();
        let rate = |row: usize| labels.targets[row] / exp(labels.baseline.at(row, 0));
        let mean = rows.clone().map(rate).sum::<f64>() / labels.rows() as f64;
        match self {
            Self::Additive => rows.map(|row| labels.residual(row, 0)).collect(),
            Self::LogitLink => {
                let variance = (mean * (1.0 - mean)).max(1e-3);
                rows.map(|row| (labels.targets[row] - mean) / variance).collect()
            }
            Self::Multiplicative | Self::LogLink => {
                let has_zeros = labels.targets.contains(&0.0);
                let shift = if has_zeros { (0.2 * mean).max(f64::MIN_POSITIVE) } else { 0.0 };
                rows.map(|row| ln(rate(row) + shift)).collect()
            }
        }
    }

    /// The `labels` without the trend, which has these `values`.
    pub fn remove(self, labels: &Labels, values: Vec<f64>) -> Labels {
        let mut labels = labels.clone();
        let targets = labels.targets.iter_mut().zip(&values);
        match self {
            Self::Additive => targets.for_each(|(target, value)| *target -= value),
            Self::Multiplicative => targets.for_each(|(target, value)| *target /= exp(*value)),
            Self::LogLink | Self::LogitLink => {
                labels.baseline = labels.baseline.plus_scores(values, 1)
            }
        }
        labels
    }
}

/// The weighted mean of the `points` in each of so many `cells`.
fn cell_means(points: &[Point], cell_of: &[usize], cells: usize) -> Vec<f64> {
    let mut totals = vec![[0.0; 2]; cells];
    for (point, &cell) in points.iter().zip(cell_of) {
        totals[cell][0] += point.weight * point.value;
        totals[cell][1] += point.weight;
    }
    totals.iter().map(|[sum, weight]| sum / weight.max(f64::MIN_POSITIVE)).collect()
}

/// A straight line through the `points`, with a spline of what it leaves.
fn fit_curve(points: &[Point], knots: usize) -> Spline {
    let total = |part: &dyn Fn(&Point) -> f64| -> f64 {
        points.iter().map(|point| point.weight * part(point)).sum()
    };
    let centre = total(&|point| point.position) / total(&|_| 1.0);
    let slope = total(&|point| (point.position - centre) * point.value)
        / total(&|point| (point.position - centre).powi(2)).max(f64::MIN_POSITIVE);
    let rest = |point: &Point| Point { value: point.value - slope * point.position, ..*point };
    let rest = [Vec::from_iter(points.iter().map(rest))];
    let mut spline = Smoothing::choose(knots, NO_RIDGE, &rest).fit(&rest[0]);
    for (knot, value) in spline.0.iter_mut().enumerate() {
        *value += slope * knot as f64 / (knots - 1) as f64;
    }
    spline
}

/// The distinct `values` that are not missing, sorted.
fn distinct(values: &[f64]) -> Vec<f64> {
    let mut distinct = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    distinct
}

impl TrendOptions {
    /// The trend of some `rows` that have these `labels`, and its value for each of them.
    pub fn fit(
        self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        labels: &Labels,
    ) -> (Trend, Vec<f64>) {
        let times = self.axis.times(features, rows);
        let steps = distinct(&times);
        let end = steps[steps.len() - 1];
        let span = if steps.len() > 1 { end - steps[0] } else { 1.0 };
        let knots = steps.len().clamp(2, MAX_KNOTS);
        let point = |(row, value): (usize, f64)| Point {
            position: 1.0 - (end - times[row]) / span,
            value,
            weight: labels.weight(row),
        };
        let points = Vec::from_iter(self.kind.values(labels).into_iter().enumerate().map(point));

        let row_keys =
            self.group.map_or(vec![f64::NAN; rows.len()], |group| features.values(group, rows));
        let keys = distinct(&row_keys);
        // Rows without a key are one more group.
        let group_of = |key: &f64| keys.binary_search_by(|known| known.total_cmp(key));
        let groups = Vec::from_iter(row_keys.iter().map(|key| group_of(key).unwrap_or(keys.len())));
        let year = self.axis.year().filter(|year| span >= MIN_SEASONAL_YEARS * year);
        // Half a month is added, since monthly times lie on the edges between months.
        let month_of = |time: &f64| {
            year.map_or(0, |year| {
                ((time / year).rem_euclid(1.0) * MONTHS as f64 + 0.5) as usize % MONTHS
            })
        };
        let months = Vec::from_iter(times.iter().map(month_of));

        let without = |part: &dyn Fn(usize) -> f64| -> Vec<Point> {
            let rest =
                |(row, point): (usize, &Point)| Point { value: point.value - part(row), ..*point };
            points.iter().enumerate().map(rest).collect()
        };
        let mut group_means = cell_means(&points, &groups, keys.len() + 1);
        let mut season = vec![0.0; MONTHS];
        let mut common = Spline(vec![0.0; knots]);
        for _ in 0..BACKFITTING_ROUNDS {
            let curve = |row: usize| common.at(points[row].position);
            season =
                cell_means(&without(&|row| curve(row) + group_means[groups[row]]), &months, MONTHS);
            group_means = cell_means(
                &without(&|row| curve(row) + season[months[row]]),
                &groups,
                keys.len() + 1,
            );
            common =
                fit_curve(&without(&|row| season[months[row]] + group_means[groups[row]]), knots);
        }
        let overall =
            groups.iter().map(|&group| group_means[group]).sum::<f64>() / rows.len() as f64;
        common.0.iter_mut().for_each(|value| *value += overall);

        let mut members = vec![Vec::new(); keys.len() + 1];
        let rest = without(&|row| common.at(points[row].position) + season[months[row]]);
        rest.iter().zip(&groups).for_each(|(point, &group)| members[group].push(*point));
        members.pop();
        let variance =
            |part: &dyn Fn(usize) -> f64| (0..rest.len()).map(|row| part(row).powi(2)).sum::<f64>();
        let between = variance(&|row| group_means[groups[row]] - overall);
        let within = variance(&|row| rest[row].value - group_means[groups[row]] + overall);
        let ridge = (within / between.max(f64::MIN_POSITIVE)).clamp(NO_RIDGE, 1e3);
        let smoothing = Smoothing::choose(knots, ridge, &members);
        let differences = Vec::from_iter(members.iter().map(|points| smoothing.fit(points)));

        let total_change = |spline: &Spline| {
            let slope = (spline.at(1.0) - spline.at(1.0 - SLOPE_WINDOW)) / SLOPE_WINDOW;
            if self.has_slope { SLOPE_WEIGHT * DAMPING * slope } else { 0.0 }
        };
        let extrapolation = |difference: &Spline| Extrapolation {
            level: common.at(1.0) + difference.at(1.0),
            total_change: total_change(&common) + GROUP_SLOPE_WEIGHT * total_change(difference),
        };
        let value = |(point, &group): (&Point, &usize)| {
            common.at(point.position)
                + differences.get(group).map_or(0.0, |spline| spline.at(point.position))
        };
        let trend = Trend {
            axis: self.axis,
            end,
            damping_time: DAMPING * span,
            is_multiplicative: self.kind == TrendKind::Multiplicative,
            common: extrapolation(&Spline(vec![0.0; 2])),
            group: self.group,
            by_key: differences.iter().map(extrapolation).collect(),
            keys,
        };
        (trend, points.iter().zip(&groups).map(value).collect())
    }
}
