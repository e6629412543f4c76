//! The column that says which rows are scored together: their folds, or their times.

use tabmill_auto::Arrangement;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};
use tabmill_learn::others;
use tabmill_table::spelling::Reading;
use tabmill_table::{Declared, Role, Rows, Schema, Table};

use super::FOLDS;
use crate::{Cv, FitOptions, Split};

pub(super) fn read(
    options: &FitOptions,
    (table, rows): (&Table<'_>, Rows<'_>),
    reading: &Reading,
    context: &Context<'_>,
) -> Result<Arrangement> {
    if let Some(Cv::Splits(splits)) = &options.cv {
        return of_splits(splits, table.rows(), &rows);
    }
    let Some(name) = options.order_by.as_ref().or(options.fold_column()) else {
        return Ok(Arrangement::Free);
    };
    let column = table.column(name)?;
    let read = |role: Option<Role>| {
        let declared = Declared {
            roles: role.map(|own| (name.clone(), own)).into_iter().collect(),
            ..Declared::default()
        };
        let (schema, features, _) =
            Schema::infer(&[column], rows.clone(), &declared, reading, context)?;
        let values = (features.width() > 0).then(|| features.values(0, &rows));
        Ok::<_, Error>((schema.columns[0].clone(), values.unwrap_or_default()))
    };
    let (schema, values) = match options.order_by {
        None => read(Some(Role::Categorical))?,
        Some(_) => match read(None)? {
            (own, _) if own.role == Role::Id => read(Some(Role::Datetime))
                .ok()
                .filter(|own| !own.0.was_empty())
                .map_or_else(|| read(Some(Role::Numeric)), Ok)?,
            own => own,
        },
    };
    let name = quoted(name);
    let what = if options.order_by.is_some() { "time" } else { "fold" };
    if let Some(place) = values.iter().position(|own| own.is_nan()) {
        return Err(Error::data(format!(
            "column {name}, row {}: the {what} is missing. Give every row one",
            rows.at(place) + 1
        )));
    }
    match (&options.order_by, schema.levels.len()) {
        (Some(_), 0) => Ok(Arrangement::Times(values)),
        (Some(_), _) => Err(Error::data(format!(
            "column {name} holds labels, which have no order. Order by dates or numbers"
        ))),
        (None, levels) if FOLDS.contains(&levels) => {
            let mut folds = vec![Vec::new(); levels];
            values.iter().enumerate().for_each(|(row, &own)| folds[own as usize].push(row));
            folds.retain(|own| !own.is_empty());
            Ok(Arrangement::Folds(folds))
        }
        (None, levels) => Err(Error::data(format!(
            "column {name} has {}, and cv takes 2 to 100 folds. To keep rows together, give it as the group",
            count(levels, "label")
        ))),
    }
}

/// The user's splits, as positions among the `rows` that count.
fn of_splits(splits: &[Split], table_rows: usize, rows: &Rows<'_>) -> Result<Arrangement> {
    let refuse = |problem: String| Err(Error::parameter(format!("cv {problem}")));
    let positions = |given: &[usize]| {
        let mut positions: Vec<usize> =
            given.iter().filter_map(|&row| rows.position(row)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    };
    let mut is_scored = vec![false; rows.len()];
    let mut pairs = Vec::new();
    for Split { train, test } in splits {
        if let Some(row) = train.iter().flatten().chain(test).find(|&&row| row >= table_rows) {
            let size = count(table_rows, "row");
            return refuse(format!(
                "has the row {row}, and the table has {size}. Split this table"
            ));
        }
        let mut test = positions(test);
        let train = train.as_deref().map_or_else(|| others(&test, rows.len()), positions);
        if train.iter().any(|row| test.binary_search(row).is_ok()) {
            return refuse(
                "tests rows that it also trains on. Give splits whose sides share no row"
                    .to_owned(),
            );
        }
        test.retain(|&row| !std::mem::replace(&mut is_scored[row], true));
        if !train.is_empty() && !test.is_empty() {
            pairs.push([train, test]);
        }
    }
    if !(1..=*FOLDS.end()).contains(&pairs.len()) {
        let found = count(pairs.len(), "split");
        return refuse(format!("has {found} with rows on both sides. Give 1 to 100"));
    }
    Ok(if splits.iter().all(|split| split.train.is_none()) {
        Arrangement::Folds(pairs.into_iter().map(|[_, test]| test).collect())
    } else {
        Arrangement::Splits(pairs)
    })
}
