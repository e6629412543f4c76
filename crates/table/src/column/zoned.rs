//! Columns of times that have a time zone.

use crate::time::zone_by_name;
use crate::{Column, Data, Zoned};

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

    /// Its times with their zones, if they have any.
    pub(crate) fn zoned(&self) -> Option<&Zoned<'_>> {
        if let Data::Times(seconds) = &self.data { seconds.zoned() } else { None }
    }
}
