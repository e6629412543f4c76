//! Columns that are computed from one or two features of the same row.

use serde::{Deserialize, Serialize};
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_table::{ColumnSchema, Features, Role, Rows};

const DAY: f64 = 86_400.0;
/// A group's mean is drawn towards that of all rows as if by so many more.
const PRIOR_ROWS: f64 = 5.0;
const SAMPLED_ROWS: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Made {
    /// One twice, or two.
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
    Hour,
    Difference,
    Product,
    Ratio,
    /// Of the second feature, for each level of the first.
    GroupMean(Vec<f64>),
    /// The second less that.
    AboveGroup(Vec<f64>),
}

impl Formula {
    pub const OF_DATES: [Self; 5] =
        [Self::Month, Self::DayOfMonth, Self::DayOfYear, Self::Weekday, Self::Hour];
    pub const OF_PAIRS: [Self; 3] = [Self::Difference, Self::Product, Self::Ratio];

    pub fn of(&self, first: f64, second: f64) -> f64 {
        let date = |part: fn(jiff::civil::DateTime) -> i16| {
            let time = first
                .is_finite()
                .then(|| jiff::Timestamp::from_second(first.floor() as i64).ok())
                .flatten();
            time.map_or(f64::NAN, |time| part(jiff::tz::Offset::UTC.to_datetime(time)).into())
        };
        let mean = |means: &[f64]| {
            *means.get(first as usize).filter(|_| !first.is_nan()).unwrap_or(&f64::NAN)
        };
        let value = match self {
            Self::Month => date(|own| own.month().into()),
            Self::DayOfMonth => date(|own| own.day().into()),
            Self::DayOfYear => date(|own| own.day_of_year()),
            Self::Weekday => date(|own| own.weekday().to_monday_zero_offset().into()),
            Self::Hour => first.rem_euclid(DAY) / 3600.0,
            Self::Difference => first - second,
            Self::Product => first * second,
            Self::Ratio => first / second,
            Self::GroupMean(means) => mean(means),
            Self::AboveGroup(means) => second - mean(means),
        };
        if value.is_finite() { value } else { f64::NAN }
    }

    /// None for a part of a date.
    pub fn export(&self, graph: &Graph, [first, second]: [Wire; 2]) -> Option<Wire> {
        let mean =
            |means: &[f64]| graph.look_up(&[&[f64::NAN], means].concat(), 1, graph.code(first));
        let value = match self {
            Self::Difference => graph.op("Sub", &[first, second]),
            Self::Product => graph.op("Mul", &[first, second]),
            Self::Ratio => graph.op("Div", &[first, second]),
            Self::GroupMean(means) => mean(means),
            Self::AboveGroup(means) => graph.op("Sub", &[second, mean(means)]),
            _ => return None,
        };
        Some(graph.op("Where", &[graph.op("IsInf", &[value]), graph.number(f64::NAN), value]))
    }
}

impl Made {
    pub fn read(&self, features: &Features<'_>, rows: &Rows<'_>, out: &mut [f64]) {
        if Formula::OF_DATES.contains(&self.formula) {
            features.read_local(self.features[0], rows, out);
            return out.iter_mut().for_each(|time| *time = self.formula.of(*time, *time));
        }
        let mut seconds = vec![0.0; rows.len()];
        features.read(self.features[0], rows, out);
        features.read(self.features[1], rows, &mut seconds);
        out.iter_mut().zip(seconds).for_each(|(own, second)| *own = self.formula.of(*own, second));
    }

    /// Whether it differs among some rows.
    pub fn varies(&self, features: &Features<'_>) -> bool {
        let rows = features.rows().spread(2000);
        let mut values = vec![0.0; rows.len()];
        self.read(features, &Rows::List(&rows), &mut values);
        values.retain(|own| !own.is_nan());
        values.iter().any(|&own| own != values[0])
    }

    /// The mean of the second feature for each of so many `levels` of the first, and the distance from it.
    pub fn of_groups(features: &Features<'_>, pair: [usize; 2], levels: usize) -> Vec<Self> {
        let rows = features.rows().spread(SAMPLED_ROWS);
        let [groups, values] = pair.map(|own| features.values(own, &Rows::List(&rows)));
        let mut sums = vec![[0.0; 2]; levels];
        let mut all = [0.0; 2];
        for (group, value) in
            groups.into_iter().zip(values).filter(|own| own.0.is_finite() && own.1.is_finite())
        {
            for sum in [&mut sums[group as usize], &mut all] {
                *sum = [sum[0] + value, sum[1] + 1.0];
            }
        }
        let mean =
            |[sum, rows]: [f64; 2]| (sum + PRIOR_ROWS * all[0] / all[1]) / (rows + PRIOR_ROWS);
        let means: Vec<f64> = sums.into_iter().map(mean).collect();
        let is_finite = means.iter().all(|own| own.is_finite());
        let both = [Formula::GroupMean(means.clone()), Formula::AboveGroup(means)];
        both.into_iter()
            .filter(|_| is_finite)
            .map(|formula| Self { features: pair, formula })
            .collect()
    }

    pub fn is_sound(&self, columns: &[&ColumnSchema]) -> bool {
        self.features.iter().all(|&own| columns.get(own).is_some_and(|own| own.role != Role::Text))
    }
}
