//! The keys of `--read`, which override what is detected about a file.

use std::collections::BTreeSet;
use std::sync::Arc;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Note, Result};

use super::summary_words::may_label_summary;
use crate::parse::{CellKind, DateOrder, Decimal, Notation};
use crate::{Encoder, Schema};

const KEYS: [&str; 10] = [
    "sheet",
    "header_row",
    "footer_rows",
    "summary_rows",
    "delimiter",
    "escape",
    "decimal",
    "encoding",
    "date_order",
    "missing",
];
const MAX_FOOTER_ROWS: usize = 100;

/// The character that escapes a quote inside a quoted cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Escape {
    Quote,
    Backslash,
}

/// What to do with rows that look like summaries, whatever their numbers show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SummaryRows {
    Keep,
    Drop,
}

/// How to read a table: the keys of `--read`. Whatever is not set is detected from the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct ReadOptions {
    pub(super) sheet: Option<String>,
    pub(super) header_row: Option<usize>,
    pub(super) footer_rows: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) summary_rows: Option<SummaryRows>,
    pub(super) delimiter: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) escape: Option<Escape>,
    decimal: Option<Decimal>,
    pub(super) encoding: Option<String>,
    date_order: Option<DateOrder>,
    pub(super) missing: Vec<String>,
    /// The levels of a model that could be taken for the label of a summary row.
    #[serde(skip)]
    pub(super) known_levels: Vec<String>,
    /// The levels of a model that have outer spaces, as those of an imported or earlier one may.
    #[serde(skip)]
    pub(super) padded_levels: Option<Arc<BTreeSet<String>>>,
}

impl ReadOptions {
    /// Sets one key, as in `set("date_order", "dmy")`. The keys are `sheet`, `header_row`,
    /// `footer_rows`, `summary_rows`, `delimiter`, `escape`, `decimal`, `encoding`, `date_order`
    /// and `missing`, which adds to its earlier values.
    ///
    /// # Errors
    /// If there is no such key, or the value does not suit it.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let refuse = |expected: &str| {
            Error::parameter(format!("{key} is {}. Give {expected}", quoted(value)))
        };
        let word = value.trim().to_lowercase();
        match key {
            "sheet" => self.sheet = Some(value.to_owned()),
            "header_row" => {
                let expected = "the number of the line that has the names, or 0 if none has";
                self.header_row = Some(word.parse().map_err(|_| refuse(expected))?);
            }
            "footer_rows" => {
                let rows = word.parse().ok().filter(|&rows| rows <= MAX_FOOTER_ROWS);
                let expected = format!("a number of rows to leave out, up to {MAX_FOOTER_ROWS}");
                self.footer_rows = Some(rows.ok_or_else(|| refuse(&expected))?);
            }
            "delimiter" => {
                self.delimiter = Some(match value.as_bytes() {
                    b"tab" | b"\\t" => '\t',
                    &[byte] if !b"\"\r\n".contains(&byte) => byte.into(),
                    _ => return Err(refuse("one ASCII character other than a quote, or tab")),
                });
            }
            "summary_rows" => {
                self.summary_rows = Some(match word.as_str() {
                    "keep" => SummaryRows::Keep,
                    "drop" => SummaryRows::Drop,
                    _ => return Err(refuse("keep or drop")),
                });
            }
            "escape" => {
                self.escape = Some(match word.as_str() {
                    "quote" | "\"" => Escape::Quote,
                    "backslash" | "\\" => Escape::Backslash,
                    _ => return Err(refuse("quote or backslash")),
                });
            }
            "decimal" => {
                self.decimal = Some(match word.as_str() {
                    "." | "point" => Decimal::Point,
                    "," | "comma" => Decimal::Comma,
                    _ => return Err(refuse("\".\" or \",\"")),
                });
            }
            "encoding" => {
                let expected = "a name such as utf-8, utf-16, windows-1252 or shift_jis";
                let aliases = [word.replace("-sig", ""), word.replace(['-', '_'], "")];
                let find = |name: &String| Encoding::for_label_no_replacement(name.as_bytes());
                let encoding = aliases.iter().find_map(find).ok_or_else(|| refuse(expected))?;
                self.encoding = Some(encoding.name().to_owned());
            }
            "date_order" => {
                let order = DateOrder::deserialize(Value::from(word));
                self.date_order = Some(order.map_err(|_| refuse("dmy, mdy or ymd"))?);
            }
            // A number such as `-99,9` is one value, although it has a comma.
            "missing" if CellKind::Number.parse(value).is_some() => self.add_missing([value]),
            "missing" => self.add_missing(value.split(',')),
            _ => {
                let hint = suggestion(key, KEYS);
                let key = quoted(key);
                return Err(Error::parameter(format!("there is no key {key} for reading. {hint}")));
            }
        }
        Ok(())
    }
}

#[doc(hidden)]
impl ReadOptions {
    pub fn notation(&self) -> Notation {
        Notation { decimal: self.decimal, date_order: self.date_order, ..Notation::default() }
    }

    /// A note that lists the keys which have no effect on `format`. They are no error, since
    /// another table of the same run may need them.
    pub(super) fn ignored_by(&self, format: &str) -> Option<Note> {
        let has_sheets = matches!(format, "xlsx" | "xlsb" | "xls" | "ods");
        let has_rows = has_sheets || format == "csv";
        let ignored = [
            ("sheet", self.sheet.is_some() && !has_sheets),
            ("header_row", self.header_row.is_some() && !has_rows),
            ("footer_rows", self.footer_rows.is_some() && !has_rows),
            ("summary_rows", self.summary_rows.is_some() && !has_rows),
            ("escape", self.escape.is_some() && format != "csv"),
        ];
        let keys: Vec<_> =
            ignored.into_iter().filter_map(|(key, is_ignored)| is_ignored.then_some(key)).collect();
        let message = format!(
            "a {format} file has no use for {}, so that changed nothing",
            keys.join(" or ")
        );
        (!keys.is_empty()).then(|| Note::new("key_ignored", message))
    }

    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// Keeps the rows that have one of a model's levels, such as `Total`, from being left out,
    /// and a level's outer spaces from being trimmed. `encoder` is that of `schema`.
    pub fn add_known_levels(&mut self, schema: &Schema, encoder: &Encoder) {
        let labels = encoder.summary_like_levels.get_or_init(|| {
            let levels = schema.features().flat_map(|column| &column.levels);
            levels.filter(|level| may_label_summary(level)).cloned().collect()
        });
        self.known_levels.extend_from_slice(labels);
        let padded = encoder.padded_levels.get_or_init(|| {
            let levels = schema.features().flat_map(|column| column.labels());
            Arc::new(levels.filter(|level| level.trim() != *level).cloned().collect())
        });
        self.padded_levels = Some(padded.clone()).filter(|levels| !levels.is_empty());
    }

    pub fn add_missing(&mut self, words: impl IntoIterator<Item = impl AsRef<str>>) {
        self.missing.extend(words.into_iter().map(|word| word.as_ref().trim().to_owned()));
    }
}

impl TryFrom<Value> for ReadOptions {
    type Error = Error;

    fn try_from(keys: Value) -> Result<Self> {
        let keys = match keys {
            Value::Object(keys) => keys,
            Value::Null => Map::new(),
            other => {
                return Err(Error::parameter(format!(
                    "{other} is not a set of keys and values. Give one, with keys such as decimal"
                )));
            }
        };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut options = Self::default();
        for (key, value) in &keys {
            match value {
                Value::Null if KEYS.contains(&key.as_str()) => {}
                Value::Array(words) if key == "missing" => {
                    options.add_missing(words.iter().map(text));
                }
                other => options.set(key, &text(other))?,
            }
        }
        Ok(options)
    }
}
