//! Thresholds, with gaps tried on both sides.

use tabmill_table::bins::LANES;

use super::{Found, Scorer};
use crate::histogram::Cells;
use crate::rule::Rule;
use crate::sums::Sums;

#[inline(always)]
pub(super) fn best(
    cells: Cells<'_>,
    scorer: impl Scorer,
    mut to_beat: f64,
    scores: &mut [f64; 256],
) -> Option<Found> {
    let missing = cells.at(0);
    let total = cells.last();
    let mut best = None;
    for missing_right in [false, true] {
        if missing_right && missing.rows == 0 {
            break;
        }
        let skipped = if missing_right { missing } else { Sums::default() };
        let score = score_all(cells, skipped, total, scorer, scores);
        if score <= to_beat {
            continue;
        }
        let first = scores.iter().position(|&other| other == score)?;
        let left = cells.at(first) - skipped;
        // Cut midway through bins that this node lacks, unless the cut is between gaps and values.
        let alike =
            (first..cells.len()).take_while(|&bin| cells.at(bin).rows == cells.at(first).rows);
        let bin = if first == 0 { 0 } else { first + (alike.count() - 1) / 2 };
        // Gaps that training never saw here follow the greater number of rows.
        let missing_right = missing_right || (missing.rows == 0 && 2 * left.rows < total.rows);
        to_beat = score;
        best = Some(Found { score, rule: Rule::Above { bin: bin as u8, missing_right }, left });
    }
    best
}

/// Scores the cut after each bin, with `skipped` moved to the right. Returns the greatest score.
#[inline(always)]
fn score_all(
    cells: Cells<'_>,
    skipped: Sums,
    total: Sums,
    scorer: impl Scorer,
    scores: &mut [f64],
) -> f64 {
    // Scores are not negative, so their bits order like them, and an integer maximum vectorises.
    let mut greatest = 0;
    let mut score = |slot: &mut f64, up_to: Sums| {
        let left = up_to - skipped;
        *slot = scorer.split_score(left, total - left);
        greatest = greatest.max(slot.to_bits() as i64);
    };
    let scores = &mut scores[..cells.len() / LANES * LANES];
    match cells {
        Cells::Packed(words) => {
            for (slot, &word) in scores.iter_mut().zip(words) {
                score(slot, Sums::unpack(word));
            }
        }
        Cells::Wide([g, h, n]) => {
            for (((slot, &gradient), &hessian), &rows) in scores.iter_mut().zip(g).zip(h).zip(n) {
                score(slot, Sums { gradient, hessian, rows });
            }
        }
    }
    f64::from_bits(greatest as u64)
}
