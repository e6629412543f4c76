//! Renders the cells of a sheet as CSV cells.

use std::collections::{BTreeMap, BTreeSet};

use calamine::{DataRef, ExcelDateTime};
use jiff::SignedDuration;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::parse::{CellKind, Decimal};
use crate::read::ReadJob;

const SECONDS_IN_A_DAY: f64 = 86_400.0;
/// Marks a formula that has no stored value, and is followed by the cell's address. XML cannot hold
/// this character. The CSV reader reports the cell later, and only if its column is needed.
pub(in crate::read) const UNSAVED_FORMULA: char = '\u{fffe}';

/// The error for a needed cell that is an [`UNSAVED_FORMULA`].
pub(in crate::read) fn unsaved_formula(cell: &str, column: &str) -> Error {
    Error::data(format!(
        "{column}: cell {} has a formula with no stored value, since the program that wrote the \
         workbook does not calculate. Open it in a spreadsheet and save it, or write values",
        cell.trim_start_matches(UNSAVED_FORMULA)
    ))
}

/// One row of a sheet, up to its last cell.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// The row's number, from 0.
    pub index: u32,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn filled_count(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Tracks the decimal mark of each column. Once rendered, the text `3.750` (3,750 with a thousands
/// point) looks like the number 3.75, so columns with decimal commas are normalised here.
pub(super) struct DecimalMarks {
    declared: Option<Decimal>,
    /// For each column, the first ambiguous text that was left unchanged, and its row.
    ambiguous: BTreeMap<u32, (String, u32)>,
    /// The columns in which a number was rendered with a decimal point.
    with_points: BTreeSet<u32>,
    /// The columns in which some text has a decimal comma.
    with_commas: BTreeSet<u32>,
}

impl DecimalMarks {
    pub fn new(job: &ReadJob<'_>) -> Self {
        let declared = job.options.notation().decimal;
        Self {
            declared,
            ambiguous: BTreeMap::new(),
            with_points: BTreeSet::new(),
            with_commas: BTreeSet::new(),
        }
    }

    /// Rewrites a rendered cell to agree with the decimal mark seen so far in its column.
    pub fn normalize(&mut self, cell: String, row: u32, column: u32) -> String {
        if !cell.starts_with('"') {
            // A cell that is not text and has a point is a number, unless it is a time.
            if cell.contains('.') && !cell.contains('T') {
                if self.with_commas.contains(&column) {
                    return in_quotes(&cell.replace('.', ","));
                }
                self.with_points.insert(column);
            }
            return cell;
        }
        let text = unquoted(&cell).trim();
        let Some(evidence) = CellKind::Number.parse(text).map(|number| number.evidence()) else {
            return cell;
        };
        if evidence.proves[Decimal::Comma as usize] && self.declared != Some(Decimal::Point) {
            self.with_commas.insert(column);
        }
        if evidence.is_ambiguous && !evidence.is_formatted {
            if self.declared == Some(Decimal::Comma) || self.with_commas.contains(&column) {
                return text.replace('.', "");
            }
            self.ambiguous.entry(column).or_insert_with(|| (quoted(text), row));
        }
        cell
    }

    /// Whether a column's first decimal comma came after cells that it affects, so that the sheet
    /// must be rendered again. Fails for ambiguous text in a column that has no decimal comma.
    pub fn needs_second_pass(&self) -> Result<bool> {
        if self.with_commas.is_empty() {
            return Ok(false);
        }
        match self.ambiguous.iter().find(|(column, _)| !self.with_commas.contains(column)) {
            Some((_, (text, row))) => Err(Error::data(format!(
                "the text {text} on line {} may be over a thousand, since other text in the sheet has \
                 decimal commas. Say decimal=, (--read, or read=), or store it as a number",
                row + 1
            ))),
            None => {
                Ok(!self.ambiguous.is_empty() || !self.with_points.is_disjoint(&self.with_commas))
            }
        }
    }
}

pub(super) fn in_quotes(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// A cell without its outer quotes. Inner ones stay doubled.
pub(super) fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(cell)
}

/// Renders one cell. Text is quoted, so that it stays distinct from numbers and dates.
pub(super) fn text_of(cell: &DataRef<'_>, is_unsaved: bool, row: u32, column: u32) -> String {
    if is_unsaved {
        let digits = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
        let letters: Vec<char> =
            digits.map(|digit| char::from(b'A' + (digit % 26) as u8)).collect();
        let letters: String = letters.into_iter().rev().collect();
        return format!("{UNSAVED_FORMULA}{letters}{}", u64::from(row) + 1);
    }
    match cell {
        DataRef::Empty => String::new(),
        DataRef::Int(integer) => integer.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::Error(_) => "#N/A".to_owned(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::SharedString(text) => in_quotes(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) => in_quotes(text),
        DataRef::DurationIso(text) => text
            .parse::<SignedDuration>()
            .map_or_else(|_| in_quotes(text), |duration| duration.as_secs_f64().to_string()),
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
