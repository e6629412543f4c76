//! What `cv` and `order_by` say of the rows: their folds, their times or their splits.

use tabmill_auto::{SplitScheme, TrainTest};
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};
use tabmill_learn::complement_rows;
use tabmill_table::{ColumnSchema, Declared, Role, Rows, Schema};

use super::spec::FOLD_COUNTS;
use crate::data::input::LoadedTable;
use crate::{Cv, FitOptions, Split};

/// A column, encoded as a feature would be.
struct EncodedColumn {
    schema: ColumnSchema,
    values: Vec<f64>,
}

/// The scheme for the labelled `rows` of a table.
pub fn read(
    options: &FitOptions,
    loaded: &LoadedTable<'_>,
    rows: Rows<'_>,
    context: &Context<'_>,
) -> Result<SplitScheme> {
    if let Some(Cv::Splits(splits)) = &options.cv {
        return from_splits(splits, loaded.table().rows(), &rows);
    }
    let Some(name) = options.order_by.as_ref().or(options.fold_column()) else {
        return Ok(SplitScheme::Random);
    };
    let column = loaded.table().column(name)?;
    let encode = |role: Option<Role>| -> Result<EncodedColumn> {
        let roles = role.map(|role| (name.clone(), role)).into_iter().collect();
        let declared = Declared { roles, ..Declared::default() };
        let (schema, features, _) =
            Schema::infer(&[column], rows.clone(), &declared, &loaded.resolver, context)?;
        let values = (features.width() > 0).then(|| features.values(0, &rows));
        Ok(EncodedColumn { schema: schema.columns[0].clone(), values: values.unwrap_or_default() })
    };
    let is_order = options.order_by.is_some();
    let mut encoded = encode((!is_order).then_some(Role::Categorical))?;
    // Times and serial numbers that all differ look like identifiers.
    if encoded.schema.role == Role::Id {
        let dates = encode(Some(Role::Datetime)).ok().filter(|dates| !dates.schema.was_empty());
        encoded = dates.map_or_else(|| encode(Some(Role::Numeric)), Ok)?;
    }

    let EncodedColumn { schema, values } = encoded;
    let name = quoted(name);
    if let Some(position) = values.iter().position(|value| value.is_nan()) {
        let what = if is_order { "time" } else { "fold" };
        let row = rows.at(position) + 1;
        return Err(Error::data(format!(
            "column {name}, row {row}: the {what} is missing. Give every row one"
        )));
    }
    match schema.levels.len() {
        0 if is_order => Ok(SplitScheme::Times(values)),
        _ if is_order => Err(Error::data(format!(
            "column {name} holds labels, which have no order. Order by dates or numbers"
        ))),
        levels if FOLD_COUNTS.contains(&levels) => {
            let mut folds = vec![Vec::new(); levels];
            values.iter().enumerate().for_each(|(row, &level)| folds[level as usize].push(row));
            folds.retain(|fold| !fold.is_empty());
            Ok(SplitScheme::Folds(folds))
        }
        levels => Err(Error::data(format!(
            "column {name} has {}, and cv takes 2 to 100 folds. To keep rows together, give it as the group",
            count(levels, "label")
        ))),
    }
}

/// The user's splits, as positions among the labelled `rows`.
fn from_splits(splits: &[Split], table_rows: usize, rows: &Rows<'_>) -> Result<SplitScheme> {
    let refuse = |problem: &str| Err(Error::parameter(format!("cv {problem}")));
    let positions = |given: &[usize]| {
        let mut positions: Vec<usize> =
            given.iter().filter_map(|&row| rows.position(row)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    };
    let mut is_scored = vec![false; rows.len()];
    let mut usable = Vec::new();
    for Split { train, test } in splits {
        if let Some(row) = train.iter().flatten().chain(test).find(|&&row| row >= table_rows) {
            let size = count(table_rows, "row");
            return refuse(&format!(
                "has the row {row}, and the table has {size}. Split this table"
            ));
        }
        let mut test = positions(test);
        let train = train.as_deref().map_or_else(|| complement_rows(&test, rows.len()), positions);
        if train.iter().any(|row| test.binary_search(row).is_ok()) {
            return refuse(
                "tests rows that it also trains on. Give splits whose training and test rows do \
                 not overlap",
            );
        }
        test.retain(|&row| !std::mem::replace(&mut is_scored[row], true));
        if !train.is_empty() && !test.is_empty() {
            usable.push(TrainTest { train, test });
        }
    }
    if !(1..=*FOLD_COUNTS.end()).contains(&usable.len()) {
        let found = count(usable.len(), "split");
        return refuse(&format!("has {found} with both training and test rows. Give 1 to 100"));
    }
    Ok(if splits.iter().all(|split| split.train.is_none()) {
        SplitScheme::Folds(usable.into_iter().map(|split| split.test).collect())
    } else {
        SplitScheme::Splits(usable)
    })
}
