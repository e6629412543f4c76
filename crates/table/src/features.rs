use std::borrow::Cow;

use tabmill_base::math::{from_order_key, order_key};
use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Note, Result};

use crate::column::Numbers;
use crate::encoder::FeatureEncoder;
use crate::{Coded, Column, Data, Encoded, Encoder, Role, Rows, Table};

/// Some rows of a table, seen through a schema: what learners and predictors read.
pub struct Features<'t> {
    columns: Vec<Feature<'t>>,
    rows: Rows<'t>,
}

enum Feature<'t> {
    Numbers(&'t dyn Numbers),
    Mapped { coded: Cow<'t, Coded>, number_of_code: Vec<f64>, levels: Option<usize> },
}

impl<'t> Features<'t> {
    /// Rows to read at a time, few enough that those of a row-major matrix stay in the cache.
    pub const CHUNK: usize = 256;

    /// Finds the encoder's features in `table`, by name if it has names and else by position.
    /// Unseen levels become gaps and are noted, or with `strict` refused.
    pub fn new(
        encoder: &Encoder,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        let columns = match table.unnamed_columns() {
            Some(columns) => by_position(encoder, columns)?,
            None => by_name(encoder, table)?,
        };
        Self::of_columns(encoder, &columns, rows, strict)
    }

    pub(crate) fn of_columns(
        encoder: &Encoder,
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        let mut notes = Vec::new();
        let encode = |(encoder, column): (&FeatureEncoder, &&'t Column<'t>)| match (
            encoder.role,
            column.data(),
        ) {
            (Role::Numeric, Data::Numbers(numbers)) | (Role::Datetime, Data::Times(numbers)) => {
                Ok(Feature::Numbers(numbers.as_ref()))
            }
            (Role::Numeric, Data::Times(_)) => Err(Error::data(format!(
                "column {} holds times, but has the role numeric. Convert them to numbers",
                quoted(&encoder.name)
            ))),
            _ => map_labels(encoder, column.to_coded(), &rows, strict, &mut notes),
        };
        let columns = encoder.features.iter().zip(columns).map(encode).collect::<Result<_>>()?;
        Ok((Self { columns, rows }, notes))
    }

    /// The rows, as numbered in the table.
    pub fn rows(&self) -> &Rows<'t> {
        &self.rows
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Writes one feature's numbers at `rows` to the start of `buffer`, and returns that part.
    pub fn read<'b>(&self, column: usize, rows: &Rows<'_>, buffer: &'b mut [f64]) -> &'b [f64] {
        let out = &mut buffer[..rows.len()];
        match &self.columns[column] {
            Feature::Numbers(numbers) => numbers.read(rows, out),
            Feature::Mapped { coded, number_of_code, .. } => {
                for (slot, row) in out.iter_mut().zip(rows.iter()) {
                    *slot = *number_of_code.get(coded.codes[row] as usize).unwrap_or(&f64::NAN);
                }
            }
        }
        out
    }

    /// The rows of each level, if the feature is categorical.
    pub(crate) fn level_counts(&self, column: usize) -> Option<Vec<u64>> {
        let Feature::Mapped { coded, number_of_code, levels } = &self.columns[column] else {
            return None;
        };
        let mut counts = vec![0; (*levels)?];
        for (code, rows) in coded.used(&self.rows) {
            if !number_of_code[code].is_nan() {
                counts[number_of_code[code] as usize] += rows as u64;
            }
        }
        Some(counts)
    }

    /// One feature's values at `rows` in rising order, without gaps.
    pub(crate) fn sorted_values(&self, column: usize, rows: &[usize]) -> Vec<f64> {
        let mut values = vec![0.0; rows.len()];
        self.read(column, &Rows::List(rows), &mut values);
        let present = values.into_iter().filter(|value| !value.is_nan());
        // Adding 0 turns -0 into 0.
        let mut keys: Vec<i64> = present.map(|value| order_key(value + 0.0)).collect();
        keys.sort_unstable();
        keys.into_iter().map(from_order_key).collect()
    }
}

fn by_name<'t>(encoder: &Encoder, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    let names = encoder.features.iter().map(|feature| feature.name.as_str());
    let absent: Vec<&str> = names.clone().filter(|name| !table.contains(name)).collect();
    if !absent.is_empty() {
        return Err(Error::data(format!(
            "the table lacks {} that the model needs: {}. Add or rename columns; an empty one \
             counts as missing values",
            count(absent.len(), "column"),
            listed(absent)
        )));
    }
    names.map(|name| table.column(name)).collect()
}

fn by_position<'t>(encoder: &Encoder, columns: &'t [Column<'t>]) -> Result<Vec<&'t Column<'t>>> {
    let columns = columns.iter();
    if columns.len() == encoder.width() {
        Ok(columns.collect())
    } else if columns.len() == encoder.is_feature.len() {
        Ok(columns.zip(&encoder.is_feature).filter(|(_, used)| **used).map(|(c, _)| c).collect())
    } else {
        Err(Error::data(format!(
            "the array has {}, but the model needs {}. Give them in this order: {}",
            count(columns.len(), "column"),
            encoder.width(),
            listed(encoder.features.iter().map(|feature| &feature.name))
        )))
    }
}

/// Encodes each distinct cell once.
fn map_labels<'t>(
    encoder: &FeatureEncoder,
    coded: Cow<'t, Coded>,
    rows: &Rows<'_>,
    strict: bool,
    notes: &mut Vec<Note>,
) -> Result<Feature<'t>> {
    let encode = |code: usize| encoder.encode(coded.labels[code].value(), coded.origin);
    let first = |wanted: Encoded| {
        let row = coded.first_row(rows, |code| encode(code) == wanted);
        (row, &coded.labels[coded.codes[row - 1] as usize])
    };
    let (mut number_of_code, mut unseen_rows) = (vec![f64::NAN; coded.labels.len()], 0);
    for (code, rows) in coded.used(rows) {
        match encode(code) {
            Encoded::Number(number) => number_of_code[code] = number,
            Encoded::Unseen => unseen_rows += rows,
            Encoded::Unreadable => {
                let (row, label) = first(Encoded::Unreadable);
                return Err(encoder.unreadable(label.value(), row));
            }
        }
    }
    if unseen_rows > 0 {
        let (row, label) = first(Encoded::Unseen);
        let (column, label) = (quoted(&encoder.name), quoted(label));
        if strict {
            return Err(Error::data(format!(
                "column {column}, row {row}: the level {label} was not in the training data. \
                 Correct it, or predict without strict to treat it as missing"
            )));
        }
        let message = format!(
            "column {column}: treated {} with a level that training did not have as missing, \
             such as {label} in row {row}",
            count(unseen_rows, "row")
        );
        notes.push(Note::new("unseen_levels", message).about(&encoder.name).counting(unseen_rows));
    }
    let levels = (encoder.role == Role::Categorical).then(|| encoder.levels.len());
    Ok(Feature::Mapped { coded, number_of_code, levels })
}
