//! Weighted quantiles.

use crate::Labels;

/// For normal data, a delta of this many median absolute deviations gives 95% efficiency.
const HUBER_DEVIATIONS: f64 = 1.345 / 0.6745;

/// The quantile at `level` of some `[value, weight]` pairs, by quickselect, or 0 if there are none.
///
/// It minimises the pinball loss, and is the midpoint if a whole interval does. The pairs are
/// reordered deterministically.
pub fn weighted_quantile(mut pairs: &mut [[f64; 2]], level: f64) -> f64 {
    let weight = |pairs: &[[f64; 2]]| pairs.iter().map(|pair| pair[1]).sum::<f64>();
    let mut remaining = level * weight(pairs);
    let mut next_above = None::<f64>;
    let mut pivot = 0.0;
    while !pairs.is_empty() {
        let order = |a: &[f64; 2], b: &[f64; 2]| a[0].total_cmp(&b[0]);
        let (lower, &mut [value, pivot_weight], higher) =
            pairs.select_nth_unstable_by(pairs.len() / 2, order);
        let below = weight(lower);
        pivot = value;
        if remaining <= below {
            pairs = lower;
            next_above = Some(value);
        } else if remaining > below + pivot_weight {
            pairs = higher;
            remaining = remaining - below - pivot_weight;
        } else if remaining == below + pivot_weight {
            let next = higher.iter().map(|pair| pair[0]).chain(next_above).reduce(f64::min);
            return value.midpoint(next.unwrap_or(value));
        } else {
            break;
        }
    }
    pivot
}

/// The default delta of the Huber loss, from the median absolute deviation of the targets.
pub(crate) fn huber_delta(labels: &Labels) -> f64 {
    let mut pairs: Vec<_> =
        (0..labels.rows()).map(|row| [labels.residual(row, 0), labels.weight(row)]).collect();
    let median = weighted_quantile(&mut pairs, 0.5);
    pairs.iter_mut().for_each(|pair| pair[0] = (pair[0] - median).abs());
    // Leave out zero deviations, so that delta is positive even if most targets are equal.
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
            let quantile = weighted_quantile(&mut pairs, level);
            let loss = |prediction: f64| -> f64 {
                pairs
                    .iter()
                    .map(|[value, weight]| {
                        weight * (value - prediction) * (level - f64::from(*value < prediction))
                    })
                    .sum()
            };
            assert!(pairs.iter().all(|pair| loss(quantile) <= loss(pair[0]) + 1e-9), "{count}");
        }
        assert_eq!(
            weighted_quantile(&mut [[4.0, 1.0], [1.0, 1.0], [9.0, 1.0], [2.0, 1.0]], 0.5),
            3.0
        );
    }
}
