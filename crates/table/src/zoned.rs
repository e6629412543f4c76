//! Times that have a time zone.

use crate::spelling::zone::{offset_at, zone_by_name};
use crate::{Column, Computed, Data, Keeping, Numbers, Rows, Value};

/// Instants, each with the offset of its local clock.
pub struct Zoned<'a> {
    /// Seconds since 1970, in UTC.
    pub seconds: Box<dyn Numbers + 'a>,
    /// Seconds ahead of UTC. A time that has NaN here came with no zone.
    pub offsets: Box<dyn Numbers + 'a>,
    /// The IANA name of the zone, if all times have the same one.
    pub zone: Option<String>,
}

impl Zoned<'_> {
    /// The name of UTC, which is not treated as a local zone.
    pub const UTC: &'static str = "UTC";
}

impl Numbers for Zoned<'_> {
    fn rows(&self) -> usize {
        self.seconds.rows()
    }

    fn value(&self, row: usize) -> Value<'static> {
        self.seconds.value(row)
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        self.seconds.read(rows, out);
    }

    fn keeping(&self) -> Keeping {
        self.seconds.keeping()
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        self.seconds.typical_value()
    }

    fn zoned(&self) -> Option<&Zoned<'_>> {
        Some(self)
    }
}

#[doc(hidden)]
impl<'a> Column<'a> {
    /// Marks the numbers as instants, whose clocks are ahead of UTC by the `offsets`. The name of
    /// their `zone` is kept if the database has it.
    pub fn into_zoned(self, offsets: Column<'a>, zone: Option<&str>) -> Self {
        let zone = zone.and_then(|name| match name {
            "UTC" | "Etc/UTC" | "Z" => Some(Zoned::UTC.to_owned()),
            _ => Some(zone_by_name(name)?.iana_name()?.to_owned()),
        });
        let data = match (self.data, offsets.data) {
            (Data::Numbers(seconds) | Data::Times(seconds), Data::Numbers(offsets)) => {
                Data::Times(Box::new(Zoned { seconds, offsets, zone }))
            }
            (data, _) => data,
        };
        Self { name: self.name, data }
    }

    /// Marks the numbers as instants in a zone as Arrow names it, unless there is no such zone.
    pub(crate) fn in_zone(self, name: &str) -> Option<Self> {
        let rows = self.len();
        let is_utc = matches!(name, "UTC" | "Z" | "+00:00");
        if let Some(offset) = crate::spelling::zone::fixed_offset(name)
            .filter(|_| is_utc || name.starts_with(['+', '-']))
        {
            let fill = move |_: &Rows<'_>, out: &mut [f64]| out.fill(offset.into());
            let offsets = Column::of_numbers("", Box::new(Computed(rows, fill)));
            return Some(self.into_zoned(offsets, is_utc.then_some(Zoned::UTC)));
        }
        let zone = zone_by_name(name)?;
        let offset = |row| offset_at(&zone, self.value(row).number().unwrap_or(0.0));
        let offsets: Vec<i32> = (0..rows).map(offset).collect();
        Some(self.into_zoned(Column::numbers("", offsets), Some(name)))
    }

    /// Its times with their zones, if they have any.
    pub(crate) fn zoned(&self) -> Option<&Zoned<'_>> {
        if let Data::Times(seconds) = &self.data { seconds.zoned() } else { None }
    }
}
