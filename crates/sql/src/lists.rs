//! The tables of a query for DuckDB, in two lists that every row shares.
//!
//! DuckDB plans slowly and keeps a vector for each operator, so a large model cannot be written as
//! nested `CASE`s. It also copies a list literal wherever it is used, unlike a list in a column.

use crate::dialect::digits;
use crate::expressions::{Expr, Expressions};

pub struct List {
    /// The column that holds it.
    pub column: Expr,
    elements: String,
    length: usize,
}

impl List {
    /// The index, from 1, that the next element will get.
    pub fn next_index(&self) -> i64 {
        self.length as i64 + 1
    }

    /// Appends `values`, and returns the index of the first.
    pub fn extend(&mut self, values: impl IntoIterator<Item = f64>) -> i64 {
        let first = self.next_index();
        for value in values {
            self.elements.push_str(&digits(value));
            self.elements.push(',');
            self.length += 1;
        }
        first
    }
}

pub struct Lists {
    pub integers: List,
    pub doubles: List,
}

impl Lists {
    pub fn new(expressions: &mut Expressions) -> Self {
        let mut list = |placeholder: &str| List {
            column: expressions.source(placeholder.to_owned()),
            elements: String::new(),
            length: 0,
        };
        Self { integers: list("integers"), doubles: list("doubles") }
    }

    /// Defines the two columns. The subquery keeps the optimiser from making a literal of the list.
    pub fn finish(self, expressions: &mut Expressions) {
        for (list, kind) in [(self.integers, "BIGINT"), (self.doubles, "DOUBLE")] {
            let elements = list.elements.trim_end_matches(',');
            expressions.list[list.column.0].text = format!(
                "(SELECT CAST(elements AS {kind}[]) FROM (VALUES ('[{elements}]')) AS list(elements))"
            )
            .into();
        }
    }
}
