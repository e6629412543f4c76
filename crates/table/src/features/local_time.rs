//! Times as a model sees them: instants, each with the offset of the clock that its calendar follows.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tabmill_base::Note;
use tabmill_base::text::{count, quoted};

use crate::numbers::cell;
use crate::spelling::date::Given;
use crate::spelling::zone::{offset_at, offset_of_local, zone_named};
use crate::{Clock, Keeping, Numbers, Rows, Summary, Value, Zoned};

const ROWS_PER_READ: usize = 1 << 14;
const HOUR: u32 = 3600;

/// A model's [`Clock`], prepared for look-ups.
pub(crate) struct LocalTime {
    clock: Clock,
    zone: Option<TimeZone>,
    /// The first and the last instant of training.
    span: Option<(f64, f64)>,
}

/// One time on a model's clock.
pub(crate) struct Placed {
    pub instant: f64,
    pub offset: i32,
    /// Whether that took a guess, which the user should hear of.
    pub is_assumed: bool,
}

impl LocalTime {
    pub fn new(clock: &Clock, summary: Option<&Summary>) -> Self {
        Self {
            clock: clock.clone(),
            zone: clock.zone.as_deref().and_then(zone_named),
            span: summary.and_then(|summary| summary.min.zip(summary.max)),
        }
    }

    pub fn first_year(&self) -> i16 {
        self.clock.first_year
    }

    pub fn fiscal_lead(&self) -> u8 {
        self.clock.fiscal_lead.unwrap_or(0)
    }

    /// Whether the calendar of some instant is another than that of UTC.
    pub fn has_offsets(&self) -> bool {
        self.clock.has_zone() && self.clock.zone.as_deref() != Some(Zoned::UTC)
    }

    pub fn place(&self, Given { seconds, offset, is_utc }: Given) -> Placed {
        let placed = |instant, offset, is_assumed| Placed { instant, offset, is_assumed };
        let known = &self.clock.offsets;
        let usual = known.first().copied().unwrap_or(0);
        match (offset, &self.zone) {
            _ if seconds.is_nan() => placed(seconds, 0, false),
            _ if !self.clock.has_zone() => {
                placed(seconds + f64::from(offset.unwrap_or(0)), 0, offset.is_some())
            }
            (None, zone) => {
                let offset = zone.as_ref().map_or(usual, |zone| offset_of_local(zone, seconds));
                placed(seconds - f64::from(offset), offset, true)
            }
            (Some(offset), zone) if known.contains(&offset) && !(is_utc && zone.is_some()) => {
                placed(seconds, offset, false)
            }
            (Some(_), Some(zone)) => placed(seconds, offset_at(zone, seconds), false),
            // Training had times from several places, each on its own clock.
            (Some(offset), None) if known.len() > 1 && !is_utc => placed(seconds, offset, false),
            (Some(offset), None) => {
                let was_seen =
                    self.span.is_some_and(|(first, last)| (first..=last).contains(&seconds));
                let is_other_season = !was_seen && offset != 0 && offset.abs_diff(usual) == HOUR;
                if is_other_season {
                    placed(seconds, offset, usual == 0)
                } else {
                    placed(seconds, usual, known.len() > 1 || !(was_seen || usual == 0))
                }
            }
        }
    }

    fn note(&self, column: &str, rows: usize, were_zoned: bool) -> Note {
        let what = match (self.clock.has_zone(), were_zoned) {
            (false, _) => {
                "with a time zone, which training did not have, by the hour on their own clock"
            }
            (true, false) => "with no time zone as being on the clock of training, which had one",
            (true, true) => {
                "whose offset from UTC training did not have, so their hours may be shifted"
            }
        };
        let message = format!(
            "column {}: read {} {what}. Give times as in training",
            quoted(column),
            count(rows, "row")
        );
        Note::new("other_time_zone", message).about(column).counting(rows)
    }
}

/// Times as they came, with a model's clock.
struct Source<'t> {
    times: Box<dyn Numbers + 't>,
    local: Arc<LocalTime>,
}

impl Source<'_> {
    fn visit(&self, rows: &Rows<'_>, mut visit: impl FnMut(Given, Placed)) {
        let mut seconds = vec![0.0; rows.len()];
        let mut offsets = vec![f64::NAN; rows.len()];
        self.times.read(rows, &mut seconds);
        let zoned = self.times.zoned().inspect(|zoned| zoned.offsets.read(rows, &mut offsets));
        let is_utc = zoned.is_some_and(|zoned| zoned.zone.as_deref() == Some(Zoned::UTC));
        for (seconds, offset) in seconds.into_iter().zip(offsets) {
            let given =
                Given { seconds, offset: (!offset.is_nan()).then_some(offset as i32), is_utc };
            visit(given, self.local.place(given));
        }
    }
}

/// One part of each placed time.
struct Part<'t>(Arc<Source<'t>>, fn(Placed) -> f64);

impl Numbers for Part<'_> {
    fn rows(&self) -> usize {
        self.0.times.rows()
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        self.read(&Rows::Span(row..row + 1), &mut number);
        cell(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let mut slots = out.iter_mut();
        self.0.visit(rows, |_, placed| {
            if let Some(slot) = slots.next() {
                *slot = self.1(placed);
            }
        });
    }

    fn keeping(&self) -> Keeping {
        self.0.times.keeping()
    }
}

/// The `times` of a `column` on the clock of a model, and a note if some of `rows` took a guess.
pub(super) fn on_clock<'t>(
    column: &str,
    times: Box<dyn Numbers + 't>,
    rows: &Rows<'_>,
    local: &Arc<LocalTime>,
) -> (Box<dyn Numbers + 't>, Option<Note>) {
    if !local.clock.has_zone() && times.zoned().is_none() {
        return (times, None);
    }
    let source = Source { times, local: local.clone() };
    let mut are_unchanged = true;
    let mut assumed = 0;
    let mut were_zoned = false;
    for rows in rows.chunks(ROWS_PER_READ) {
        source.visit(&rows, |given, placed| {
            are_unchanged &= given.seconds.is_nan()
                || (given.seconds == placed.instant && given.offset == Some(placed.offset));
            assumed += usize::from(placed.is_assumed);
            were_zoned |= placed.is_assumed && given.offset.is_some();
        });
    }
    let note = (assumed > 0).then(|| local.note(column, assumed, were_zoned));
    if are_unchanged {
        return (source.times, note);
    }
    let source = Arc::new(source);
    let zoned = Zoned {
        seconds: Box::new(Part(source.clone(), |placed| placed.instant)),
        offsets: Box::new(Part(source, |placed| placed.offset.into())),
        zone: None,
    };
    (Box::new(zoned), note)
}
