//! The values of one row, and the builder that turns them into expressions.

use std::rc::Rc;

use crate::dialect::Dialect;
use crate::expressions::{Expr, Expressions};
use crate::lists::Lists;
use crate::steps::Steps;

/// One value for each row. It is NULL where the graph has NaN, and true and false are 1 and 0.
#[derive(Clone)]
pub enum Scalar {
    /// The same number in every row.
    Number(f64),
    /// A step function that is not yet written, so that further operators can be folded into it.
    Steps(Argument, Rc<Steps>),
    /// An expression: a double, or else a class's label.
    Expr(Expr),
}

/// What a step function is applied to.
#[derive(Clone, Copy, PartialEq)]
pub struct Argument {
    pub expr: Expr,
    /// The number of levels, if `expr` is not a double but an integer: the position of a level.
    pub levels: Option<usize>,
}

impl From<f64> for Scalar {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl Scalar {
    pub(crate) fn steps(argument: Argument, steps: Steps) -> Self {
        steps.constant().map_or_else(|| Self::Steps(argument, steps.into()), Self::Number)
    }

    /// Applies a step function.
    pub(crate) fn through(&self, steps: Steps) -> Self {
        match self {
            Self::Expr(expr) => Self::steps(Argument { expr: *expr, levels: None }, steps),
            _ => Self::fold([self], |[value]| steps.at(value)).expect("one operand always folds"),
        }
    }

    /// Computes `function` now, if its operands are numbers or step functions of one argument.
    pub(crate) fn fold<const N: usize>(
        operands: [&Self; N],
        function: impl Fn([f64; N]) -> f64,
    ) -> Option<Self> {
        let mut shared = None;
        let mut edges = Vec::new();
        for operand in operands {
            match operand {
                Self::Number(_) => {}
                Self::Steps(argument, steps) if shared.is_none_or(|shared| shared == *argument) => {
                    shared = Some(*argument);
                    edges.extend(&steps.edges);
                }
                _ => return None,
            }
        }
        let at = |argument| {
            function(operands.map(|operand| match operand {
                Self::Number(number) => *number,
                Self::Steps(_, steps) => steps.at(argument),
                Self::Expr(_) => f64::NAN,
            }))
        };
        Some(match shared {
            Some(argument) => Self::steps(argument, Steps::of(edges, at)),
            None => Self::Number(at(0.0)),
        })
    }
}

/// Collects the expressions of one query. Other modules add its operations.
pub struct Builder {
    pub dialect: Dialect,
    pub expressions: Expressions,
    pub lists: Lists,
}

impl Builder {
    pub fn new(dialect: Dialect) -> Self {
        let mut expressions = Expressions::default();
        Self { dialect, lists: Lists::new(&mut expressions), expressions }
    }

    pub fn scalar(&mut self, text: String) -> Scalar {
        Scalar::Expr(self.expressions.add(text))
    }

    pub fn expr(&mut self, value: &Scalar) -> Expr {
        match value {
            Scalar::Number(number) => self.expressions.add(self.dialect.double(*number)),
            Scalar::Steps(argument, steps) => self.look_up(*argument, steps, false),
            Scalar::Expr(expr) => *expr,
        }
    }

    /// `value` as an operand in the text of another expression.
    pub fn operand(&mut self, value: &Scalar) -> String {
        match value {
            Scalar::Number(number) => self.dialect.double(*number),
            _ => self.expr(value).to_string(),
        }
    }
}
