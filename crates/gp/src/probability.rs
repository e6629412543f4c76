//! The predictive probability of a class: the logistic function averaged over normal log odds.

use std::f64::consts::TAU;

use tabmill_base::math::{exp, sigmoid};

/// The half-width of the range of integration, in standard deviations.
const HALF_WIDTH: f64 = 8.0;
const MAX_STEPS: f64 = 4000.0;

/// Returns the log probabilities of the negative and the positive class.
///
/// The trapezoid rule converges geometrically here, once its step is small beside both the
/// deviation and the logistic function's width.
pub fn log_probabilities(mean: f64, variance: f64) -> [f64; 2] {
    let std_dev = variance.sqrt();
    let steps = (HALF_WIDTH * (1.5 * std_dev).max(2.0)).ceil().min(MAX_STEPS);
    let step = HALF_WIDTH / steps;
    let steps = steps as i32;
    let integrand = |z: f64| exp(-0.5 * z * z) * sigmoid(std_dev * z - mean.abs());
    // Integrate the smaller probability, since rounding the larger one would lose it.
    let smaller = (-steps..=steps).map(|index| integrand(f64::from(index) * step)).sum::<f64>()
        * step
        / TAU.sqrt();
    let log_smaller = smaller.max(1e-300).ln();
    let log_larger = (-smaller).ln_1p();
    if mean > 0.0 { [log_smaller, log_larger] } else { [log_larger, log_smaller] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probability_matches_a_fine_riemann_sum() {
        for (mean, variance) in [(0.0, 3.0), (1.3, 0.0), (-2.0, 0.4), (5.0, 9.0), (20.0, 900.0)] {
            let integrand =
                |z: f64| (-0.5 * z * z).exp() / (1.0 + (-mean - f64::sqrt(variance) * z).exp());
            let expected =
                (-10_000..=10_000).map(|index| integrand(f64::from(index) / 1e3)).sum::<f64>()
                    / 1e3
                    / TAU.sqrt();
            let [negative, positive] = log_probabilities(mean, variance).map(f64::exp);
            assert!(
                (positive - expected).abs() < 1e-9 && (negative + positive - 1.0).abs() < 1e-12,
                "{positive} {expected}"
            );
        }
    }
}
