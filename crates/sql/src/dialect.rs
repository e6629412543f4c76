//! The databases, and how each writes literals.

use std::fmt;
use std::str::FromStr;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

/// The database that a query is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// DuckDB.
    DuckDb,
    /// PostgreSQL.
    Postgres,
    /// SQLite, with its math functions.
    Sqlite,
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase() {
            "duckdb" => Ok(Self::DuckDb),
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "sqlite" | "sqlite3" => Ok(Self::Sqlite),
            _ => Err(Error::parameter(format!(
                "there is no dialect {}. Give duckdb, postgres or sqlite",
                quoted(name)
            ))),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::DuckDb => "DuckDB",
            Self::Postgres => "PostgreSQL",
            Self::Sqlite => "SQLite",
        })
    }
}

/// The shortest digits that a correct parser reads back as `value`, or NULL for NaN.
pub(crate) fn digits(value: f64) -> String {
    let text = if value.is_nan() { "NULL".to_owned() } else { format!("{value:?}") };
    text.strip_suffix(".0").map_or_else(|| text.clone(), str::to_owned)
}

impl Dialect {
    /// The most columns that a `SELECT` may have.
    pub(crate) fn max_columns(self) -> usize {
        match self {
            Self::DuckDb => usize::MAX,
            Self::Postgres => 1664,
            Self::Sqlite => 2000,
        }
    }

    pub(crate) fn to_double(self, value: impl fmt::Display) -> String {
        match self {
            Self::DuckDb => format!("CAST({value} AS DOUBLE)"),
            Self::Postgres => format!("CAST({value} AS float8)"),
            Self::Sqlite => format!("CAST({value} AS REAL)"),
        }
    }

    /// A literal that is exactly this double, or NULL for NaN. Without an exponent or a cast, DuckDB
    /// and PostgreSQL would read a decimal.
    pub(crate) fn double(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => self.to_double("NULL"),
            Self::Postgres => format!("'{}'::float8", digits(value)),
            Self::DuckDb if value.is_infinite() => format!("'{value}'::DOUBLE"),
            Self::DuckDb => format!("{value:e}"),
            Self::Sqlite if value.is_infinite() => format!("{}e999", value.signum()),
            // SQLite's parser may round twice. The shortest digits can lie almost halfway to the
            // next double, while 18 of them are too close to this one to be misread.
            Self::Sqlite if value.abs() < 1e9 && (value * 64.0).fract() == 0.0 => {
                format!("{value:?}")
            }
            Self::Sqlite => format!("{value:.17e}"),
        }
    }

    /// A `literal` that is one of many that `column` is compared with. SQLite searches all earlier
    /// constants for each one, which takes minutes for a large model. This form is no constant to it.
    pub(crate) fn one_of_many(self, literal: String, column: impl fmt::Display) -> String {
        if self == Self::Sqlite { format!("ifnull({literal}, {column})") } else { literal }
    }

    /// Whether the database's text can be `text`.
    pub(crate) fn holds(self, text: &str) -> bool {
        self != Self::Postgres || !text.contains('\0')
    }

    /// A string literal. It has no raw control characters, which a reader of the file may change,
    /// and does not depend on PostgreSQL's `standard_conforming_strings`.
    pub(crate) fn string(self, text: &str) -> String {
        let is_special = |c: char| c.is_control() || (c == '\\' && self == Self::Postgres);
        let plain = text.replace('\'', "''");
        if !text.contains(is_special) {
            return format!("'{plain}'");
        }
        if self == Self::Postgres {
            let escape =
                |c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
            return format!("E'{}'", String::from_iter(plain.chars().map(escape)));
        }
        let function = if self == Self::DuckDb { "chr" } else { "char" };
        let mut parts = Vec::new();
        for part in plain.split_inclusive(is_special) {
            let ordinary = part.strip_suffix(is_special).unwrap_or(part);
            parts.extend((!ordinary.is_empty()).then(|| format!("'{ordinary}'")));
            parts.extend(
                part[ordinary.len()..].chars().map(|c| format!("{function}({})", u32::from(c))),
            );
        }
        format!("({})", parts.join(" || "))
    }

    /// An expression of doubles that stops the query with a `message`, which ends in the text of a
    /// `cell`. PostgreSQL and SQLite cannot raise an error in a `SELECT`, but quote bad input in theirs.
    pub(crate) fn error(self, message: &str, cell: impl fmt::Display) -> String {
        let message = format!("{} || {cell}", self.string(message));
        match self {
            Self::DuckDb => self.to_double(format!("error({message})")),
            Self::Postgres => self.to_double(message),
            Self::Sqlite => format!("json_extract('0', {message})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_have_no_raw_control_characters() {
        let text = "it's\\\r";
        assert_eq!(Dialect::Postgres.string(text), r"E'it''s\u005c\u000d'");
        assert_eq!(Dialect::Sqlite.string(text), r"('it''s\' || char(13))");
        assert_eq!(Dialect::DuckDb.string("a\\b"), r"'a\b'");
    }
}
