//! Wald intervals and p-values of a GLM's coefficients.

use statrs::distribution::{ContinuousCDF, StudentsT};
use tabmill_learn::{Objective, Target};

use super::TermModel;

/// The upper quantile of a 95% interval.
const QUANTILE: f64 = 0.975;

/// The distribution of a coefficient's error, in standard errors: Student's under the squared error,
/// and otherwise normal.
pub struct WaldTest {
    distribution: StudentsT,
    critical_value: f64,
}

impl WaldTest {
    /// `None` if the model has as many coefficients as rows.
    pub fn new(model: &TermModel, target: &Target) -> Option<Self> {
        let errors = model.terms.iter().flat_map(|term| &term.errors);
        let coefficients = errors.filter(|error| error.is_finite()).count() / target.outputs();
        let rows = model.terms[0].row_counts.first().copied().unwrap_or(0);
        let freedom = match target.loss {
            Objective::SquaredError => f64::from(rows) - coefficients as f64,
            _ => f64::INFINITY,
        };
        let distribution = StudentsT::new(0.0, 1.0, freedom).ok()?;
        let critical_value = match freedom {
            f64::INFINITY => tabmill_learn::normal_critical_value(2.0 * QUANTILE - 1.0),
            _ => distribution.inverse_cdf(QUANTILE),
        };
        Some(Self { distribution, critical_value })
    }

    /// The ends of the 95% confidence interval.
    pub fn interval(&self, coefficient: f64, error: f64) -> [f64; 2] {
        [-1.0, 1.0].map(|side| coefficient + side * self.critical_value * error)
    }

    /// The two-sided p-value of the hypothesis that the coefficient is 0.
    pub fn p_value(&self, coefficient: f64, error: f64) -> f64 {
        let statistic = (coefficient / error).abs();
        if statistic.is_nan() { f64::NAN } else { 2.0 * self.distribution.sf(statistic) }
    }
}
