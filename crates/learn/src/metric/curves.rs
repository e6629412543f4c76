//! Summaries of the ROC and precision-recall curves.

use tabmill_base::{Context, Result};

use super::ROWS_PER_TASK;
use crate::Labels;

/// For each distinct score in increasing order, the total weight of its negative and positive rows.
pub(super) fn threshold_weights(
    labels: &Labels,
    is_positive: impl Fn(usize) -> bool,
    score: impl Fn(usize) -> f64,
    context: &Context<'_>,
) -> Result<Vec<[f64; 2]>> {
    let mut ranked: Vec<(f64, usize)> = (0..labels.rows()).map(|row| (score(row), row)).collect();
    let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
    // Partition into short pieces first, so that they sort in parallel and Ctrl-C is noticed.
    let mut pieces = vec![&mut ranked[..]];
    while pieces[0].len() > 4 * ROWS_PER_TASK {
        let halves = context.map(pieces, |piece, _| {
            piece.select_nth_unstable_by(piece.len() / 2, order);
            <[_; 2]>::from(piece.split_at_mut(piece.len() / 2))
        })?;
        pieces = halves.into_flattened();
    }
    context.for_each(pieces, |piece, _| piece.sort_unstable_by(order))?;
    let weights = |tied: &[(f64, usize)]| {
        let mut weights = [0.0; 2];
        tied.iter()
            .for_each(|&(_, row)| weights[usize::from(is_positive(row))] += labels.weight(row));
        weights
    };
    Ok(ranked.chunk_by(|a, b| a.0 == b.0).map(weights).collect())
}

pub(super) fn roc_auc(steps: &[[f64; 2]]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for [negative, positive] in steps {
        area += positive * (negatives + negative / 2.0);
        negatives += negative;
        positives += positive;
    }
    area / (negatives * positives)
}

pub(super) fn average_precision(steps: &[[f64; 2]]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for [negative, positive] in steps.iter().rev() {
        negatives += negative;
        positives += positive;
        area += positive * positives / (negatives + positives);
    }
    area / positives
}

/// The largest difference between the true and the false positive rate.
pub(super) fn ks(steps: &[[f64; 2]]) -> f64 {
    let totals = [0, 1].map(|class| steps.iter().map(|step| step[class]).sum::<f64>());
    let differences = steps.iter().scan(0.0, |difference, [negative, positive]| {
        *difference += negative / totals[0] - positive / totals[1];
        Some(f64::abs(*difference))
    });
    differences.fold(f64::NAN, f64::max)
}
