//! A quick test that a row is plain data, which spares nearly all rows the full one.

use std::borrow::Cow;

use super::body::Body;
use super::cells::{Cells, Plan};
use super::summary::{Lookout, MAX_LABEL_PLACE, likely_words};

pub(super) struct Screen<'b> {
    width: usize,
    /// A summary's label is in these first columns, if none of them is empty.
    leading: usize,
    /// The leading columns in which a label would not stop the parsing of numbers or dates.
    watched: Vec<usize>,
    /// A repeated row of names has this as its last leading cell.
    name: &'b str,
    lookout: Option<&'b Lookout>,
}

impl<'b> Screen<'b> {
    /// `None` if every row needs the full test.
    pub fn new(body: &'b Body, plans: &[Plan]) -> Option<Self> {
        let has_summaries = body.summaries.as_ref().is_some_and(|rows| !rows.offsets.is_empty());
        if has_summaries || body.has_unsaved_formulas || body.header.named_width() < plans.len() {
            return None;
        }
        let leading = plans.len().min(MAX_LABEL_PLACE);
        let is_watched = |&column: &usize| !matches!(plans[column], Plan::Values { .. });
        let watched = (0..leading).filter(is_watched).collect();
        let name = body.header.names.get(leading.checked_sub(1)?)?;
        let lookout = body.lookout.as_ref().filter(|_| body.summaries.is_none());
        Some(Self { width: plans.len(), leading, watched, name, lookout })
    }

    #[inline(always)]
    pub fn passes(&self, cells: &[Cow<'_, str>]) -> bool {
        cells.len() == self.width
            && cells[..self.leading].iter().all(|cell| !cell.is_empty())
            && cells[self.leading - 1] != self.name
            && self.watched.iter().all(|&column| {
                let cell = &cells[column];
                likely_words(cell) == 0
                    || self.lookout.is_none_or(|lookout| lookout.is_level(cell, column))
            })
    }

    /// Whether a row that passed had text among numbers or dates, which may have been a label.
    pub fn may_have_missed(&self, columns: &[Cells<'_>]) -> bool {
        columns[..self.leading].iter().any(|column| matches!(column, Cells::Failed(_)))
    }
}
