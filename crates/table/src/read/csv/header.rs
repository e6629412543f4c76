//! The top of a delimited file: its delimiter, and the line that names the columns.

use std::borrow::Cow;

use tabmill_base::text::count;
use tabmill_base::{Error, Result};

use super::rows::{Rows, Syntax, is_empty};
use crate::read::pivot::{self, Detection, PivotHeader};
use crate::read::{ReadOptions, limits};
use crate::spelling::Kind;

/// Where two fit equally the later wins, since a comma also stands in numbers and names.
pub(super) const DELIMITERS: [u8; 4] = *b",|;\t";
/// ASCII's own separator stands in for the delimiter of a file that has one column.
const NO_DELIMITER: u8 = 0x1f;
pub(super) const SAMPLE_ROWS: usize = 100;

type Row<'t> = (usize, Vec<Cow<'t, str>>);

/// The top of a file, and what is known of it.
#[derive(Clone, Copy)]
pub(super) struct Top<'t> {
    pub text: &'t str,
    pub is_whole: bool,
    pub is_sheet: bool,
    pub has_backslashes: bool,
}

pub(super) struct Header {
    pub delimiter: u8,
    /// An empty one where the file has none.
    pub names: Vec<String>,
    /// How many cells a row may have.
    pub widths: [usize; 3],
    /// How many cells the line of names has. Below those beyond `names` there may be remarks.
    pub cells: usize,
    /// The number of the line of names.
    pub line: usize,
    /// The number of the header's last line, which is `line` unless the header has several rows.
    pub last_line: usize,
    /// How many rows above it had text.
    pub titles: usize,
    /// Where the rows of data start.
    pub body: usize,
}

impl Header {
    pub fn detect(file: Top<'_>, options: &ReadOptions) -> Result<Self> {
        let text = file.text;
        let mut top = 0;
        let mut delimiter =
            if file.is_sheet { Some(b',') } else { options.delimiter.map(|c| c as u8) };
        // Excel takes the delimiter from such a line.
        if let [b's', b'e', b'p', b'=', mark @ ..0x80, b'\r' | b'\n', ..] = text.as_bytes() {
            (top, delimiter) = (5, delimiter.or(Some(*mark)));
        }
        if let Some(line @ 2..) = options.header_row {
            top = line_starts(text).nth(line - 2).unwrap_or(text.len());
        }
        let sample = |delimiter| Sample::new(file, top, delimiter, options);
        let fitting = || {
            let samples = DELIMITERS.into_iter().map(sample);
            samples.filter(|sample| sample.fitness() > 0).max_by_key(Sample::fitness)
        };
        let sample = delimiter.map(sample).or_else(fitting).unwrap_or_else(|| sample(NO_DELIMITER));
        let Some((start, cells)) = sample.rows.get(sample.header) else {
            return Err(Error::data(match options.header_row {
                _ if text[top..].trim_start().starts_with('"') => {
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
        let titles = sample.header;
        if options.header_row == Some(0) {
            let names = (0..cells.len()).map(|column| format!("x{column}")).collect();
            return Ok(Self {
                delimiter,
                names,
                widths: [cells.len(); 3],
                cells: cells.len(),
                line: 0,
                last_line: 0,
                titles,
                body: *start,
            });
        }
        if options.header_row.is_none() {
            let rows: Vec<Vec<&str>> =
                sample.rows.iter().map(|row| row.1.iter().map(|cell| &**cell).collect()).collect();
            match pivot::detect(&rows, sample.header) {
                Some(Detection::Pivot(pivot)) => return Ok(Self::of_pivot(pivot, &sample, file)),
                Some(Detection::Ambiguous { row }) => {
                    return Err(ambiguous_levels(line_number(text, sample.rows[row].0)));
                }
                None => {}
            }
        }
        // A last column that has no name is a column only if it has values.
        let below = sample.rows[sample.header..].iter().filter(|row| row.1.len() == cells.len());
        let width = below.filter_map(|row| row.1.iter().rposition(|cell| !cell.is_empty())).max();
        let mut names: Vec<String> =
            cells[..=width.unwrap_or(0)].iter().map(|name| name.to_string()).collect();
        let mut rows =
            Rows::new(text, *start, Syntax { delimiter, has_backslashes: file.has_backslashes });
        let _ = rows.next(&mut Vec::new());
        // R writes its rows' names in quotes, and gives their column no cell in the header.
        let mut below = sample.rows[sample.header + 1..].iter();
        let is_named =
            |row: &Row<'_>| row.1.len() == cells.len() + 1 && text[row.0..].starts_with('"');
        if below.clone().all(is_named) && below.any(|row| !row.1[cells.len()].is_empty()) {
            names = [""]
                .into_iter()
                .chain(cells.iter().map(|name| &**name))
                .map(String::from)
                .collect();
        }
        Ok(Self {
            delimiter,
            widths: [
                names.len(),
                cells.len().max(names.len()),
                sample.usual_width.max(names.len()),
            ],
            names,
            cells: cells.len(),
            line: line_number(text, *start),
            last_line: line_number(text, *start),
            titles,
            body: rows.at,
        })
    }

    fn of_pivot(pivot: PivotHeader, sample: &Sample<'_>, file: Top<'_>) -> Self {
        let PivotHeader { first_row, levels, has_index_names, names, .. } = pivot;
        let delimiter = sample.delimiter;
        let last_start = sample.rows[first_row + levels - 1 + usize::from(has_index_names)].0;
        let syntax = Syntax { delimiter, has_backslashes: file.has_backslashes };
        let mut rows = Rows::new(file.text, last_start, syntax);
        let mut cells = Vec::new();
        let _ = rows.next(&mut cells);
        let mut body = rows.at;
        // In a sheet pandas leaves the row of index names empty if the index has none.
        if file.is_sheet && !has_index_names && rows.next(&mut cells).is_ok() && is_empty(&cells) {
            body = rows.at;
        }
        Self {
            delimiter,
            widths: [names.len(); 3],
            cells: names.len(),
            names,
            line: line_number(file.text, sample.rows[first_row].0),
            last_line: line_number(file.text, last_start),
            titles: first_row,
            body,
        }
    }

    /// Columns may well be numbered or called by years, but those are whole and rise.
    pub fn looks_like_data(&self) -> bool {
        let number =
            |name: &String| Kind::Number.spelled(name)?.ways.iter().find_map(|&way| way?.number());
        let numbers: Vec<f64> = self.names.iter().filter_map(number).collect();
        let are_names =
            numbers.is_sorted_by(|a, b| a < b) && numbers.iter().all(|n| n.fract() == 0.0);
        numbers.len() * 2 >= self.names.len() && !are_names
    }

    /// Whether a row has the names again, as in files that were joined, or on each page of a report.
    #[inline]
    pub fn is_repeated_by(&self, cells: &[Cow<'_, str>]) -> bool {
        let is_same =
            |(name, cell): (&String, &Cow<'_, str>)| name == cell.trim_start_matches('\u{feff}');
        // Names that are numbers could be a row of data too.
        matches!((&self.names[..], cells), ([_, name, ..], [_, cell, ..]) if name == cell)
            && cells.len() >= self.names.len()
            && self.names.iter().zip(cells).all(is_same)
            && self
                .names
                .iter()
                .filter(|name| {
                    name.contains(char::is_alphabetic) && Kind::Number.spelled(name).is_none()
                })
                .count()
                * 2
                > self.names.len()
    }

    /// How many columns there are up to the last that has a name.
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

/// Where each line but the first starts.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let next = |&start: &usize| super::row_end(text.as_bytes(), start, 0, None);
    std::iter::successors(Some(0), next).skip(1)
}

/// The first rows that have any text, as one delimiter cuts them.
struct Sample<'t> {
    delimiter: u8,
    rows: Vec<Row<'t>>,
    usual_width: usize,
    header: usize,
}

impl<'t> Sample<'t> {
    fn new(file: Top<'t>, top: usize, delimiter: u8, options: &ReadOptions) -> Self {
        let syntax = Syntax { delimiter, has_backslashes: file.has_backslashes };
        let rows = Rows::new(file.text, top, syntax).all().filter(|row| !is_empty(&row.1));
        let mut rows: Vec<Row<'t>> = rows.take(SAMPLE_ROWS).collect();
        if !file.is_whole && rows.len() > 1 {
            rows.pop();
        }
        // A sheet leaves out the empty cells at the end of a row.
        if file.is_sheet {
            let width = rows.iter().map(|row| row.1.len()).max().unwrap_or(0);
            rows.iter_mut().for_each(|row| row.1.resize(width, "".into()));
        }
        // Lines with no delimiter say nothing of the width while they may be titles.
        let titles = rows.iter().take_while(|row| row.1.len() == 1).count();
        let rest = if titles + 1 < rows.len() { &rows[titles..] } else { &rows[..] };
        let widths = rest.iter().map(|row| row.1.len());
        let frequency = |&width: &usize| (widths.clone().filter(|&w| w == width).count(), width);
        let usual_width = widths.clone().max_by_key(frequency).unwrap_or(0);
        let mut sample = Self { delimiter, rows, usual_width, header: 0 };
        if options.header_row.is_none() {
            sample.header = sample.find_header();
        }
        sample
    }

    /// Titles and group names fill only some columns, so it is the first row that fills all. If that
    /// has numbers, it is more likely data below a header that leaves some names out.
    fn find_header(&self) -> usize {
        let usual = self.rows.iter().filter(|row| row.1.len() == self.usual_width);
        let widest = usual.map(filled).max().unwrap_or(0);
        let is_full = |row: &Row<'_>| {
            let has_index = row.1[0].is_empty() && (filled(row) > 1 || widest == 2);
            filled(row) + usize::from(has_index) >= widest
        };
        let full = self.rows.iter().position(is_full).unwrap_or(0);
        if let Some(names) = self.names_above_remark(full) {
            return names;
        }
        let has_names =
            |row: &Row<'_>| filled(row) > 1 && filled(row) * 2 >= widest && !has_values(row);
        match full.checked_sub(1) {
            Some(above) if has_values(&self.rows[full]) && has_names(&self.rows[above]) => above,
            _ => full,
        }
    }

    /// A remark beside the table makes its row, `fullest`, fuller than the header. That is then the
    /// first row to fill the columns that most rows do, if what lies between is data.
    fn names_above_remark(&self, fullest: usize) -> Option<usize> {
        let below = self.rows.get(fullest + 1..)?;
        let has_cell =
            |row: &Row<'_>, column: usize| row.1.get(column).is_some_and(|c| !c.is_empty());
        let columns = 0..self.rows[fullest].1.len().min(self.usual_width);
        let is_usual = |&column: &usize| {
            self.rows.iter().filter(|row| has_cell(row, column)).count() * 2 > self.rows.len()
        };
        let usual: Vec<usize> = columns.filter(is_usual).collect();
        let fills_usual = |row: &Row<'_>| {
            row.1.len() == self.usual_width && usual.iter().all(|&c| c == 0 || has_cell(row, c))
        };
        let first =
            self.rows[..fullest].iter().position(fills_usual).filter(|_| usual.len() > 1)?;
        // In a table of only text, the length of the run is all that tells data from titles.
        let is_data = match below.iter().chain([&self.rows[fullest]]).any(has_values) {
            true => has_values(&self.rows[fullest]) && has_values(&self.rows[first + 1]),
            false => {
                self.rows[first..fullest].iter().take_while(|row| fills_usual(row)).count() > 2
            }
        };
        is_data.then_some(first)
    }

    /// How many rows fit the header; none if the marks are better explained as decimal commas or text.
    fn fitness(&self) -> usize {
        let Some(header) = self.rows.get(self.header).filter(|row| row.1.len() > 1) else {
            return 0;
        };
        if self.header > 0 && header.1.len() == 2 && has_values(header) {
            return 0;
        }
        let widths = [header.1.len(), self.usual_width];
        let fits = |row: &&Row<'_>| row.1.len() > 1 && widths.contains(&row.1.len());
        self.rows[self.header..].iter().filter(fits).count()
    }
}

fn filled(row: &Row<'_>) -> usize {
    row.1.iter().filter(|cell| !cell.is_empty()).count()
}

fn has_values(row: &Row<'_>) -> bool {
    row.1.iter().any(|cell| Kind::ALL.iter().any(|kind| kind.spelled(cell).is_some()))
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
                Top { text, is_whole: true, is_sheet: false, has_backslashes: false },
                &ReadOptions::default(),
            )
            .unwrap();
            assert_eq!(header.names.join("|"), names, "{text:?}");
        }
    }
}
