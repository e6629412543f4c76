//! A sheet of a workbook as delimited text, so that titles, totals and numbers stored as text are
//! treated as in any other export.

use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use tabmill_base::memory::size;
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Context, Error, Result};

use super::bytes::Stored;
use super::{Job, damaged, decoding, limits};
use crate::Storage;
use crate::spelling::{Decimal, Kind};

const FORMAT: &str = "xlsx";
const LAST_CELL: (u32, u32) = (1 << 20, 1 << 14);
const SECONDS_IN_A_DAY: f64 = 86_400.0;

type Workbook = Xlsx<BufReader<Stored>>;

/// The name of the chosen sheet, and its rows with commas between their cells.
pub(super) fn as_text(
    bytes: Stored,
    job: &Job<'_>,
    storage: &Storage,
    context: &Context<'_>,
) -> Result<(String, Stored)> {
    decoding(FORMAT, || {
        let archive = zip::ZipArchive::new(BufReader::new(bytes.clone()));
        let unpacked = archive.map_err(|error| damaged(FORMAT, error))?.decompressed_size();
        check_size(unpacked.unwrap_or(0))?;
        let mut workbook = Workbook::new(BufReader::new(bytes)).map_err(|error| {
            Error::data(format!(
                "this zip archive is not an xlsx workbook, or is damaged ({error}). Unpack it, or \
                 save the table again"
            ))
        })?;
        let sheet = chosen_sheet(&mut workbook, job.options.sheet.as_deref())?;
        let marks = Marks { asked: job.options.notation().decimal, ..Marks::default() };
        let text =
            Stored::spool(storage, |write| render(&mut workbook, &sheet, marks, write, context))?;
        Ok((sheet, text))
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

fn chosen_sheet(workbook: &mut Workbook, asked: Option<&str>) -> Result<String> {
    let names = workbook.sheet_names();
    if let Some(asked) = asked {
        let by_number = || names.get(asked.parse::<usize>().ok()?.checked_sub(1)?);
        return names.iter().find(|name| *name == asked).or_else(by_number).cloned().ok_or_else(
            || {
                Error::data(format!(
                    "there is no sheet {}. {}",
                    quoted(asked),
                    suggestion(asked, &names)
                ))
            },
        );
    }
    let mut filled = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let mut cells =
                workbook.worksheet_cells_reader(&sheet.name).map_err(|e| damaged(FORMAT, e))?;
            let mut cells = std::iter::from_fn(|| cells.next_cell().transpose());
            if cells.any(|cell| !cell.is_ok_and(|cell| *cell.get_value() == DataRef::Empty)) {
                filled.push(sheet.name);
            }
        }
    }
    match &filled[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::data("the workbook is empty. A table needs a row of names, then rows")),
        [first, ..] => Err(Error::data(format!(
            "the workbook has several sheets: {}. Name one, as in sheet={} (--read, or read=)",
            listed(&filled),
            quoted(first)
        ))),
    }
}

fn render(
    workbook: &mut Workbook,
    sheet: &str,
    mut marks: Marks,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
    context: &Context<'_>,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|e| damaged(FORMAT, e))?;
    let (mut last, mut is_first, mut written) = ((0, 0), true, 0);
    for visited in 0_u64.. {
        if visited % 4096 == 0 {
            context.check()?;
        }
        let Some(cell) = cells.next_cell().map_err(|error| damaged(FORMAT, error))? else { break };
        let (row, column) = cell.get_position();
        let text = marks.settle(text_of(cell.get_value()), row)?;
        if text.is_empty() {
            continue;
        }
        if (!is_first && (row, column) <= last) || row >= LAST_CELL.0 || column >= LAST_CELL.1 {
            return Err(damaged(FORMAT, "its cells are out of order"));
        }
        let commas = if row == last.0 { column - last.1 } else { column };
        let text = "\n".repeat((row - last.0) as usize) + &",".repeat(commas as usize) + &text;
        written += text.len() as u128;
        check_size(written)?;
        write(text.as_bytes())?;
        (last, is_first) = ((row, column), false);
    }
    Ok(())
}

/// Once rendered, the text `3.750` passes for a number of the sheet's own, so it is settled here.
#[derive(Default)]
struct Marks {
    asked: Option<Decimal>,
    /// The first such text, and its row.
    doubtful: Option<(String, u32)>,
    has_commas: bool,
}

impl Marks {
    fn settle(&mut self, cell: String, row: u32) -> Result<String> {
        let text =
            cell.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or("").trim();
        let Some(evidence) = Kind::Number.spelled(text).map(|number| number.evidence()) else {
            return Ok(cell);
        };
        self.has_commas |= evidence.proves[Decimal::Comma as usize];
        if evidence.is_doubtful && !evidence.has_marks {
            if self.asked == Some(Decimal::Comma) {
                return Ok(text.replace('.', ""));
            }
            self.doubtful.get_or_insert_with(|| (quoted(text), row));
        }
        match self.doubtful.as_ref().filter(|_| self.has_commas && self.asked.is_none()) {
            Some((text, row)) => Err(Error::data(format!(
                "the text {text} on line {} may be over a thousand, since other text in the sheet has \
                 decimal commas. Say decimal=, (--read, or read=), or store it as a number",
                row + 1
            ))),
            None => Ok(cell),
        }
    }
}

fn text_of(cell: &DataRef<'_>) -> String {
    let in_quotes = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    match cell {
        DataRef::Empty => String::new(),
        DataRef::Int(whole) => whole.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::Error(_) => "#N/A".to_owned(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::SharedString(text) => in_quotes(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            in_quotes(text)
        }
    }
}

/// A date in ISO 8601 form. A duration or a time of day is a number of seconds.
fn time_text(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        return ((days * SECONDS_IN_A_DAY * 1e3).round() / 1e3).to_string();
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date}T{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date}T{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
