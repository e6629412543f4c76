//! The whole model as a table, in the user's own names and values.

use tabmill_base::math::exp;
use tabmill_learn::parameters::{Setting, Settings, json};
use tabmill_learn::{Form, Target};
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Role, Schema};

use super::{Axis, Sheet, Term};

const INTERCEPT: &str = "(intercept)";

/// What a bin holds.
#[derive(Clone, Default)]
struct Bin<'a> {
    levels: Vec<&'a String>,
    /// What its numbers are above, and at most.
    stretch: Option<[Option<f64>; 2]>,
    has_gaps: bool,
}

fn bins<'a>(axis: &Axis, column: &'a ColumnSchema) -> Vec<Bin<'a>> {
    let mut all = vec![Bin::default(); axis.count];
    all[axis.bins[0] as usize].has_gaps = true;
    if axis.edges.as_ref().is_some_and(|edges| !edges.is_empty()) && !column.order.is_empty() {
        for (rank, level) in column.order.iter().enumerate() {
            all[axis.bin(rank as f64)].levels.push(level);
        }
        return all;
    }
    for (piece, &bin) in axis.bins[1..].iter().enumerate() {
        let own = &mut all[bin as usize];
        match &axis.edges {
            None => own.levels.push(&column.levels[piece]),
            Some(edges) => {
                own.stretch =
                    Some([piece.wrapping_sub(1), piece].map(|own| edges.get(own).copied()))
            }
        }
    }
    all
}

impl Bin<'_> {
    fn condition(&self, column: &ColumnSchema) -> String {
        let edge = |own: f64| match iso_time(own).filter(|_| column.role == Role::Datetime) {
            Some(time) => json!(time).to_string(),
            None => format!("{own:?}").trim_end_matches(".0").to_owned(),
        };
        let values = match self.stretch.map(|own| own.map(|own| own.map(edge))) {
            Some([None, None]) => Some("present".to_owned()),
            Some([Some(low), None]) => Some(format!("> {low}")),
            Some([None, Some(high)]) => Some(format!("<= {high}")),
            Some([Some(low), Some(high)]) => Some(format!("> {low} and <= {high}")),
            None if self.levels.is_empty() => None,
            None => Some(format!(
                "in [{}]",
                Vec::from_iter(self.levels.iter().map(|own| json!(own).to_string())).join(", ")
            )),
        };
        Vec::from_iter(values.into_iter().chain(self.has_gaps.then(|| "missing".to_owned())))
            .join(" or ")
    }

    fn level(&self) -> String {
        Line::joined(self.levels.iter(), ", ").unwrap_or_else(|| "(missing)".to_owned())
    }

    fn end(&self, side: usize) -> Setting {
        json!(self.stretch.and_then(|own| own[side]))
    }
}

/// One cell of one term, for one output.
struct Line<'a> {
    term: &'a Term,
    /// The columns of its numbers, and of its axes with the cell's bin in each.
    numbers: &'a [&'a ColumnSchema],
    places: &'a [(&'a ColumnSchema, &'a Bin<'a>)],
    value: f64,
    error: f64,
}

type Cells = Vec<(&'static str, Setting)>;

impl Line<'_> {
    fn joined(parts: impl Iterator<Item = impl ToString>, sign: &str) -> Option<String> {
        Some(Vec::from_iter(parts.map(|own| own.to_string())))
            .filter(|own| !own.is_empty())
            .map(|own| own.join(sign))
    }

    fn as_coefficient(&self, has_ratios: bool) -> Cells {
        let numbers = self.numbers.iter().zip(&self.term.numbers).map(|(column, own)| {
            match own.origin.and_then(iso_time) {
                Some(time) => format!(
                    "{} (days since {})",
                    column.name,
                    time.split('T').next().unwrap_or_default()
                ),
                None => column.name.clone(),
            }
        });
        let names = numbers.chain(self.places.iter().map(|own| own.0.name.clone()));
        let fill = if let ([own], []) = (&self.term.numbers[..], self.places) {
            Some(own.of(own.fill))
        } else {
            None
        };
        vec![
            ("term", json!(Self::joined(names, " × ").unwrap_or(INTERCEPT.into()))),
            ("level", json!(Self::joined(self.places.iter().map(|own| own.1.level()), " × "))),
            ("coefficient", json!(self.value)),
            ("error", json!(self.error)),
            ("relativity", json!(has_ratios.then(|| exp(self.value)))),
            ("if_missing", json!(fill)),
        ]
    }

    fn as_rule(&self) -> Cells {
        let clause = |(column, bin): &(&ColumnSchema, &Bin<'_>)| match bin.condition(column) {
            own if self.places.len() > 1 && own.ends_with(" or missing") => {
                format!("({} {own})", column.name)
            }
            own => format!("{} {own}", column.name),
        };
        let number = self.term.numbers.first();
        let rule = Self::joined(self.places.iter().map(clause), " AND ");
        vec![
            (
                "term",
                json!(
                    rule.or(self.numbers.first().map(|own| own.name.clone()))
                        .unwrap_or(INTERCEPT.into())
                ),
            ),
            ("coefficient", json!(self.value)),
            ("low", json!(number.map(|own| own.ends[0]))),
            ("high", json!(number.map(|own| own.ends[1]))),
            ("if_missing", json!(number.map(|own| own.fill))),
        ]
    }

    fn as_bin(&self) -> Cells {
        let first = self.places.first();
        vec![
            ("term", json!(first.map_or(INTERCEPT, |own| &own.0.name))),
            ("level", json!(first.map(|own| own.1.condition(own.0)))),
            ("above", json!(first.map(|own| own.1.end(0)))),
            ("up_to", json!(first.map(|own| own.1.end(1)))),
        ]
    }

    fn cells(&self, sheet: &Sheet, target: &Target) -> Cells {
        let second = self.places.get(1);
        match (sheet.form, sheet.points) {
            (Form::Coefficients, _) => self.as_coefficient(target.scale() != "value"),
            (Form::Rules, _) => self.as_rule(),
            (_, Some(scale)) => {
                // The scale is that of the raw score, whichever class is positive.
                let raw = target.oriented(self.value);
                let points =
                    scale.of(raw + if self.places.is_empty() { 0.0 } else { scale.origin() });
                [
                    self.as_bin(),
                    vec![("points", json!(points as i64)), ("score", json!(self.value))],
                ]
                .concat()
            }
            _ => {
                let pair = [
                    ("with", json!(second.map(|own| &own.0.name))),
                    ("with_level", json!(second.map(|own| own.1.condition(own.0)))),
                ];
                [
                    self.as_bin(),
                    pair.into(),
                    vec![("score", json!(self.value)), ("error", json!(self.error))],
                ]
                .concat()
            }
        }
    }
}

pub fn of_sheet(sheet: &Sheet, schema: &Schema, target: &Target) -> Vec<Settings> {
    let columns: Vec<_> = schema.features().collect();
    let outputs = target.output_names();
    let mut lines = Vec::new();
    for term in &sheet.terms {
        let numbers: Vec<_> = term.numbers.iter().map(|own| columns[own.feature]).collect();
        let axes: Vec<_> = term
            .axes
            .iter()
            .map(|own| (columns[own.feature], bins(own, columns[own.feature])))
            .collect();
        for (cell, &rows) in term.rows.iter().enumerate() {
            let places: Vec<_> =
                axes.iter().zip(term.bins(cell)).map(|(own, bin)| (own.0, &own.1[bin])).collect();
            for (output, name) in outputs.iter().enumerate() {
                let [value, error] =
                    [&term.values, &term.errors].map(|own| own[cell * outputs.len() + output]);
                // What is left out adds nothing.
                let is_shown = match sheet.form {
                    _ if value != 0.0 || places.is_empty() => true,
                    Form::Coefficients => {
                        rows > 0 && places.iter().all(|own| own.1.stretch.is_none())
                    }
                    Form::Rules => false,
                    Form::Points | Form::Curves => places.len() == 1,
                };
                if is_shown {
                    let value = target.oriented(value);
                    let own = Line { term, numbers: &numbers, places: &places, value, error }
                        .cells(sheet, target);
                    let cells = (outputs.len() > 1)
                        .then(|| ("output", json!(name)))
                        .into_iter()
                        .chain(own)
                        .chain([("rows", json!(rows))]);
                    lines.push(cells.map(|(key, cell)| (key.to_owned(), cell)).collect());
                }
            }
        }
    }
    lines
}
