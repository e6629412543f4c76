//! The best split of a node, from its histogram.

mod categorical;
mod column;
mod estimate;
mod monotonic;
mod numeric;
mod request;
mod shared_rule;
mod significance;
mod sparse;
mod upper_bound;

pub use column::{CellBuffer, HistogramColumn};
pub use monotonic::MonotonicScorer;
pub use request::{SearchedGroup, SearchedNode, SplitSearch};
pub use shared_rule::{GroupMember, NOISE, Randomization, RankedRule, RuleSearch, propose};
pub use significance::log_p;
use tabmill_base::Simd;
use tabmill_base::math::int_to_float;
use tabmill_table::bins::{PANEL_COLUMNS, PanelLayout};

use crate::histogram::Panel;
use crate::histogram::quantize::GradientSums;
use crate::tree::rule::SplitRule;

/// A gain below this fraction of the node's unsplit score is only floating-point error.
const MIN_RELATIVE_GAIN: f64 = 1e-12;

/// The parameters that every split search needs. They also score unconstrained splits.
#[derive(Clone, Copy, Debug, Default)]
pub struct SplitParams {
    pub min_samples_leaf: i64,
    /// In quantized units, like [`GradientSums::hessian`].
    pub l2_regularization: f64,
    /// What each level beyond the second takes off the score of a categorical split.
    pub level_penalty: f64,
}

impl SplitParams {
    #[inline(always)]
    fn allow(self, left: GradientSums, right: GradientSums) -> bool {
        (left.rows >= self.min_samples_leaf) & (right.rows >= self.min_samples_leaf)
    }
}

/// Scores the splits of one node, so that they can be compared.
pub trait SplitScorer: Copy {
    /// Whether this is the unconstrained score, which [`estimate`] approximates.
    const IS_UNCONSTRAINED: bool = false;

    fn params(self) -> SplitParams;

    /// The scorer for a node with these `total` sums, and the score of not splitting the node.
    fn at_node(self, total: GradientSums) -> (Self, f64);

    fn at_column(self, column: usize) -> Self;

    /// The score of a split. It is never negative, and is 0 if the split is not allowed.
    fn split_score(self, left: GradientSums, right: GradientSums) -> f64;
}

/// The standard second-order score: twice the loss reduction from each side's Newton step.
impl SplitScorer for SplitParams {
    const IS_UNCONSTRAINED: bool = true;

    #[inline(always)]
    fn params(self) -> SplitParams {
        self
    }

    #[inline(always)]
    fn at_node(self, total: GradientSums) -> (Self, f64) {
        let gradient = int_to_float(total.gradient);
        (self, gradient * gradient / (int_to_float(total.hessian) + self.l2_regularization))
    }

    #[inline(always)]
    fn at_column(self, _column: usize) -> Self {
        self
    }

    /// Adds the scores of both sides with a single division.
    #[inline(always)]
    fn split_score(self, left: GradientSums, right: GradientSums) -> f64 {
        let g_left = int_to_float(left.gradient);
        let g_right = int_to_float(right.gradient);
        let h_left = int_to_float(left.hessian) + self.l2_regularization;
        let h_right = int_to_float(right.hessian) + self.l2_regularization;
        let score = (g_left * g_left * h_right + g_right * g_right * h_left) / (h_left * h_right);
        if self.allow(left, right) { score } else { 0.0 }
    }
}

/// A possible split.
#[derive(Clone, Copy, Debug)]
pub struct SplitCandidate {
    score: f64,
    pub gain: f64,
    pub column: usize,
    pub rule: SplitRule,
    /// The sums of the left and of the right child.
    pub sums: [GradientSums; 2],
}

impl SplitCandidate {
    /// A split that is compared with others by its gain.
    pub fn new(gain: f64, column: usize, rule: SplitRule, sums: [GradientSums; 2]) -> Self {
        Self { score: gain, gain, column, rule, sums }
    }

    /// Ties go to the lower column, so that the result does not depend on the layout of panels.
    pub fn beats(&self, other: &Self) -> bool {
        (self.score, other.column) > (other.score, self.column)
    }
}

/// The best split of one column.
struct ColumnSplit {
    score: f64,
    rule: SplitRule,
    left: GradientSums,
}

/// The best split among the `allowed` columns of one panel. Ties go to the first column.
#[inline(always)]
pub fn best_in_panel<S: SplitScorer>(
    panel: &Panel,
    layout: &PanelLayout,
    allowed: Option<&[bool]>,
    scorer: S,
    simd: Simd,
) -> Option<SplitCandidate> {
    let total = panel.total(layout);
    let params = scorer.params();
    let (scorer, unsplit) = scorer.at_node(total);
    let mut to_beat = unsplit * (1.0 + MIN_RELATIVE_GAIN);
    let mut best = None;
    let mut keep = |column: usize, ColumnSplit { score, rule, left }| {
        best = Some(SplitCandidate {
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
            let mut highest: f64 = 0.0;
            if S::IS_UNCONSTRAINED
                && !panel.is_wide
                && params.l2_regularization <= estimate::MAX_L2_REGULARIZATION
            {
                for (dense, estimate) in columns.iter().zip(&mut estimates) {
                    if !dense.is_categorical && is_allowed(dense.column) {
                        *estimate =
                            estimate::max_score(&panel.words[dense.cells.clone()], params, simd);
                        highest = highest.max(*estimate);
                    }
                }
            }
            let may_win = |estimate: f64| estimate > highest * (1.0 - estimate::TOLERANCE);
            for (dense, &estimate) in columns.iter().zip(&estimates) {
                if !is_allowed(dense.column) || !may_win(estimate) {
                    continue;
                }
                let cells = panel.cells(dense.cells.clone());
                let scorer = scorer.at_column(dense.column);
                let found = match dense.is_categorical {
                    true => categorical::best(cells, scorer, to_beat),
                    false => numeric::best(cells, scorer, to_beat, &mut scores),
                };
                to_beat = found.map_or(to_beat, |found| keep(dense.column, found));
            }
        }
        PanelLayout::Sparse(columns) => {
            let cells = panel.cells(0..layout.cells());
            let mut upper_bounds = upper_bound::UpperBounds::default();
            let mut remaining = &columns[..];
            while !remaining.is_empty() {
                for &sparse in upper_bounds.next_chunk(&mut remaining, cells) {
                    let column = sparse.column as usize;
                    let may_win = upper_bounds.may_beat(
                        sparse,
                        total,
                        params,
                        if S::IS_UNCONSTRAINED { to_beat } else { -1.0 },
                    );
                    if may_win && is_allowed(column) {
                        let scorer = scorer.at_column(column);
                        let found =
                            sparse::best(cells, sparse, total, scorer, to_beat, &mut scores);
                        to_beat = found.map_or(to_beat, |found| keep(column, found));
                    }
                }
            }
        }
    }
    best
}
