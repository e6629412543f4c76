//! A fast test that a row is ordinary data, so that few rows need the full classification.

use std::borrow::Cow;

use super::cells::{Cells, Plan};
use super::header::Header;
use super::summary::{MAX_LABEL_POSITION, SummaryDetector};
use crate::read::summary_words::likely_words;

pub(super) struct Prefilter<'b> {
    width: usize,
    /// The number of first columns that can hold a summary's label, if none of them is empty.
    leading: usize,
    /// The leading columns that are not parsed as numbers or dates. In the others, a label makes
    /// the parse fail, which [`Self::may_have_missed`] detects afterwards.
    text_columns: Vec<usize>,
    /// The name of the last leading column, by which a repeated header is recognised.
    name: &'b str,
    detector: Option<&'b SummaryDetector>,
}

impl<'b> Prefilter<'b> {
    /// Returns `None` if every row needs the full classification. `detector` is `None` if no more
    /// summary rows are to be looked for.
    pub fn new(
        header: &'b Header,
        detector: Option<&'b SummaryDetector>,
        plans: &[Plan],
    ) -> Option<Self> {
        if header.named_width() < plans.len() {
            return None;
        }
        let leading = plans.len().min(MAX_LABEL_POSITION);
        let is_text = |&column: &usize| !matches!(plans[column], Plan::Values { .. });
        let text_columns = (0..leading).filter(is_text).collect();
        let name = header.names.get(leading.checked_sub(1)?)?;
        Some(Self { width: plans.len(), leading, text_columns, name, detector })
    }

    /// Whether the row is certainly data.
    #[inline(always)]
    pub fn passes(&self, cells: &[Cow<'_, str>]) -> bool {
        cells.len() == self.width
            && cells[..self.leading].iter().all(|cell| !cell.is_empty())
            && cells[self.leading - 1] != self.name
            && self.text_columns.iter().all(|&column| {
                let cell = &cells[column];
                likely_words(cell) == 0
                    || self.detector.is_none_or(|detector| detector.is_level(cell, column))
            })
    }

    /// Whether a row that passed had text among numbers or dates, which may have been a label.
    pub fn may_have_missed(&self, columns: &[Cells<'_>]) -> bool {
        columns[..self.leading].iter().any(|column| matches!(column, Cells::Failed(_)))
    }
}
