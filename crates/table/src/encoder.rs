//! From a cell to the number that a learner sees: its value, its level's position, or NaN.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::spelling::{self, Decimal, Kind, Notation};
use crate::{Origin, Role, Schema, Value};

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
    /// Every column that the model knows of.
    pub(crate) names: Vec<String>,
}

pub(crate) struct FeatureEncoder {
    pub name: String,
    pub role: Role,
    pub levels: Levels,
    /// Training had no value in it, so no cell can be wrong or make a difference.
    pub was_empty: bool,
    /// Whether training had only 0 and 1, so that `yes` is 1 and not a stray word.
    takes_flags: bool,
    /// Whether training had decimal commas, so that `1.234` may be over a thousand.
    had_commas: bool,
    missing_words: HashSet<String>,
}

impl Encoder {
    /// Prepares the features of `schema`.
    pub fn new(schema: &Schema) -> Self {
        Self::of_model(schema, Notation::default(), [])
    }

    /// [`Self::new`] for a model that was trained in `notation`. No column that is called as one of
    /// `others`, such as the target, will stand in for a feature.
    pub fn of_model(
        schema: &Schema,
        notation: Notation,
        others: impl IntoIterator<Item = String>,
    ) -> Self {
        let features = schema.features().map(|column| FeatureEncoder {
            name: column.name.clone(),
            role: column.role,
            levels: Levels::new(&column.levels),
            was_empty: column.was_empty(),
            takes_flags: column.summary.as_ref().is_none_or(|summary| {
                [summary.min, summary.max].iter().all(|end| matches!(end, Some(0.0 | 1.0)))
            }),
            had_commas: notation.decimal == Some(Decimal::Comma),
            missing_words: column.missing_words.iter().cloned().collect(),
        });
        let is_feature = schema.columns.iter().map(|column| column.role.is_feature()).collect();
        let names = schema.columns.iter().map(|column| column.name.clone()).chain(others).collect();
        Self { features: features.collect(), is_feature, names }
    }

    /// One with no features, which only matches `names` with those of a table.
    pub fn of_names(names: Vec<String>) -> Self {
        Self::of_model(&Schema { columns: Vec::new() }, Notation::default(), names)
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.features.len()
    }

    /// Whether some feature is text, whose cells [`Self::encode`] cannot take.
    pub fn has_text(&self) -> bool {
        self.features.iter().any(|feature| feature.role == Role::Text)
    }

    /// Encodes the cell of one feature; `None` is an unseen level.
    #[inline]
    pub fn encode(&self, feature: usize, value: Value<'_>) -> Result<Option<f64>> {
        let feature = &self.features[feature];
        match feature.encode(value, Origin::Typed, None) {
            Encoded::Number(number) => Ok(Some(number)),
            Encoded::Unseen => Ok(None),
            Encoded::Unreadable => Err(feature.unreadable(value, 1)),
        }
    }
}

impl FeatureEncoder {
    /// What its text spells, if it is not taken as it stands.
    pub fn kind(&self) -> Option<Kind> {
        match self.role {
            Role::Numeric if !self.was_empty => Some(Kind::Number),
            Role::Datetime if !self.was_empty => Some(Kind::Date),
            _ => None,
        }
    }

    /// Reads text in the `way` that its column was found to have. With none, it must be plain.
    #[inline]
    pub fn encode(&self, value: Value<'_>, origin: Origin, way: Option<usize>) -> Encoded {
        let number = match (self.role, value) {
            _ if self.was_empty => Some(f64::NAN),
            (Role::Categorical, _) => return self.levels.encode(value, origin),
            (_, Value::Text(text)) => self.read(text, way),
            (Role::Datetime, _) => value.number().filter(|number| number.is_nan()),
            _ => value.number(),
        };
        number.map_or(Encoded::Unreadable, Encoded::Number)
    }

    fn read(&self, text: &str, way: Option<usize>) -> Option<f64> {
        let kind = self.kind()?;
        match (kind.spelled(text), way) {
            (Some(spelled), Some(way)) => spelled.ways[way]?.number(),
            (Some(_), None) if kind == Kind::Date => spelling::seconds(text),
            (Some(spelled), None) => {
                let is_sure =
                    spelled.is_plain && !(self.had_commas && spelled.evidence().is_doubtful);
                spelled.ways[0].filter(|_| is_sure)?.number()
            }
            (None, _)
                if spelling::is_missing_among_numbers(text)
                    || self.missing_words.contains(text) =>
            {
                Some(f64::NAN)
            }
            (None, _) => spelling::flag(text)
                .filter(|_| self.takes_flags && kind == Kind::Number)
                .map(f64::from),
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
    pub(crate) fn are(&self, levels: &[String]) -> bool {
        let is_known = |(position, level)| self.exact.get(level) == Some(&position);
        levels.len() == self.exact.len() && levels.iter().enumerate().all(is_known)
    }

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
                None if origin.is_file() && spelling::is_missing(text) => {
                    return Encoded::Number(f64::NAN);
                }
                None => (self.exact.get(&*spelling::composed(text)).copied())
                    .or_else(|| self.loose.get(&loose_key(text)).copied().flatten())
                    // A spreadsheet drops the zeros in front of a code, and an instant has many forms.
                    .or_else(|| {
                        let whole = text.parse().ok().filter(|_| !spelling::is_code(text));
                        let value = whole
                            .map(Value::Int)
                            .or_else(|| spelling::seconds(text).map(Value::Float));
                        *self.by_number.get(&NumberKey::of(value?)?)?
                    }),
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
    let whole = text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok());
    spelling::loose(whole.unwrap_or(text))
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
        assert_eq!(
            [" x", "1.10", "07", "7"].map(|text| find(text.into())),
            [None, None, None, Some(0)]
        );
    }
}
