//! Whether a column is written in the unit that it had at fit.

use tabmill_base::Note;
use tabmill_base::text::quoted;
use tabmill_table::spelling::{PERCENT, Reading};
use tabmill_table::{Features, Table};

use crate::Model;

/// A bare number above this is hardly a share, and so not what a percentage was read as.
const LARGEST_SHARE: f64 = 1.5;

impl Model {
    /// `$45` beside a bare `45` is no cause for doubt, and neither is `45%` beside `0.45`.
    pub(crate) fn unit_notes(
        &self,
        table: &Table<'_>,
        features: &Features<'_>,
        reading: &Reading,
    ) -> Vec<Note> {
        let units = &self.manifest.read.units;
        let lookup = self.encoder.lookup(table);
        let doubt = |(feature, column): (usize, &crate::ColumnSchema)| {
            let now =
                reading.unit(lookup.column(&column.name).map_or(&column.name, |own| own.name()));
            let then = units.get(&column.name).map(String::as_str);
            let largest = column.summary.as_ref()?.max?;
            let exceeds_shares = || {
                let mut buffer = vec![0.0; features.len()];
                let values = features.read(feature, features.rows(), &mut buffer);
                values.iter().any(|&value| value > LARGEST_SHARE.max(2.0 * largest))
            };
            let differs = match (then, now) {
                (Some(then), Some(now)) => then != now,
                (None, Some(PERCENT)) => largest > LARGEST_SHARE,
                (Some(PERCENT), None) => exceeds_shares(),
                _ => false,
            };
            let [then, now] = [then, now].map(|unit| unit.filter(|_| differs).unwrap_or("no unit"));
            differs.then(|| {
                let message = format!(
                    "column {} has {now} here, but had {then} in training, so its numbers may be on \
                     another scale. 45% is read as 0.45, and no currency is converted",
                    quoted(&column.name)
                );
                Note::new("other_unit", message).about(&column.name)
            })
        };
        self.schema().features().enumerate().filter_map(doubt).collect()
    }
}
