//! Which calendar features a column of dates gets.

use tabmill_learn::LabelledData;
use tabmill_table::Rows;

use super::generated::{Formula, SECONDS_PER_DAY};
use crate::sample::sample_rows;

const SAMPLED_ROWS: usize = 2000;
/// With fewer rows, the exact time of day gives a tree many thresholds that only fit noise.
const MIN_ROWS_FOR_MINUTES: usize = 10_000;
/// Times that are all multiples of so many seconds are readings at regular steps.
const STEP_SECONDS: f64 = 300.0;

/// The parts of the calendar whose cycle the dates go through more than once. Within one cycle such
/// a part only repeats the date, and would make a later row look like an early one.
pub fn formulas(data: LabelledData<'_>, feature: usize) -> Vec<Formula> {
    let mut times = data.features.values(feature, &Rows::List(&sample_rows(data, SAMPLED_ROWS)));
    times.retain(|time| time.is_finite());
    let shard = &data.labels.shard;
    let first = shard.all_reduce(times.iter().copied().fold(f64::MAX, f64::min), f64::min);
    let last = shard.all_reduce(times.iter().copied().fold(f64::MIN, f64::max), f64::max);
    let days = (last - first) / SECONDS_PER_DAY;
    let is_irregular = shard.any(times.iter().any(|time| time % STEP_SECONDS != 0.0));
    let is_small = data.labels.total_rows() < MIN_ROWS_FOR_MINUTES;
    let cycles = [
        (Formula::Month, 365.0),
        (Formula::DayOfMonth, 31.0),
        (Formula::DayOfYear, 365.0),
        (Formula::Weekday, 7.0),
        (if is_irregular && is_small { Formula::WholeHour } else { Formula::Hour }, 1.0),
    ];
    cycles.into_iter().filter(|&(_, cycle)| days >= cycle).map(|(formula, _)| formula).collect()
}
