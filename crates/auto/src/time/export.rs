//! Calendars and time zones in an ONNX graph, as arithmetic on doubles. Dates follow Howard
//! Hinnant's algorithms, whose years start in March so that a leap day comes last.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tabmill_learn::onnx::{DataType, Graph, ValueId};
use tabmill_table::ColumnSchema;

use super::axis::{SECONDS_PER_DAY, SECONDS_PER_YEAR, TimeAxis, TimeUnit, YEARS};

/// The calendar, with its weekdays, repeats after this many years.
const YEARS_PER_ERA: f64 = 400.0;
const DAYS_PER_ERA: f64 = 146_097.0;
/// From 1 March of the year 0.
const DAYS_TO_1970: f64 = 719_468.0;
/// Counted from 1970. No zone changed before the first year, and from the second all changes
/// follow yearly rules.
const FIRST_ZONE_YEAR: f64 = -140.0;
const FIRST_RULE_YEAR: f64 = 130.0;

/// Whether a time lies in the years that have a calendar.
fn is_in_calendar(graph: &Graph, whole_seconds: ValueId) -> ValueId {
    let [first, last] = [Timestamp::MIN, Timestamp::MAX].map(|time| time.as_second() as f64);
    graph.is_between(whole_seconds, first, last)
}

/// The days of an era before the start of one of its years.
fn days_before_year(graph: &Graph, year: ValueId) -> ValueId {
    let leap_days = graph.op("Sub", &[graph.floor_div(year, 4.0), graph.floor_div(year, 100.0)]);
    graph.op("Add", &[graph.op_scalar("Mul", year, 365.0), leap_days])
}

/// The days from 1 March to the start of a month, of which March is 0.
fn days_before_month(graph: &Graph, month: ValueId) -> ValueId {
    graph.floor_div(graph.op_scalar("Add", graph.op_scalar("Mul", month, 153.0), 2.0), 5.0)
}

/// [`civil_time`](super::civil_time) in a graph. Its parts are NaN where that is `None`.
pub struct CivilTime<'a> {
    graph: &'a Graph,
    seconds: ValueId,
    days: ValueId,
    year_of_era: ValueId,
    days_since_march: ValueId,
    months_since_march: ValueId,
}

impl<'a> CivilTime<'a> {
    pub fn new(graph: &'a Graph, seconds: ValueId) -> Self {
        let seconds = graph.op("Floor", &[seconds]);
        let seconds = graph.missing_unless(is_in_calendar(graph, seconds), seconds);
        let days = graph.floor_div(seconds, SECONDS_PER_DAY);
        let day_of_era = graph.remainder(graph.op_scalar("Add", days, DAYS_TO_1970), DAYS_PER_ERA);
        let without_leap_days = [("Sub", 1460.0), ("Add", 36_524.0), ("Sub", 146_096.0)]
            .into_iter()
            .fold(day_of_era, |days, (operator, period)| {
                graph.op(operator, &[days, graph.floor_div(day_of_era, period)])
            });
        let year_of_era = graph.floor_div(without_leap_days, 365.0);
        let days_since_march = graph.op("Sub", &[day_of_era, days_before_year(graph, year_of_era)]);
        let fifths = graph.op_scalar("Add", graph.op_scalar("Mul", days_since_march, 5.0), 2.0);
        let months_since_march = graph.floor_div(fifths, 153.0);
        Self { graph, seconds, days, year_of_era, days_since_march, months_since_march }
    }

    pub fn month(&self) -> ValueId {
        let graph = self.graph;
        let since_january = graph.op_scalar("Add", self.months_since_march, 2.0);
        graph.op_scalar("Add", graph.remainder(since_january, 12.0), 1.0)
    }

    pub fn day(&self) -> ValueId {
        let graph = self.graph;
        let first = days_before_month(graph, self.months_since_march);
        graph.op_scalar("Add", graph.op("Sub", &[self.days_since_march, first]), 1.0)
    }

    pub fn day_of_year(&self) -> ValueId {
        let graph = self.graph;
        let is_multiple = |years| {
            let rest = graph.remainder(self.year_of_era, years);
            graph.cast(graph.op_scalar("Less", rest, 1.0), DataType::Double)
        };
        let leap_day = graph.op("Sub", &[is_multiple(4.0), is_multiple(100.0)]);
        let leap_day = graph.op("Add", &[leap_day, is_multiple(YEARS_PER_ERA)]);
        let is_before_march = graph.op_scalar("Greater", self.months_since_march, 9.0);
        let first_of_march = graph.op_scalar("Add", leap_day, 60.0);
        let start = graph.op("Where", &[is_before_march, graph.scalar(-305.0), first_of_march]);
        graph.op("Add", &[self.days_since_march, start])
    }

    /// Monday is 0, and 1970 began on a Thursday.
    pub fn weekday(&self) -> ValueId {
        self.graph.remainder(self.graph.op_scalar("Add", self.days, 3.0), 7.0)
    }

    pub fn hour(&self) -> ValueId {
        self.graph.floor_div(self.graph.remainder(self.seconds, SECONDS_PER_DAY), 3600.0)
    }
}

/// The seconds since 1970 of a date such as `20240331`, or NaN if it is none.
fn seconds_of_digits(graph: &Graph, digits: ValueId) -> ValueId {
    let year = graph.floor_div(digits, 1e4);
    let year = graph.missing_unless(graph.is_between(year, *YEARS.start(), *YEARS.end()), year);
    let month = graph.remainder(graph.floor_div(digits, 100.0), 100.0);
    let day = graph.remainder(digits, 100.0);
    let months = graph.op("Add", &[graph.op_scalar("Mul", year, 12.0), month]);
    let since_march = graph.op_scalar("Sub", months, 3.0);
    let year = graph.floor_div(since_march, 12.0);
    let days = [
        days_before_year(graph, year),
        graph.floor_div(year, YEARS_PER_ERA),
        days_before_month(graph, graph.remainder(since_march, 12.0)),
        graph.op_scalar("Sub", day, DAYS_TO_1970 + 1.0),
    ];
    let seconds = graph.op_scalar("Mul", graph.op("Sum", &days), SECONDS_PER_DAY);
    // Digits that are no date give a time in another month, or on another day.
    let date = CivilTime::new(graph, seconds);
    let agree = [[date.month(), month], [date.day(), day]].map(|pair| graph.op("Equal", &pair));
    graph.missing_unless(graph.op("And", &agree), seconds)
}

impl TimeAxis {
    /// [`Self::time`] in an ONNX graph.
    pub(crate) fn export(self, graph: &Graph, features: &[ValueId]) -> ValueId {
        let value = features[self.feature];
        match self.unit {
            TimeUnit::YearMonth => {
                let first_day = graph.op_scalar("Add", graph.op_scalar("Mul", value, 100.0), 1.0);
                seconds_of_digits(graph, first_day)
            }
            TimeUnit::YearMonthDay => seconds_of_digits(graph, value),
            _ => graph.op("Where", &[graph.op("IsInf", &[value]), graph.scalar(f64::NAN), value]),
        }
    }
}

/// The seconds by which a `zone` is ahead of UTC at an `instant`. Each mean year has a row in some
/// tables, with its first offset and its changes. Years after those repeat the last era.
fn zone_offset(graph: &Graph, zone: &TimeZone, instant: ValueId) -> ValueId {
    let last_year = FIRST_RULE_YEAR + YEARS_PER_ERA - 1.0;
    let mut offsets = Vec::new();
    let mut changes: Vec<Vec<[f64; 2]>> = Vec::new();
    for year in FIRST_ZONE_YEAR as i64..=last_year as i64 {
        let [start, end] = [year, year + 1].map(|year| year * SECONDS_PER_YEAR as i64);
        let start = Timestamp::from_second(start).unwrap_or_default();
        let mut offset = zone.to_offset(start).seconds();
        offsets.push(f64::from(offset));
        let within = zone.following(start).take_while(|next| next.timestamp().as_second() < end);
        changes.push(Vec::from_iter(within.map(|next| {
            let step = next.offset().seconds() - offset;
            offset += step;
            [next.timestamp().as_second() as f64, step.into()]
        })));
    }
    let width = changes.iter().map(Vec::len).max().unwrap_or(0);
    if width == 0 {
        return graph.scalar(offsets[0]);
    }

    let seconds = graph.op("Floor", &[instant]);
    let seconds = graph.op("Where", &[is_in_calendar(graph, seconds), seconds, graph.scalar(0.0)]);
    let era = YEARS_PER_ERA * SECONDS_PER_YEAR;
    let by_rules = graph.op_scalar("Sub", seconds, FIRST_RULE_YEAR * SECONDS_PER_YEAR);
    let eras = graph.clip(graph.floor_div(by_rules, era), 0.0, f64::MAX);
    let seconds = graph.op("Sub", &[seconds, graph.op_scalar("Mul", eras, era)]);
    let year = graph.clip(graph.floor_div(seconds, SECONDS_PER_YEAR), FIRST_ZONE_YEAR, last_year);
    let row = graph.cast(graph.op_scalar("Sub", year, FIRST_ZONE_YEAR), DataType::Int64);
    let [times, steps] = [0, 1].map(|part| {
        let cells = changes.iter().flat_map(|changes| {
            (0..width).map(move |index| changes.get(index).map_or(0.0, |change| change[part]))
        });
        graph.look_up(&Vec::from_iter(cells), width, row)
    });
    let has_passed = graph.cast(graph.op("GreaterOrEqual", &[seconds, times]), DataType::Double);
    let change = graph.reduce_sum(graph.op("Mul", &[has_passed, steps]));
    graph.op("Add", &[graph.look_up(&offsets, 1, row), change])
}

/// The seconds since 1970 that the clock of a `column` shows at an `instant`, by the rules under
/// "Time zones" in `docs/data/data.md`. A row's `own_offset` from UTC is NaN if it has none.
/// `None` if the column has no zone.
pub fn export_local_time(
    graph: &Graph,
    column: &ColumnSchema,
    instant: ValueId,
    own_offset: Option<ValueId>,
) -> Option<ValueId> {
    let clock = column.clock.as_ref().filter(|clock| clock.has_zone())?;
    let zone = clock.time_zone();
    let usual = match &zone {
        Some(zone) => zone_offset(graph, zone, instant),
        None => graph.scalar(clock.offsets.first().map_or(0.0, |&offset| offset.into())),
    };
    let offset = match (own_offset, &clock.offsets[..]) {
        (None, _) => usual,
        // Another offset is kept only if daylight saving may explain it.
        (Some(own), [_]) if zone.is_none() => {
            let span = column.summary.as_ref().and_then(|summary| summary.min.zip(summary.max));
            let (first, last) = span.unwrap_or((f64::NAN, f64::NAN));
            let shift = graph.op("Abs", &[graph.op("Sub", &[own, usual])]);
            let exceptions =
                [graph.is_between(instant, first, last), graph.op_scalar("Equal", own, 0.0)];
            let is_kept = exceptions
                .into_iter()
                .fold(graph.op_scalar("Equal", shift, 3600.0), |is_kept, exception| {
                    graph.op("And", &[is_kept, graph.op("Not", &[exception])])
                });
            graph.op("Where", &[is_kept, own, usual])
        }
        (Some(own), _) => graph.where_missing(own, usual, own),
    };
    Some(graph.op("Add", &[instant, offset]))
}
