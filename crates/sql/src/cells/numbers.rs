//! Reads numbers, booleans and the words for a missing value as doubles.

use std::fmt::Write;

use tabmill_table::Value;

use super::{Cell, Feature};
use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;
use crate::steps::is_same;

/// Reads a cell. `words` has the branches of a `CASE` for text that is no number.
fn number(builder: &mut Builder, cell: &Cell<'_>, words: &str, is_boolean: bool) -> Scalar {
    let (x, double) = (&cell.sql, cell.dialect.to_double(&cell.sql));
    let error = cell.error("a plain number", cell.text());
    let text = match cell.dialect {
        Dialect::DuckDb => format!(
            "NULLIF(coalesce(TRY_CAST({x} AS DOUBLE), CASE WHEN {x} IS NULL THEN NULL{words} ELSE {error} END), 'nan')"
        ),
        // It has no cast from a boolean to a double.
        Dialect::Postgres if is_boolean => {
            format!("CASE{words} ELSE {} END", cell.dialect.to_double(cell.text()))
        }
        Dialect::Postgres => format!("CASE{words} ELSE {double} END"),
        // It casts any text to a number, but only a number's text compares equal to the result.
        Dialect::Sqlite => format!(
            "CASE WHEN typeof({x}) NOT IN ('text', 'blob') OR {double} = {x} THEN {double}{words} ELSE {error} END"
        ),
    };
    Scalar::Expr(builder.expressions.source(text))
}

impl Feature<'_> {
    pub fn number(&self, builder: &mut Builder) -> Scalar {
        let (dialect, text) = (self.cell.dialect, self.cell.text());
        let mut words = String::new();
        for value in [f64::NAN, 0.0, 1.0] {
            if let Some(list) = self.words(|number| is_same(number, value)) {
                let _ = write!(
                    words,
                    " WHEN lower(trim({text})) IN {list} THEN {}",
                    dialect.double(value)
                );
            }
        }
        // Among yes and no, any other word is an unseen level.
        let is_boolean = matches!(self.encoder.encode(self.index, Value::Text("other")), Ok(None));
        if is_boolean {
            let _ = match dialect {
                Dialect::DuckDb => {
                    write!(words, " WHEN NOT regexp_matches({text}, '[0-9]') THEN NULL")
                }
                Dialect::Postgres => write!(words, " WHEN {text} !~ '[0-9]' THEN NULL"),
                Dialect::Sqlite => write!(words, " WHEN {text} NOT GLOB '*[0-9]*' THEN NULL"),
            };
        }
        number(builder, &self.cell, &words, is_boolean)
    }
}

/// Reads a baseline or an exposure, which must be finite.
pub fn offset(builder: &mut Builder, cell: &Cell<'_>, is_exposure: bool) -> Scalar {
    let dialect = cell.dialect;
    let value = number(builder, cell, &format!(" WHEN {} = '' THEN NULL", cell.text()), false);
    let value = builder.expr(&value);
    let (lowest, expected) = match is_exposure {
        true => (0.0, "a finite exposure that is 0 or more"),
        false => (f64::MIN, "a finite baseline"),
    };
    let error = cell.error(expected, format!("coalesce(CAST({value} AS TEXT), 'NULL')"));
    let [lowest, highest] = [lowest, f64::MAX].map(|end| dialect.double(end));
    builder.scalar(format!(
        "CASE WHEN {value} BETWEEN {lowest} AND {highest} THEN {value} ELSE {error} END"
    ))
}
