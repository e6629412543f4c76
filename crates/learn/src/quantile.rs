//! Quantiles of weighted values.

use crate::Truth;

/// For normal values, this times their median deviation costs 5% of the efficiency of the mean.
const HUBER_DEVIATIONS: f64 = 1.345 / 0.6745;

/// The value with the least pinball loss among pairs of a value and its weight, midway if a whole
/// range has it; 0 if there are none. It reorders them, the same way for the same input.
pub fn weighted_quantile(mut pairs: &mut [[f64; 2]], level: f64) -> f64 {
    let weight = |pairs: &[[f64; 2]]| pairs.iter().map(|pair| pair[1]).sum::<f64>();
    let mut wanted = level * weight(pairs);
    let mut above = None::<f64>;
    let mut found = 0.0;
    while !pairs.is_empty() {
        let order = |a: &[f64; 2], b: &[f64; 2]| a[0].total_cmp(&b[0]);
        let (lower, &mut [value, own], higher) =
            pairs.select_nth_unstable_by(pairs.len() / 2, order);
        let below = weight(lower);
        found = value;
        if wanted <= below {
            (pairs, above) = (lower, Some(value));
        } else if wanted > below + own {
            (pairs, wanted) = (higher, wanted - below - own);
        } else if wanted == below + own {
            let next = higher.iter().map(|pair| pair[0]).chain(above).reduce(f64::min);
            return value.midpoint(next.unwrap_or(value));
        } else {
            break;
        }
    }
    found
}

/// Where Huber's loss should turn, from the spread of the targets.
pub(crate) fn huber_delta(truth: &Truth) -> f64 {
    let mut pairs: Vec<_> =
        (0..truth.rows()).map(|row| [truth.residual(row, 0), truth.weight(row)]).collect();
    let median = weighted_quantile(&mut pairs, 0.5);
    pairs.iter_mut().for_each(|pair| pair[0] = (pair[0] - median).abs());
    // Where most targets are one value, only the others have a spread.
    pairs.retain(|pair| pair[0] >= f64::MIN_POSITIVE);
    if pairs.is_empty() { 1.0 } else { HUBER_DEVIATIONS * weighted_quantile(&mut pairs, 0.5) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_has_a_lower_pinball_loss() {
        for (count, level) in (1..60).zip([0.5, 0.1, 0.25, 0.99].into_iter().cycle()) {
            let mut pairs: Vec<_> =
                (0..count).map(|n| [f64::from(n * n % 17), f64::from(1 + n % 3)]).collect();
            let found = weighted_quantile(&mut pairs, level);
            let loss = |at: f64| -> f64 {
                pairs
                    .iter()
                    .map(|[value, weight]| weight * (value - at) * (level - f64::from(*value < at)))
                    .sum()
            };
            assert!(pairs.iter().all(|pair| loss(found) <= loss(pair[0]) + 1e-9), "{count}");
        }
        assert_eq!(
            weighted_quantile(&mut [[4.0, 1.0], [1.0, 1.0], [9.0, 1.0], [2.0, 1.0]], 0.5),
            3.0
        );
    }
}
