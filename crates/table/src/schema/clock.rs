//! The time zone, offsets and century that the times of a column had in training.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::parse::DateOrder;
use crate::time::{offset_at, offset_of_local, zone_by_name};

/// How the times of a column were given. With neither a zone nor offsets, they had no zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Clock {
    /// The IANA name of their zone. With two `offsets`, it names a zone that changes as they did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The sorted offsets from UTC, in seconds, of the times that came without a zone's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<i32>,
    /// The first of the hundred years that two digits can name.
    pub first_year: i16,
    /// The order of dates such as `12.31.2024`, if training had such and the day was not first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dotted_order: Option<DateOrder>,
    /// The months by which fiscal years and quarters, such as `2024Q1`, start before the
    /// calendar's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fiscal_lead: Option<u8>,
}

impl Clock {
    /// Whether the times had a zone or offsets.
    pub fn has_zone(&self) -> bool {
        self.zone.is_some() || !self.offsets.is_empty()
    }

    /// Its named zone.
    #[doc(hidden)]
    pub fn time_zone(&self) -> Option<TimeZone> {
        zone_by_name(self.zone.as_ref()?)
    }

    /// The seconds by which its named zone is ahead of UTC at an `instant`.
    #[doc(hidden)]
    pub fn offset_at(&self, instant: f64) -> Option<f64> {
        Some(offset_at(&self.time_zone()?, instant).into())
    }

    /// The same at a time that the zone's clocks show.
    #[doc(hidden)]
    pub fn offset_of_local(&self, local: f64) -> Option<f64> {
        Some(offset_of_local(&self.time_zone()?, local).into())
    }
}
