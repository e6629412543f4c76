//! Operations on the values of a row. Each is computed now if it can be, and is else written so that
//! it passes NULL on, and does not raise an error where IEEE 754 has an answer.

use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;
use crate::steps::Steps;

/// PostgreSQL raises an error if a result overflows, or underflows to zero. So beyond these
/// logarithms, zero and infinity are written out.
const LOG_RANGE: [f64; 2] = [-744.0, 709.78];
/// Adding and subtracting this turns into zero what a small factor could make underflow. It leaves
/// any number above 1e-184 as it is.
const TINY: f64 = 1e-200;

#[derive(Clone, Copy)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

impl Comparison {
    fn holds(self, a: f64, b: f64) -> f64 {
        f64::from(match self {
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Equal => a == b,
            Self::GreaterOrEqual => a >= b,
            Self::Greater => a > b,
        })
    }

    fn symbol(self) -> &'static str {
        ["<", "<=", "=", ">=", ">"][self as usize]
    }
}

impl Scalar {
    pub(crate) fn is_missing(&self) -> Self {
        self.through(Steps::of([], |value| value.is_nan().into()))
    }

    pub(crate) fn is(&self, number: f64) -> bool {
        matches!(self, Self::Number(own) if *own == number)
    }
}

impl Builder {
    /// Computes `function`, or else writes it with `sql`.
    pub fn apply<const N: usize>(
        &mut self,
        operands: [&Scalar; N],
        function: impl Fn([f64; N]) -> f64,
        sql: impl FnOnce([String; N]) -> String,
    ) -> Scalar {
        Scalar::fold(operands, function).unwrap_or_else(|| {
            let text = sql(operands.map(|operand| self.operand(operand)));
            self.scalar(text)
        })
    }

    pub fn add(&mut self, a: &Scalar, b: &Scalar) -> Scalar {
        match Scalar::fold([a, b], |[a, b]| a + b) {
            Some(sum) => sum,
            None if b.is(0.0) => a.clone(),
            None if matches!(a, Scalar::Number(_)) => self.add(b, a),
            None => {
                let (left, right) = (self.expr(a), self.operand(b));
                Scalar::Expr(self.expressions.sum(left, right))
            }
        }
    }

    pub fn sum(&mut self, terms: &[Scalar]) -> Scalar {
        /// Merging step functions by halves takes n log n steps, and not n squared.
        fn fold_by_halves(terms: &[Scalar]) -> Option<Scalar> {
            if let [] | [_] = terms {
                return terms.first().cloned();
            }
            let (left, right) = terms.split_at(terms.len() / 2);
            Scalar::fold([&fold_by_halves(left)?, &fold_by_halves(right)?], |[a, b]| a + b)
        }
        fold_by_halves(terms)
            .unwrap_or_else(|| terms.iter().fold(0.0.into(), |sum, term| self.add(&sum, term)))
    }

    pub fn subtract(&mut self, a: &Scalar, b: &Scalar) -> Scalar {
        if b.is(0.0) {
            return a.clone();
        }
        self.apply([a, b], |[a, b]| a - b, |[a, b]| format!("({a} - {b})"))
    }

    pub fn multiply(&mut self, a: &Scalar, b: &Scalar) -> Scalar {
        match (a, b) {
            _ if b.is(1.0) => a.clone(),
            _ if a.is(1.0) => b.clone(),
            (Scalar::Expr(x), Scalar::Expr(y)) if self.dialect == Dialect::Postgres => {
                self.within_range(format!("{x} * {y}"), [a, b], '+')
            }
            (_, Scalar::Expr(_)) if !matches!(a, Scalar::Expr(_)) => self.multiply(b, a),
            _ => {
                let may_shrink = !matches!(b, Scalar::Number(factor) if factor.abs() >= 1.0);
                let a = if may_shrink { &self.without_tiny(a) } else { a };
                self.apply([a, b], |[a, b]| a * b, |[a, b]| format!("({a} * {b})"))
            }
        }
    }

    fn without_tiny(&mut self, value: &Scalar) -> Scalar {
        match value {
            Scalar::Expr(x) if self.dialect == Dialect::Postgres => {
                self.scalar(format!("({x} + {TINY:e} - {TINY:e})"))
            }
            _ => value.clone(),
        }
    }

    /// A quotient by zero is NULL.
    pub fn divide(&mut self, a: &Scalar, b: &Scalar) -> Scalar {
        let quotient = |[a, b]: [f64; 2]| if b == 0.0 { f64::NAN } else { a / b };
        match (a, b) {
            _ if b.is(1.0) => a.clone(),
            (_, Scalar::Number(divisor)) if *divisor != 0.0 => {
                let a = self.without_tiny(a);
                self.apply([&a, b], quotient, |[a, b]| format!("({a} / {b})"))
            }
            (Scalar::Expr(x), Scalar::Expr(y)) if self.dialect == Dialect::Postgres => {
                self.within_range(format!("{x} / NULLIF({y}, 0)"), [a, b], '-')
            }
            _ => self.apply([a, b], quotient, |[a, b]| format!("({a} / NULLIF({b}, 0))")),
        }
    }

    /// A product or quotient for PostgreSQL, which tests its logarithm if an operand is extreme.
    fn within_range(&mut self, result: String, operands: [&Scalar; 2], sign: char) -> Scalar {
        let [a, b] = operands.map(|operand| self.operand(operand));
        let [low, high] = LOG_RANGE;
        let log = format!("ln(abs({a})) {sign} ln(abs({b}))");
        self.scalar(format!(
            "CASE WHEN {a} = 0 OR {b} = 0 OR (abs({a}) BETWEEN 1e-150 AND 1e150 AND abs({b}) BETWEEN \
             1e-150 AND 1e150) THEN {result} WHEN {log} < {low} THEN 0 WHEN {log} > {high} THEN \
             sign({a}) * sign({b}) * 'inf'::float8 ELSE {result} END"
        ))
    }

    pub fn floor(&mut self, x: &Scalar) -> Scalar {
        self.apply([x], |[x]| x.floor(), |[x]| format!("floor({x})"))
    }

    pub fn abs(&mut self, x: &Scalar) -> Scalar {
        self.apply([x], |[x]| x.abs(), |[x]| format!("abs({x})"))
    }

    pub fn truncate(&mut self, x: &Scalar) -> Scalar {
        self.apply([x], |[x]| x.trunc(), |[x]| format!("trunc({x})"))
    }

    pub fn exp(&mut self, x: &Scalar) -> Scalar {
        let [low, high] = LOG_RANGE;
        let (dialect, infinity) = (self.dialect, self.dialect.double(f64::INFINITY));
        self.apply([x], |[x]| x.exp(), |[x]| match dialect {
            Dialect::Postgres => format!(
                "CASE WHEN {x} < {low} THEN 0 WHEN {x} > {high} THEN {infinity} ELSE exp({x}) END"
            ),
            _ => format!("exp({x})"),
        })
    }

    pub fn log(&mut self, x: &Scalar) -> Scalar {
        let lowest = self.dialect.double(f64::NEG_INFINITY);
        self.apply(
            [x],
            |[x]| x.ln(),
            |[x]| format!("CASE WHEN {x} > 0 THEN ln({x}) WHEN {x} = 0 THEN {lowest} END"),
        )
    }

    /// The larger of the two, or with [`Comparison::Less`] the smaller. `greatest` would ignore NULL.
    pub fn extreme(&mut self, a: &Scalar, b: &Scalar, comparison: Comparison) -> Scalar {
        let symbol = comparison.symbol();
        self.apply(
            [a, b],
            |[a, b]| if comparison.holds(b, a) == 1.0 || b.is_nan() { b } else { a },
            |[a, b]| format!("CASE WHEN {b} {symbol} {a} OR {b} IS NULL THEN {b} ELSE {a} END"),
        )
    }

    pub fn clip(&mut self, x: &Scalar, low: &Scalar, high: &Scalar) -> Scalar {
        self.apply(
            [x, low, high],
            |[x, low, high]| if x.is_nan() { x } else { x.max(low).min(high) },
            |[x, low, high]| {
                format!(
                    "CASE WHEN {x} < {low} THEN {low} WHEN {x} > {high} THEN {high} ELSE {x} END"
                )
            },
        )
    }

    /// A comparison with NULL is 0, as one with NaN is false.
    pub fn comparison(&mut self, a: &Scalar, comparison: Comparison, b: &Scalar) -> Scalar {
        let around = |number: f64| [number.next_down(), number];
        match (a, b) {
            (_, &Scalar::Number(b)) => a.through(Steps::of(around(b), |a| comparison.holds(a, b))),
            (&Scalar::Number(a), _) => b.through(Steps::of(around(a), |b| comparison.holds(a, b))),
            _ => {
                let [no, yes] = [0.0, 1.0].map(|value| self.dialect.double(value));
                self.apply(
                    [a, b],
                    |[a, b]| comparison.holds(a, b),
                    |[a, b]| {
                        format!(
                            "CASE WHEN {a} {} {b} THEN {yes} ELSE {no} END",
                            comparison.symbol()
                        )
                    },
                )
            }
        }
    }

    /// `yes` where `condition` is 1, and else `no`.
    pub fn choose(&mut self, condition: &Scalar, yes: &Scalar, no: &Scalar) -> Scalar {
        let chosen = |[condition, yes, no]: [f64; 3]| if condition == 1.0 { yes } else { no };
        if let Some(folded) = Scalar::fold([condition, yes, no], chosen) {
            return folded;
        }
        let test = match condition {
            Scalar::Number(1.0) => return yes.clone(),
            Scalar::Number(_) => return no.clone(),
            Scalar::Steps(argument, steps) => match (&steps.edges[..], steps.missing == 1.0) {
                ([], true) if matches!(no, Scalar::Expr(no) if *no == argument.expr) => {
                    let instead = self.operand(yes);
                    return self.scalar(format!("coalesce({}, {instead})", argument.expr));
                }
                ([], true) => format!("{} IS NULL", argument.expr),
                (&[edge], false) => {
                    let (operator, bound) = self.bound(*argument, edge, steps.values[1] == 1.0);
                    format!("{} {operator} {bound}", argument.expr)
                }
                _ => format!("{} = 1", self.expr(condition)),
            },
            Scalar::Expr(expr) => format!("{expr} = 1"),
        };
        let [yes, no] = [yes, no].map(|value| self.operand(value));
        self.scalar(format!("CASE WHEN {test} THEN {yes} ELSE {no} END"))
    }
}
