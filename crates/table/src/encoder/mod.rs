//! Encodes a cell as the number that a learner sees: its value, its level's index, or NaN.

mod levels;
pub(crate) mod local_time;

use std::collections::BTreeSet;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use self::local_time::LocalTime;
use crate::parse::date::{POSIX_FIRST_YEAR, ParsedTime};
use crate::parse::{
    CellKind, DateOrder, Decimal, LeadingUnit, Notation, NotationResolver, ScaleMatch,
    TrainingHints, TrainingScale, TwoPartTime, date,
};
use crate::{Origin, Role, Schema, Value, parse};

pub use levels::Levels;

/// The serial numbers that a spreadsheet gives to the dates from 1927 to 2173.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 10_000.0..100_000.0;

/// The result of encoding a cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoded {
    /// A number or a level's index; NaN for a missing value.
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
    pub(crate) hints: Arc<TrainingHints>,
    /// The levels that could label a summary row. Finding them can take longer than predicting a
    /// few rows, so it is done once.
    pub(crate) summary_like_levels: OnceLock<Vec<String>>,
    /// The levels that have outer spaces, which are also found once.
    pub(crate) padded_levels: OnceLock<Arc<BTreeSet<String>>>,
}

pub(crate) struct FeatureEncoder {
    pub name: String,
    /// An ordered category is matched as any other, so here it is categorical.
    pub role: Role,
    pub levels: Levels,
    pub is_ordered: bool,
    /// The clock of a datetime feature. A model that lacks it takes every time as UTC.
    pub local_time: Option<Arc<LocalTime>>,
    /// Whether training had no value in it, so that every cell is ignored.
    pub was_empty: bool,
    /// Whether its range in training was 0 to 1, so that `yes` is 1 and not an error.
    accepts_booleans: bool,
    /// Whether training had only 0 and 1, so that any other word is an unseen level.
    had_only_booleans: bool,
    /// Whether training had decimal commas, so that `1.234` may be over a thousand.
    had_commas: bool,
    scale: Option<TrainingScale>,
    dash_is_zero: bool,
    leading_unit: Option<LeadingUnit>,
    /// If training had no missing value, a new file may show that a dash is zero.
    had_missing: bool,
    missing_words: HashSet<String>,
}

/// The notation that was resolved for a whole column.
#[derive(Clone, Copy)]
pub(crate) struct ColumnStyle {
    pub format: usize,
    pub dash_is_zero: bool,
}

impl Encoder {
    /// Prepares the features of `schema`.
    pub fn new(schema: &Schema) -> Self {
        Self::for_model(schema, Notation::default(), [])
    }

    /// [`Self::new`] for a model that was trained in `notation`. A column whose name is among
    /// `others`, such as the target, is never matched to a feature.
    pub fn for_model(
        schema: &Schema,
        notation: Notation,
        others: impl IntoIterator<Item = String>,
    ) -> Self {
        let features = schema.features().map(|column| FeatureEncoder {
            name: column.name.clone(),
            role: if column.has_labels() { Role::Categorical } else { column.role },
            levels: Levels::new(column.labels()),
            is_ordered: !column.order.is_empty(),
            local_time: (column.clock.as_ref())
                .map(|clock| LocalTime::new(clock, column.summary.as_ref()).into()),
            scale: column.summary.as_ref().filter(|_| column.role == Role::Numeric).and_then(
                |summary| Some(TrainingScale::new(summary.min?, summary.max?, &summary.cuts)),
            ),
            dash_is_zero: column.dash_is_zero,
            leading_unit: column.leading_unit,
            had_missing: column.has_missing(),
            was_empty: column.was_empty(),
            accepts_booleans: column.summary.as_ref().is_none_or(|summary| {
                [summary.min, summary.max].iter().all(|end| matches!(end, Some(0.0 | 1.0)))
            }),
            had_only_booleans: column.summary.as_ref().is_some_and(|summary| {
                let mut values = summary.cuts.iter().chain(&summary.min).chain(&summary.max);
                column.role == Role::Numeric && values.all(|value| [0.0, 1.0].contains(value))
            }),
            had_commas: notation.decimal == Some(Decimal::Comma),
            missing_words: column.missing_words.iter().cloned().collect(),
        });
        let is_feature = schema.columns.iter().map(|column| column.role.is_feature()).collect();
        let names = schema.columns.iter().map(|column| column.name.clone()).chain(others).collect();
        let features: Vec<_> = features.collect();
        let mut hints = TrainingHints::default();
        for (column, feature) in schema.features().zip(&features) {
            let name = || parse::normalize_name(&column.name);
            hints.scales.extend(feature.scale.map(|scale| (name(), scale)));
            let order =
                column.clock.as_ref().map(|clock| clock.dotted_order.unwrap_or(DateOrder::Dmy));
            hints.dotted_orders.extend(order.map(|order| (name(), order)));
        }
        Self {
            features,
            is_feature,
            names,
            hints: hints.into(),
            summary_like_levels: OnceLock::new(),
            padded_levels: OnceLock::new(),
        }
    }

    /// An encoder with no features, which only matches `names` with those of a table.
    pub fn for_names(names: Vec<String>) -> Self {
        Self::for_model(&Schema { columns: Vec::new() }, Notation::default(), names)
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.features.len()
    }

    /// Whether [`Self::encode`] is not enough for some feature, because it is text or a time on a
    /// local clock.
    pub fn needs_table(&self) -> bool {
        self.features.iter().any(|feature| {
            feature.role == Role::Text
                || feature.local_time.as_ref().is_some_and(|local_time| local_time.has_offsets())
        })
    }

    /// Whether a `row` has a time whose zone, or lack of one, a table would get a note for.
    pub fn has_other_zone(&self, row: &[Value<'_>]) -> bool {
        self.features.iter().zip(row).any(|(feature, cell)| match (&feature.local_time, cell) {
            (Some(local_time), Value::Text(text)) => feature
                .parse_time(text, None)
                .is_some_and(|time| local_time.localize(time).is_assumed),
            _ => false,
        })
    }

    /// Encodes the cell of one feature; `None` is an unseen level.
    #[inline]
    pub fn encode(&self, feature: usize, value: Value<'_>) -> Result<Option<f64>> {
        let feature = &self.features[feature];
        // Nearly all cells of a wide row are of this kind.
        if let (Value::Float(number), Role::Numeric, false) =
            (value, feature.role, feature.was_empty)
        {
            return Ok(Some(number));
        }
        if let (Some(local_time), Value::Text(text)) = (&feature.local_time, value)
            && let Some(time) = feature.parse_time(text, None)
        {
            return Ok(Some(local_time.localize(time).instant));
        }
        match feature.encode(value, Origin::Typed, None) {
            Encoded::Number(number) => Ok(Some(number)),
            Encoded::Unseen => Ok(None),
            Encoded::Unreadable => Err(feature.unreadable_error(value, 1)),
        }
    }
}

impl FeatureEncoder {
    /// What its text is parsed as; `None` if it is not parsed.
    pub fn kind(&self) -> Option<CellKind> {
        match self.role {
            Role::Numeric if !self.was_empty => Some(CellKind::Number),
            Role::Datetime if !self.was_empty => Some(CellKind::Date),
            _ => None,
        }
    }

    /// Encodes a cell, parsing text in the `style` of its column. Without a style, text must be
    /// plain. A time is not yet put on the model's clock.
    #[inline]
    pub fn encode(&self, value: Value<'_>, origin: Origin, style: Option<ColumnStyle>) -> Encoded {
        let number = match (self.role, value) {
            _ if self.was_empty => Some(f64::NAN),
            (Role::Categorical, _) => return self.levels.encode(value, origin),
            (_, Value::Text(text)) => self.parse_text(text, style),
            // pandas reads a column of yearly periods back as integers.
            (Role::Datetime, Value::Int(year)) => self.period_start(&year.to_string()),
            (Role::Datetime, _) => value.number().filter(|number| number.is_nan()),
            _ => value.number(),
        };
        match (number, value) {
            (Some(number), _) => Encoded::Number(number),
            (None, Value::Text(word))
                if self.had_only_booleans && !word.contains(char::is_numeric) =>
            {
                Encoded::Unseen
            }
            (None, _) => Encoded::Unreadable,
        }
    }

    /// Parses a time in `format`. Without a format, the time must be unambiguous.
    pub fn parse_time(&self, text: &str, format: Option<usize>) -> Option<ParsedTime> {
        (self.kind() == Some(CellKind::Date)).then_some(())?;
        if let Some(time) = date::parse_iso_fast(text) {
            return Some(time);
        }
        let first_year =
            self.local_time.as_ref().map_or(POSIX_FIRST_YEAR, |local_time| local_time.first_year());
        let cell = date::parse(text, first_year)?;
        let format = format.or((cell.values[0] == cell.values[1]).then_some(0))?;
        let seconds = cell.values[format]?.number()?;
        Some(ParsedTime { seconds, offset: cell.offsets[format], is_utc: cell.is_utc })
    }

    fn period_start(&self, text: &str) -> Option<f64> {
        parse::fiscal_period_start(
            text,
            self.local_time.as_ref().map_or(0, |local_time| local_time.fiscal_lead()),
        )
    }

    fn parse_text(&self, text: &str, style: Option<ColumnStyle>) -> Option<f64> {
        let kind = self.kind()?;
        if let Some(time) = self.parse_time(text, style.map(|style| style.format)) {
            return Some(time.seconds);
        }
        if self.missing_words.contains(text) {
            return Some(f64::NAN);
        }
        match (kind.parse_lenient(text), style) {
            (Some(_), _) if kind == CellKind::Date => self.period_start(text),
            (Some(parsed), Some(style)) => parsed.value(style.format, self.leading_unit)?.number(),
            (Some(parsed), None) => {
                let evidence = parsed.evidence();
                let scale_match = self.scale.map(|scale| scale.compare(&evidence.thousands));
                let may_be_thousands = self.had_commas
                    || matches!(scale_match, Some(ScaleMatch::Thousands | ScaleMatch::Either));
                let is_certain = parsed.is_plain && !(evidence.is_ambiguous && may_be_thousands);
                parsed.values[0].filter(|_| is_certain)?.number()
            }
            (None, _) if parse::is_dash(text) => {
                let is_shown = !self.had_missing && style.is_some_and(|style| style.dash_is_zero);
                Some(if self.dash_is_zero || is_shown { 0.0 } else { f64::NAN })
            }
            (None, _) if parse::is_missing_among_numbers(text) => Some(f64::NAN),
            (None, _) => parse::parse_bool(text)
                .filter(|_| self.accepts_booleans && kind == CellKind::Number)
                .map(f64::from),
        }
    }

    pub fn unreadable_error(&self, value: Value<'_>, row: usize) -> Error {
        let expected = match self.role {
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
            "column {}, row {row}: {} is not {expected}. {hint}",
            quoted(&self.name),
            quoted(value.label().map(|label| label.to_string()).unwrap_or_default()),
        ))
    }
}

impl NotationResolver {
    /// Adds what a model's features were like in training, to decide ambiguous cases.
    pub fn with_hints(mut self, encoder: Option<&Encoder>) -> Self {
        self.hints = encoder.map(|encoder| encoder.hints.clone()).unwrap_or_default();
        self
    }
}
