//! Categorical splits. With the levels sorted by mean gradient, the best subset is a prefix of that
//! order (Fisher 1958).

use tabmill_base::math::order_key;

use super::{ColumnSplit, SplitScorer};
use crate::histogram::Cells;
use crate::histogram::quantize::GradientSums;
use crate::tree::rule::SplitRule;

/// Levels with fewer rows in the node are pooled, unless `min_samples_leaf` is smaller still.
pub(super) const MIN_LEVEL_ROWS: i64 = 10;
/// Smoothing: each level's mean is shrunk towards the node's, as if it had this many more rows.
pub(super) const PRIOR_ROWS: f64 = 10.0;
/// The index of the group that pools all rare levels.
const RARE: usize = 256;
/// The low bits of a sort key, which hold the index of its group.
const GROUP_BITS: i64 = 0x1ff;

pub(super) fn best(
    cells: Cells<'_>,
    scorer: impl SplitScorer,
    to_beat: f64,
) -> Option<ColumnSplit> {
    let total = cells.last();
    let min_level_rows = scorer.params().min_samples_leaf.min(MIN_LEVEL_ROWS);
    let mut groups = [GradientSums::default(); RARE + 1];
    let mut order = [0i64; RARE + 1];
    let mut length = 0;
    let mut below = GradientSums::default();
    for bin in 0..cells.len() {
        groups[bin] = cells.at(bin) - std::mem::replace(&mut below, cells.at(bin));
        let is_common = groups[bin].rows >= min_level_rows;
        groups[RARE] = groups[RARE] + if is_common { GradientSums::default() } else { groups[bin] };
        order[length] = bin as i64;
        length += usize::from(is_common);
    }
    order[length] = RARE as i64;
    let order = &mut order[..length + usize::from(groups[RARE].rows > 0)];

    let shrinkage = PRIOR_ROWS / total.rows as f64;
    let prior_gradient = total.gradient as f64 * shrinkage;
    let prior_hessian = total.hessian as f64 * shrinkage;
    for key in order.iter_mut() {
        let sums = groups[*key as usize];
        let mean = (sums.gradient as f64 + prior_gradient) / (sums.hessian as f64 + prior_hessian);
        *key |= order_key(mean) & !GROUP_BITS;
    }
    order.sort_unstable();
    let group = |key: &i64| (key & GROUP_BITS) as usize;

    let mut left = GradientSums::default();
    let mut best = (0.0, 0, GradientSums::default());
    for (taken, key) in order.iter().enumerate() {
        left = left + groups[group(key)];
        let score = scorer.split_score(left, total - left);
        if score > best.0 {
            best = (score, taken + 1, left);
        }
    }
    let (score, taken, left) = best;
    let score = score - scorer.params().level_penalty * order.len().saturating_sub(2) as f64;
    if taken == 0 || score <= to_beat {
        return None;
    }
    let mut goes_right = [None; RARE + 1];
    order
        .iter()
        .enumerate()
        .for_each(|(position, key)| goes_right[group(key)] = Some(position >= taken));
    // Levels that are absent from the node go with the rare ones, or else to the larger child.
    let others = goes_right[RARE].unwrap_or(2 * left.rows < total.rows);
    let set = (0..=u8::MAX).filter(|&bin| goes_right[usize::from(bin)].unwrap_or(others)).collect();
    Some(ColumnSplit { score, rule: SplitRule::Among(set), left })
}
