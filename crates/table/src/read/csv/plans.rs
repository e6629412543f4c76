//! Which columns are parsed as numbers or dates, and in which notation.
//!
//! A plan is a guess from the first rows. It stands only if every cell suits it and the column's
//! evidence leads [`Reading`] to the same notation, so the result is what the column's text would
//! give. A column that no plan suits stays text, and the schema says what is wrong with it.

use std::collections::HashSet;

use tabmill_base::Result;

use super::cells::Plan;
use crate::read::{Want, Wanted};
use crate::spelling::{Evidence, Kind, MissingSpellings, Reading};
use crate::{Column, Data, Label};

/// A target with no more values than this may be classes, whose spelling must be kept.
const MOST_VALUES_OF_CLASSES: usize = 10;

/// A column with its evidence, or the first cell that did not suit its plan.
pub(super) type Outcome = Result<(Column<'static>, Evidence), String>;

/// A plan for each column, from some of its cells.
pub(super) fn guess(wants: &[Want], samples: &[Vec<&str>], reading: &Reading) -> Vec<Plan> {
    let spelled = |cells: &Vec<&str>| Reading::spelled_by_all(cells.iter().copied());
    let spelled: Vec<_> = samples.iter().map(spelled).collect();
    let mut trial = reading.unsettled();
    spelled.iter().flatten().for_each(|&(kind, evidence)| trial.vote(kind, evidence));
    let plan = |column: usize| {
        let want = wants[column];
        let cells = &samples[column];
        let (found, evidence) = spelled[column].unzip();
        let has_many = || cells.iter().collect::<HashSet<_>>().len() > MOST_VALUES_OF_CLASSES;
        let kind = match (want.wanted, found) {
            _ if want.is_kept => return Plan::Text,
            (Wanted::Name, _) => return Plan::Skip,
            _ if evidence.is_some_and(|evidence| evidence.has_short_years) => return Plan::Text,
            (Wanted::Any, Some(kind)) => kind,
            (Wanted::Target, Some(Kind::Number)) if has_many() => Kind::Number,
            (Wanted::Number, Some(_)) => Kind::Number,
            (Wanted::Date, Some(_)) => Kind::Date,
            _ => return Plan::Text,
        };
        let way = trial.way_of("", kind, evidence.unwrap_or_default()).unwrap_or(0);
        Plan::Values { kind, way, codes: want.wanted == Wanted::Number }
    };
    (0..wants.len()).map(plan).collect()
}

/// Repeats `pass` for the columns whose plans fail, until all stand. `plans` are left as they ended.
pub(super) fn follow(
    plans: &mut [Plan],
    names: &[String],
    wants: &[Want],
    reading: &mut Reading,
    mut pass: impl FnMut(&[Plan]) -> Result<Vec<Outcome>>,
) -> Result<Vec<Column<'static>>> {
    let mut outcomes = pass(plans)?;
    let mut tried = HashSet::new();
    loop {
        for ((outcome, plan), want) in outcomes.iter().zip(&*plans).zip(wants) {
            vote(outcome, *plan, *want, reading);
        }
        // A doubt is weighed only once every column has had its say.
        let have_all_voted = outcomes.iter().all(Result::is_ok);
        let mut again = vec![Plan::Skip; plans.len()];
        for (column, outcome) in outcomes.iter().enumerate() {
            let Plan::Values { kind, way, codes } = plans[column] else { continue };
            let next = match outcome {
                Err(cell) => fitting(cell, kind, wants[column]),
                Ok((_, evidence)) if needs_schema(evidence, wants[column]) => None,
                Ok(_) if !have_all_voted => continue,
                Ok((_, evidence)) => match reading.way(&names[column], kind, *evidence) {
                    Some(right) if right != way && evidence.depends_on_way() => Some((kind, right)),
                    Some(right) if reading.bind(&names[column], kind, right, *evidence) => continue,
                    _ => None,
                },
            };
            tried.insert((column, kind as usize, way));
            let next = next.filter(|&(kind, way)| !tried.contains(&(column, kind as usize, way)));
            plans[column] =
                next.map_or(Plan::Text, |(kind, way)| Plan::Values { kind, way, codes });
            again[column] = plans[column];
        }
        if again.iter().all(|&plan| plan == Plan::Skip) {
            return Ok(finish(outcomes, wants, reading));
        }
        let fresh = outcomes.iter_mut().zip(pass(&again)?).zip(again);
        fresh.filter(|(_, plan)| *plan != Plan::Skip).for_each(|((old, new), _)| *old = new);
    }
}

/// Whether only the schema can tell a cell's value: its century, or whether a dash is zero.
fn needs_schema(evidence: &Evidence, want: Want) -> bool {
    evidence.has_short_years
        || evidence.dash_is_zero()
        || (evidence.has_dashes && want.wanted == Wanted::Number)
}

/// The columns, once their numbers have shown what `NA` means among their labels.
fn finish(outcomes: Vec<Outcome>, wants: &[Want], reading: &mut Reading) -> Vec<Column<'static>> {
    let columns: Vec<_> = outcomes.into_iter().flatten().collect();
    for (column, evidence) in &columns {
        if !matches!(column.data(), Data::Coded(_))
            && evidence.missing != MissingSpellings::default()
            && column.has_values()
        {
            reading.signs.missing.merge(evidence.missing);
        }
    }
    let resolve = |((mut column, evidence), want): ((Column<'static>, Evidence), &Want)| {
        if let Data::Coded(coded) = &mut column.data {
            evidence.missing.resolve(coded, reading.signs.missing, want.is_kept);
        }
        column
    };
    columns.into_iter().zip(wants).map(resolve).collect()
}

fn vote(outcome: &Outcome, plan: Plan, want: Want, reading: &mut Reading) {
    let Ok((column, evidence)) = outcome else { return };
    match (plan, column.data()) {
        (Plan::Values { kind, .. }, _) => reading.vote(kind, *evidence),
        (_, Data::Coded(coded)) if want.wanted.may_vote() => {
            reading.consult_cells(coded.labels.iter().filter_map(Label::text));
        }
        _ => {}
    }
}

/// A kind and a way that suit `cell`. A column whose first rows are empty may yet be dates.
fn fitting(cell: &str, kind: Kind, want: Want) -> Option<(Kind, usize)> {
    let mut kinds = Kind::ALL.into_iter().filter(|&k| k == kind || want.wanted == Wanted::Any);
    kinds
        .find_map(|kind| {
            Some((kind, kind.spelled(cell)?.ways[..2].iter().position(Option::is_some)?))
        })
        .filter(|_| !crate::spelling::is_code(cell))
}
