//! Detects the delimiter of a file and the row that names its columns.

use std::borrow::Cow;

use tabmill_base::text::count;
use tabmill_base::{Error, Result};

use crate::parse::CellKind;
use crate::read::delimited::{DELIMITERS, Row, Rows, Syntax, is_empty, is_value, row_end};
use crate::read::pivot::{self, Detection, PivotHeader};
use crate::read::{ReadOptions, limits};

/// The ASCII unit separator stands in for the delimiter of a file that has one column.
const NO_DELIMITER: u8 = 0x1f;
pub(super) const SAMPLE_ROWS: usize = 100;

/// The start of a file's text.
#[derive(Clone, Copy)]
pub(super) struct FileStart<'t> {
    pub text: &'t str,
    pub is_whole_file: bool,
    pub is_sheet: bool,
    pub has_backslashes: bool,
}

pub(super) struct Header {
    pub delimiter: u8,
    /// The column names. A column that has none gets an empty string.
    pub names: Vec<String>,
    /// The numbers of cells that a row may have.
    pub valid_widths: [usize; 3],
    /// The number of cells in the header row. Columns beyond `names` may hold remarks.
    pub cells: usize,
    /// The header's line number, from 1, or 0 if the file has no header.
    pub line: usize,
    /// The number of the header's last line, which is `line` unless the header has several rows.
    pub last_line: usize,
    /// The number of non-empty rows above the header.
    pub title_rows: usize,
    /// The byte offset at which the rows of data start.
    pub body_offset: usize,
}

impl Header {
    pub fn detect(file: FileStart<'_>, options: &ReadOptions) -> Result<Self> {
        let text = file.text;
        let (offset, sample) = sample_first_rows(file, options);
        let Some(Row { start, cells }) = sample.rows.get(sample.header_index) else {
            return Err(Error::data(match options.header_row {
                _ if text[offset..].trim_start().starts_with('"') => {
                    "the line of names opens a quote that is never closed. Close it".to_owned()
                }
                Some(line @ 2..) => format!(
                    "there are no names on line {line}, as the file has {}. Correct header_row",
                    count(line_starts(text).count(), "line")
                ),
                _ => {
                    "the file is empty. A table needs a line of column names, then rows".to_owned()
                }
            }));
        };
        limits::check_columns(cells.len())?;
        let delimiter = sample.delimiter;
        let title_rows = sample.header_index;
        if options.header_row == Some(0) {
            let names = (0..cells.len()).map(|column| format!("x{column}")).collect();
            return Ok(Self {
                delimiter,
                names,
                valid_widths: [cells.len(); 3],
                cells: cells.len(),
                line: 0,
                last_line: 0,
                title_rows,
                body_offset: *start,
            });
        }
        if options.header_row.is_none() {
            let rows: Vec<Vec<&str>> = sample
                .rows
                .iter()
                .map(|row| row.cells.iter().map(|cell| &**cell).collect())
                .collect();
            match pivot::detect(&rows, sample.header_index) {
                Some(Detection::Pivot(pivot)) => return Ok(Self::from_pivot(pivot, &sample, file)),
                Some(Detection::Ambiguous { row }) => {
                    return Err(ambiguous_levels(line_number(text, sample.rows[row].start)));
                }
                None => {}
            }
        }
        let names = column_names(text, &sample);
        let mut rows =
            Rows::new(text, *start, Syntax { delimiter, has_backslashes: file.has_backslashes });
        let _ = rows.next(&mut Vec::new());
        Ok(Self {
            delimiter,
            valid_widths: [
                names.len(),
                cells.len().max(names.len()),
                sample.modal_width.max(names.len()),
            ],
            names,
            cells: cells.len(),
            line: line_number(text, *start),
            last_line: line_number(text, *start),
            title_rows,
            body_offset: rows.offset,
        })
    }

    fn from_pivot(pivot: PivotHeader, sample: &SampleRows<'_>, file: FileStart<'_>) -> Self {
        let PivotHeader { first_row, levels, has_index_names, names, .. } = pivot;
        let delimiter = sample.delimiter;
        let last_start = sample.rows[first_row + levels - 1 + usize::from(has_index_names)].start;
        let syntax = Syntax { delimiter, has_backslashes: file.has_backslashes };
        let mut rows = Rows::new(file.text, last_start, syntax);
        let mut cells = Vec::new();
        let _ = rows.next(&mut cells);
        let mut body = rows.offset;
        // In a sheet pandas leaves the row of index names empty if the index has none.
        if file.is_sheet && !has_index_names && rows.next(&mut cells).is_ok() && is_empty(&cells) {
            body = rows.offset;
        }
        Self {
            delimiter,
            valid_widths: [names.len(); 3],
            cells: names.len(),
            names,
            line: line_number(file.text, sample.rows[first_row].start),
            last_line: line_number(file.text, last_start),
            title_rows: first_row,
            body_offset: body,
        }
    }

    /// Whether the names are mostly numbers, other than sorted integers such as years.
    pub fn looks_like_data(&self) -> bool {
        let number = |name: &String| {
            CellKind::Number.parse(name)?.values.iter().find_map(|&way| way?.number())
        };
        let numbers: Vec<f64> = self.names.iter().filter_map(number).collect();
        let are_names = numbers.is_sorted_by(|a, b| a < b)
            && numbers.iter().all(|number| number.fract() == 0.0);
        numbers.len() * 2 >= self.names.len() && !are_names
    }

    /// Whether a row repeats the header, as in concatenated files or on each page of a report.
    #[inline]
    pub fn is_repeated_by(&self, cells: &[Cow<'_, str>]) -> bool {
        let is_same =
            |(name, cell): (&String, &Cow<'_, str>)| name == cell.trim_start_matches('\u{feff}');
        let is_word = |name: &&String| {
            name.contains(char::is_alphabetic) && CellKind::Number.parse(name).is_none()
        };
        // Most names must be words, since a row of data could equal names that are numbers.
        matches!((&self.names[..], cells), ([_, name, ..], [_, cell, ..]) if name == cell)
            && cells.len() >= self.names.len()
            && self.names.iter().zip(cells).all(is_same)
            && self.names.iter().filter(is_word).count() * 2 > self.names.len()
    }

    /// The number of columns up to the last one that has a name.
    pub fn named_width(&self) -> usize {
        self.names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(self.names.len(), |last| last + 1)
    }

    pub fn has_delimiter(&self) -> bool {
        self.delimiter != NO_DELIMITER
    }
}

/// Returns the byte offset from which a header is looked for, and the first rows from there, split
/// at the delimiter that is given or else at the one that suits them best.
fn sample_first_rows<'t>(file: FileStart<'t>, options: &ReadOptions) -> (usize, SampleRows<'t>) {
    let text = file.text;
    let mut offset = 0;
    let mut delimiter =
        if file.is_sheet { Some(b',') } else { options.delimiter.map(|delimiter| delimiter as u8) };
    // A first line such as `sep=;` names the delimiter, as it does for Excel.
    if let [b's', b'e', b'p', b'=', mark @ ..0x80, b'\r' | b'\n', ..] = text.as_bytes() {
        offset = "sep=;".len();
        delimiter = delimiter.or(Some(*mark));
    }
    if let Some(line @ 2..) = options.header_row {
        offset = line_starts(text).nth(line - 2).unwrap_or(text.len());
    }
    let sample = |delimiter| SampleRows::new(file, offset, delimiter, options);
    let best_sample = || {
        let samples = DELIMITERS.into_iter().map(sample);
        samples.filter(|sample| sample.score() > 0).max_by_key(SampleRows::score)
    };
    (offset, delimiter.map(sample).or_else(best_sample).unwrap_or_else(|| sample(NO_DELIMITER)))
}

/// The column names in the header row of `sample`, which must have one.
fn column_names(text: &str, sample: &SampleRows<'_>) -> Vec<String> {
    let rows = &sample.rows[sample.header_index..];
    let cells = &rows[0].cells;
    // R writes row names in quotes, and gives their column no cell in the header.
    let has_row_name =
        |row: &Row<'_>| row.cells.len() == cells.len() + 1 && text[row.start..].starts_with('"');
    let below = &rows[1..];
    if below.iter().all(has_row_name) && below.iter().any(|row| !row.cells[cells.len()].is_empty())
    {
        return [""]
            .into_iter()
            .chain(cells.iter().map(|name| &**name))
            .map(String::from)
            .collect();
    }
    // A last column that has no name is a column only if it has values.
    let full_rows = rows.iter().filter(|row| row.cells.len() == cells.len());
    let last =
        full_rows.filter_map(|row| row.cells.iter().rposition(|cell| !cell.is_empty())).max();
    cells[..=last.unwrap_or(0)].iter().map(|name| name.to_string()).collect()
}

fn ambiguous_levels(line: usize) -> Error {
    Error::data(format!(
        "every name on line {line} repeats, as in a pivot table with two header rows, but the row \
         below it could be names or data. Give the table one row of distinct names; in pandas, \
         frame.columns = [\" \".join(map(str, name)) for name in frame.columns]"
    ))
}

/// The number, from 1, of the line that has the byte at `offset`.
fn line_number(text: &str, offset: usize) -> usize {
    1 + line_starts(text).take_while(|&start| start <= offset).count()
}

/// The byte offset of each line after the first.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let next = |&start: &usize| row_end(text.as_bytes(), start, 0, None);
    std::iter::successors(Some(0), next).skip(1)
}

/// The first non-empty rows of a file, split at one candidate delimiter.
struct SampleRows<'t> {
    delimiter: u8,
    rows: Vec<Row<'t>>,
    modal_width: usize,
    header_index: usize,
}

impl<'t> SampleRows<'t> {
    fn new(file: FileStart<'t>, offset: usize, delimiter: u8, options: &ReadOptions) -> Self {
        let syntax = Syntax { delimiter, has_backslashes: file.has_backslashes };
        let rows = Rows::new(file.text, offset, syntax).all().filter(|row| !row.is_empty());
        let mut rows: Vec<Row<'t>> = rows.take(SAMPLE_ROWS).collect();
        if !file.is_whole_file && rows.len() > 1 {
            rows.pop();
        }
        // A sheet leaves out the empty cells at the end of a row.
        if file.is_sheet {
            let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
            rows.iter_mut().for_each(|row| row.cells.resize(width, "".into()));
        }
        // Leading lines with no delimiter may be titles, so they do not count towards the width.
        let titles = rows.iter().take_while(|row| row.cells.len() == 1).count();
        let rest = if titles + 1 < rows.len() { &rows[titles..] } else { &rows[..] };
        let widths = rest.iter().map(|row| row.cells.len());
        let frequency =
            |&width: &usize| (widths.clone().filter(|&other| other == width).count(), width);
        let modal_width = widths.clone().max_by_key(frequency).unwrap_or(0);
        let mut sample = Self { delimiter, rows, modal_width, header_index: 0 };
        if options.header_row.is_none() {
            sample.header_index = sample.find_header();
        }
        sample
    }

    /// The header is the first row that fills every column, since titles and group names fill only
    /// some. If that row has numbers, it is more likely data below a header that omits some names.
    fn find_header(&self) -> usize {
        let typical_rows = self.rows.iter().filter(|row| row.cells.len() == self.modal_width);
        let widest = typical_rows.map(Row::filled_count).max().unwrap_or(0);
        let is_full = |row: &Row<'_>| {
            let has_index = row.cells[0].is_empty() && (row.filled_count() > 1 || widest == 2);
            row.filled_count() + usize::from(has_index) >= widest
        };
        let full = self.rows.iter().position(is_full).unwrap_or(0);
        if let Some(names) = self.names_above_remark(full) {
            return names;
        }
        let has_names = |row: &Row<'_>| {
            row.filled_count() > 1 && row.filled_count() * 2 >= widest && !has_values(row)
        };
        match full.checked_sub(1) {
            Some(above) if has_values(&self.rows[full]) && has_names(&self.rows[above]) => above,
            _ => full,
        }
    }

    /// Finds the header when a remark beside the table makes a data row, `fullest`, fuller than it.
    /// The header is then the first row that fills the columns that most rows fill, if data follows
    /// it.
    fn names_above_remark(&self, fullest: usize) -> Option<usize> {
        let below = self.rows.get(fullest + 1..)?;
        let has_cell = |row: &Row<'_>, column: usize| {
            row.cells.get(column).is_some_and(|cell| !cell.is_empty())
        };
        let columns = 0..self.rows[fullest].cells.len().min(self.modal_width);
        let is_mostly_filled = |&column: &usize| {
            self.rows.iter().filter(|row| has_cell(row, column)).count() * 2 > self.rows.len()
        };
        let table_columns: Vec<usize> = columns.filter(is_mostly_filled).collect();
        let fills_table = |row: &Row<'_>| {
            row.cells.len() == self.modal_width
                && table_columns.iter().all(|&column| column == 0 || has_cell(row, column))
        };
        let first = self.rows[..fullest]
            .iter()
            .position(fills_table)
            .filter(|_| table_columns.len() > 1)?;
        // In a table of only text, data differs from titles only by having several full rows.
        let is_data = match below.iter().chain([&self.rows[fullest]]).any(has_values) {
            true => has_values(&self.rows[fullest]) && has_values(&self.rows[first + 1]),
            false => {
                self.rows[first..fullest].iter().take_while(|row| fills_table(row)).count() > 2
            }
        };
        is_data.then_some(first)
    }

    /// Scores the delimiter by the number of rows that are as wide as the header. The score is 0 if
    /// the character is more likely a decimal comma or part of the text.
    fn score(&self) -> usize {
        let Some(header) = self.rows.get(self.header_index).filter(|row| row.cells.len() > 1)
        else {
            return 0;
        };
        if self.header_index > 0 && header.cells.len() == 2 && has_values(header) {
            return 0;
        }
        let widths = [header.cells.len(), self.modal_width];
        let fits = |row: &&Row<'_>| row.cells.len() > 1 && widths.contains(&row.cells.len());
        self.rows[self.header_index..].iter().filter(fits).count()
    }
}

fn has_values(row: &Row<'_>) -> bool {
    row.cells.iter().any(|cell| is_value(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_found_below_whatever_stands_above_them() {
        let cases = [
            ("a,b\n1,2\n", "a|b"),
            ("Sales, 2024\n\na;b;c\n1,5;2;x\n3;4,5;y\n", "a|b|c"),
            ("mass, kg;length, cm\n1,5;2,5\n", "mass, kg|length, cm"),
            ("# one\n# two\n# three\na,b\n1,2\n", "a|b"),
            ("Report,,\n,,\nWho,,What\na,b,c\n1,2,3\n", "a|b|c"),
            ("sep=|\na;x|b\n1;1|2\n", "a;x|b"),
            ("Title\nland,2023,2024\nx,1,2\n", "land|2023|2024"),
            ("tags,n\na|b,1\nc|d,2\n", "tags|n"),
            (",a,,b,,\n0,1,2,3,,\n", "|a||b"),
            ("price\n1,5\n2,5\n", "price"),
            ("0,1\n5,6\n", "0|1"),
            ("a,b,\n1,2,\n3,4,check\n5,6,\n", "a|b|"),
            ("\"a\"\t\"b\"\n\"1\"\t5\t6\n\"2\"\t7\t8\n", "|a|b"),
        ];
        for (text, names) in cases {
            let header = Header::detect(
                FileStart { text, is_whole_file: true, is_sheet: false, has_backslashes: false },
                &ReadOptions::default(),
            )
            .unwrap();
            assert_eq!(header.names.join("|"), names, "{text:?}");
        }
    }
}
