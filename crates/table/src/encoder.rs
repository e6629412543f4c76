//! From a cell to the number that a learner sees: its value, its level's position, or NaN.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::{Origin, Role, Schema, Value, spelling};

/// What a cell became.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoded {
    /// A number or a level's position; NaN for a gap.
    Number(f64),
    /// A level that training did not have.
    Unseen,
    /// Something that the column's role cannot take, such as a word among numbers.
    Unreadable,
}

/// A schema's features, prepared for look-ups.
pub struct Encoder {
    pub(crate) features: Vec<FeatureEncoder>,
    /// For each column of the schema, whether it is a feature.
    pub(crate) is_feature: Vec<bool>,
}

pub(crate) struct FeatureEncoder {
    pub name: String,
    pub role: Role,
    pub levels: Levels,
    missing_words: HashSet<String>,
}

impl Encoder {
    /// Prepares the features of `schema`.
    pub fn new(schema: &Schema) -> Self {
        let features = schema.features().map(|column| FeatureEncoder {
            name: column.name.clone(),
            role: column.role,
            levels: Levels::new(&column.levels),
            missing_words: column.missing_words.iter().cloned().collect(),
        });
        let is_feature = schema.columns.iter().map(|column| column.role.is_feature()).collect();
        Self { features: features.collect(), is_feature }
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.features.len()
    }

    /// Encodes the cell of one feature; `None` is an unseen level.
    #[inline]
    pub fn encode(&self, feature: usize, value: Value<'_>) -> Result<Option<f64>> {
        let feature = &self.features[feature];
        match feature.encode(value, Origin::Typed) {
            Encoded::Number(number) => Ok(Some(number)),
            Encoded::Unseen => Ok(None),
            Encoded::Unreadable => Err(feature.unreadable(value, 1)),
        }
    }
}

impl FeatureEncoder {
    #[inline]
    pub fn encode(&self, value: Value<'_>, origin: Origin) -> Encoded {
        let number = match (self.role, value) {
            (Role::Categorical, _) => return self.levels.encode(value, origin),
            (_, Value::Text(text)) => self.read(text),
            (Role::Datetime, _) => value.number().filter(|number| number.is_nan()),
            _ => value.number(),
        };
        number.map_or(Encoded::Unreadable, Encoded::Number)
    }

    fn read(&self, text: &str) -> Option<f64> {
        match spelling::plain_value(text) {
            Some(Value::Missing) => Some(f64::NAN),
            _ if self.role == Role::Datetime => spelling::seconds(text),
            Some(value) => value.number(),
            None => self.missing_words.contains(text).then_some(f64::NAN),
        }
    }

    pub fn unreadable(&self, value: Value<'_>, row: usize) -> Error {
        let wanted = match self.role {
            Role::Datetime => "a date or time such as 2024-12-31 or 2024-12-31T23:59:00",
            _ => "a plain number such as 1234.5",
        };
        Error::data(format!(
            "column {}, row {row}: {} is not {wanted}. Correct the cell, or leave it empty",
            quoted(&self.name),
            quoted(value.label().map(|label| label.to_string()).unwrap_or_default()),
        ))
    }
}

/// Finds a level by its exact text, or else by a looser key that only one level has.
pub struct Levels {
    exact: HashMap<String, usize>,
    loose: HashMap<String, Option<usize>>,
    by_number: HashMap<NumberKey, Option<usize>>,
}

#[derive(Hash, PartialEq, Eq)]
enum NumberKey {
    Whole(i64),
    Fraction(u64),
}

impl NumberKey {
    fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(whole) => Some(Self::Whole(whole)),
            other => other.number().filter(|number| !number.is_nan()).map(|number| {
                let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
                if is_whole { Self::Whole(number as i64) } else { Self::Fraction(number.to_bits()) }
            }),
        }
    }
}

impl Levels {
    /// Prepares distinct `levels`.
    pub fn new(levels: &[String]) -> Self {
        fn claim<K: Hash + Eq>(map: &mut HashMap<K, Option<usize>>, key: K, position: usize) {
            map.entry(key).and_modify(|owner| *owner = None).or_insert(Some(position));
        }
        let (mut loose, mut by_number) = (HashMap::new(), HashMap::new());
        for (position, level) in levels.iter().enumerate() {
            claim(&mut loose, loose_key(level), position);
            let value =
                spelling::plain_value(level).or_else(|| spelling::seconds(level).map(Value::Float));
            if let Some(key) = value.and_then(NumberKey::of) {
                claim(&mut by_number, key, position);
            }
        }
        Self { exact: levels.iter().cloned().zip(0..).collect(), loose, by_number }
    }

    pub(crate) fn len(&self) -> usize {
        self.exact.len()
    }

    /// The position of the level that `value` names.
    pub fn encode(&self, value: Value<'_>, origin: Origin) -> Encoded {
        let position = match value {
            Value::Text(text) => match self.exact.get(text) {
                Some(&position) => Some(position),
                None if origin == Origin::File && spelling::is_missing(text) => {
                    return Encoded::Number(f64::NAN);
                }
                None => self.loose.get(&loose_key(text)).copied().flatten(),
            },
            _ => match NumberKey::of(value).map(|key| self.by_number.get(&key)) {
                None => return Encoded::Number(f64::NAN),
                Some(Some(None)) => value.label().and_then(|l| self.exact.get(&l.level()).copied()),
                Some(found) => found.copied().flatten(),
            },
        };
        position.map_or(Encoded::Unseen, |position| Encoded::Number(position as f64))
    }
}

/// Ignores case, outer spaces, and the `.0` that a gap in a column gives its whole numbers.
fn loose_key(text: &str) -> String {
    let text = text.trim();
    text.strip_suffix(".0")
        .filter(|whole| whole.parse::<i64>().is_ok())
        .unwrap_or(text)
        .to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_matches_loosely_only_when_that_is_unambiguous() {
        let levels = Levels::new(&["007", "1.1", "2", "NA", "Oslo", "X", "x"].map(String::from));
        let find = |value: Value<'_>| match levels.encode(value, Origin::File) {
            Encoded::Number(position) => Some(position as usize),
            _ => None,
        };
        let found = [" oslo ".into(), "2.0".into(), 2.0.into(), 7.into(), "NA".into(), "x".into()];
        assert_eq!(found.map(find), [4, 2, 2, 0, 3, 6].map(Some));
        assert_eq!([" x", "1.10", "7"].map(|text| find(text.into())), [None; 3]);
    }
}
