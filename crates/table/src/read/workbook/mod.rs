//! Renders one sheet of a workbook as CSV, so that titles, totals and numbers stored as text are
//! handled by the CSV reader like those of any other export.

mod cells;
mod merged;
mod ods;
mod sheets;

use tabmill_base::memory::format_size;
use tabmill_base::{Context, Error, Result};

use self::cells::{DecimalMarks, Row};
pub(super) use self::cells::{UNSAVED_FORMULA, unsaved_formula};
use self::merged::{MergeFiller, SheetLayout};
pub(super) use self::sheets::Format;
use self::sheets::Workbook;
use super::bytes::SeekableBytes;
use super::errors::catch_decoder_panic;
use super::{ReadJob, limits};
use crate::Storage;

/// The chosen sheet, rendered as CSV.
pub(super) struct Sheet {
    pub format: Format,
    pub name: String,
    /// The rendered rows, with commas between their cells.
    pub text: SeekableBytes,
    /// Whether some cell is an [`UNSAVED_FORMULA`].
    pub has_unsaved_formulas: bool,
}

/// Opens a workbook and renders the sheet that holds the table.
pub(super) fn read(
    bytes: SeekableBytes,
    job: &ReadJob<'_>,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Sheet> {
    catch_decoder_panic("workbook", || {
        let mut book = Workbook::open(bytes)?;
        let name = book.chosen_sheet(job.options.sheet.as_deref())?;
        let regions = book.merged_regions(&name, context)?;
        let mut merged = None;
        if !regions.is_empty() {
            let mut layout = SheetLayout::default();
            book.visit_rows(&name, &mut DecimalMarks::new(job), context, &mut |row| {
                layout.add(row);
                Ok(())
            })?;
            merged = Some(MergeFiller::new(regions, layout, job.options.header_row));
        }
        let mut marks = DecimalMarks::new(job);
        let mut text = render(&mut book, &name, merged.clone(), &mut marks, storage, context)?;
        let has_placeholders = book.detect_placeholders()?;
        if marks.needs_second_pass()? || has_placeholders {
            text = render(&mut book, &name, merged, &mut marks, storage, context)?;
        }
        let has_unsaved_formulas = book.has_unsaved_formulas();
        Ok(Sheet { format: book.format, name, text, has_unsaved_formulas })
    })
}

fn render(
    book: &mut Workbook,
    sheet: &str,
    mut merged: Option<MergeFiller>,
    marks: &mut DecimalMarks,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<SeekableBytes> {
    SeekableBytes::spool(storage, |write| {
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
    if bytes <= limits::MAX_WORKBOOK_BYTES.into() {
        return Ok(());
    }
    Err(Error::data(format!(
        "the workbook unpacks to more than the limit of {}. Save the table as CSV",
        format_size(limits::MAX_WORKBOOK_BYTES as usize)
    )))
}
