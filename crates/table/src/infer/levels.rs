//! The labels that occur in a column, and the levels that they stand for.

use std::borrow::Cow;

use crate::{Coded, Label, Rows, parse};

/// The text that a label has as a level of a categorical column. Outer spaces do not count, as in a
/// text file.
pub(super) fn level(label: &Label) -> Cow<'_, str> {
    label.text().map_or_else(|| label.level().into(), |text| parse::to_nfc(text.trim()))
}

/// A label that occurs in a column.
pub(super) struct LabelCount<'c> {
    pub label: &'c Label,
    pub code: usize,
    pub count: usize,
}

/// The labels that occur in `rows` and are not missing values, with their codes and counts.
pub(super) fn label_counts<'c>(
    coded: &'c Coded,
    rows: &Rows<'_>,
) -> impl Iterator<Item = LabelCount<'c>> + use<'c> {
    let is_missing = |label: &Label| label.text().is_some_and(|text| coded.origin.is_missing(text));
    (coded.used_codes(rows).into_iter())
        .map(|(code, count)| LabelCount { label: &coded.labels[code], code, count })
        .filter(move |counted| !is_missing(counted.label))
}

/// The labels that occur in `rows` and are not missing values.
pub(super) fn present_labels<'c>(
    coded: &'c Coded,
    rows: &Rows<'_>,
) -> impl Iterator<Item = &'c Label> + use<'c> {
    label_counts(coded, rows).map(|counted| counted.label)
}
