//! The number that each label of a coded column stands for.

use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Note, Result};

use crate::encoder::{ColumnStyle, FeatureEncoder};
use crate::spelling::Reading;
use crate::spelling::date::Given;
use crate::{Coded, Encoded, Rows};

/// What the labels of a column stand for, by their codes.
pub(super) struct Meanings {
    pub numbers: Vec<f64>,
    /// The seconds ahead of UTC of times that have a zone, and else NaN. Empty if none has.
    pub offsets: Vec<f64>,
    pub are_all_utc: bool,
}

/// Encodes each distinct cell once.
pub(super) fn meanings(
    encoder: &FeatureEncoder,
    (name, coded): (&str, &Coded),
    rows: &Rows<'_>,
    reading: &Reading,
    strict: bool,
    notes: &mut Vec<Note>,
) -> Result<Meanings> {
    let way = encoder.kind().map(|kind| reading.settle(name, kind, coded, rows)).transpose()?;
    let style =
        way.map(|way| ColumnStyle { way, dash_is_zero: reading.evidence(name).dash_is_zero() });
    let encode = |code: usize| encoder.encode(coded.labels[code].value(), coded.origin, style);
    let first = |wanted: Encoded| {
        coded
            .first(rows, |code| encode(code) == wanted)
            .map(|(row, label)| (reading.row(row), label))
    };
    let mut number_of_code = vec![f64::NAN; coded.labels.len()];
    let mut unseen_rows = 0;
    let mut has_unreadable = false;
    let mut offsets = Vec::new();
    let mut are_all_utc = true;
    for (code, rows) in coded.used(rows) {
        let time = coded.labels[code].text().and_then(|text| encoder.time(text, way));
        if let Some(Given { offset: Some(offset), is_utc, .. }) = time {
            offsets.resize(coded.labels.len(), f64::NAN);
            offsets[code] = offset.into();
            are_all_utc &= is_utc;
        }
        match encode(code) {
            Encoded::Number(number) => number_of_code[code] = number,
            Encoded::Unseen => unseen_rows += rows,
            Encoded::Unreadable => has_unreadable = true,
        }
    }
    if has_unreadable && let Some((row, label)) = first(Encoded::Unreadable) {
        return Err(encoder.unreadable(label.value(), row));
    }
    if unseen_rows > 0
        && let Some((row, label)) = first(Encoded::Unseen)
    {
        let column = quoted(&encoder.name);
        let label = quoted(label);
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
    Ok(Meanings { numbers: number_of_code, offsets, are_all_utc })
}
