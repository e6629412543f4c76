//! Which columns are parsed as numbers or dates, and in which notation.
//!
//! A plan is guessed from the first rows. It is kept only if every cell parses under it and the
//! evidence of the whole column leads [`NotationResolver`] to the same notation, so the result
//! never depends on the guess. A column that no plan fits stays text, and the schema reports what
//! is wrong.

use std::collections::HashSet;

use tabmill_base::Result;

use super::cells::Plan;
use crate::parse::{CellKind, Evidence, MissingMarkers, NotationResolver};
use crate::read::{ColumnRequest, ReadAs};
use crate::{Column, Data, Label};

/// A target with at most this many distinct values may be classes, so it keeps its original text.
const MAX_CLASS_VALUES: usize = 10;

/// A column with the evidence of its notation, or the first cell that did not fit its plan.
pub(super) type ColumnResult = Result<(Column<'static>, Evidence), String>;

/// Guesses a plan for each column from a sample of its cells.
pub(super) fn guess(
    requests: &[ColumnRequest],
    samples: &[Vec<&str>],
    resolver: &NotationResolver,
) -> Vec<Plan> {
    let infer_kind = |cells: &Vec<&str>| NotationResolver::common_kind(cells.iter().copied());
    let inferred: Vec<_> = samples.iter().map(infer_kind).collect();
    let mut trial_resolver = resolver.without_columns();
    inferred.iter().flatten().for_each(|&(kind, evidence)| trial_resolver.vote(kind, evidence));
    let plan = |column: usize| {
        let request = requests[column];
        let cells = &samples[column];
        let (sample_kind, evidence) = inferred[column].unzip();
        let has_many = || cells.iter().collect::<HashSet<_>>().len() > MAX_CLASS_VALUES;
        let kind = match (request.read_as, sample_kind) {
            _ if request.is_kept => return Plan::Text,
            (ReadAs::NameOnly, _) => return Plan::Skip,
            _ if evidence.is_some_and(|evidence| evidence.has_short_years) => return Plan::Text,
            (ReadAs::Any, Some(kind)) => kind,
            (ReadAs::Target, Some(CellKind::Number)) if has_many() => CellKind::Number,
            (ReadAs::Number, Some(_)) => CellKind::Number,
            (ReadAs::Date, Some(_)) => CellKind::Date,
            _ => return Plan::Text,
        };
        let way = trial_resolver.choose_format("", kind, evidence.unwrap_or_default()).unwrap_or(0);
        Plan::Values { kind, way, codes: request.read_as == ReadAs::Number }
    };
    (0..requests.len()).map(plan).collect()
}

/// Calls `parse`, and calls it again with corrected plans for the columns that failed, until every
/// column parses. `plans` is updated, so that the next batch starts from the plans that worked.
pub(super) fn parse_with_retries(
    plans: &mut [Plan],
    names: &[String],
    requests: &[ColumnRequest],
    resolver: &mut NotationResolver,
    mut parse: impl FnMut(&[Plan]) -> Result<Vec<ColumnResult>>,
) -> Result<Vec<Column<'static>>> {
    let mut results = parse(plans)?;
    let mut tried = HashSet::new();
    loop {
        for ((result, plan), request) in results.iter().zip(&*plans).zip(requests) {
            vote(result, *plan, *request, resolver);
        }
        // An ambiguous notation is resolved only after every column has voted.
        let have_all_voted = results.iter().all(Result::is_ok);
        let mut retry_plans = vec![Plan::Skip; plans.len()];
        for (column, result) in results.iter().enumerate() {
            let Plan::Values { kind, way, codes: allows_leading_zeros } = plans[column] else {
                continue;
            };
            let next = match result {
                Err(cell) => notation_for(cell, kind, requests[column]),
                Ok((_, evidence)) if needs_schema(evidence, requests[column]) => None,
                Ok(_) if !have_all_voted => continue,
                Ok((_, evidence)) => match resolver.format(&names[column], kind, *evidence) {
                    Some(resolved) if resolved != way && evidence.depends_on_format() => {
                        Some((kind, resolved))
                    }
                    Some(resolved)
                        if resolver.accept(&names[column], kind, resolved, *evidence) =>
                    {
                        continue;
                    }
                    _ => None,
                },
            };
            tried.insert((column, kind as usize, way));
            let next = next.filter(|&(kind, way)| !tried.contains(&(column, kind as usize, way)));
            plans[column] = next.map_or(Plan::Text, |(kind, way)| Plan::Values {
                kind,
                way,
                codes: allows_leading_zeros,
            });
            retry_plans[column] = plans[column];
        }
        if retry_plans.iter().all(|&plan| plan == Plan::Skip) {
            return Ok(finish(results, requests, resolver));
        }
        let retried = results.iter_mut().zip(parse(&retry_plans)?).zip(retry_plans);
        retried.filter(|(_, plan)| *plan != Plan::Skip).for_each(|((old, new), _)| *old = new);
    }
}

/// Whether a cell's value depends on the schema: the century of its year, or whether a dash is 0.
fn needs_schema(evidence: &Evidence, request: ColumnRequest) -> bool {
    evidence.has_short_years
        || evidence.dash_is_zero()
        || (evidence.has_dashes && request.read_as == ReadAs::Number)
}

/// Returns the columns, after the numeric ones have shown whether `NA` is missing or a level.
fn finish(
    results: Vec<ColumnResult>,
    requests: &[ColumnRequest],
    resolver: &mut NotationResolver,
) -> Vec<Column<'static>> {
    let columns: Vec<_> = results.into_iter().flatten().collect();
    for (column, evidence) in &columns {
        if !matches!(column.data(), Data::Coded(_))
            && evidence.missing != MissingMarkers::default()
            && column.has_values()
        {
            resolver.table_evidence.missing.merge(evidence.missing);
        }
    }
    let resolve =
        |((mut column, evidence), request): ((Column<'static>, Evidence), &ColumnRequest)| {
            if let Data::Coded(coded) = &mut column.data {
                evidence.missing.resolve(coded, resolver.table_evidence.missing, request.is_kept);
            }
            column
        };
    columns.into_iter().zip(requests).map(resolve).collect()
}

fn vote(
    result: &ColumnResult,
    plan: Plan,
    request: ColumnRequest,
    resolver: &mut NotationResolver,
) {
    let Ok((column, evidence)) = result else { return };
    match (plan, column.data()) {
        (Plan::Values { kind, .. }, _) => resolver.vote(kind, *evidence),
        (_, Data::Coded(coded)) if request.read_as.may_vote() => {
            resolver.vote_cells(coded.labels.iter().filter_map(Label::text));
        }
        _ => {}
    }
}

/// Finds a kind and a notation that parse `cell`. The kind may change, since a column whose first
/// rows are empty is guessed to be numbers but may hold dates.
fn notation_for(cell: &str, kind: CellKind, request: ColumnRequest) -> Option<(CellKind, usize)> {
    let mut kinds =
        CellKind::ALL.into_iter().filter(|&other| other == kind || request.read_as == ReadAs::Any);
    kinds
        .find_map(|kind| {
            Some((kind, kind.parse(cell)?.values[..2].iter().position(Option::is_some)?))
        })
        .filter(|_| !crate::parse::is_code(cell))
}
