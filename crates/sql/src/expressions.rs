//! The expressions of a query, as pieces of SQL that refer to each other. Equal ones are kept once.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

/// Encloses a reference in the text of an expression. SQL never has this character.
const MARK: char = '\0';

/// A handle to an expression. Formatting it into the text of another makes a reference, which later
/// becomes the expression itself or the name of a column that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Expr(pub(crate) usize);

impl fmt::Display for Expr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{MARK}{}{MARK}", self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Wherever it is used, unless it is used twice or nested too deeply.
    Anywhere,
    /// In a column of its own.
    Column,
    /// In a column of the innermost `SELECT`, which reads the table.
    Source,
}

pub struct Expression {
    pub text: Rc<str>,
    pub placement: Placement,
    /// Whether it is a sum, whose text lacks its parentheses.
    pub is_sum: bool,
    /// The sum that it adds one more term to.
    pub continues: Option<Expr>,
}

pub enum Piece<'t> {
    Sql(&'t str),
    Reference(Expr),
}

impl Expression {
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.text.split(MARK).enumerate().map(|(index, piece)| match index % 2 {
            0 => Piece::Sql(piece),
            _ => Piece::Reference(Expr(piece.parse().expect("a mark encloses an index"))),
        })
    }
}

/// An expression refers only to earlier ones.
#[derive(Default)]
pub struct Expressions {
    pub list: Vec<Expression>,
    by_text: HashMap<Rc<str>, Expr>,
}

impl Expressions {
    /// Adds `text`, which must bring any parentheses that it needs as an operand.
    pub fn add(&mut self, text: String) -> Expr {
        *self.by_text.entry(text.into()).or_insert_with_key(|text| {
            self.list.push(Expression {
                text: text.clone(),
                placement: Placement::Anywhere,
                is_sum: false,
                continues: None,
            });
            Expr(self.list.len() - 1)
        })
    }

    /// Adds `text` that only the innermost `SELECT` can evaluate.
    pub fn source(&mut self, text: String) -> Expr {
        let expr = self.add(text);
        self.list[expr.0].placement = Placement::Source;
        expr
    }

    /// Gives `expr` a column, so that it is computed once even if it is used in a loop.
    pub fn column(&mut self, expr: Expr) -> Expr {
        let placement = &mut self.list[expr.0].placement;
        if *placement == Placement::Anywhere {
            *placement = Placement::Column;
        }
        expr
    }

    /// Adds `left + right`. A long sum gets one pair of parentheses, since each pair takes room on
    /// SQLite's small parser stack.
    pub fn sum(&mut self, left: Expr, right: impl fmt::Display) -> Expr {
        let sum = self.add(format!("{left} + {right}"));
        self.list[sum.0].is_sum = true;
        self.list[sum.0].continues = self.list[left.0].is_sum.then_some(left);
        sum
    }
}
