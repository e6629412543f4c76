//! Reports the formats that were chosen, to the model and to the user.

use std::sync::PoisonError;

use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::{ColumnFormat, FORMAT_NAMES};
use crate::parse::number::PERCENT;
use crate::parse::{CellKind, DateOrder, Decimal, LeadingUnit, Notation, NotationResolver, number};

impl NotationResolver {
    /// The notation for a model to store: the user's, or else what all formatted columns agree on.
    pub fn notation(&self) -> Notation {
        let columns = self.columns();
        let agreed = |kind: CellKind| {
            let mut formats = columns.values().filter(|column| {
                let ColumnFormat { format, evidence, .. } = column;
                column.kind == kind
                    && evidence.depends_on_format()
                    && (evidence.is_formatted || *format > 0)
            });
            formats
                .next()
                .map(|first| first.format)
                .filter(|&format| formats.all(|other| other.format == format))
        };
        let marks = [Decimal::Point, Decimal::Comma];
        let orders = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];
        let units = self.target_units.lock().unwrap_or_else(PoisonError::into_inner);
        let first_unit = units.first().and_then(|(_, unit)| *unit);
        Notation {
            target_unit: first_unit.filter(|_| units.iter().all(|(_, unit)| *unit == first_unit)),
            decimal: self
                .requested
                .decimal
                .or(agreed(CellKind::Number).map(|format| marks[format])),
            date_order: self
                .requested
                .date_order
                .or(agreed(CellKind::Date).map(|format| orders[format])),
        }
    }

    /// A note for each column such as `17.000`, `23.500` that was read with a decimal point,
    /// although nothing rules out thousands.
    pub(crate) fn thousands_notes(&self) -> Vec<Note> {
        let columns = self.columns();
        let has_three_fixed_decimals = |column: &ColumnFormat| {
            column.evidence.proves[0] && column.evidence.thousands.has_last_zero()
        };
        if self.requested.decimal.is_some() || columns.values().any(has_three_fixed_decimals) {
            return Vec::new();
        }
        let is_ambiguous = |ColumnFormat { format, evidence, .. }: &ColumnFormat| {
            *format == 0
                && evidence.unit != Some(PERCENT)
                && evidence.thousands.are_round_with_points()
        };
        let ambiguous = columns.iter().filter(|(_, column)| is_ambiguous(column));
        let mut names: Vec<&String> = ambiguous.map(|(name, _)| name).collect();
        names.sort_unstable();
        let note = |name: &String| {
            let message = format!(
                "column {} has numbers such as 17.000, which is read as 17, but all end in 0 as \
                 thousands often do. If the point divides thousands, say decimal=, and if not, \
                 decimal=. (--read, or read=)",
                quoted(name)
            );
            Note::new("maybe_thousands", message).with_column(name)
        };
        names.into_iter().map(note).collect()
    }

    /// A note for each target such as `19:59`, whose predictions would be sixty times too large if
    /// its cells were minutes and seconds.
    pub(crate) fn time_of_day_notes(&self) -> Vec<Note> {
        let units = self.target_units.lock().unwrap_or_else(PoisonError::into_inner);
        let ambiguous = units.iter().filter(|(_, unit)| *unit == Some(LeadingUnit::TimeOfDay));
        let note = |(name, _): &(String, _)| {
            let message = format!(
                "column {} has times of two parts, all within 24:00, which are read as hours and \
                 minutes. If they are minutes and seconds, write them with hours, as in 0:19:59",
                quoted(name)
            );
            Note::new("hours_and_minutes", message).with_column(name)
        };
        let mut notes: Vec<Note> = ambiguous.map(note).collect();
        notes.dedup();
        notes
    }

    /// Describes the format and unit of a column that is not written plainly.
    pub fn describe(&self, name: &str) -> Option<String> {
        let ColumnFormat { kind, format, evidence } = self.columns().get(name).copied()?;
        let format =
            (evidence.depends_on_format() && (evidence.is_formatted || format > 0)).then(|| {
                FORMAT_NAMES[kind as usize].get(format).unwrap_or(&"the year first").to_string()
            });
        let unit = evidence.unit.map(|unit| match unit {
            PERCENT => "percent as hundredths".to_owned(),
            number::TIME_UNIT => "times and durations as seconds".to_owned(),
            currency => format!("amounts in {currency}"),
        });
        format.into_iter().chain(unit).reduce(|format, unit| format!("{format}, {unit}"))
    }

    /// The unit that a column's numbers were written with.
    pub fn unit(&self, name: &str) -> Option<&'static str> {
        self.columns().get(name)?.evidence.unit
    }

    /// Whether the numbers of any column have a unit.
    pub fn has_units(&self) -> bool {
        self.columns().values().any(|column| column.evidence.unit.is_some())
    }

    /// The order of a column of dotted dates, unless it has the day first.
    pub(crate) fn dotted_order(&self, name: &str) -> Option<DateOrder> {
        let ColumnFormat { format, evidence, .. } = *self.columns().get(name)?;
        [None, Some(DateOrder::Mdy), Some(DateOrder::Ymd)][format]
            .filter(|_| evidence.has_dotted_dates)
    }
}
