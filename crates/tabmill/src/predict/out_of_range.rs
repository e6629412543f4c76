//! Finds values far outside the training range, such as the placeholders 99999 and 9999-12-31.

use tabmill_base::text::{count, number, quoted};
use tabmill_base::{Context, Error, Note, Result, Simd};
use tabmill_learn::Bounds;
use tabmill_table::parse::iso_time;
use tabmill_table::{Features, Role, RowMajor, Rows, StorageKind};

use crate::Model;

const CELLS_PER_TASK: usize = 1 << 19;

/// How many cells of one feature are outside its expected range, and the first of them.
#[derive(Clone, Copy)]
struct OutOfRange {
    feature: usize,
    rows: usize,
    first_row: usize,
    first_value: f64,
}

fn find_out_of_range(
    features: &Features<'_>,
    rows: &Rows<'_>,
    ranges: &[Bounds],
    simd: Simd,
) -> Vec<OutOfRange> {
    let mut found: Vec<Option<OutOfRange>> = vec![None; ranges.len()];
    let mut add = |feature: usize, first_row: usize, first_value: f64| {
        found[feature]
            .get_or_insert(OutOfRange { feature, rows: 0, first_row, first_value })
            .rows += 1;
    };
    let is_sparse = |&feature: &usize| {
        matches!(features.storage_kind(feature), StorageKind::Sparse(_))
            && !ranges[feature].excludes(0.0)
    };
    // One pass over a row-major matrix clears most of its columns.
    let mut known: Option<(&dyn RowMajor, Vec<[f64; 2]>)> = None;
    let may_be_outside = |&feature: &usize| {
        let (Some((matrix, column)), Rows::Span(span)) = (features.column(feature).matrix(), rows)
        else {
            return true;
        };
        known.take_if(|(other, _)| !std::ptr::addr_eq(*other, matrix));
        let (_, extremes) =
            known.get_or_insert_with(|| (matrix, matrix.extremes(span.clone(), simd)));
        extremes[column].iter().any(|&value| ranges[feature].excludes(value))
    };
    let (sparse, dense): (Vec<_>, Vec<_>) = (0..ranges.len())
        .filter(|&feature| ranges[feature] != Bounds::NONE)
        .filter(may_be_outside)
        .partition(is_sparse);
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
            // This test has no branch, so the common case of no such value is vectorised.
            if values.iter().fold(false, |any, &value| any | range.excludes(value)) {
                let outside = chunk.iter().zip(values).filter(|(_, value)| range.excludes(**value));
                outside.for_each(|(row, &value)| add(feature, row, value));
            }
        }
    }
    found.into_iter().flatten().collect()
}

impl Model {
    /// Returns a note for each feature that has values outside its expected range, or with `strict`
    /// an error. `rows_before` is the number of rows in earlier batches, for the row numbers in
    /// messages.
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
        // Each task visits every column, however few values a sparse one has.
        let task_rows = (CELLS_PER_TASK / features.width().max(1)).max(features.width());
        let parts = context.map(features.rows().chunks(task_rows), |rows, _| {
            find_out_of_range(features, &rows, &self.expected_ranges, context.simd)
        })?;
        let mut found = parts.concat();
        if found.is_empty() {
            return Ok(Vec::new());
        }
        found.sort_by_key(|outside| outside.feature);
        let columns: Vec<_> = self.schema().features().collect();
        let note = |parts: &[OutOfRange]| {
            let OutOfRange { feature, first_row, first_value, .. } = parts[0];
            let column = columns[feature];
            let format_value =
                |value: f64| match iso_time(value).filter(|_| column.role == Role::Datetime) {
                    Some(time) => time,
                    None if value.is_infinite() => value.to_string(),
                    None => number(Some(value)),
                };
            let Bounds { low, high } = Bounds::of_column(column).unwrap_or(Bounds::NONE);
            let name = quoted(&column.name);
            let range = format!(
                "far outside its range in training, {} to {}",
                format_value(low),
                format_value(high)
            );
            let example = format_value(first_value);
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
            Ok(Note::new("out_of_range", message).with_column(&column.name).with_count(rows))
        };
        found.chunk_by(|a, b| a.feature == b.feature).map(note).collect()
    }
}
