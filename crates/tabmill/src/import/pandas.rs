//! Finds the features that LightGBM's `pandas_categorical` belongs to.
//!
//! The file has a list of levels for each column of type `category`, in the columns' order, and does
//! not name them. Usually they are the categorical features. But an ordered category is a numeric
//! feature, and a column of integers may be a categorical one. So the lists are aligned with the
//! features by the values that each had in training.

use tabmill_base::text::{listed, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_table::Label;

use super::source::{Categories, Source, damaged};
use super::{ImportOptions, schema};

/// The limit on the cells of the table that aligns lists with features.
const MAX_CELLS: usize = 1 << 25;

// What speaks for a list belonging to a feature. Each outweighs those below it.
const IS_GIVEN: i32 = 16;
const IS_CATEGORICAL: i32 = 4;
const HAS_LAST_CODE: i32 = 1;
const IMPOSSIBLE: i32 = i32::MIN;

/// The values that a feature had in training.
pub enum Values {
    /// The least and the greatest number.
    Range([f64; 2]),
    /// The greatest code that was not too rare to keep.
    Codes(u32),
    /// Training left the feature out.
    Unknown,
}

pub fn assign(
    source: &mut Source,
    values: &[Values],
    lists: Vec<Vec<Label>>,
    options: &ImportOptions,
) -> Result<()> {
    let names = schema::names(&source.features, options)?;
    let given: Vec<_> = names.iter().map(|name| schema::given_categories(options, name)).collect();
    let score = |list: usize, feature: usize| {
        let last = lists[list].len() as f64 - 1.0;
        let is_code = |value: f64| value.fract() == 0.0 && (0.0..=last).contains(&value);
        let greatest = match values[feature] {
            Values::Range([min, max]) if is_code(min) && is_code(max) => Some(max),
            Values::Codes(max) if is_code(max.into()) => Some(max.into()),
            Values::Unknown => None,
            _ => return IMPOSSIBLE,
        };
        let is_given = given[feature].is_some_and(|given| {
            given.iter().map(Label::level).eq(lists[list].iter().map(Label::level))
        });
        IS_GIVEN * i32::from(is_given)
            + IS_CATEGORICAL * i32::from(source.features[feature].is_categorical)
            + HAS_LAST_CODE * i32::from(greatest == Some(last))
    };
    let (count, width) = (lists.len(), values.len());
    let mismatch = || damaged("its pandas_categorical does not suit its features");
    let first = align(count, width, score).ok_or_else(mismatch)?;
    let reversed = |list, feature| score(count - 1 - list, width - 1 - feature);
    let last = align(count, width, reversed).ok_or_else(mismatch)?;
    let last = last.into_iter().rev().map(|feature| width - 1 - feature);
    if let Some((list, (&one, other))) =
        lists.iter().zip(first.iter().zip(last)).find(|(_, (one, other))| *one != other)
    {
        return Err(Error::parameter(format!(
            "the file does not say which column has the levels {}. It may be {} or {}. Give those \
             levels for the right column (--categories COLUMN=A,B, or categories=)",
            listed(list),
            quoted(&names[one]),
            quoted(&names[other])
        )));
    }

    let categorical = (0..width).filter(|&feature| source.features[feature].is_categorical);
    if count > 0 && !categorical.eq(first.iter().copied()) {
        let message = format!(
            "the file does not say which columns were pandas categories. By their values they are {}",
            listed(first.iter().map(|&feature| &names[feature]))
        );
        source.notes.push(Note::new("categories_matched", message));
    }
    for (feature, list) in first.into_iter().zip(lists) {
        source.features[feature].categories = Categories::Labels(list);
    }
    Ok(())
}

/// An ascending feature for each list, with the highest total score. Of equal alignments it is the
/// one with the earliest features.
fn align(lists: usize, features: usize, score: impl Fn(usize, usize) -> i32) -> Option<Vec<usize>> {
    let slack = features.checked_sub(lists)?;
    (lists.checked_mul(slack + 1)? <= MAX_CELLS).then_some(())?;
    // The best total of the lists from one on, if so many features before it have been skipped.
    let mut best = vec![vec![0; slack + 1]; lists + 1];
    let if_taken = |best: &[Vec<i32>], list: usize, skipped: usize| match (
        score(list, list + skipped),
        best[list + 1][skipped],
    ) {
        (IMPOSSIBLE, _) | (_, IMPOSSIBLE) => IMPOSSIBLE,
        (own, later) => own + later,
    };
    for list in (0..lists).rev() {
        for skipped in (0..=slack).rev() {
            let if_skipped = best[list].get(skipped + 1).copied().unwrap_or(IMPOSSIBLE);
            best[list][skipped] = if_taken(&best, list, skipped).max(if_skipped);
        }
    }
    (best[0][0] != IMPOSSIBLE).then_some(())?;
    let mut skipped = 0;
    let feature = |list: usize| {
        let total = best[list][skipped];
        skipped = (skipped..=slack).find(|&skipped| if_taken(&best, list, skipped) == total)?;
        Some(list + skipped)
    };
    (0..lists).map(feature).collect()
}
