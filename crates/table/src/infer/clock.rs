//! Infers the time zone and the century of a column of times.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tabmill_base::Shard;

use super::century;
use crate::parse::date::POSIX_FIRST_YEAR;
use crate::parse::{CellKind, ParsedCell};
use crate::time::offset_at;
use crate::{Clock, Column, Data, Rows, Zoned, parse};

const ROWS_PER_READ: usize = 1 << 14;
const DAY: i64 = 86_400;
/// Zones count as equivalent if they agree on this many future changes of their clocks.
const COMPARED_CHANGES: usize = 6;

/// A time that had an offset from UTC.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct OffsetSample {
    instant: i64,
    offset: i32,
}

/// The first time of each day and offset, which is enough to distinguish zones.
#[derive(Default)]
struct OffsetSamples(HashMap<(i64, i32), i64>);

impl OffsetSamples {
    fn add(&mut self, instant: f64, offset: f64) {
        if !instant.is_nan() && !offset.is_nan() {
            let instant = instant.floor() as i64;
            let first = self.0.entry((instant.div_euclid(DAY), offset as i32)).or_insert(instant);
            *first = instant.min(*first);
        }
    }

    fn add_rows(&mut self, zoned: &Zoned<'_>, rows: &Rows<'_>) {
        for rows in rows.chunks(ROWS_PER_READ) {
            let [mut instants, mut offsets] = [(); 2].map(|()| vec![0.0; rows.len()]);
            zoned.seconds.read(&rows, &mut instants);
            zoned.offsets.read(&rows, &mut offsets);
            instants
                .into_iter()
                .zip(offsets)
                .for_each(|(instant, offset)| self.add(instant, offset));
        }
    }

    fn gather(self, shard: &Shard) -> Vec<OffsetSample> {
        let sample = |((_, offset), instant)| OffsetSample { instant, offset };
        let mut all = Self::default();
        for OffsetSample { instant, offset } in
            shard.all_gather(self.0.into_iter().map(sample).collect())
        {
            all.add(instant as f64, offset.into());
        }
        all.0.into_iter().map(sample).collect()
    }
}

impl Clock {
    /// Infers the clock from the `rows` of all shards, parsing text in `format`. Also returns the
    /// two-digit years that occur.
    pub(super) fn infer(
        column: &Column<'_>,
        rows: &Rows<'_>,
        format: usize,
        shard: &Shard,
    ) -> (Self, century::ShortYears) {
        let mut samples = OffsetSamples::default();
        let mut years = century::ShortYears::default();
        let mut zone = column.zoned().and_then(|zoned| zoned.zone.clone());
        if let Some(zoned) = column.zoned().filter(|_| zone.is_none()) {
            samples.add_rows(zoned, rows);
        }
        let mut has_local_zones = !samples.0.is_empty();
        let mut fiscal_lead = None;
        if let Data::Coded(coded) = column.data() {
            fiscal_lead = coded.labels.first().and_then(|label| parse::fiscal_lead(label.text()?));
            let parsed =
                |(code, _): (usize, usize)| CellKind::Date.parse(coded.labels[code].text()?);
            for cell in coded.used_codes(rows).into_iter().filter_map(parsed) {
                let ParsedCell { values: formats, offsets, is_utc, has_short_year, .. } = cell;
                let Some(instant) = formats[format].and_then(|value| value.number()) else {
                    continue;
                };
                if let Some(offset) = offsets[format] {
                    samples.add(instant, offset.into());
                    has_local_zones |= !is_utc;
                }
                if has_short_year {
                    years.add(instant + f64::from(offsets[format].unwrap_or(0)));
                }
            }
            zone = (!samples.0.is_empty()).then(|| Zoned::UTC.to_owned());
        }
        let years = shard.all_reduce(years, century::ShortYears::merged);
        let first_year = years.first_year().unwrap_or(POSIX_FIRST_YEAR);
        let clock = Self {
            first_year,
            fiscal_lead: shard.all_reduce(fiscal_lead, Option::or),
            ..Self::default()
        };
        if !shard.any(has_local_zones) {
            let zone = shard.all_reduce(zone, Option::or);
            return (Self { zone, ..clock }, years);
        }
        let samples = samples.gather(shard);
        let mut offsets: Vec<i32> = samples.iter().map(|sample| sample.offset).collect();
        offsets.sort_unstable();
        offsets.dedup();
        let zone = (offsets.len() == 2).then(|| matching_zone(&samples)).flatten();
        (Self { zone, offsets, ..clock }, years)
    }
}

/// A zone that has every sample's offset. If such zones differ later, the largest group wins.
fn matching_zone(samples: &[OffsetSample]) -> Option<String> {
    let last = Timestamp::from_second(samples.iter().map(|sample| sample.instant).max()?).ok()?;
    let mut zones_by_changes = BTreeMap::<Vec<Timestamp>, Vec<String>>::new();
    for name in jiff::tz::db().available() {
        let Ok(zone) = TimeZone::get(name.as_str()) else { continue };
        if samples.iter().all(|sample| offset_at(&zone, sample.instant as f64) == sample.offset) {
            let changes = zone.following(last).take(COMPARED_CHANGES).map(|next| next.timestamp());
            zones_by_changes.entry(changes.collect()).or_default().push(name.to_string());
        }
    }
    zones_by_changes.into_values().max_by_key(Vec::len)?.into_iter().min()
}
