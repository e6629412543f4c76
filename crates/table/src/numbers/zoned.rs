//! Times that have a time zone.

use crate::{Numbers, Rows, StorageKind, Value};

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

    fn storage_kind(&self) -> StorageKind {
        self.seconds.storage_kind()
    }

    fn typical_value(&self) -> Option<Value<'static>> {
        self.seconds.typical_value()
    }

    fn zoned(&self) -> Option<&Zoned<'_>> {
        Some(self)
    }
}
