//! A metric that the user gives as a function.

use std::fmt;
use std::sync::Arc;

use tabmill_base::Result;
use tabmill_table::Label;

use crate::Metric;

/// The rows that a [`CustomMetric`] scores.
#[derive(Debug)]
#[non_exhaustive]
pub struct MetricInput<'a> {
    /// Each row's value or class index. With several targets, a value for each, row-major.
    pub targets: &'a [f64],
    /// The probability of each class, or the predicted values, row-major.
    pub responses: &'a [f64],
    /// The index of each row's predicted class. Empty if there are no classes.
    pub predicted_classes: &'a [usize],
    /// The sample weights, if there are any.
    pub weights: Option<&'a [f64]>,
    /// The number of rows.
    pub rows: usize,
    /// The classes in sorted order.
    pub classes: &'a [Label],
    /// With two classes, the index of the positive one.
    pub positive: usize,
}

/// A score of predictions. It may be called from several threads at once.
pub trait CustomMetric: Send + Sync {
    /// The score of some rows, or NaN if it is undefined on them.
    ///
    /// # Errors
    /// Any error ends the fit.
    fn score(&self, input: &MetricInput<'_>) -> Result<f64>;
}

/// A [`CustomMetric`] that a [`Target`](crate::Target) can hold.
#[derive(Clone)]
pub struct SharedMetric(pub Arc<dyn CustomMetric>);

impl fmt::Debug for SharedMetric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(Metric::CUSTOM)
    }
}

impl PartialEq for SharedMetric {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
