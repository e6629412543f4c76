//! Detects a column whose unit, such as % or a currency, differs from its unit in training.

use tabmill_base::Note;
use tabmill_base::text::quoted;
use tabmill_table::parse::{NotationResolver, PERCENT};
use tabmill_table::{Features, Table};

use crate::Model;

/// A bare number above this is unlikely to be a fraction, which is what a percentage is read as.
const MAX_FRACTION: f64 = 1.5;

impl Model {
    /// Returns a note for each feature whose unit has changed in a way that changes its scale.
    /// `$45` against a bare `45` gets no note, and neither does `45%` against `0.45`.
    pub(crate) fn unit_notes(
        &self,
        table: &Table<'_>,
        features: &Features<'_>,
        resolver: &NotationResolver,
    ) -> Vec<Note> {
        let units = &self.manifest.read.units;
        if units.is_empty() && !resolver.has_units() {
            return Vec::new();
        }
        let lookup = self.encoder.lookup(table);
        let unit_note = |(feature, column): (usize, &crate::ColumnSchema)| {
            let unit = resolver
                .unit(lookup.column(&column.name).map_or(&column.name, |column| column.name()));
            let training_unit = units.get(&column.name).map(String::as_str);
            let training_max = column.summary.as_ref()?.max?;
            let exceeds_fractions = || {
                let mut buffer = vec![0.0; features.len()];
                let values = features.read(feature, features.rows(), &mut buffer);
                values.iter().any(|&value| value > MAX_FRACTION.max(2.0 * training_max))
            };
            let differs = match (training_unit, unit) {
                (Some(training_unit), Some(unit)) => training_unit != unit,
                (None, Some(PERCENT)) => training_max > MAX_FRACTION,
                (Some(PERCENT), None) => exceeds_fractions(),
                _ => false,
            };
            differs.then(|| {
                let training_unit = training_unit.unwrap_or("no unit");
                let unit = unit.unwrap_or("no unit");
                let message = format!(
                    "column {} has {unit} here, but had {training_unit} in training, so its numbers may be on \
                     another scale. 45% is read as 0.45, and no currency is converted",
                    quoted(&column.name)
                );
                Note::new("other_unit", message).with_column(&column.name)
            })
        };
        self.schema().features().enumerate().filter_map(unit_note).collect()
    }
}
