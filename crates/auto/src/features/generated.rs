//! Generated features, each computed from one or two features of the same row.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use tabmill_learn::LabelledData;
use tabmill_learn::onnx::{Graph, Source, ValueId};
use tabmill_table::{ColumnSchema, Features, Role, Rows};

use crate::sample::sample_rows;
use crate::time::{CivilTime, SECONDS_PER_DAY, civil_time};

/// A group's mean is shrunk towards the overall mean with the weight of this many rows.
const PRIOR_ROWS: f64 = 5.0;
/// A wave is scaled by this and rounded, so that no split falls between two roundings of one sine.
const WAVE_STEPS: f64 = 4096.0;
const SAMPLED_ROWS: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratedFeature {
    /// The two source features. A formula of one feature has the same index twice.
    pub features: [usize; 2],
    pub formula: Formula,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Formula {
    Month,
    DayOfMonth,
    DayOfYear,
    Weekday,
    /// The time of day, in hours with their fraction.
    Hour,
    WholeHour,
    /// The sine of a time, with this period and a phase in cycles.
    Wave {
        period: f64,
        phase: f64,
    },
    Difference,
    Product,
    Ratio,
    /// The mean of the second feature in each level of the first.
    GroupMean(Vec<f64>),
    /// The second feature minus that mean.
    AboveGroup(Vec<f64>),
}

impl Formula {
    pub const CALENDAR: [Self; 5] =
        [Self::Month, Self::DayOfMonth, Self::DayOfYear, Self::Weekday, Self::Hour];
    pub const ARITHMETIC: [Self; 3] = [Self::Difference, Self::Product, Self::Ratio];

    /// Evaluates the formula. A result that is not finite is NaN, and so counts as missing.
    pub fn evaluate(&self, first: f64, second: f64) -> f64 {
        let date = |part: fn(jiff::civil::DateTime) -> i16| {
            civil_time(first).map_or(f64::NAN, |time| part(time).into())
        };
        let mean = |means: &[f64]| {
            *means.get(first as usize).filter(|_| !first.is_nan()).unwrap_or(&f64::NAN)
        };
        let value = match self {
            Self::Month => date(|time| time.month().into()),
            Self::DayOfMonth => date(|time| time.day().into()),
            Self::DayOfYear => date(|time| time.day_of_year()),
            Self::Weekday => date(|time| time.weekday().to_monday_zero_offset().into()),
            Self::Hour => first.rem_euclid(SECONDS_PER_DAY) / 3600.0,
            Self::WholeHour => date(|time| time.hour().into()),
            Self::Wave { period, phase } => {
                let sine = libm::sin(TAU * ((first / period).rem_euclid(1.0) + phase));
                (sine * WAVE_STEPS + 0.5).floor()
            }
            Self::Difference => first - second,
            Self::Product => first * second,
            Self::Ratio => first / second,
            Self::GroupMean(means) => mean(means),
            Self::AboveGroup(means) => second - mean(means),
        };
        if value.is_finite() { value } else { f64::NAN }
    }

    /// [`Self::evaluate`] in an ONNX graph.
    pub fn export(&self, graph: &Graph, first: ValueId, second: ValueId) -> ValueId {
        let mean = |means: &[f64]| {
            graph.look_up(&[&[f64::NAN], means].concat(), 1, graph.level_code(first))
        };
        let local = match graph.source(first) {
            Some(Source::Time { local }) => local,
            _ => first,
        };
        let date = || CivilTime::new(graph, local);
        let value = match self {
            Self::Month => return date().month(),
            Self::DayOfMonth => return date().day(),
            Self::DayOfYear => return date().day_of_year(),
            Self::Weekday => return date().weekday(),
            Self::WholeHour => return date().hour(),
            Self::Hour => graph.op_scalar("Div", graph.remainder(local, SECONDS_PER_DAY), 3600.0),
            Self::Difference => graph.op("Sub", &[first, second]),
            Self::Product => graph.op("Mul", &[first, second]),
            Self::Ratio => graph.op("Div", &[first, second]),
            Self::Wave { period, phase } => {
                let cycles = graph.op_scalar("Div", local, *period);
                let fraction = graph.op("Sub", &[cycles, graph.op("Floor", &[cycles])]);
                let angle = graph.op_scalar("Mul", graph.op_scalar("Add", fraction, *phase), TAU);
                let steps = graph.op_scalar("Mul", graph.op("Sin", &[angle]), WAVE_STEPS);
                graph.op("Floor", &[graph.op_scalar("Add", steps, 0.5)])
            }
            Self::GroupMean(means) => mean(means),
            Self::AboveGroup(means) => graph.op("Sub", &[second, mean(means)]),
        };
        graph.op("Where", &[graph.op("IsInf", &[value]), graph.scalar(f64::NAN), value])
    }
}

impl GeneratedFeature {
    pub fn read(&self, features: &Features<'_>, rows: &Rows<'_>, out: &mut [f64]) {
        if Formula::CALENDAR.contains(&self.formula)
            || matches!(self.formula, Formula::WholeHour | Formula::Wave { .. })
        {
            features.read_local(self.features[0], rows, out);
            return out.iter_mut().for_each(|time| *time = self.formula.evaluate(*time, *time));
        }
        let mut second_values = vec![0.0; rows.len()];
        features.read(self.features[0], rows, out);
        features.read(self.features[1], rows, &mut second_values);
        out.iter_mut()
            .zip(second_values)
            .for_each(|(first, second)| *first = self.formula.evaluate(*first, second));
    }

    /// Whether the feature takes more than one value on a sample of the rows.
    pub fn varies(&self, data: LabelledData<'_>) -> bool {
        let rows = sample_rows(data, 2000);
        let mut values = vec![0.0; rows.len()];
        self.read(data.features, &Rows::List(&rows), &mut values);
        let shard = &data.labels.shard;
        let min = shard.all_reduce(values.iter().copied().fold(f64::MAX, f64::min), f64::min);
        let max = shard.all_reduce(values.iter().copied().fold(f64::MIN, f64::max), f64::max);
        min < max
    }

    /// A name such as `weekday(date)`, given the `names` of all features.
    pub fn name(&self, names: &[&str]) -> String {
        let [first, second] = self.features.map(|feature| names[feature]);
        match self.formula {
            Formula::Month => format!("month({first})"),
            Formula::DayOfMonth => format!("day_of_month({first})"),
            Formula::DayOfYear => format!("day_of_year({first})"),
            Formula::Weekday => format!("weekday({first})"),
            Formula::Hour | Formula::WholeHour => format!("hour({first})"),
            Formula::Wave { .. } => format!("cycle({first})"),
            Formula::Difference => format!("{first} - {second}"),
            Formula::Product => format!("{first} * {second}"),
            Formula::Ratio => format!("{first} / {second}"),
            Formula::GroupMean(_) => format!("mean({second} by {first})"),
            Formula::AboveGroup(_) => format!("{second} - mean({second} by {first})"),
        }
    }

    /// Fits the two group features of a `pair`, whose first is categorical with this many `levels`:
    /// the group mean of the second, and the difference from that mean.
    pub fn fit_group_features(
        features: &Features<'_>,
        pair: [usize; 2],
        levels: usize,
    ) -> Vec<Self> {
        let rows = features.rows().stratified_sample(SAMPLED_ROWS);
        let [groups, values] = pair.map(|feature| features.values(feature, &Rows::List(&rows)));
        let mut by_level = vec![Total::default(); levels];
        let mut overall = Total::default();
        for (group, value) in groups.into_iter().zip(values) {
            if group.is_finite() && value.is_finite() {
                by_level[group as usize].add(value);
                overall.add(value);
            }
        }
        let prior_sum = PRIOR_ROWS * overall.sum / overall.rows;
        let shrunken_mean = |total: Total| (total.sum + prior_sum) / (total.rows + PRIOR_ROWS);
        let means: Vec<f64> = by_level.into_iter().map(shrunken_mean).collect();
        let is_finite = means.iter().all(|mean| mean.is_finite());
        let formulas = [Formula::GroupMean(means.clone()), Formula::AboveGroup(means)];
        formulas
            .into_iter()
            .filter(|_| is_finite)
            .map(|formula| Self { features: pair, formula })
            .collect()
    }

    pub fn is_valid(&self, columns: &[&ColumnSchema]) -> bool {
        self.features
            .iter()
            .all(|&feature| columns.get(feature).is_some_and(|column| column.role != Role::Text))
    }
}

#[derive(Clone, Copy, Default)]
struct Total {
    sum: f64,
    rows: f64,
}

impl Total {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.rows += 1.0;
    }
}
