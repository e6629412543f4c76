//! Thresholds of a sparse column, whose bin of zero is what the others leave of the node.

use tabmill_table::bins::SparseColumn;

use super::{Found, Scorer, Spread, numeric};
use crate::histogram::Cells;
use crate::sums::Sums;

/// Up to so many cells, scoring each cut by itself is quicker than setting up the vector scan.
const MOST_CELLS_TO_TRY: u8 = 8;

/// What [`numeric::best`] finds for the same column stored dense. Most columns are dismissed sooner.
#[inline(always)]
pub(super) fn best(
    cells: Cells<'_>,
    column: SparseColumn,
    total: Sums,
    scorer: impl Scorer,
    to_beat: f64,
    scores: &mut [f64; 256],
) -> Option<Found> {
    let own = column.cells();
    if !column.has_gaps && column.cell_count <= MOST_CELLS_TO_TRY {
        let above_zero = column.cell(column.zero_bin.into());
        let mut beats = false;
        let mut try_side = |side: &mut Sums, cell: usize, is_left: bool| {
            *side = *side + cells.at(cell);
            let left = if is_left { *side } else { total - *side };
            beats |= side.rows >= scorer.limits().fewest_rows
                && scorer.split_score(left, total - left) > to_beat;
        };
        let (mut left, mut right) = Default::default();
        (own.start..above_zero).for_each(|cell| try_side(&mut left, cell, true));
        (above_zero..own.end).rev().for_each(|cell| try_side(&mut right, cell, false));
        if !beats {
            return None;
        }
    }
    numeric::best(Spread::default().of_sparse(cells, column, total), scorer, to_beat, scores)
}
