//! Reads the cells of the table as `predict` does, whatever type the database gives their column.
//! The model's own encoder is asked what each spelling means, so the two cannot drift apart.

mod levels;
mod numbers;
mod times;

use tabmill_base::Result;
use tabmill_base::text::quoted;
use tabmill_table::{ColumnSchema, Encoder, Value};

use crate::dialect::Dialect;
use crate::names::identifier;
use crate::statement::SOURCE;

pub use self::numbers::offset;
pub use self::times::Time;

/// The words, in lower case, that may stand for a missing value, or for yes or no.
#[rustfmt::skip]
const WORDS: [&str; 22] = [
    "", "na", "n/a", "nan", "-nan", "null", "none", "missing", "?", "-", "--", ".", "#N/A", "NaT",
    "true", "false", "yes", "no", "t", "f", "y", "n",
];

/// A column of the table.
pub struct Cell<'c> {
    dialect: Dialect,
    name: &'c str,
    /// Its qualified name.
    pub sql: String,
}

impl<'c> Cell<'c> {
    pub fn new(dialect: Dialect, name: &'c str) -> Result<Self> {
        Ok(Self { dialect, name, sql: format!("{SOURCE}.{}", identifier(dialect, name)?) })
    }

    /// The cell as text that is compared byte by byte, whatever the collation of its column.
    fn text(&self) -> String {
        let collation = if self.dialect == Dialect::Sqlite { "BINARY" } else { "\"C\"" };
        format!("CAST({} AS TEXT) COLLATE {collation}", self.sql)
    }

    /// Stops the query, since the `text` of this cell is not what was `expected`.
    fn error(&self, expected: &str, text: impl std::fmt::Display) -> String {
        self.dialect
            .error(&format!("column {} needs {expected}, but has: ", quoted(self.name)), text)
    }
}

/// A feature, with its column and its encoding.
pub struct Feature<'f> {
    pub cell: Cell<'f>,
    pub column: &'f ColumnSchema,
    pub encoder: &'f Encoder,
    pub index: usize,
}

impl Feature<'_> {
    /// The number that `predict` makes of `value`. `None` if it is unseen or an error.
    fn encode(&self, value: Value<'_>) -> Option<f64> {
        self.encoder.encode(self.index, value).ok().flatten()
    }

    /// The list for `IN` of the words whose number `is_wanted`, if there are any.
    fn words(&self, is_wanted: impl Fn(f64) -> bool) -> Option<String> {
        let dialect = self.cell.dialect;
        let words = WORDS.into_iter().chain(self.column.missing_words.iter().map(String::as_str));
        let wanted = words.filter(|word| {
            dialect.holds(word) && self.encode(Value::Text(word)).is_some_and(&is_wanted)
        });
        let list =
            Vec::from_iter(wanted.map(|word| dialect.string(&word.trim().to_ascii_lowercase())));
        (!list.is_empty()).then(|| format!("({})", list.join(", ")))
    }
}
