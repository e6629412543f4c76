//! Sets of levels. Ordered by their mean gradient, the best set is a run from one end (Fisher 1958).

use tabmill_base::math::order_key;

use super::{Found, Scorer};
use crate::histogram::Cells;
use crate::rule::Rule;
use crate::sums::Sums;

/// A level with fewer rows in the node is not placed on its own, unless a leaf may be that small.
pub(super) const FEWEST_ROWS_OF_A_LEVEL: i64 = 10;
/// Each level's mean is shrunk towards the node's, as if it had so many typical rows more.
pub(super) const PRIOR_ROWS: f64 = 10.0;
/// The group of all levels that are not placed on their own.
const RARE: usize = 256;
/// The low bits of a sort key, which say whose key it is.
const GROUP_BITS: i64 = 0x1ff;

pub(super) fn best(cells: Cells<'_>, scorer: impl Scorer, to_beat: f64) -> Option<Found> {
    let total = cells.last();
    let fewest_rows = scorer.limits().fewest_rows.min(FEWEST_ROWS_OF_A_LEVEL);
    let mut groups = [Sums::default(); RARE + 1];
    let mut order = [0i64; RARE + 1];
    let mut length = 0;
    let mut below = Sums::default();
    for bin in 0..cells.len() {
        groups[bin] = cells.at(bin) - std::mem::replace(&mut below, cells.at(bin));
        let is_common = groups[bin].rows >= fewest_rows;
        groups[RARE] = groups[RARE] + if is_common { Sums::default() } else { groups[bin] };
        order[length] = bin as i64;
        length += usize::from(is_common);
    }
    order[length] = RARE as i64;
    let order = &mut order[..length + usize::from(groups[RARE].rows > 0)];

    let shrinkage = PRIOR_ROWS / total.rows as f64;
    let prior_gradient = total.gradient as f64 * shrinkage;
    let prior_hessian = total.hessian as f64 * shrinkage;
    for entry in order.iter_mut() {
        let sums = groups[*entry as usize];
        let mean = (sums.gradient as f64 + prior_gradient) / (sums.hessian as f64 + prior_hessian);
        *entry |= order_key(mean) & !GROUP_BITS;
    }
    order.sort_unstable();
    let group = |entry: &i64| (entry & GROUP_BITS) as usize;

    let mut left = Sums::default();
    let mut best = (0.0, 0, Sums::default());
    for (taken, entry) in order.iter().enumerate() {
        left = left + groups[group(entry)];
        let score = scorer.split_score(left, total - left);
        if score > best.0 {
            best = (score, taken + 1, left);
        }
    }
    let (score, taken, left) = best;
    if taken == 0 || score <= to_beat {
        return None;
    }
    let mut goes_right = [None; RARE + 1];
    order
        .iter()
        .enumerate()
        .for_each(|(place, entry)| goes_right[group(entry)] = Some(place >= taken));
    // Levels that the node lacks follow its rare ones, or else the greater number of rows.
    let others = goes_right[RARE].unwrap_or(2 * left.rows < total.rows);
    let set = (0..=u8::MAX).filter(|&bin| goes_right[usize::from(bin)].unwrap_or(others)).collect();
    Some(Found { score, rule: Rule::Among(set), left })
}
