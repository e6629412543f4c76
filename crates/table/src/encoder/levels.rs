//! Matches cells to the levels of a categorical column.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use crate::{Encoded, Origin, Value, parse};

/// Finds a level by its exact text, or else without outer spaces, as a text file would give it, or
/// else by a normalized key that only one level has.
pub struct Levels {
    exact: HashMap<String, usize>,
    normalized: HashMap<String, Option<usize>>,
    by_number: HashMap<NumberKey, Option<usize>>,
    /// The bits of the floats that levels of large integers round to. Such a float matches no
    /// level.
    rounded: HashSet<u64>,
}

#[derive(Hash, PartialEq, Eq)]
enum NumberKey {
    Integer(i64),
    Fraction(u64),
}

impl NumberKey {
    fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(integer) => Some(Self::Integer(integer)),
            other => other.number().filter(|number| !number.is_nan()).map(|number| {
                let is_integer = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
                if is_integer {
                    Self::Integer(number as i64)
                } else {
                    Self::Fraction(number.to_bits())
                }
            }),
        }
    }
}

impl Levels {
    pub(crate) fn equals(&self, levels: &[String]) -> bool {
        let is_known = |(position, level)| self.exact.get(level) == Some(&position);
        levels.len() == self.exact.len() && levels.iter().enumerate().all(is_known)
    }

    /// Prepares distinct `levels`.
    pub fn new(levels: &[String]) -> Self {
        fn insert_unique<K: Hash + Eq>(
            map: &mut HashMap<K, Option<usize>>,
            key: K,
            position: usize,
        ) {
            map.entry(key).and_modify(|owner| *owner = None).or_insert(Some(position));
        }
        let mut normalized = HashMap::new();
        let mut by_number = HashMap::new();
        let mut rounded = HashSet::new();
        for (position, level) in levels.iter().enumerate() {
            insert_unique(&mut normalized, normalized_key(level), position);
            let value = parse::parse_plain(level)
                .or_else(|| parse::unambiguous_seconds(level).map(Value::Float));
            if let Some(Value::Int(integer)) = value
                && integer as f64 as i64 != integer
                // A float's level has its shortest digits, which need not be its exact ones.
                && (integer as f64).to_string() != *level
            {
                rounded.insert((integer as f64).to_bits());
            }
            if let Some(key) = value.and_then(NumberKey::of) {
                insert_unique(&mut by_number, key, position);
            }
        }
        Self { exact: levels.iter().cloned().zip(0..).collect(), normalized, by_number, rounded }
    }

    pub(crate) fn len(&self) -> usize {
        self.exact.len()
    }

    /// The position of the level that `value` names.
    pub fn encode(&self, value: Value<'_>, origin: Origin) -> Encoded {
        let position = match value {
            Value::Text(text) => match self.exact.get(text) {
                Some(&position) => Some(position),
                None if origin.is_file() && parse::is_missing(text) => {
                    return Encoded::Number(f64::NAN);
                }
                None => (self.exact.get(&*parse::to_nfc(text)).copied())
                    .or_else(|| self.exact.get(&*parse::to_nfc(text.trim())).copied())
                    .or_else(|| self.normalized.get(&normalized_key(text)).copied().flatten())
                    // A spreadsheet drops the zeros in front of a code, and an instant has many
                    // forms.
                    .or_else(|| {
                        let integer = text.parse().ok().filter(|_| !parse::is_code(text));
                        let seconds = || {
                            parse::unambiguous_seconds(text)
                                .or_else(|| parse::period_start(text))
                                .or_else(|| {
                                    parse::duration::parse_seconds(text)
                                        .filter(|_| text.contains("day"))
                                })
                        };
                        let value = integer.map(Value::Int).or_else(|| seconds().map(Value::Float));
                        *self.by_number.get(&NumberKey::of(value?)?)?
                    }),
            },
            Value::Float(number) if self.rounded.contains(&number.to_bits()) => None,
            _ => match NumberKey::of(value).map(|key| self.by_number.get(&key)) {
                None => return Encoded::Number(f64::NAN),
                Some(Some(None)) => {
                    value.label().and_then(|label| self.exact.get(&label.level()).copied())
                }
                Some(found) => found.copied().flatten(),
            },
        };
        position.map_or(Encoded::Unseen, |position| Encoded::Number(position as f64))
    }
}

/// Ignores case, outer spaces, and the `.0` that integers get in a column with missing values.
fn normalized_key(text: &str) -> String {
    let text = text.trim();
    let integer = text.strip_suffix(".0").filter(|integer| integer.parse::<i64>().is_ok());
    parse::normalize(integer.unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_matches_inexactly_only_when_that_is_unambiguous() {
        let levels = Levels::new(&["007", "1.1", "2", "NA", "Oslo", "X", "x"].map(String::from));
        let find = |value: Value<'_>| match levels.encode(value, Origin::File) {
            Encoded::Number(position) => Some(position as usize),
            _ => None,
        };
        let found = [" oslo ".into(), "2.0".into(), 2.0.into(), 7.into(), "NA".into(), "x".into()];
        assert_eq!(found.map(find), [4, 2, 2, 0, 3, 6].map(Some));
        assert_eq!(
            [" x", "1.10", "07", "7"].map(|text| find(text.into())),
            [Some(6), None, None, Some(0)]
        );
    }
}
