//! Which calendar features a column of dates gets.

use tabmill_learn::LabelledData;
use tabmill_table::Rows;

use super::generated::Formula;
use crate::sample::sample_rows;
use crate::time::{SECONDS_PER_DAY, TimeAxis, TimeUnit};

const SAMPLED_ROWS: usize = 2000;
/// With fewer rows, the exact time of day gives a tree many thresholds that only fit noise.
const MIN_ROWS_FOR_MINUTES: usize = 10_000;
/// Times that are all multiples of so many seconds are readings at regular steps.
const STEP_SECONDS: f64 = 300.0;
const HARMONICS: u32 = 3;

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

/// Sines and cosines of the yearly, weekly and daily cycles that the times both cover and resolve.
pub fn cycles(data: LabelledData<'_>, axis: TimeAxis) -> Vec<Formula> {
    let mut times = axis.times(data.features, data.features.rows());
    times.sort_unstable_by(f64::total_cmp);
    times.dedup();
    let (Some(year), [first, .., last]) = (axis.year().filter(|_| !axis.has_digits()), &times[..])
    else {
        return Vec::new();
    };
    let mut steps: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let middle = steps.len() / 2;
    let step = *steps.select_nth_unstable_by(middle, f64::total_cmp).1;
    let short = [7.0 * SECONDS_PER_DAY, SECONDS_PER_DAY]
        .into_iter()
        .filter(|_| axis.unit == TimeUnit::Seconds);
    let covered = short.chain([year]).filter(|&cycle| last - first >= cycle);
    let periods =
        covered.flat_map(|cycle| (1..=HARMONICS).map(move |harmonic| cycle / f64::from(harmonic)));
    periods
        .filter(|&period| period > 2.2 * step)
        .flat_map(|period| [0.0, 0.25].map(|phase| Formula::Wave { period, phase }))
        .collect()
}
