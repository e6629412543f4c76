//! Decides whether `NA` in a text file is a label, such as North America, or R's missing value.

use super::{CellKind, are_bool_words};
use crate::missing::{NA, is_missing};
use crate::{Coded, Label, Origin};

/// Stands for an `NA` in quotes until [`MissingMarkers::resolve`] has seen the whole column.
const QUOTED_NA: &str = "\"NA\"";
const REGIONS: [&str; 6] = ["AMER", "ANZ", "APAC", "APJ", "EMEA", "LATAM"];

/// How one column, or the numbers and dates of a whole file, write missing values and labels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct MissingMarkers {
    empty: bool,
    bare_na: bool,
    quoted_na: bool,
    bare_label: bool,
    quoted_label: bool,
}

impl MissingMarkers {
    /// Records a `cell` that is a slice of the file's `text`.
    pub fn observe(&mut self, cell: &str, text: &str) {
        match (cell, is_quoted(cell, text)) {
            ("", is_quoted) => self.empty |= !is_quoted,
            (NA, true) => self.quoted_na = true,
            (NA, false) => self.bare_na = true,
            (_, true) => self.quoted_label = true,
            (_, false) => self.bare_label = true,
        }
    }

    /// [`Self::observe`] for a cell that reads `NA`. Returns the label to keep for it.
    pub fn observe_na(&mut self, cell: &str, text: &str) -> &'static str {
        self.observe(cell, text);
        if is_quoted(cell, text) { QUOTED_NA } else { NA }
    }

    pub fn merge(&mut self, other: Self) {
        self.empty |= other.empty;
        self.bare_na |= other.bare_na;
        self.quoted_na |= other.quoted_na;
        self.bare_label |= other.bare_label;
        self.quoted_label |= other.quoted_label;
    }

    /// Marks the column as [`Origin::FileWithNa`] if its markers and those of the file's `numbers`
    /// show `NA` to be a label. A column that `is_kept` must be written out unchanged.
    pub fn resolve(self, coded: &mut Coded, numbers: Self, is_kept: bool) {
        if !self.bare_na && !self.quoted_na {
            return;
        }
        // R puts quotes around every label, or at least around one that reads NA.
        let bare_is_missing = self.quoted_na || (self.quoted_label && !self.bare_label);
        for label in &mut coded.labels {
            match label.text() {
                Some(NA) if bare_is_missing && !is_kept => *label = Label::Text(String::new()),
                Some(QUOTED_NA) => *label = Label::Text(NA.to_owned()),
                _ => {}
            }
        }
        let texts = coded.labels.iter().filter_map(Label::text);
        let others: Vec<&str> = texts.filter(|text| !is_missing(text)).collect();
        let is_label = if self.quoted_na {
            !numbers.quoted_na
        } else {
            let has_other_marker = self.empty || numbers.empty;
            !bare_is_missing && !numbers.bare_na && (has_other_marker || are_region_codes(&others))
        };
        let is_value = |text: &&str| CellKind::ALL.iter().any(|kind| kind.parse(text).is_some());
        if is_label && !are_bool_words(&others) && !others.iter().all(is_value) {
            coded.origin = Origin::FileWithNa;
        }
    }
}

/// A cell that is not a slice of `text` was unescaped, and so had quotes.
fn is_quoted(cell: &str, text: &str) -> bool {
    let start = cell.as_ptr().addr().checked_sub(text.as_ptr().addr());
    let before = start.and_then(|start| text.as_bytes().get(..start));
    before.is_none_or(|before| before.ends_with(b"\""))
}

/// Whether most labels are codes of countries or regions, such as `EU` and `APAC`.
fn are_region_codes(labels: &[&str]) -> bool {
    let is_code = |label: &&&str| {
        let is_short = label.len() == 2 && label.bytes().all(|byte| byte.is_ascii_uppercase());
        is_short || REGIONS.contains(label)
    };
    labels.iter().filter(is_code).count() * 2 > labels.len()
}
