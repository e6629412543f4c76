//! A sheet of a workbook as delimited text, so that titles, totals and numbers stored as text are
//! treated as in any other export.

mod book;
mod cells;
mod merged;
mod ods;

use tabmill_base::memory::size;
use tabmill_base::{Context, Error, Result};

use self::book::Book;
pub(super) use self::book::Format;
use self::cells::{Marks, Row};
pub(super) use self::cells::{UNSAVED_FORMULA, unsaved_formula};
use self::merged::{Merged, Survey};
use super::bytes::Stored;
use super::{Job, decoding, limits};
use crate::Storage;

/// The chosen sheet.
pub(super) struct Sheet {
    pub format: Format,
    pub name: String,
    /// Its rows, with commas between their cells.
    pub text: Stored,
    /// Whether some cell is an [`UNSAVED_FORMULA`].
    pub has_unsaved_formulas: bool,
}

pub(super) fn read(
    bytes: Stored,
    job: &Job<'_>,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Sheet> {
    decoding("workbook", || {
        let mut book = Book::open(bytes)?;
        let name = book.chosen_sheet(job.options.sheet.as_deref())?;
        let regions = book.merged_regions(&name, context)?;
        let mut merged = None;
        if !regions.is_empty() {
            let mut survey = Survey::default();
            book.visit_rows(&name, &mut Marks::new(job), context, &mut |row| {
                survey.add(row);
                Ok(())
            })?;
            merged = Some(Merged::new(regions, survey, job.options.header_row));
        }
        let mut marks = Marks::new(job);
        let mut text = render(&mut book, &name, merged.clone(), &mut marks, storage, context)?;
        let has_placeholders = book.finds_placeholders()?;
        if marks.came_too_late()? || has_placeholders {
            text = render(&mut book, &name, merged, &mut marks, storage, context)?;
        }
        let has_unsaved_formulas = book.has_unsaved_formulas();
        Ok(Sheet { format: book.format, name, text, has_unsaved_formulas })
    })
}

fn render(
    book: &mut Book,
    sheet: &str,
    mut merged: Option<Merged>,
    marks: &mut Marks,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Stored> {
    Stored::spool(storage, |write| {
        let mut last_row = 0;
        let mut written = 0;
        book.visit_rows(sheet, marks, context, &mut |row: &mut Row| {
            if let Some(merged) = &mut merged {
                merged.fill(row);
            }
            let line = "\n".repeat((row.index - last_row) as usize) + &row.cells.join(",");
            last_row = row.index;
            written += line.len() as u128;
            check_size(written)?;
            write(line.as_bytes())
        })
    })
}

fn check_size(bytes: u128) -> Result<()> {
    if bytes <= limits::WORKBOOK_BYTES.into() {
        return Ok(());
    }
    Err(Error::data(format!(
        "the workbook unpacks to more than the limit of {}. Save the table as CSV",
        size(limits::WORKBOOK_BYTES as usize)
    )))
}
