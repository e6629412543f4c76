//! Thresholds that divide the rows evenly and are easy to read.

const SECONDS_PER_DAY: f64 = 86_400.0;
/// To become a rounder number, a threshold may move by this fraction of the rows between two of
/// them.
const SLACK: f64 = 0.1;

/// At most `max_thresholds` ascending thresholds between the `sorted` values.
pub fn quantile_thresholds(sorted: &[f64], max_thresholds: usize, are_dates: bool) -> Vec<f64> {
    let mut ends: Vec<usize> =
        (1..sorted.len()).filter(|&index| sorted[index - 1] < sorted[index]).collect();
    let mut slack = 0;
    if ends.len() > max_thresholds {
        let mut rest = &ends[..];
        let mut done = 0;
        let mut next = |left: usize| {
            let wanted = done + (sorted.len() - done) / (left + 1);
            let after = rest.partition_point(|&end| end < wanted).min(rest.len().checked_sub(1)?);
            let is_past =
                after > 0 && wanted - rest[after - 1] < rest[after].saturating_sub(wanted);
            let nearest = after - usize::from(is_past);
            done = rest[nearest];
            rest = &rest[nearest + 1..];
            Some(done)
        };
        ends = (1..=max_thresholds).rev().map_while(&mut next).collect();
        slack = (SLACK * sorted.len() as f64 / (max_thresholds + 1) as f64) as usize;
    }
    let around = |end: usize| {
        let low = (end - 1).saturating_sub(slack);
        let high = (end + slack).min(sorted.len() - 1);
        round_between(sorted[low], sorted[high], are_dates)
    };
    let mut cuts: Vec<f64> = ends.into_iter().map(around).collect();
    cuts.sort_unstable_by(f64::total_cmp);
    cuts.dedup();
    cuts
}

/// A number from `low` up to, but not including, `high`: near their middle, with few digits.
fn round_between(low: f64, high: f64, are_dates: bool) -> f64 {
    let [low, high] = [low, high].map(|end| end.clamp(f64::MIN, f64::MAX));
    let middle = low.midpoint(high);
    if are_dates {
        let whole = [SECONDS_PER_DAY, 1.0].map(|unit| (middle / unit).floor() * unit);
        return whole.into_iter().find(|&time| time >= low).unwrap_or(low);
    }
    if low.fract() == 0.0 && high - low == 1.0 {
        return low + 0.0;
    }
    let inner = low.midpoint(middle)..=middle.midpoint(high);
    let rounded = (0..17).filter_map(|digits| format!("{middle:.digits$e}").parse().ok());
    [0.0]
        .into_iter()
        .chain(rounded)
        .find(|candidate| inner.contains(candidate) && *candidate < high)
        .unwrap_or(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_are_round_and_part_the_rows_evenly() {
        let spread: Vec<f64> = (0..1000).map(|n| f64::from(n) * 0.10013).collect();
        assert_eq!(quantile_thresholds(&spread, 3, false), [25.0, 50.0, 75.0]);
        assert_eq!(quantile_thresholds(&[1.0, 1.0, 2.0, 3.0, 100.0], 16, false), [1.0, 2.0, 50.0]);
        assert_eq!(quantile_thresholds(&[0.0, 86_400.0 * 3.0], 16, true), [86_400.0]);
        assert!(quantile_thresholds(&[7.0; 9], 16, false).is_empty());
    }

    #[test]
    fn a_common_value_does_not_use_up_the_thresholds() {
        let values: Vec<f64> = (-900..100).map(|n| f64::from(n.max(0))).collect();
        let cuts = quantile_thresholds(&values, 4, false);
        assert!(cuts.len() == 4 && cuts[0] < 20.0, "{cuts:?}");
    }

    #[test]
    fn values_that_are_close_or_infinite_stay_apart() {
        let values = [f64::NEG_INFINITY, -1e300, 1.0, 1.0_f64.next_up(), f64::INFINITY];
        let cuts = quantile_thresholds(&values, 16, false);
        let below = |cut: &f64| values.iter().filter(|value| *value <= cut).count();
        assert_eq!(cuts.iter().map(below).collect::<Vec<_>>(), [1, 2, 3, 4]);
    }
}
