//! Threshold splits of a numeric column, with missing values tried on both sides.

use tabmill_table::bins::LANES;

use super::{ColumnSplit, SplitScorer};
use crate::histogram::Cells;
use crate::histogram::quantize::GradientSums;
use crate::tree::rule::SplitRule;

#[inline(always)]
pub(super) fn best(
    cells: Cells<'_>,
    scorer: impl SplitScorer,
    mut to_beat: f64,
    scores: &mut [f64; 256],
) -> Option<ColumnSplit> {
    let missing = cells.at(0);
    let total = cells.last();
    let mut best = None;
    for missing_right in [false, true] {
        if missing_right && missing.rows == 0 {
            break;
        }
        let skipped = if missing_right { missing } else { GradientSums::default() };
        let score = score_all(cells, skipped, total, scorer, scores);
        if score <= to_beat {
            continue;
        }
        let first = scores.iter().position(|&other| other == score)?;
        let left = cells.at(first) - skipped;
        // Put the threshold in the middle of a run of empty bins, unless it only separates missing
        // values from the rest.
        let equivalent =
            (first..cells.len()).take_while(|&bin| cells.at(bin).rows == cells.at(first).rows);
        let bin = if first == 0 { 0 } else { first + (equivalent.count() - 1) / 2 };
        // If the node has no missing values, those met in prediction go to the larger child.
        let missing_right = missing_right || (missing.rows == 0 && 2 * left.rows < total.rows);
        to_beat = score;
        best = Some(ColumnSplit {
            score,
            rule: SplitRule::Above { bin: bin as u8, missing_right },
            left,
        });
    }
    best
}

/// Scores the threshold after each bin, with the rows in `skipped` sent right. Returns the maximum.
#[inline(always)]
fn score_all(
    cells: Cells<'_>,
    skipped: GradientSums,
    total: GradientSums,
    scorer: impl SplitScorer,
    scores: &mut [f64],
) -> f64 {
    // Scores are not negative, so their bits order like them, and an integer maximum vectorises.
    let mut highest = 0;
    let mut score = |slot: &mut f64, up_to: GradientSums| {
        let left = up_to - skipped;
        *slot = scorer.split_score(left, total - left);
        highest = highest.max(slot.to_bits() as i64);
    };
    let scores = &mut scores[..cells.len() / LANES * LANES];
    match cells {
        Cells::Packed(words) => {
            for (slot, &word) in scores.iter_mut().zip(words) {
                score(slot, GradientSums::unpack(word));
            }
        }
        Cells::Wide([g, h, n]) => {
            for (((slot, &gradient), &hessian), &rows) in scores.iter_mut().zip(g).zip(h).zip(n) {
                score(slot, GradientSums { gradient, hessian, rows });
            }
        }
    }
    f64::from_bits(highest as u64)
}
