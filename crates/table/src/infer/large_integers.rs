//! Detects integers beyond 2^53, which may collide when they are converted to floats.

use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::identifier;
use crate::{Numbers, Role, Rows, StorageKind, Value};

const MAX_EXACT_INTEGER: u64 = 1 << 53;
const SAMPLED_ROWS: usize = 1024;
/// A column with more distinct values may be a quantity, such as nanoseconds, that can be rounded.
const MAX_CODES: usize = 1000;

/// Whether a sample of `rows` has an integer beyond 2^53.
pub(super) fn occur_in(numbers: &dyn Numbers, rows: &Rows<'_>) -> bool {
    if matches!(numbers.storage_kind(), StorageKind::Sparse(_))
        || !matches!(numbers.typical_value(), Some(Value::Int(_)))
    {
        return false;
    }
    let step = rows.len().div_ceil(SAMPLED_ROWS).max(1);
    let sample: Vec<usize> =
        (0..rows.len()).step_by(step).map(|position| rows.at(position)).collect();
    let mut values = vec![0.0; sample.len()];
    numbers.read(&Rows::List(&sample), &mut values);
    values.iter().any(|value| value.abs() >= MAX_EXACT_INTEGER as f64)
}

/// The role of a column with `rows` rows and these `cells`, if floats would merge its values.
pub(super) fn role<'v>(
    name: &str,
    cells: impl Iterator<Item = Value<'v>>,
    rows: usize,
) -> Option<(Role, Option<Note>)> {
    let as_integer = |cell| if let Value::Int(as_integer) = cell { Some(as_integer) } else { None };
    let mut integers: Vec<i64> = cells.filter_map(as_integer).collect();
    integers.iter().any(|integer| integer.unsigned_abs() > MAX_EXACT_INTEGER).then_some(())?;
    integers.sort_unstable();
    integers.dedup();
    let collisions = integers.windows(2).filter(|pair| pair[0] as f64 == pair[1] as f64).count();
    if collisions == 0 || (integers.len() > MAX_CODES && collisions * 2 < integers.len()) {
        return None;
    }
    if integers.len() == rows && rows >= identifier::MIN_ROWS {
        return Some((Role::Id, Some(identifier::note(name, "differs in every row"))));
    }
    let message = format!(
        "column {} has whole numbers that are too long to tell apart as floats, so it is used as \
         categories",
        quoted(name)
    );
    Some((Role::Categorical, Some(Note::new("read_as_categorical", message).with_column(name))))
}
