//! The range in which a feature's values are expected to lie at prediction time.

use tabmill_learn::Bounds;
use tabmill_table::ColumnSchema;

/// How far a value may lie outside the training range, as a multiple of that range's width. New
/// rows often exceed the training range by a little.
const MARGIN: f64 = 1.0;
/// The margin for a column that nearly always had the same value, such as a rare count.
const NEAR_CONSTANT_MARGIN: f64 = 10.0;

/// The column's training range, widened by a margin. It is unbounded for a column of labels.
pub(super) fn expected_range(column: &ColumnSchema) -> Bounds {
    // The model learns nothing from a constant column, so no value of it can mislead.
    let varying =
        Bounds::of_column(column).filter(|bounds| bounds.low < bounds.high && !column.has_labels());
    let Some((Bounds { low, high }, summary)) = varying.zip(column.summary.as_ref()) else {
        return Bounds::NONE;
    };
    let margin = (high - low) * if summary.cuts.len() > 2 { MARGIN } else { NEAR_CONSTANT_MARGIN };
    Bounds {
        low: if summary.infinite[0] > 0 { f64::NEG_INFINITY } else { low - margin },
        high: if summary.infinite[1] > 0 { f64::INFINITY } else { high + margin },
    }
}
