//! Times of two parts, such as `9:47`, which may be hours and minutes or minutes and seconds.
//!
//! One cell rarely shows which, so the unit is decided for a whole column and stored in the model.

use serde::{Deserialize, Serialize};
use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::cursor::Cursor;

/// Up to this many distinct cells such as `50:50` are more likely ratios than durations.
const MAX_RATIOS: usize = 10;
/// A column whose `H:MM:SS` cells all have fewer hours than this does not hold times of day.
const MAX_SHORT_HOURS: u32 = 6;

/// The unit of the first part of a time such as `9:47`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LeadingUnit {
    Hours,
    Minutes,
    /// Hours on a clock. A target stores this, so that a later file cannot make them minutes.
    #[serde(rename = "time_of_day")]
    TimeOfDay,
}

/// A cell such as `9:47`, `49:59` or `00:34.9`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TwoPartTime {
    leading: u32,
    sixtieths: u8,
    fraction: Option<f64>,
}

impl TwoPartTime {
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = Cursor(text.trim().as_bytes());
        let leading = rest.digits().filter(|part| part.digits <= 3)?.value;
        let sixtieths = rest.skip(":").then(|| rest.sixtieths())??;
        let mut fraction = None;
        if rest.skip(".") || rest.skip(",") {
            fraction = Some(rest.digits()?.as_fraction());
        }
        let time = Self { leading: leading as u32, sixtieths: sixtieths as u8, fraction };
        rest.0.is_empty().then_some(time)
    }

    /// Its length in seconds. With no `unit` it must be a time of day, of which `24:00` is the
    /// last.
    pub fn seconds(self, unit: Option<LeadingUnit>) -> Option<f64> {
        let integer = f64::from(self.leading * 60 + u32::from(self.sixtieths));
        match (unit, self.fraction) {
            (Some(LeadingUnit::Minutes), fraction) => Some(integer + fraction.unwrap_or(0.0)),
            (_, Some(_)) => None,
            (None | Some(LeadingUnit::TimeOfDay), None) if self.exceeds_day() => None,
            (_, None) => Some(integer * 60.0),
        }
    }

    /// Whether no clock shows such a time.
    pub fn is_no_clock_time(self) -> bool {
        self.leading >= 24 || self.fraction.is_some()
    }

    fn exceeds_day(self) -> bool {
        (self.leading, self.sixtieths) > (24, 0)
    }
}

/// What the times and durations of a column show about the unit of its two-part cells.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct UnitEvidence {
    /// The greatest first part among the two-part cells.
    max_leading: Option<u32>,
    /// The greatest number of hours among the other cells, such as `1:00:00`.
    max_hours: Option<u32>,
    exceeds_day: bool,
    has_fractions: bool,
}

impl UnitEvidence {
    pub fn of_two_parts(time: TwoPartTime) -> Self {
        Self {
            max_leading: Some(time.leading),
            max_hours: None,
            exceeds_day: time.exceeds_day(),
            has_fractions: time.fraction.is_some(),
        }
    }

    /// The evidence of a cell whose unit is unambiguous. Zero may be midnight, and shows nothing.
    pub fn of_seconds(seconds: f64) -> Self {
        let hours = (seconds.abs() / 3600.0) as u32;
        Self { max_hours: (seconds != 0.0).then_some(hours), ..Self::default() }
    }

    pub fn merge(&mut self, other: Self) {
        self.max_leading = self.max_leading.max(other.max_leading);
        self.max_hours = self.max_hours.max(other.max_hours);
        self.exceeds_day |= other.exceeds_day;
        self.has_fractions |= other.has_fractions;
    }

    pub fn has_two_part_cells(self) -> bool {
        self.max_leading.is_some()
    }

    /// Whether a column with this many distinct values holds durations, and not ratios or scores.
    pub fn rules_out_ratios(self, distinct_values: usize) -> bool {
        self.has_fractions || self.max_hours.is_some() || distinct_values > MAX_RATIOS
    }

    /// The unit of the two-part cells, or `None` if they are times of day.
    pub fn unit(self) -> Option<LeadingUnit> {
        let max_leading = self.max_leading?;
        match self.max_hours {
            _ if self.has_fractions => Some(LeadingUnit::Minutes),
            Some(24..) if self.exceeds_day => Some(LeadingUnit::Hours),
            _ if self.exceeds_day => Some(LeadingUnit::Minutes),
            // Times of day would cover the same hours with and without their seconds.
            Some(hours) if hours < MAX_SHORT_HOURS && max_leading > hours + 1 => {
                Some(LeadingUnit::Minutes)
            }
            _ => None,
        }
    }

    /// The note for a column that is read as minutes, unless fractions of seconds prove that.
    pub fn note(self, column: &str) -> Option<Note> {
        (self.unit() == Some(LeadingUnit::Minutes) && !self.has_fractions).then(|| {
            let message = format!(
                "column {} has durations of two parts, which are read as minutes and seconds. If \
                 they are hours and minutes, write them with seconds, as in 49:59:00",
                quoted(column)
            );
            Note::new("minutes_and_seconds", message).with_column(column)
        })
    }
}
