//! JSON Lines: an object on each line. A key that a line lacks is a missing value.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value as Json};
use tabmill_base::text::{listed, quoted};
use tabmill_base::{Context, Error, Result};

use super::reader::Reader;
use super::text::{TextBatch, TextReader};
use super::{Batch, Dialect, ReadAs, ReadJob, limits, memory};
use crate::parse::{NotationResolver, normalize};
use crate::{Column, ColumnBuilder, Label, Storage, Table, Value};

/// Tokens that Python writes although JSON lacks them, each with its standard replacement.
const EXTENSIONS: [(&str, &str); 3] =
    [("NaN", "null"), ("-Infinity", "\"-inf\""), ("Infinity", "\"inf\"")];

/// Whether a file that starts with `sample` is JSON Lines. Fails if it is one JSON array.
pub(super) fn recognises(sample: &str) -> Result<bool> {
    let comments = sample.split_inclusive('\n').take_while(|line| is_comment(line.trim_start()));
    let sample = sample[comments.map(str::len).sum()..].trim_start();
    let begins = |open: char, then: &[char]| {
        sample.strip_prefix(open).is_some_and(|rest| rest.trim_start().starts_with(then))
    };
    if begins('[', &['{', '[']) {
        return Err(Error::data(
            "this is one JSON array. Save the table as JSON Lines, with one object on each line",
        ));
    }
    Ok(begins('{', &['"', '}']))
}

fn is_comment(line: &str) -> bool {
    line.starts_with("//") || line.starts_with('#')
}

pub(super) struct JsonLinesReader {
    text: TextReader,
    has_ended: bool,
    /// The keys so far, in the order in which they first appeared.
    names: IndexSet<String>,
    /// A model's features that are among `names` although no line has had them yet.
    unseen_features: Vec<String>,
}

/// The columns of some lines.
struct Piece {
    rows: usize,
    columns: IndexMap<String, Column<'static>>,
    /// For each key that holds an array or an object, the offset of the first such line.
    nested: HashMap<String, usize>,
}

impl JsonLinesReader {
    pub fn new(text: TextReader) -> Self {
        Self { text, has_ended: false, names: IndexSet::new(), unseen_features: Vec::new() }
    }
}

impl Reader for JsonLinesReader {
    fn next(
        &mut self,
        job: &ReadJob<'_>,
        _: &mut NotationResolver,
        context: &Context<'_>,
    ) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let lines = self.text.next(memory::batch_bytes(job.batch_bytes(), 0)?, None, context)?;
        self.has_ended = lines.is_last;
        let pieces = context.map(lines.pieces.clone(), |piece, _| parse(&lines, piece))?;
        let mut pieces = pieces.into_iter().collect::<Result<Vec<_>>>()?;
        self.names.extend(pieces.iter().flat_map(|piece| piece.columns.keys().cloned()));
        self.unseen_features
            .retain(|name| pieces.iter().all(|piece| !piece.columns.contains_key(name)));
        if !lines.is_last {
            let seen: HashSet<String> = self.names.iter().map(|name| normalize(name)).collect();
            let absent = job.features.iter().filter(|name| !seen.contains(&normalize(name)));
            self.unseen_features.extend(absent.map(|name| name.to_string()));
            self.names.extend(self.unseen_features.iter().cloned());
        } else if !self.unseen_features.is_empty() {
            let keys = listed(&self.unseen_features);
            return Err(Error::data(format!(
                "no line has the key {keys}, which the model needs. Add it; null is a missing value"
            )));
        }
        limits::check_columns(self.names.len())?;
        let names: Vec<String> = self.names.iter().cloned().collect();
        let rows = pieces.iter().map(|piece| piece.rows).sum();
        let mut table = Table::with_rows(rows);
        let requests = (job.requests)(&names);
        job.check_keys(&names, &requests, |column| filled_rows(&pieces, &names[column]))?;
        for (name, request) in names.iter().zip(requests) {
            context.check()?;
            if !request.needs_cells() {
                table.push(Column::all_missing(name, rows))?;
                continue;
            }
            if let Some(&offset) = pieces.iter().find_map(|piece| piece.nested.get(name)) {
                return Err(Error::data(format!(
                    "column {}, line {}: an array or object is not a cell. Flatten it, or leave \
                     the column out (--drop, or drop=)",
                    quoted(name),
                    lines.line(offset)
                )));
            }
            let mut builder = ColumnBuilder::new(name, &Storage::Memory, 1);
            for piece in &mut pieces {
                let chunk = piece.columns.swap_remove(name);
                builder.push(chunk.unwrap_or_else(|| Column::all_missing(name, piece.rows)))?;
            }
            let column = builder.finish()?;
            table.push(if request.read_as == ReadAs::NameOnly {
                column
            } else {
                job.mask_missing(column)
            })?;
        }
        Ok(Some(table.into()))
    }

    fn describe(&self, dialect: &mut Dialect) {
        dialect.format = "jsonl";
        dialect.set("encoding", self.text.encoding());
    }
}

fn filled_rows(pieces: &[Piece], name: &str) -> HashSet<usize> {
    let is_filled = pieces.iter().flat_map(|piece| {
        let column = piece.columns.get(name);
        (0..piece.rows)
            .map(move |row| column.is_some_and(|cells| cells.value(row).label().is_some()))
    });
    is_filled.enumerate().filter_map(|(row, is_filled)| is_filled.then_some(row)).collect()
}

fn parse(lines: &TextBatch<'_>, piece: Range<usize>) -> Result<Piece> {
    let mut cells: IndexMap<String, Vec<Option<Label>>> = IndexMap::new();
    let mut rows = 0;
    let mut nested = HashMap::new();
    for (offset, line) in lines.piece_lines(piece).filter(|(_, line)| !is_comment(line)) {
        let object = parse_object(line).map_err(|error| {
            let cause = error.to_string();
            Error::data(format!(
                "line {} is not a JSON object ({} at character {}). Give one whole object on each \
                 line",
                lines.line(offset),
                cause.split(" at line").next().unwrap_or_default(),
                error.column()
            ))
        })?;
        for (name, value) in object {
            let cell = match value {
                Json::Null => None,
                Json::Bool(flag) => Some(Label::Bool(flag)),
                Json::String(text) => Some(Label::Text(text)),
                // As in a CSV file, digits that overflow a signed number are a code.
                Json::Number(number) => (number.as_i64().map(Label::Int))
                    .or(number.as_u64().map(|code| Label::Text(code.to_string())))
                    .or(number.as_f64().map(Label::Float)),
                Json::Array(_) | Json::Object(_) => {
                    nested.entry(name.clone()).or_insert(offset);
                    None
                }
            };
            let column = cells.entry(name).or_default();
            column.resize(rows, None);
            column.push(cell);
        }
        rows += 1;
    }
    let column = |(name, cells): (String, Vec<Option<Label>>)| {
        let cell =
            |row| cells.get(row).and_then(Option::as_ref).map_or(Value::Missing, Label::value);
        let column = Column::values(&name, (0..rows).map(|row: usize| cell(row)));
        (name, column)
    };
    Ok(Piece { rows, columns: cells.into_iter().map(column).collect(), nested })
}

fn parse_object(line: &str) -> serde_json::Result<Map<String, Json>> {
    let may_be_rounded =
        |cell: &Json| cell.as_f64().is_some_and(|number| number >= u64::MAX as f64);
    match serde_json::from_str::<Map<String, Json>>(line) {
        Ok(object) if !object.values().any(may_be_rounded) => Ok(object),
        _ => serde_json::from_str(&to_standard_json(line)),
    }
}

/// Puts quotes around whole numbers that overflow 64 bits, which are codes as in a CSV file.
fn with_quoted_codes(part: &str) -> String {
    let quote = |piece: &str| {
        let token = piece.trim_end_matches([',', '}']).trim();
        let is_long = token.len() >= 20 && token.bytes().all(|byte| byte.is_ascii_digit());
        if is_long { piece.replace(token, &format!("\"{token}\"")) } else { piece.to_owned() }
    };
    part.split_inclusive([':', ',', '}']).map(quote).collect()
}

/// The line with `NaN` and `Infinity` replaced, and long codes in quotes, outside its strings.
pub fn to_standard_json(line: &str) -> String {
    let mut standard = String::new();
    let mut is_in_string = false;
    for part in line.split_inclusive('"') {
        let replace = |part: String, (word, cell): (&str, &str)| part.replace(word, cell);
        let extensions = EXTENSIONS.into_iter().filter(|_| !is_in_string);
        let start = if is_in_string { part.to_owned() } else { with_quoted_codes(part) };
        standard += &extensions.fold(start, replace);
        let backslashes = part.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes % 2 == 0;
    }
    standard
}
