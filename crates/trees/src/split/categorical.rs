//! Sets of levels. Ordered by their mean gradient, the best set is a run from one end (Fisher 1958).

use super::{Found, Limits};
use crate::histogram::Cells;
use crate::rule::Rule;
use crate::sums::Sums;

pub static TUNE: std::sync::LazyLock<[f64; 4]> = std::sync::LazyLock::new(|| {
    let v: Vec<f64> = std::env::var("TUNE")
        .unwrap_or("10,10,0,0".into())
        .split(',')
        .map(|x| x.parse().unwrap())
        .collect();
    [v[0], v[1], v[2], v[3]]
});

/// Stands for all levels with too few rows in the node to be placed on their own.
const RARE: usize = 256;

pub(super) fn best(cells: Cells<'_>, limits: Limits, to_beat: f64) -> Option<Found> {
    let tune = *TUNE;
    let total = cells.last();
    let fewest_rows = limits.fewest_rows.min(tune[0] as i64);
    let mut groups = [Sums::default(); RARE + 1];
    let (mut order, mut length, mut below) = ([0u64; RARE + 1], 0, Sums::default());
    for bin in 0..cells.len() {
        groups[bin] = cells.at(bin) - std::mem::replace(&mut below, cells.at(bin));
        let is_common = groups[bin].rows >= fewest_rows;
        groups[RARE] = groups[RARE] + if is_common { Sums::default() } else { groups[bin] };
        order[length] = bin as u64;
        length += usize::from(is_common);
    }
    order[length] = RARE as u64;
    let order = &mut order[..length + usize::from(groups[RARE].rows > 0)];

    // Each level's mean is shrunk towards the node's, as if it had some more typical rows.
    let shrinkage = tune[1] / total.rows as f64;
    let (prior_gradient, prior_hessian) =
        (total.gradient as f64 * shrinkage, total.hessian as f64 * shrinkage);
    for entry in order.iter_mut() {
        let sums = groups[*entry as usize];
        let mean = (sums.gradient as f64 + prior_gradient) / (sums.hessian as f64 + prior_hessian);
        *entry |= sortable(mean) & !0x1ff;
    }
    order.sort_unstable();
    let group = |entry: &u64| (entry & 0x1ff) as usize;

    let unsplit = limits.leaf_score(total);
    let stricter = Limits {
        penalty: limits.penalty + tune[2] * total.hessian as f64 / total.rows as f64,
        ..limits
    };
    let (mut left, mut best) = (Sums::default(), (0.0, 0, 0));
    for (taken, entry) in order.iter().enumerate() {
        left = left + groups[group(entry)];
        let score = stricter.split_score(left, total - left);
        if score > best.0 {
            best = (score, taken + 1, left.rows);
        }
    }
    let (score, taken, left_rows) = best;
    let score = unsplit
        + (score - stricter.leaf_score(total))
            / (1.0 + tune[3] * (order.len() as f64 - 2.0).max(0.0));
    if taken == 0 || score <= to_beat {
        return None;
    }
    let mut goes_right = [None; RARE + 1];
    order
        .iter()
        .enumerate()
        .for_each(|(place, entry)| goes_right[group(entry)] = Some(place >= taken));
    // Levels that the node lacks follow its rare ones, or else the greater number of rows.
    let others = goes_right[RARE].unwrap_or(2 * left_rows < total.rows);
    let set = (0..=u8::MAX).filter(|&bin| goes_right[usize::from(bin)].unwrap_or(others)).collect();
    Some(Found { score, rule: Rule::Among(set), left_rows })
}

/// Bits that order as the numbers do.
fn sortable(number: f64) -> u64 {
    number.to_bits() ^ (((number.to_bits() as i64) >> 63) as u64 | 1 << 63)
}
