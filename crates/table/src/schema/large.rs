//! Whole numbers beyond 2^53, of which different ones may be the same float.

use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::{Role, identifier};
use crate::{Keeping, Numbers, Rows, Value};

const EXACT: u64 = 1 << 53;
const SAMPLED_ROWS: usize = 1024;
/// More different ones may be a quantity, such as nanoseconds, that a little rounding does not harm.
const MAX_CODES: usize = 1000;

/// Whether a sample of `rows` has such a number.
pub(super) fn occur(numbers: &dyn Numbers, rows: &Rows<'_>) -> bool {
    if matches!(numbers.keeping(), Keeping::Sparse(_))
        || !matches!(numbers.typical_value(), Some(Value::Int(_)))
    {
        return false;
    }
    let step = rows.len().div_ceil(SAMPLED_ROWS).max(1);
    let sample: Vec<usize> = (0..rows.len()).step_by(step).map(|place| rows.at(place)).collect();
    let mut values = vec![0.0; sample.len()];
    numbers.read(&Rows::List(&sample), &mut values);
    values.iter().any(|value| value.abs() >= EXACT as f64)
}

/// The role of a column of so many `rows` and these `cells`, if as floats it would lose them.
pub(super) fn role<'v>(
    name: &str,
    cells: impl Iterator<Item = Value<'v>>,
    rows: usize,
) -> Option<(Role, Option<Note>)> {
    let whole = |cell| if let Value::Int(whole) = cell { Some(whole) } else { None };
    let mut wholes: Vec<i64> = cells.filter_map(whole).collect();
    wholes.iter().any(|whole| whole.unsigned_abs() > EXACT).then_some(())?;
    wholes.sort_unstable();
    wholes.dedup();
    let lost = wholes.windows(2).filter(|pair| pair[0] as f64 == pair[1] as f64).count();
    if lost == 0 || (wholes.len() > MAX_CODES && lost * 2 < wholes.len()) {
        return None;
    }
    if wholes.len() == rows && rows >= identifier::MIN_ROWS {
        return Some((Role::Id, Some(identifier::note(name, "differs in every row"))));
    }
    let message = format!(
        "column {} has whole numbers that are too long to tell apart as floats, so it is used as \
         categories",
        quoted(name)
    );
    Some((Role::Categorical, Some(Note::new("read_as_categorical", message).about(name))))
}
