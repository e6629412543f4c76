//! The best split of a node, from its histogram.

mod bounded;
mod categorical;
mod ceiling;
mod column;
mod estimate;
mod numeric;
mod shared;
mod significance;
mod sparse;

pub use bounded::Bounded;
pub use column::{Column, Spread};
pub use shared::{Chance, Member, Proposal, propose};
pub use significance::log_p;
use tabmill_base::Simd;
use tabmill_base::math::int_to_float;
use tabmill_table::bins::{PANEL_COLUMNS, PanelLayout};

use crate::histogram::Panel;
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
    #[inline(always)]
    fn allow(self, left: Sums, right: Sums) -> bool {
        (left.rows >= self.fewest_rows) & (right.rows >= self.fewest_rows)
    }
}

/// A measure of splits by which those of one node can be compared.
pub trait Scorer: Copy {
    /// Whether it is that of the limits alone, which [`estimate`] approximates.
    const IS_PLAIN: bool = false;

    fn limits(self) -> Limits;

    /// The scorer for a node of these rows, and the score of leaving it whole.
    fn at_node(self, total: Sums) -> (Self, f64);

    fn at_column(self, column: usize) -> Self;

    /// Never negative, and 0 for a split that is not allowed.
    fn split_score(self, left: Sums, right: Sums) -> f64;
}

/// Twice the fall in loss from giving each set of rows its best value.
impl Scorer for Limits {
    const IS_PLAIN: bool = true;

    #[inline(always)]
    fn limits(self) -> Limits {
        self
    }

    #[inline(always)]
    fn at_node(self, total: Sums) -> (Self, f64) {
        let gradient = int_to_float(total.gradient);
        (self, gradient * gradient / (int_to_float(total.hessian) + self.penalty))
    }

    #[inline(always)]
    fn at_column(self, _column: usize) -> Self {
        self
    }

    /// Both sides together, with one division.
    #[inline(always)]
    fn split_score(self, left: Sums, right: Sums) -> f64 {
        let g_left = int_to_float(left.gradient);
        let g_right = int_to_float(right.gradient);
        let h_left = int_to_float(left.hessian) + self.penalty;
        let h_right = int_to_float(right.hessian) + self.penalty;
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        if self.allow(left, right) { score } else { 0.0 }
    }
}

/// A possible split.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    score: f64,
    pub gain: f64,
    pub column: usize,
    pub rule: Rule,
    /// Of the rows that go left and right.
    pub sums: [Sums; 2],
}

impl Candidate {
    /// Of equals the first column wins, so that it does not matter which panel each is in.
    pub fn beats(&self, other: &Self) -> bool {
        (self.score, other.column) > (other.score, self.column)
    }
}

/// A column's best rule, if it beats the score to beat.
struct Found {
    score: f64,
    rule: Rule,
    left: Sums,
}

/// The best split among the `allowed` columns of one panel; of equals, the first.
#[inline(always)]
pub fn best_in_panel<S: Scorer>(
    panel: &Panel,
    layout: &PanelLayout,
    allowed: Option<&[bool]>,
    scorer: S,
    simd: Simd,
) -> Option<Candidate> {
    let total = panel.total(layout);
    let ((scorer, unsplit), limits) = (scorer.at_node(total), scorer.limits());
    let mut to_beat = unsplit * (1.0 + LEAST_RELATIVE_GAIN);
    let mut best = None;
    let mut keep = |column: usize, Found { score, rule, left }| {
        best = Some(Candidate {
            score,
            gain: score - unsplit,
            column,
            rule,
            sums: [left, total - left],
        });
        score
    };
    let is_allowed = |column: usize| allowed.is_none_or(|allowed| allowed[column]);
    let mut scores = [0.0; 256];
    match layout {
        PanelLayout::Dense(columns) => {
            let mut estimates = [f64::INFINITY; PANEL_COLUMNS];
            let mut greatest: f64 = 0.0;
            if S::IS_PLAIN && !panel.is_wide && limits.penalty <= estimate::LARGEST_PENALTY {
                for (own, estimate) in columns.iter().zip(&mut estimates) {
                    if !own.is_categorical && is_allowed(own.column) {
                        *estimate =
                            estimate::greatest_score(&panel.words[own.cells.clone()], limits, simd);
                        greatest = greatest.max(*estimate);
                    }
                }
            }
            let contends = |estimate: f64| estimate > greatest * (1.0 - estimate::TOLERANCE);
            for (own, &estimate) in columns.iter().zip(&estimates) {
                if !is_allowed(own.column) || !contends(estimate) {
                    continue;
                }
                let cells = panel.cells(own.cells.clone());
                let scorer = scorer.at_column(own.column);
                let found = match own.is_categorical {
                    true => categorical::best(cells, scorer, to_beat),
                    false => numeric::best(cells, scorer, to_beat, &mut scores),
                };
                to_beat = found.map_or(to_beat, |found| keep(own.column, found));
            }
        }
        PanelLayout::Sparse(columns) => {
            let cells = panel.cells(0..layout.cells());
            let mut ceilings = ceiling::Ceilings::default();
            let mut later = &columns[..];
            while !later.is_empty() {
                for &own in ceilings.take(&mut later, cells) {
                    let column = own.column as usize;
                    let may_win = ceilings.allow(
                        own,
                        total,
                        limits,
                        if S::IS_PLAIN { to_beat } else { -1.0 },
                    );
                    if may_win && is_allowed(column) {
                        let scorer = scorer.at_column(column);
                        let found = sparse::best(cells, own, total, scorer, to_beat, &mut scores);
                        to_beat = found.map_or(to_beat, |found| keep(column, found));
                    }
                }
            }
        }
    }
    best
}
