//! Puts times on a model's clock: each becomes an instant, and the offset that its calendar uses.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tabmill_base::Note;
use tabmill_base::text::{count, quoted};

use crate::numbers::to_value;
use crate::parse::date::ParsedTime;
use crate::time::{offset_at, offset_of_local, zone_by_name};
use crate::{Clock, Numbers, Rows, StorageKind, Summary, Value, Zoned};

const ROWS_PER_READ: usize = 1 << 14;
const HOUR: u32 = 3600;

/// A model's [`Clock`], prepared for look-ups.
pub(crate) struct LocalTime {
    clock: Clock,
    zone: Option<TimeZone>,
    /// The first and the last instant of training.
    span: Option<(f64, f64)>,
}

/// A time on a model's clock.
pub(crate) struct LocalizedTime {
    pub instant: f64,
    pub offset: i32,
    /// Whether the zone had to be guessed, in which case the user gets a note.
    pub is_assumed: bool,
}

impl LocalTime {
    pub fn new(clock: &Clock, summary: Option<&Summary>) -> Self {
        Self {
            clock: clock.clone(),
            zone: clock.zone.as_deref().and_then(zone_by_name),
            span: summary.and_then(|summary| summary.min.zip(summary.max)),
        }
    }

    pub fn first_year(&self) -> i16 {
        self.clock.first_year
    }

    pub fn fiscal_lead(&self) -> u8 {
        self.clock.fiscal_lead.unwrap_or(0)
    }

    /// Whether some local time may differ from UTC.
    pub fn has_offsets(&self) -> bool {
        self.clock.has_zone() && self.clock.zone.as_deref() != Some(Zoned::UTC)
    }

    /// Puts a time on this clock, by the rules under "Time zones" in `docs/data/data.md`.
    pub fn localize(&self, ParsedTime { seconds, offset, is_utc }: ParsedTime) -> LocalizedTime {
        let localized = |instant, offset, is_assumed| LocalizedTime { instant, offset, is_assumed };
        let training_offsets = &self.clock.offsets;
        let default_offset = training_offsets.first().copied().unwrap_or(0);
        match (offset, &self.zone) {
            _ if seconds.is_nan() => localized(seconds, 0, false),
            _ if !self.clock.has_zone() => {
                localized(seconds + f64::from(offset.unwrap_or(0)), 0, offset.is_some())
            }
            (None, zone) => {
                let offset =
                    zone.as_ref().map_or(default_offset, |zone| offset_of_local(zone, seconds));
                localized(seconds - f64::from(offset), offset, true)
            }
            (Some(offset), zone)
                if training_offsets.contains(&offset) && !(is_utc && zone.is_some()) =>
            {
                localized(seconds, offset, false)
            }
            (Some(_), Some(zone)) => localized(seconds, offset_at(zone, seconds), false),
            // Training had times from several places, each on its own clock.
            (Some(offset), None) if training_offsets.len() > 1 && !is_utc => {
                localized(seconds, offset, false)
            }
            (Some(offset), None) => {
                let was_seen =
                    self.span.is_some_and(|(first, last)| (first..=last).contains(&seconds));
                let is_other_season =
                    !was_seen && offset != 0 && offset.abs_diff(default_offset) == HOUR;
                if is_other_season {
                    localized(seconds, offset, default_offset == 0)
                } else {
                    localized(
                        seconds,
                        default_offset,
                        training_offsets.len() > 1 || !(was_seen || default_offset == 0),
                    )
                }
            }
        }
    }

    fn note(&self, column: &str, rows: usize, were_zoned: bool) -> Note {
        let what = match (self.clock.has_zone(), were_zoned) {
            (false, _) => "with a time zone as local times, since training had no time zone",
            (true, false) => "with no time zone as local times in the time zone of training",
            (true, true) => {
                "whose offset from UTC training did not have, so their hours may be shifted"
            }
        };
        let message = format!(
            "column {}: read {} {what}. Give times as in training",
            quoted(column),
            count(rows, "row")
        );
        Note::new("other_time_zone", message).with_column(column).with_count(rows)
    }
}

/// A column of times as the input gave them, with the clock to put them on.
struct TimeSource<'t> {
    times: Box<dyn Numbers + 't>,
    local: Arc<LocalTime>,
}

impl TimeSource<'_> {
    fn visit(&self, rows: &Rows<'_>, mut visit: impl FnMut(ParsedTime, LocalizedTime)) {
        let mut seconds = vec![0.0; rows.len()];
        let mut offsets = vec![f64::NAN; rows.len()];
        self.times.read(rows, &mut seconds);
        let zoned = self.times.zoned().inspect(|zoned| zoned.offsets.read(rows, &mut offsets));
        let is_utc = zoned.is_some_and(|zoned| zoned.zone.as_deref() == Some(Zoned::UTC));
        for (seconds, offset) in seconds.into_iter().zip(offsets) {
            let time =
                ParsedTime { seconds, offset: (!offset.is_nan()).then_some(offset as i32), is_utc };
            visit(time, self.local.localize(time));
        }
    }
}

/// The instants or the offsets of localized times, computed when they are read.
struct TimeComponent<'t> {
    source: Arc<TimeSource<'t>>,
    select: fn(LocalizedTime) -> f64,
}

impl Numbers for TimeComponent<'_> {
    fn rows(&self) -> usize {
        self.source.times.rows()
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        self.read(&Rows::Span(row..row + 1), &mut number);
        to_value(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let mut slots = out.iter_mut();
        self.source.visit(rows, |_, localized| {
            if let Some(slot) = slots.next() {
                *slot = (self.select)(localized);
            }
        });
    }

    fn storage_kind(&self) -> StorageKind {
        self.source.times.storage_kind()
    }
}

/// Puts the `times` of a `column` on a model's clock, with a note if a zone had to be guessed.
pub(crate) fn localize_column<'t>(
    column: &str,
    times: Box<dyn Numbers + 't>,
    rows: &Rows<'_>,
    local: &Arc<LocalTime>,
) -> (Box<dyn Numbers + 't>, Option<Note>) {
    if !local.clock.has_zone() && times.zoned().is_none() {
        return (times, None);
    }
    let source = TimeSource { times, local: local.clone() };
    let mut are_unchanged = true;
    let mut assumed = 0;
    let mut were_zoned = false;
    for rows in rows.chunks(ROWS_PER_READ) {
        source.visit(&rows, |time, localized| {
            are_unchanged &= time.seconds.is_nan()
                || (time.seconds == localized.instant && time.offset == Some(localized.offset));
            assumed += usize::from(localized.is_assumed);
            were_zoned |= localized.is_assumed && time.offset.is_some();
        });
    }
    let note = (assumed > 0).then(|| local.note(column, assumed, were_zoned));
    if are_unchanged {
        return (source.times, note);
    }
    let source = Arc::new(source);
    let zoned = Zoned {
        seconds: Box::new(TimeComponent { source: source.clone(), select: |time| time.instant }),
        offsets: Box::new(TimeComponent { source, select: |time| time.offset.into() }),
        zone: None,
    };
    (Box::new(zoned), note)
}
