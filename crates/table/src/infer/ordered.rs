//! Ordered categories, which a model sees as their ranks.

use std::collections::HashSet;

use super::levels::{level, present_labels};
use crate::{Coded, Label, Rows};

/// If a column has more categories, only those that occur in its rows are kept.
const MAX_CATEGORIES: usize = 10_000;

/// The levels from the lowest to the highest, if the column's order has every one that occurs.
pub(super) fn levels(coded: &Coded, rows: &Rows<'_>) -> Option<Vec<String>> {
    let mut order: Vec<&Label> = coded.order.as_deref()?.iter().collect();
    let used: Vec<&Label> = present_labels(coded, rows).collect();
    if order.is_empty() {
        order.clone_from(&used);
        order.sort_by(|a, b| a.order(b));
    }
    let used: HashSet<_> = used.into_iter().map(level).collect();
    let is_short = order.len() <= MAX_CATEGORIES;
    let mut seen = HashSet::new();
    let levels: Vec<String> = (order.into_iter().map(level))
        .filter(|level| (is_short || used.contains(level)) && seen.insert(level.clone()))
        .map(Into::into)
        .collect();
    (!used.is_empty() && used.is_subset(&seen)).then_some(levels)
}
