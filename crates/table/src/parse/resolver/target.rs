//! Converts columns that have no schema, such as the target and the weights, to numbers.

use std::sync::PoisonError;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::missing::is_dash;
use crate::parse::{CellKind, LeadingUnit, NotationResolver, duration_evidence, number};
use crate::{Column, Data, Label, Rows};

impl NotationResolver {
    /// Converts the labels of a target, weight or baseline column to numbers. Returns `None` if
    /// most are not numbers, or if all are plain already.
    pub fn to_plain_numbers(
        &self,
        column: &Column<'_>,
        rows: &Rows<'_>,
    ) -> Result<Option<Column<'static>>> {
        let Data::Coded(coded) = column.data() else { return Ok(None) };
        let durations = duration_evidence(coded.labels.iter().filter_map(Label::text));
        let are_durations =
            self.stored.target_unit.is_some() || durations.rules_out_ratios(coded.labels.len());
        let parsed = |label: &Label| {
            let text = label.text()?;
            (CellKind::Number.parse(text).or_else(|| number::trailing_minus(text)))
                .or_else(|| number::two_part_duration(text).filter(|_| are_durations))
        };
        let numbers: Vec<_> = coded.labels.iter().filter_map(parsed).collect();
        if numbers.len() * 2 <= coded.labels.len() {
            return Ok(None);
        }
        let format = self.resolve(column.name(), CellKind::Number, coded, rows)?;
        if format == 0 && numbers.iter().all(|number| number.is_plain) {
            return Ok(None);
        }
        let dash_is_zero = self.evidence(column.name()).dash_is_zero();
        let unit = self.stored.target_unit.or(durations.unit());
        if durations.has_two_part_cells() {
            self.target_units
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((column.name().to_owned(), unit.or(Some(LeadingUnit::TimeOfDay))));
        }
        if unit == Some(LeadingUnit::TimeOfDay) && durations.unit().is_some() {
            return Err(Error::data(format!(
                "column {} has durations that are not times of day, but in training all were \
                 within 24:00, and so were read as hours and minutes. Write both tables' values \
                 with three parts, as in 0:33:07, and train again",
                quoted(column.name())
            )));
        }
        let mut plain = coded.clone();
        for label in &mut plain.labels {
            if let Some(number) = parsed(label).and_then(|cell| cell.value(format, unit)?.label()) {
                *label = number;
            } else if dash_is_zero && label.text().is_some_and(is_dash) {
                *label = Label::Int(0);
            }
        }
        Ok(Some(Column::coded(column.name(), plain)))
    }
}
