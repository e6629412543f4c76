//! Threshold splits of a sparse column. Its zero bin is the node's total less the stored bins.

use tabmill_table::bins::SparseColumn;

use super::{CellBuffer, ColumnSplit, SplitScorer, numeric};
use crate::histogram::Cells;
use crate::histogram::quantize::GradientSums;

/// Up to this many cells, scoring each threshold directly is faster than the vectorised scan.
const MAX_CELLS_TO_TRY: u8 = 8;

/// Finds what [`numeric::best`] would for the column stored densely, but rejects most columns
/// early.
#[inline(always)]
pub(super) fn best(
    cells: Cells<'_>,
    column: SparseColumn,
    total: GradientSums,
    scorer: impl SplitScorer,
    to_beat: f64,
    scores: &mut [f64; 256],
) -> Option<ColumnSplit> {
    let span = column.cells();
    if !column.has_missing && column.cell_count <= MAX_CELLS_TO_TRY {
        let above_zero = column.cell(column.zero_bin.into());
        let mut beats = false;
        let mut try_side = |side: &mut GradientSums, cell: usize, is_left: bool| {
            *side = *side + cells.at(cell);
            let left = if is_left { *side } else { total - *side };
            beats |= side.rows >= scorer.params().min_samples_leaf
                && scorer.split_score(left, total - left) > to_beat;
        };
        let mut left = GradientSums::default();
        let mut right = GradientSums::default();
        (span.start..above_zero).for_each(|cell| try_side(&mut left, cell, true));
        (above_zero..span.end).rev().for_each(|cell| try_side(&mut right, cell, false));
        if !beats {
            return None;
        }
    }
    numeric::best(CellBuffer::default().densify(cells, column, total), scorer, to_beat, scores)
}
