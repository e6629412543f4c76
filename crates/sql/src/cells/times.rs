//! Reads dates and times as seconds since 1970. Every type is first made ISO text, which shows
//! whether the cell has a zone and does not depend on the settings of the session.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tabmill_table::Clock;

use super::Feature;
use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;
use crate::expressions::Expr;
use crate::steps::Steps;

const ISO_TIME: &str = "^[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)? ?\
                        (Z|UTC|[+-][0-9]{2}(:?[0-9]{2}){0,2})?)?)?$";
/// The start of 2100. A later time without a zone has the offset of that New Year.
const LAST_TRANSITION: i64 = 4_102_444_800;

/// A time on a model's clock.
pub struct Time {
    /// The instant, or the local time if training had no zone.
    pub seconds: Scalar,
    /// The cell's own offset from UTC. NULL if the calendar follows the zone of training instead.
    pub own_offset: Scalar,
}

/// A time as its cell gives it.
struct Parsed {
    local: Scalar,
    /// NULL if it has no zone.
    offset: Scalar,
    /// The text after the time of day.
    zone: Expr,
}

impl Feature<'_> {
    /// Follows `LocalTime::localize`. A `TIMESTAMPTZ` counts as a time in UTC.
    pub fn time(&self, builder: &mut Builder) -> Time {
        let Parsed { local, offset, zone } = self.parse_time(builder);
        let clock = match &self.column.clock {
            Some(clock) if clock.has_zone() => clock,
            Some(_) => return Time { seconds: local, own_offset: f64::NAN.into() },
            None => &Clock::default(),
        };
        let usual = clock.offsets.first().map_or(0.0, |&offset| offset.into());
        let time_zone = clock.time_zone();
        let assumed =
            time_zone.as_ref().map_or(usual.into(), |zone| local.through(offsets_of_local(zone)));
        let known = builder.choose(&offset.is_missing(), &assumed, &offset);
        let seconds = builder.subtract(&local, &known);

        let x = &self.cell.sql;
        let has_utc_type = builder.expressions.source(match self.cell.dialect {
            Dialect::DuckDb => format!("(typeof({x}) = 'TIMESTAMP WITH TIME ZONE')"),
            Dialect::Postgres => format!("(pg_typeof({x}) = 'timestamptz'::regtype)"),
            Dialect::Sqlite => "(0)".to_owned(),
        });
        let [known, offset] = [known, offset].map(|value| builder.operand(&value));
        let of_utc = if time_zone.is_none() && clock.offsets.contains(&0) { 0.0 } else { f64::NAN };
        // A zone overrides the offsets that training did not have. The graph decides on the others.
        let is_kept = match time_zone {
            Some(_) => {
                String::from_iter(clock.offsets.iter().map(|seen| format!("{offset} = {seen} OR ")))
                    + &format!("{offset} IS NULL")
            }
            None => format!("{known} IS NOT NULL"),
        };
        let own_offset = builder.scalar(format!(
            "CASE WHEN {has_utc_type} OR {zone} IN ('Z', 'UTC') THEN {} WHEN {is_kept} THEN {known} END",
            builder.dialect.double(of_utc)
        ));
        Time { seconds, own_offset }
    }

    fn parse_time(&self, builder: &mut Builder) -> Parsed {
        let (dialect, x) = (self.cell.dialect, &self.cell.sql);
        let expressions = &mut builder.expressions;
        let text = expressions.source(match dialect {
            // A cast would follow the session's DateStyle.
            Dialect::Postgres => format!("trim(to_jsonb({x}) #>> '{{}}')"),
            _ => format!("trim(CAST({x} AS TEXT))"),
        });
        // A month stands for its first day.
        let date = expressions.add(format!("substr({text} || '-01', 1, 10)"));
        let zone = expressions.add(format!("ltrim(substr({text}, 12), '0123456789:. ')"));
        let time = expressions
            .add(format!("rtrim(substr(substr({text}, 1, length({text}) - length({zone})), 12))"));
        let (is_valid, days) = match dialect {
            Dialect::DuckDb => (
                format!("regexp_matches({text}, '{ISO_TIME}')"),
                format!("CAST({date} AS DATE) - DATE '1970-01-01'"),
            ),
            Dialect::Postgres => (
                format!("{text} ~ '{ISO_TIME}'"),
                format!("CAST({date} AS date) - DATE '1970-01-01'"),
            ),
            Dialect::Sqlite => (
                format!(
                    "date({date}, '+0 days') = {date} AND (length({text}) <= 10 OR ({time} GLOB '[0-2][0-9]:*' \
                     AND time({time}) IS NOT NULL)) AND ({zone} IN ('', 'Z', 'UTC') OR ({zone} GLOB '[+-][0-9][0-9]*' \
                     AND {zone} NOT GLOB '?*[^0-9:]*'))"
                ),
                format!("julianday({date}) - 2440587.5"),
            ),
        };
        // The zero in front makes a number of an absent field.
        let field = |text: &dyn std::fmt::Display, range: &str| {
            dialect.to_double(format!("'0' || substr({text}, {range})"))
        };
        let missing = self.words(f64::is_nan).unwrap_or_else(|| "('')".to_owned());
        let local = expressions.add(format!(
            "CASE WHEN {is_valid} THEN {} * 86400 + {} * 3600 + {} * 60 + {} WHEN {text} IS NULL OR lower({text}) IN {missing} THEN NULL ELSE {} END",
            dialect.to_double(days),
            field(&time, "1, 2"),
            field(&time, "4, 2"),
            field(&time, "7"),
            self.cell.error("a date or time such as 2024-12-31 or 2024-12-31 23:59:00", text),
        ));
        let digits = format!("replace({zone}, ':', '')");
        let offset = expressions.add(format!(
            "CASE WHEN {local} IS NULL OR {zone} = '' THEN NULL WHEN {zone} IN ('Z', 'UTC') THEN 0 \
             ELSE {} * ({} * 3600 + {} * 60 + {}) END",
            dialect.to_double(format!("substr({zone}, 1, 1) || '1'")),
            field(&digits, "2, 2"),
            field(&digits, "4, 2"),
            field(&digits, "6, 2"),
        ));
        Parsed { local: Scalar::Expr(local), offset: Scalar::Expr(offset), zone }
    }
}

/// The offset of `zone` at each local time. A time that its clocks skip or repeat has the earlier one.
fn offsets_of_local(zone: &TimeZone) -> Steps {
    let mut offsets = vec![f64::from(zone.to_offset(Timestamp::MIN).seconds())];
    let mut edges = Vec::new();
    let transitions = zone.following(Timestamp::MIN);
    for next in transitions.take_while(|next| next.timestamp().as_second() < LAST_TRANSITION) {
        let (before, after) = (offsets[edges.len()], f64::from(next.offset().seconds()));
        edges.push((next.timestamp().as_second() as f64 + before.max(after)).next_down());
        offsets.push(after);
    }
    Steps::of(edges.iter().copied(), |local| offsets[edges.partition_point(|&edge| edge < local)])
}
