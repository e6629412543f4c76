//! Encodes the labels of a dictionary-encoded column.

use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Note, Result};

use crate::encoder::{ColumnStyle, FeatureEncoder};
use crate::parse::NotationResolver;
use crate::parse::date::ParsedTime;
use crate::{Coded, Encoded, Rows};

/// The encoded value of each label of a column, indexed by its code.
pub(super) struct EncodedLabels {
    pub numbers: Vec<f64>,
    /// Each time's offset from UTC in seconds, or NaN if it has no zone. Empty if none has one.
    pub offsets: Vec<f64>,
    pub are_all_utc: bool,
}

/// Encodes each label that occurs in `rows` once, and notes or refuses unseen levels.
pub(super) fn encode_labels(
    encoder: &FeatureEncoder,
    name: &str,
    coded: &Coded,
    rows: &Rows<'_>,
    resolver: &NotationResolver,
    strict: bool,
    notes: &mut Vec<Note>,
) -> Result<EncodedLabels> {
    let format =
        encoder.kind().map(|kind| resolver.resolve(name, kind, coded, rows)).transpose()?;
    let style = format
        .map(|format| ColumnStyle { format, dash_is_zero: resolver.evidence(name).dash_is_zero() });
    let encode = |code: usize| encoder.encode(coded.labels[code].value(), coded.origin, style);
    let first_row_with = |outcome: Encoded| {
        coded
            .first(rows, |code| encode(code) == outcome)
            .map(|(row, label)| (resolver.row_number(row), label))
    };
    let mut number_of_code = vec![f64::NAN; coded.labels.len()];
    let mut unseen_rows = 0;
    let mut has_unreadable = false;
    let mut offsets = Vec::new();
    let mut are_all_utc = true;
    for (code, rows) in coded.used_codes(rows) {
        let time = coded.labels[code].text().and_then(|text| encoder.parse_time(text, format));
        if let Some(ParsedTime { offset: Some(offset), is_utc, .. }) = time {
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
    if has_unreadable && let Some((row, label)) = first_row_with(Encoded::Unreadable) {
        return Err(encoder.unreadable_error(label.value(), row));
    }
    if unseen_rows > 0
        && let Some((row, label)) = first_row_with(Encoded::Unseen)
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
        notes.push(
            Note::new("unseen_levels", message).with_column(&encoder.name).with_count(unseen_rows),
        );
    }
    Ok(EncodedLabels { numbers: number_of_code, offsets, are_all_utc })
}
