//! Chooses the bin edges of a numeric column.

/// A value, and the number of rows that have it.
pub(crate) type Run = (f64, usize);

/// The sorted upper edges of at most `bins` bins that hold about equally many rows of `runs`.
///
/// A value that would fill a bin by itself, and an infinity, gets a separate bin. The rare values
/// just below it share that bin, if keeping them apart would leave too few bins for the rest.
pub(crate) fn choose(runs: &[Run], bins: usize) -> Vec<f64> {
    if runs.len() <= bins {
        return runs.windows(2).map(|pair| between(pair[0].0, pair[1].0)).collect();
    }
    let total: usize = runs.iter().map(|(_, rows)| rows).sum();
    let needs_separate_bin = |(value, rows): Run| rows * bins >= total || value.is_infinite();
    let mut separate_left = runs.iter().filter(|&&run| needs_separate_bin(run)).count();
    let mut rows_left: usize =
        runs.iter().filter(|&&run| !needs_separate_bin(run)).map(|(_, rows)| rows).sum();
    let ends_at_infinity = runs[runs.len() - 1].0 == f64::INFINITY;
    let mut edges = Vec::new();
    let mut filled = 0;
    for pair in runs.windows(2) {
        let run @ (value, rows) = pair[0];
        let next @ (next_value, _) = pair[1];
        if needs_separate_bin(run) {
            separate_left -= 1;
        } else {
            filled += rows;
        }
        let bins_left = bins - edges.len();
        let shared_bins_left = bins_left.saturating_sub(separate_left);
        let is_full = shared_bins_left > 1 && filled * shared_bins_left >= rows_left;
        // After this cut, the other rare values must fit bins of at most twice the mean size.
        let can_spare = shared_bins_left > 0
            && (rows_left - filled) * bins <= (shared_bins_left - 1) * total * 2;
        let separates_next = next_value.is_infinite() || (needs_separate_bin(next) && can_spare);
        // The last bin is reserved for positive infinity.
        let is_reserved = bins_left == 2 && ends_at_infinity && !next_value.is_infinite();
        if bins_left > 1 && !is_reserved && (is_full || needs_separate_bin(run) || separates_next) {
            edges.push(between(value, next_value));
            rows_left -= std::mem::take(&mut filled);
        }
    }
    edges
}

/// A number from `low` up to, but not including, `high`.
fn between(low: f64, high: f64) -> f64 {
    let middle = low.midpoint(high);
    match high {
        f64::INFINITY => f64::MAX,
        _ if middle < high => middle,
        _ => low,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(sorted: &[f64], bins: usize) -> Vec<usize> {
        let runs: Vec<Run> =
            sorted.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
        let edges = choose(&runs, bins);
        let bin = |value: &f64| edges.partition_point(|edge| edge < value);
        sorted.chunk_by(|a, b| bin(a) == bin(b)).map(<[f64]>::len).collect()
    }

    #[test]
    fn few_values_each_get_a_bin_however_close_or_far() {
        let values = [f64::NEG_INFINITY, f64::MIN, 1.0, 1.0f64.next_up(), f64::MAX, f64::INFINITY];
        assert_eq!(sizes(&values, 255), [1; 6]);
    }

    #[test]
    fn a_frequent_value_gets_a_separate_bin_and_the_rest_share_equally() {
        let mut values: Vec<f64> = (-40..=60).map(f64::from).chain([0.0; 899]).collect();
        values.sort_by(f64::total_cmp);
        assert_eq!(sizes(&values, 6), [20, 20, 900, 20, 20, 20]);
    }

    #[test]
    fn rare_values_between_common_ones_do_not_use_up_the_bins() {
        for (common, rare_above) in [(200, 0), (200, 3000), (120, 9000), (254, 0)] {
            let clusters = (0..common).flat_map(|n| {
                [
                    vec![f64::from(n); 95],
                    (1..=5).map(|k| f64::from(n) + 0.1 * f64::from(k)).collect(),
                ]
            });
            let tail = (0..rare_above).map(|n| 1000.0 + f64::from(n));
            let values: Vec<f64> = clusters.flatten().chain(tail).collect();
            let largest = sizes(&values, 255).into_iter().max().unwrap();
            assert!(largest <= 3 * values.len() / 255, "{common} common values: {largest} rows");
        }
    }

    #[test]
    fn the_limit_holds_and_infinities_stay_apart() {
        for bins in 3..40 {
            let repeated = (0..60).flat_map(|n| vec![f64::from(n); 1 + (n as usize % 2) * 30]);
            let ends = ([f64::NEG_INFINITY], [f64::INFINITY]);
            let values: Vec<f64> = ends.0.into_iter().chain(repeated).chain(ends.1).collect();
            let sizes = sizes(&values, bins);
            assert!(
                sizes.len() <= bins && sizes[0] == 1 && sizes[sizes.len() - 1] == 1,
                "{sizes:?}"
            );
        }
    }
}
