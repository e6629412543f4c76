//! The best split of a node, from its cumulative histogram.

mod categorical;
mod numeric;

use tabmill_base::math::int_to_float;

use crate::histogram::{ColumnLayout, Panel};
use crate::rule::Rule;
use crate::sums::Sums;

/// A smaller gain, relative to the node's own score, is only the rounding of floats.
const LEAST_RELATIVE_GAIN: f64 = 1e-12;

/// What a split must satisfy.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub fewest_rows: i64,
    /// The L2 penalty, in the units of [`Sums::hessian`].
    pub penalty: f64,
}

impl Limits {
    /// Twice the fall in loss from giving one set of rows its best value.
    #[inline(always)]
    fn leaf_score(self, sums: Sums) -> f64 {
        let gradient = int_to_float(sums.gradient);
        gradient * gradient / (int_to_float(sums.hessian) + self.penalty)
    }

    /// The leaf scores of both sides together, with one division; 0 if a side is too small.
    #[inline(always)]
    pub fn split_score(self, left: Sums, right: Sums) -> f64 {
        let (g_left, g_right) = (int_to_float(left.gradient), int_to_float(right.gradient));
        let h_left = int_to_float(left.hessian) + self.penalty;
        let h_right = int_to_float(right.hessian) + self.penalty;
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        if (left.rows >= self.fewest_rows) & (right.rows >= self.fewest_rows) { score } else { 0.0 }
    }
}

/// A possible split.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub gain: f64,
    pub column: usize,
    pub rule: Rule,
    /// The rows that go left and right.
    pub rows: [u64; 2],
}

/// A column's best rule, if it beats the score to beat.
struct Found {
    score: f64,
    rule: Rule,
    left_rows: i64,
}

/// The best split among the `allowed` columns of one panel; of equals, the first.
#[inline(always)]
pub fn best_in_panel(
    panel: &Panel,
    columns: &[ColumnLayout],
    allowed: Option<&[bool]>,
    limits: Limits,
) -> Option<Candidate> {
    let total = panel.column(&columns[0]).last();
    let unsplit = limits.leaf_score(total);
    let (mut to_beat, mut best) = (unsplit * (1.0 + LEAST_RELATIVE_GAIN), None);
    let mut scores = [0.0; 256];
    for layout in columns {
        let (column, cells) = (layout.column, panel.column(layout));
        let found = if allowed.is_some_and(|allowed| !allowed[column]) {
            None
        } else if layout.is_categorical {
            categorical::best(cells, limits, to_beat)
        } else {
            numeric::best(cells, limits, to_beat, &mut scores)
        };
        if let Some(Found { score, rule, left_rows }) = found {
            let rows = [left_rows as u64, (total.rows - left_rows) as u64];
            (to_beat, best) =
                (score, Some(Candidate { gain: score - unsplit, column, rule, rows }));
        }
    }
    best
}
