//! The probability of a class, averaged over what its log odds may be.

use std::f64::consts::TAU;

use tabmill_base::math::{exp, sigmoid};

/// In standard deviations.
const REACH: f64 = 8.0;
const MOST_STEPS: f64 = 4000.0;

/// The logarithms of the chances of no and of yes, for normal log odds.
///
/// The trapezoid rule converges geometrically here, once its step is small beside both the
/// deviation and the logistic function's width.
pub fn logarithms(mean: f64, variance: f64) -> [f64; 2] {
    let deviation = variance.sqrt();
    let steps = (REACH * (1.5 * deviation).max(2.0)).ceil().min(MOST_STEPS);
    let step = REACH / steps;
    let steps = steps as i32;
    let at = |own: f64| exp(-0.5 * own * own) * sigmoid(deviation * own - mean.abs());
    // The smaller chance is summed, since the larger would round it away.
    let less =
        (-steps..=steps).map(|own| at(f64::from(own) * step)).sum::<f64>() * step / TAU.sqrt();
    let (less, more) = (less.max(1e-300).ln(), (-less).ln_1p());
    if mean > 0.0 { [less, more] } else { [more, less] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_is_that_of_a_fine_sum() {
        for (mean, variance) in [(0.0, 3.0), (1.3, 0.0), (-2.0, 0.4), (5.0, 9.0), (20.0, 900.0)] {
            let at = |own: f64| {
                (-0.5 * own * own).exp() / (1.0 + (-mean - f64::sqrt(variance) * own).exp())
            };
            let truth = (-10_000..=10_000).map(|own| at(f64::from(own) / 1e3)).sum::<f64>()
                / 1e3
                / TAU.sqrt();
            let [no, yes] = logarithms(mean, variance).map(f64::exp);
            assert!((yes - truth).abs() < 1e-9 && (no + yes - 1.0).abs() < 1e-12, "{yes} {truth}");
        }
    }
}
