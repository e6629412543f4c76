//! The whole model as a table of terms, in the user's column names and values.

use tabmill_base::math::exp;
use tabmill_learn::parameters::{Setting, Settings, json};
use tabmill_learn::{Target, TermKind};
use tabmill_table::parse::iso_time;
use tabmill_table::{ColumnSchema, Role, Schema};

use super::inference::WaldTest;
use super::{Axis, Term, TermModel};

const INTERCEPT: &str = "(intercept)";

/// The values that fall in one bin.
#[derive(Clone, Default)]
struct Bin<'a> {
    levels: Vec<&'a String>,
    /// The exclusive lower and inclusive upper bound of its numbers, where those exist.
    interval: Option<[Option<f64>; 2]>,
    has_missing: bool,
}

fn bin_contents<'a>(axis: &Axis, column: &'a ColumnSchema) -> Vec<Bin<'a>> {
    let mut bins = vec![Bin::default(); axis.bin_count];
    bins[axis.bins[0] as usize].has_missing = true;
    if axis.edges.as_ref().is_some_and(|edges| !edges.is_empty()) && !column.order.is_empty() {
        for (rank, level) in column.order.iter().enumerate() {
            bins[axis.bin(rank as f64)].levels.push(level);
        }
        return bins;
    }
    for (piece, &bin) in axis.bins[1..].iter().enumerate() {
        let contents = &mut bins[bin as usize];
        match &axis.edges {
            None => contents.levels.push(&column.levels[piece]),
            Some(edges) => {
                contents.interval =
                    Some([piece.wrapping_sub(1), piece].map(|index| edges.get(index).copied()))
            }
        }
    }
    bins
}

impl Bin<'_> {
    fn condition(&self, column: &ColumnSchema) -> String {
        let edge = |value: f64| match iso_time(value).filter(|_| column.role == Role::Datetime) {
            Some(time) => json!(time).to_string(),
            None => format!("{value:?}").trim_end_matches(".0").to_owned(),
        };
        let answer = self.interval.and_then(|[low, high]| column.boolean_condition(low, high));
        let values = match self.interval.map(|bounds| bounds.map(|bound| bound.map(edge))) {
            _ if answer.is_some() => answer.map(str::to_owned),
            Some([None, None]) => Some("present".to_owned()),
            Some([Some(low), None]) => Some(format!("> {low}")),
            Some([None, Some(high)]) => Some(format!("<= {high}")),
            Some([Some(low), Some(high)]) => Some(format!("> {low} and <= {high}")),
            None if self.levels.is_empty() => None,
            None => Some(format!(
                "in [{}]",
                Vec::from_iter(self.levels.iter().map(|level| json!(level).to_string())).join(", ")
            )),
        };
        Vec::from_iter(values.into_iter().chain(self.has_missing.then(|| "missing".to_owned())))
            .join(" or ")
    }

    fn level(&self) -> String {
        TableRow::joined(self.levels.iter(), ", ").unwrap_or_else(|| "(missing)".to_owned())
    }

    fn bound(&self, side: usize) -> Setting {
        json!(self.interval.and_then(|bounds| bounds[side]))
    }
}

/// One row of the table: one cell of one term, for one output.
struct TableRow<'a> {
    term: &'a Term,
    /// The column of each numeric factor.
    factor_columns: &'a [&'a ColumnSchema],
    /// The column of each axis, with this cell's bin on it.
    bins: &'a [(&'a ColumnSchema, &'a Bin<'a>)],
    value: f64,
    error: f64,
    test: Option<&'a WaldTest>,
}

type Fields = Vec<(&'static str, Setting)>;

impl TableRow<'_> {
    fn joined(parts: impl Iterator<Item = impl ToString>, separator: &str) -> Option<String> {
        Some(Vec::from_iter(parts.map(|part| part.to_string())))
            .filter(|parts| !parts.is_empty())
            .map(|parts| parts.join(separator))
    }

    fn as_coefficient(&self, has_ratios: bool) -> Fields {
        let numbers =
            self.factor_columns.iter().zip(&self.term.factors).map(|(column, factor)| match factor
                .origin
                .and_then(iso_time)
            {
                Some(time) => format!(
                    "{} (days since {})",
                    column.name,
                    time.split('T').next().unwrap_or_default()
                ),
                None => column.name.clone(),
            });
        let names = numbers.chain(self.bins.iter().map(|(column, _)| column.name.clone()));
        let fill = if let ([factor], []) = (&self.term.factors[..], self.bins) {
            Some(factor.value(factor.fill))
        } else {
            None
        };
        let [lower, upper] =
            self.test.map_or([f64::NAN; 2], |test| test.interval(self.value, self.error));
        let ratio = |value: f64| json!((has_ratios && !value.is_nan()).then(|| exp(value)));
        vec![
            ("term", json!(Self::joined(names, " × ").unwrap_or(INTERCEPT.into()))),
            ("level", json!(Self::joined(self.bins.iter().map(|(_, bin)| bin.level()), " × "))),
            ("coefficient", json!(self.value)),
            ("error", json!(self.error)),
            ("lower", json!(lower)),
            ("upper", json!(upper)),
            ("p_value", json!(self.test.map(|test| test.p_value(self.value, self.error)))),
            ("relativity", ratio(self.value)),
            ("relativity_lower", ratio(lower)),
            ("relativity_upper", ratio(upper)),
            ("if_missing", json!(fill)),
        ]
    }

    fn as_rule(&self) -> Fields {
        let clause = |(column, bin): &(&ColumnSchema, &Bin<'_>)| match bin.condition(column) {
            condition if self.bins.len() > 1 && condition.ends_with(" or missing") => {
                format!("({} {condition})", column.name)
            }
            condition => format!("{} {condition}", column.name),
        };
        let number = self.term.factors.first();
        let rule = Self::joined(self.bins.iter().map(clause), " AND ");
        vec![
            (
                "term",
                json!(
                    rule.or(self.factor_columns.first().map(|column| column.name.clone()))
                        .unwrap_or(INTERCEPT.into())
                ),
            ),
            ("coefficient", json!(self.value)),
            ("low", json!(number.map(|factor| factor.bounds[0]))),
            ("high", json!(number.map(|factor| factor.bounds[1]))),
            ("if_missing", json!(number.map(|factor| factor.fill))),
        ]
    }

    fn as_bin(&self) -> Fields {
        let first = self.bins.first();
        vec![
            ("term", json!(first.map_or(INTERCEPT, |(column, _)| &column.name))),
            ("level", json!(first.map(|(column, bin)| bin.condition(column)))),
            ("above", json!(first.map(|(_, bin)| bin.bound(0)))),
            ("up_to", json!(first.map(|(_, bin)| bin.bound(1)))),
        ]
    }

    fn fields(&self, model: &TermModel, target: &Target) -> Fields {
        let second = self.bins.get(1);
        match (model.term_kind, model.points) {
            (TermKind::Coefficients, _) => self.as_coefficient(target.score_scale() != "value"),
            (TermKind::Rules, _) => self.as_rule(),
            (_, Some(scale)) => {
                // Points are defined on the predictor's raw score, whichever class is positive.
                let raw = target.oriented(self.value);
                let points = scale.nearest_points(
                    raw + if self.bins.is_empty() { 0.0 } else { scale.score_at_zero() },
                );
                [
                    self.as_bin(),
                    vec![("points", json!(points as i64)), ("score", json!(self.value))],
                ]
                .concat()
            }
            _ => {
                let pair = [
                    ("with", json!(second.map(|(column, _)| &column.name))),
                    ("with_level", json!(second.map(|(column, bin)| bin.condition(column)))),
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

pub fn term_table(model: &TermModel, schema: &Schema, target: &Target) -> Vec<Settings> {
    let columns: Vec<_> = schema.features().collect();
    let outputs = target.output_names();
    let test = WaldTest::new(model, target);
    let test = test.as_ref();
    let mut table = Vec::new();
    for term in &model.terms {
        let numbers: Vec<_> = term.factors.iter().map(|factor| columns[factor.feature]).collect();
        let axes: Vec<_> = term
            .axes
            .iter()
            .map(|axis| (columns[axis.feature], bin_contents(axis, columns[axis.feature])))
            .collect();
        for (cell, &rows) in term.row_counts.iter().enumerate() {
            let bins: Vec<_> = axes
                .iter()
                .zip(term.bins(cell))
                .map(|((column, contents), bin)| (*column, &contents[bin]))
                .collect();
            for (output, name) in outputs.iter().enumerate() {
                let [value, error] = [&term.values, &term.errors]
                    .map(|numbers| numbers[cell * outputs.len() + output]);
                // Only cells whose value is 0 may be left out, so the table is the whole model.
                let is_shown = match model.term_kind {
                    _ if value != 0.0 || bins.is_empty() => true,
                    TermKind::Coefficients => {
                        rows > 0 && bins.iter().all(|(_, bin)| bin.interval.is_none())
                    }
                    TermKind::Rules => false,
                    TermKind::Points | TermKind::Curves => bins.len() == 1,
                };
                if is_shown {
                    let value = target.oriented(value);
                    let fields = TableRow {
                        term,
                        factor_columns: &numbers,
                        bins: &bins,
                        value,
                        error,
                        test,
                    }
                    .fields(model, target);
                    let cells = (outputs.len() > 1)
                        .then(|| ("output", json!(name)))
                        .into_iter()
                        .chain(fields)
                        .chain([("rows", json!(rows))]);
                    table.push(cells.map(|(key, cell)| (key.to_owned(), cell)).collect());
                }
            }
        }
    }
    table
}
