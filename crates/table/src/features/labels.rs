//! The number that each label of a coded column stands for.

use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Note, Result};

use crate::encoder::FeatureEncoder;
use crate::{Coded, Encoded, Rows};

/// Encodes each distinct cell once.
pub(super) fn numbers(
    encoder: &FeatureEncoder,
    coded: &Coded,
    rows: &Rows<'_>,
    strict: bool,
    notes: &mut Vec<Note>,
) -> Result<Vec<f64>> {
    let encode = |code: usize| encoder.encode(coded.labels[code].value(), coded.origin);
    let first = |wanted: Encoded| {
        let row = coded.first_row(rows, |code| encode(code) == wanted);
        (row, &coded.labels[coded.codes.at(row - 1) as usize])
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
    Ok(number_of_code)
}
