//! From a cell to the number that a learner sees: its value, its level's position, or NaN.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::features::local_time::LocalTime;
use crate::spelling::date::{self, Given, POSIX_FIRST_YEAR};
use crate::spelling::{
    self, DateOrder, Decimal, Expected, Fit, Kind, LeadingUnit, Notation, Scale, TwoPartTime,
};
use crate::{Origin, Role, Schema, Value};

/// The serial numbers that a spreadsheet gives to the dates from 1927 to 2173.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 10_000.0..100_000.0;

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
    pub(crate) expected: Arc<Expected>,
}

pub(crate) struct FeatureEncoder {
    pub name: String,
    /// An ordered category is matched as any other, so here it is categorical.
    pub role: Role,
    pub levels: Levels,
    pub is_ordered: bool,
    /// That of times. A model that lacks it takes every time as UTC.
    pub local: Option<Arc<LocalTime>>,
    /// Training had no value in it, so no cell can be wrong or make a difference.
    pub was_empty: bool,
    /// Whether training had only 0 and 1, so that `yes` is 1 and not a stray word.
    takes_flags: bool,
    /// Whether it also had no value between them, so that any other word is an unseen level.
    had_only_flags: bool,
    /// Whether training had decimal commas, so that `1.234` may be over a thousand.
    had_commas: bool,
    scale: Option<Scale>,
    dash_is_zero: bool,
    leading_unit: Option<LeadingUnit>,
    /// If not, a dash was never a missing value, and a new file may show it to be zero.
    had_missing: bool,
    missing_words: HashSet<String>,
}

/// What the cells of a whole column showed of their notation.
#[derive(Clone, Copy)]
pub(crate) struct ColumnStyle {
    pub way: usize,
    pub dash_is_zero: bool,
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
            role: if column.has_labels() { Role::Categorical } else { column.role },
            levels: Levels::new(column.labels()),
            is_ordered: !column.order.is_empty(),
            local: (column.clock.as_ref())
                .map(|clock| LocalTime::new(clock, column.summary.as_ref()).into()),
            scale: column
                .summary
                .as_ref()
                .filter(|_| column.role == Role::Numeric)
                .and_then(Scale::of),
            dash_is_zero: column.dash_is_zero,
            leading_unit: column.leading_unit,
            had_missing: column.has_gaps(),
            was_empty: column.was_empty(),
            takes_flags: column.summary.as_ref().is_none_or(|summary| {
                [summary.min, summary.max].iter().all(|end| matches!(end, Some(0.0 | 1.0)))
            }),
            had_only_flags: column.summary.as_ref().is_some_and(|summary| {
                let mut values = summary.cuts.iter().chain(&summary.min).chain(&summary.max);
                column.role == Role::Numeric && values.all(|value| [0.0, 1.0].contains(value))
            }),
            had_commas: notation.decimal == Some(Decimal::Comma),
            missing_words: column.missing_words.iter().cloned().collect(),
        });
        let is_feature = schema.columns.iter().map(|column| column.role.is_feature()).collect();
        let names = schema.columns.iter().map(|column| column.name.clone()).chain(others).collect();
        let features: Vec<_> = features.collect();
        let mut expected = Expected::default();
        for (column, feature) in schema.features().zip(&features) {
            let name = || spelling::loose_name(&column.name);
            expected.scales.extend(feature.scale.map(|scale| (name(), scale)));
            let order =
                column.clock.as_ref().map(|clock| clock.dotted_order.unwrap_or(DateOrder::Dmy));
            expected.dotted_orders.extend(order.map(|order| (name(), order)));
        }
        Self { features, is_feature, names, expected: expected.into() }
    }

    /// One with no features, which only matches `names` with those of a table.
    pub fn of_names(names: Vec<String>) -> Self {
        Self::of_model(&Schema { columns: Vec::new() }, Notation::default(), names)
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.features.len()
    }

    /// Whether some feature is more than the number that [`Self::encode`] gives: text, or a time
    /// on a local clock.
    pub fn needs_table(&self) -> bool {
        self.features.iter().any(|feature| {
            feature.role == Role::Text
                || feature.local.as_ref().is_some_and(|local| local.has_offsets())
        })
    }

    /// Whether a `row` has a time whose zone, or lack of one, a table would get a note for.
    pub fn has_other_zone(&self, row: &[Value<'_>]) -> bool {
        self.features.iter().zip(row).any(|(feature, cell)| match (&feature.local, cell) {
            (Some(local), Value::Text(text)) => {
                feature.time(text, None).is_some_and(|time| local.place(time).is_assumed)
            }
            _ => false,
        })
    }

    /// Encodes the cell of one feature; `None` is an unseen level.
    #[inline]
    pub fn encode(&self, feature: usize, value: Value<'_>) -> Result<Option<f64>> {
        let feature = &self.features[feature];
        if let (Some(local), Value::Text(text)) = (&feature.local, value)
            && let Some(time) = feature.time(text, None)
        {
            return Ok(Some(local.place(time).instant));
        }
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

    /// Reads text in the `style` that its column was found to have. With none, it must be plain.
    /// A time is not yet put on the model's clock.
    #[inline]
    pub fn encode(&self, value: Value<'_>, origin: Origin, style: Option<ColumnStyle>) -> Encoded {
        let number = match (self.role, value) {
            _ if self.was_empty => Some(f64::NAN),
            (Role::Categorical, _) => return self.levels.encode(value, origin),
            (_, Value::Text(text)) => self.read(text, style),
            // As pandas reads back a column of yearly periods.
            (Role::Datetime, Value::Int(year)) => self.period_start(&year.to_string()),
            (Role::Datetime, _) => value.number().filter(|number| number.is_nan()),
            _ => value.number(),
        };
        match (number, value) {
            (Some(number), _) => Encoded::Number(number),
            (None, Value::Text(word))
                if self.had_only_flags && !word.contains(char::is_numeric) =>
            {
                Encoded::Unseen
            }
            (None, _) => Encoded::Unreadable,
        }
    }

    /// The time that `text` spells in `way`, or with none in every way.
    pub fn time(&self, text: &str, way: Option<usize>) -> Option<Given> {
        (self.kind() == Some(Kind::Date)).then_some(())?;
        if let Some(time) = date::iso_quickly(text) {
            return Some(time);
        }
        let first_year = self.local.as_ref().map_or(POSIX_FIRST_YEAR, |local| local.first_year());
        let cell = date::spelled(text, first_year)?;
        let way = way.or((cell.ways[0] == cell.ways[1]).then_some(0))?;
        let seconds = cell.ways[way]?.number()?;
        Some(Given { seconds, offset: cell.offsets[way], is_utc: cell.is_utc })
    }

    fn period_start(&self, text: &str) -> Option<f64> {
        spelling::fiscal_period_start(
            text,
            self.local.as_ref().map_or(0, |local| local.fiscal_lead()),
        )
    }

    fn read(&self, text: &str, style: Option<ColumnStyle>) -> Option<f64> {
        let kind = self.kind()?;
        if let Some(time) = self.time(text, style.map(|style| style.way)) {
            return Some(time.seconds);
        }
        if self.missing_words.contains(text) {
            return Some(f64::NAN);
        }
        match (kind.spelled_loosely(text), style) {
            (Some(_), _) if kind == Kind::Date => self.period_start(text),
            (Some(spelled), Some(style)) => spelled.value(style.way, self.leading_unit)?.number(),
            (Some(spelled), None) => {
                let evidence = spelled.evidence();
                let fit = self.scale.map(|scale| scale.fit(&evidence.thousands));
                let may_be_thousands =
                    self.had_commas || matches!(fit, Some(Fit::Thousands | Fit::Either));
                let is_sure = spelled.is_plain && !(evidence.is_doubtful && may_be_thousands);
                spelled.ways[0].filter(|_| is_sure)?.number()
            }
            (None, _) if spelling::is_dash(text) => {
                let is_shown = !self.had_missing && style.is_some_and(|style| style.dash_is_zero);
                Some(if self.dash_is_zero || is_shown { 0.0 } else { f64::NAN })
            }
            (None, _) if spelling::is_missing_among_numbers(text) => Some(f64::NAN),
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
        let text = if let Value::Text(text) = value { text } else { "" };
        let number = value.number().or_else(|| text.trim().replace(',', ".").parse().ok());
        let hint = match self.role {
            // Converting it would be a guess: a workbook counts its days from 1900 or from 1904.
            Role::Datetime if number.is_some_and(|days| SPREADSHEET_DAYS.contains(&days)) => {
                "It looks like an Excel serial number. Format the column as dates in the \
                 spreadsheet, or convert it with pd.to_datetime(column, unit=\"D\", \
                 origin=\"1899-12-30\")"
            }
            Role::Numeric if TwoPartTime::parse(text).is_some() => {
                "Training does not show whether it starts with hours or minutes. Write it with \
                 hours, minutes and seconds, as in 0:49:59"
            }
            _ => "Correct the cell, or leave it empty",
        };
        Error::data(format!(
            "column {}, row {row}: {} is not {wanted}. {hint}",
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
    /// The bits of the floats that a level of a long whole number would be rounded to.
    rounded: HashSet<u64>,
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
        let mut loose = HashMap::new();
        let mut by_number = HashMap::new();
        let mut rounded = HashSet::new();
        for (position, level) in levels.iter().enumerate() {
            claim(&mut loose, loose_key(level), position);
            let value =
                spelling::plain_value(level).or_else(|| spelling::seconds(level).map(Value::Float));
            if let Some(Value::Int(whole)) = value
                && whole as f64 as i64 != whole
                // A float's level has its shortest digits, which need not be its exact ones.
                && (whole as f64).to_string() != *level
            {
                rounded.insert((whole as f64).to_bits());
            }
            if let Some(key) = value.and_then(NumberKey::of) {
                claim(&mut by_number, key, position);
            }
        }
        Self { exact: levels.iter().cloned().zip(0..).collect(), loose, by_number, rounded }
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
                        let seconds = || {
                            spelling::seconds(text)
                                .or_else(|| spelling::period_start(text))
                                .or_else(|| {
                                    spelling::duration::seconds(text)
                                        .filter(|_| text.contains("day"))
                                })
                        };
                        let value = whole.map(Value::Int).or_else(|| seconds().map(Value::Float));
                        *self.by_number.get(&NumberKey::of(value?)?)?
                    }),
            },
            Value::Float(number) if self.rounded.contains(&number.to_bits()) => None,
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
