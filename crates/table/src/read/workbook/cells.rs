//! The cells of a sheet as those of a CSV file.

use std::collections::{BTreeMap, BTreeSet};

use calamine::{DataRef, ExcelDateTime};
use jiff::SignedDuration;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::read::Job;
use crate::spelling::{Decimal, Kind};

const SECONDS_IN_A_DAY: f64 = 86_400.0;
/// Starts the text of a formula that has no stored value, and is followed by its address. XML cannot
/// hold this character. It is an error only where the cell is needed, which is not yet known.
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
    /// From 0.
    pub index: u32,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Once rendered, the text `3.750` and the number 3.75 or 2.125 look alike. In a column whose text
/// has decimal commas they are told apart here.
pub(super) struct Marks {
    asked: Option<Decimal>,
    /// For each column, the first such text that was left as it is, and its row.
    doubtful: BTreeMap<u32, (String, u32)>,
    /// The columns in which a number was left with its point.
    with_points: BTreeSet<u32>,
    /// The columns in which some text has a decimal comma.
    with_commas: BTreeSet<u32>,
}

impl Marks {
    pub fn new(job: &Job<'_>) -> Self {
        let asked = job.options.notation().decimal;
        Self {
            asked,
            doubtful: BTreeMap::new(),
            with_points: BTreeSet::new(),
            with_commas: BTreeSet::new(),
        }
    }

    pub fn settle(&mut self, cell: String, row: u32, column: u32) -> String {
        if !cell.starts_with('"') {
            // Of the cells that are not text, only a time has a point and is no number.
            if cell.contains('.') && !cell.contains('T') {
                if self.with_commas.contains(&column) {
                    return in_quotes(&cell.replace('.', ","));
                }
                self.with_points.insert(column);
            }
            return cell;
        }
        let text = unquoted(&cell).trim();
        let Some(evidence) = Kind::Number.spelled(text).map(|number| number.evidence()) else {
            return cell;
        };
        if evidence.proves[Decimal::Comma as usize] && self.asked != Some(Decimal::Point) {
            self.with_commas.insert(column);
        }
        if evidence.is_doubtful && !evidence.has_marks {
            if self.asked == Some(Decimal::Comma) || self.with_commas.contains(&column) {
                return text.replace('.', "");
            }
            self.doubtful.entry(column).or_insert_with(|| (quoted(text), row));
        }
        cell
    }

    /// Whether a decimal comma came too late for some cell above it, so that the sheet must be
    /// rendered again. Fails if only other columns have any.
    pub fn came_too_late(&self) -> Result<bool> {
        if self.with_commas.is_empty() {
            return Ok(false);
        }
        match self.doubtful.iter().find(|(column, _)| !self.with_commas.contains(column)) {
            Some((_, (text, row))) => Err(Error::data(format!(
                "the text {text} on line {} may be over a thousand, since other text in the sheet has \
                 decimal commas. Say decimal=, (--read, or read=), or store it as a number",
                row + 1
            ))),
            None => {
                Ok(!self.doubtful.is_empty() || !self.with_points.is_disjoint(&self.with_commas))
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

pub(super) fn text_of(cell: &DataRef<'_>, is_unsaved: bool, (row, column): (u32, u32)) -> String {
    if is_unsaved {
        let places = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
        let letters: Vec<char> =
            places.map(|place| char::from(b'A' + (place % 26) as u8)).collect();
        let letters: String = letters.into_iter().rev().collect();
        return format!("{UNSAVED_FORMULA}{letters}{}", u64::from(row) + 1);
    }
    match cell {
        DataRef::Empty => String::new(),
        DataRef::Int(whole) => whole.to_string(),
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
