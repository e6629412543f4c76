//! Values that are far beyond those of training, such as the placeholders 99999 and 9999-12-31.

use tabmill_base::text::{count, number, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::Bounds;
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Features, Keeping, Role, Rows};

use crate::Model;

/// How far a value may lie outside the training range, in lengths of that range. New rows often
/// pass it by a little.
const MARGIN: f64 = 1.0;
/// The same for a column that was nearly always one value, such as a rare count.
const MARGIN_OF_RARE_VALUES: f64 = 10.0;
const ROWS_PER_TASK: usize = 1 << 14;

pub(crate) fn expected_range(column: &ColumnSchema) -> Bounds {
    // Nothing is learned from a constant.
    let varying =
        Bounds::of(column).filter(|bounds| bounds.low < bounds.high && !column.has_labels());
    let Some((Bounds { low, high }, summary)) = varying.zip(column.summary.as_ref()) else {
        return Bounds::NONE;
    };
    let margin = (high - low) * if summary.cuts.len() > 2 { MARGIN } else { MARGIN_OF_RARE_VALUES };
    Bounds {
        low: if summary.infinite[0] > 0 { f64::NEG_INFINITY } else { low - margin },
        high: if summary.infinite[1] > 0 { f64::INFINITY } else { high + margin },
    }
}

/// The cells of one feature that are outside its expected range.
#[derive(Clone, Copy)]
struct Outside {
    feature: usize,
    rows: usize,
    first_row: usize,
    first_value: f64,
}

fn find_outside(features: &Features<'_>, rows: &Rows<'_>, ranges: &[Bounds]) -> Vec<Outside> {
    let mut found: Vec<Option<Outside>> = vec![None; ranges.len()];
    let mut add = |feature: usize, first_row: usize, first_value: f64| {
        found[feature].get_or_insert(Outside { feature, rows: 0, first_row, first_value }).rows +=
            1;
    };
    let is_sparse = |&feature: &usize| {
        matches!(features.keeping(feature), Keeping::Sparse(_)) && !ranges[feature].excludes(0.0)
    };
    let (sparse, dense): (Vec<_>, Vec<_>) =
        (0..ranges.len()).filter(|&feature| ranges[feature] != Bounds::NONE).partition(is_sparse);
    for feature in sparse {
        features.visit_stored(feature, rows, |position, value| {
            if ranges[feature].excludes(value) {
                add(feature, rows.at(position), value);
            }
        });
    }
    let mut buffer = vec![0.0; features.chunk_rows(dense.iter().copied())];
    for chunk in rows.chunks(buffer.len()) {
        for &feature in &dense {
            let range = ranges[feature];
            let values = features.read(feature, &chunk, &mut buffer);
            // This test has no branch, so the usual case is vectorised.
            if values.iter().fold(false, |any, &value| any | range.excludes(value)) {
                let outside = chunk.iter().zip(values).filter(|(_, value)| range.excludes(**value));
                outside.for_each(|(row, &value)| add(feature, row, value));
            }
        }
    }
    found.into_iter().flatten().collect()
}

impl Model {
    /// A note for each feature that has such values; with `strict` an error. Messages count
    /// `rows_before` the table's first.
    pub(crate) fn range_notes(
        &self,
        features: &Features<'_>,
        rows_before: usize,
        strict: bool,
        context: &Context<'_>,
    ) -> Result<Vec<Note>> {
        if features.binned().is_some() {
            return Ok(Vec::new());
        }
        let parts = context.map(features.rows().chunks(ROWS_PER_TASK), |rows, _| {
            find_outside(features, &rows, &self.expected_ranges)
        })?;
        let mut found = parts.concat();
        if found.is_empty() {
            return Ok(Vec::new());
        }
        found.sort_by_key(|outside| outside.feature);
        let columns: Vec<_> = self.schema().features().collect();
        let note = |parts: &[Outside]| {
            let Outside { feature, first_row, first_value, .. } = parts[0];
            let column = columns[feature];
            let shown = |value: f64| match iso_time(value).filter(|_| column.role == Role::Datetime)
            {
                Some(time) => time,
                None if value.is_infinite() => value.to_string(),
                None => number(Some(value)),
            };
            let Bounds { low, high } = Bounds::of(column).unwrap_or(Bounds::NONE);
            let name = quoted(&column.name);
            let range =
                format!("far outside its range in training, {} to {}", shown(low), shown(high));
            let example = shown(first_value);
            let row = rows_before + first_row + 1;
            if strict {
                return Err(Error::data(format!(
                    "column {name}, row {row}: {example} is {range}. Correct it, or leave the cell empty if it stands for a missing value"
                )));
            }
            let rows = parts.iter().map(|part| part.rows).sum();
            let message = format!(
                "column {name} has {} {range}, such as {example} in row {row}. The model has learned nothing about such values; \
                 if they stand for missing values, leave the cells empty",
                count(rows, "row")
            );
            Ok(Note::new("out_of_range", message).about(&column.name).counting(rows))
        };
        found.chunk_by(|a, b| a.feature == b.feature).map(note).collect()
    }
}
