//! Writes a step function: as `CASE`, or as an index into an array where the database has arrays.

use std::fmt::Write;

use crate::builder::{Argument, Builder};
use crate::dialect::{Dialect, digits};
use crate::expressions::Expr;
use crate::steps::Steps;

/// The most branches of one `CASE`. More pieces are searched by nested ones.
const BRANCHES: usize = 6;

/// Completes an open `CASE`.
fn write_branches(
    edges: &[f64],
    values: &[f64],
    is_up_to: &dyn Fn(f64) -> String,
    literal: &dyn Fn(f64) -> String,
    out: &mut String,
) {
    let size = values.len().div_ceil(BRANCHES);
    for (index, values) in values.chunks(size).enumerate() {
        let edges = &edges[index * size..];
        let _ = match edges.get(values.len() - 1) {
            Some(&edge) => write!(out, " WHEN {} THEN ", is_up_to(edge)),
            None => write!(out, " ELSE "),
        };
        if let [value] = values {
            out.push_str(&literal(*value));
        } else {
            out.push_str("CASE");
            write_branches(&edges[..values.len() - 1], values, is_up_to, literal, out);
        }
    }
    out.push_str(" END");
}

fn postgres_array(values: impl IntoIterator<Item = f64>, kind: &str) -> String {
    format!("'{{{}}}'::{kind}[]", Vec::from_iter(values.into_iter().map(digits)).join(","))
}

impl Builder {
    /// Applies `steps` to `argument`. The result is a double, unless `as_integer`.
    pub fn look_up(&mut self, argument: Argument, steps: &Steps, as_integer: bool) -> Expr {
        let dialect = self.dialect;
        let literal = |value| if as_integer { digits(value) } else { dialect.double(value) };
        let x = argument.expr;
        let present = match dialect {
            Dialect::Postgres if steps.values.len() > BRANCHES => {
                postgres_look_up(argument, steps, as_integer)
            }
            Dialect::DuckDb if steps.values.len() > BRANCHES => {
                self.duckdb_look_up(argument, steps, as_integer)
            }
            _ => {
                let is_up_to = |edge| {
                    let (operator, mut bound) = self.bound(argument, edge, false);
                    if steps.values.len() > BRANCHES {
                        bound = dialect.one_of_many(bound, x);
                    }
                    format!("{x} {operator} {bound}")
                };
                let mut text = format!("CASE WHEN {x} IS NULL THEN {}", literal(steps.missing));
                write_branches(&steps.edges, &steps.values, &is_up_to, &literal, &mut text);
                return self.expressions.add(text);
            }
        };
        let missing = literal(steps.missing);
        self.expressions.add(format!("CASE WHEN {x} IS NULL THEN {missing} ELSE {present} END"))
    }

    /// The operator and the literal that test whether `argument` is above `edge`, or else up to it.
    /// Of the two ways to say so, it is the one with the shorter number.
    pub fn bound(&self, argument: Argument, edge: f64, is_above: bool) -> (&'static str, String) {
        let is_next_shorter = edge.is_finite() && digits(edge.next_up()).len() < digits(edge).len();
        let (operators, bound) =
            if is_next_shorter { (["<", ">="], edge.next_up()) } else { (["<=", ">"], edge) };
        let bound =
            if argument.levels.is_some() { digits(bound) } else { self.dialect.double(bound) };
        (operators[usize::from(is_above)], bound)
    }

    fn duckdb_look_up(&mut self, argument: Argument, steps: &Steps, as_integer: bool) -> String {
        let x = self.expressions.column(argument.expr);
        let (piece, values) = match argument.levels {
            Some(levels) => (x.to_string(), by_level(steps, levels)),
            None => {
                // A binary search, whose strides are the powers of two.
                let count = steps.edges.len();
                let strides = Vec::from_iter((0..=count.ilog2()).rev().map(|bit| 1_usize << bit));
                let before = self.lists.doubles.extend(steps.edges.iter().copied()) - 1;
                let edges = self.lists.doubles.column;
                let search = format!(
                    "list_reduce({strides:?}, lambda piece, stride: CASE WHEN piece + stride <= {count} \
                     AND {edges}[{before} + piece + stride] < {x} THEN piece + stride ELSE piece END, 0)"
                );
                (search, steps.values.clone())
            }
        };
        let list = if as_integer { &mut self.lists.integers } else { &mut self.lists.doubles };
        let first = list.extend(values);
        format!("{}[{first} + {piece}]", list.column)
    }
}

fn by_level(steps: &Steps, levels: usize) -> Vec<f64> {
    (0..levels).map(|level| steps.at(level as f64)).collect()
}

fn postgres_look_up(argument: Argument, steps: &Steps, as_integer: bool) -> String {
    let x = argument.expr;
    let (piece, values) = match argument.levels {
        Some(levels) => (x.to_string(), by_level(steps, levels)),
        // This takes the lower end of each piece.
        None => {
            let starts = postgres_array(steps.edges.iter().map(|edge| edge.next_up()), "float8");
            (format!("width_bucket({x}, {starts})"), steps.values.clone())
        }
    };
    format!("({})[{piece} + 1]", postgres_array(values, if as_integer { "int" } else { "float8" }))
}
