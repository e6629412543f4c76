//! Records in the schema how the cells of a column are to be parsed.

use tabmill_base::text::quoted;
use tabmill_base::{Note, Result, Shard};

use crate::parse::{CellKind, NotationResolver};
use crate::{Clock, Column, ColumnSchema, Data, Label, Role, Rows, parse};

impl ColumnSchema {
    /// Records what only the whole column shows: its clock, its century, whether a dash is zero,
    /// and the unit of its durations.
    pub(super) fn infer_notation(
        &mut self,
        column: &Column<'_>,
        rows: &Rows<'_>,
        shard: &Shard,
        resolver: &NotationResolver,
    ) -> Result<Option<Note>> {
        let name = column.name();
        let resolve = |kind| match column.data() {
            Data::Coded(coded) => resolver.resolve(name, kind, coded, rows),
            _ => Ok(0),
        };
        if self.role == Role::Datetime {
            let (clock, years) = Clock::infer(column, rows, resolve(CellKind::Date)?, shard);
            self.clock = Some(Clock { dotted_order: resolver.dotted_order(name), ..clock });
            return Ok(years.note(name));
        }
        let depends_on_column = |label: &Label| {
            label.text().is_some_and(|text| parse::is_dash(text) || text.contains(':'))
        };
        if let (Role::Numeric, Data::Coded(coded)) = (self.role, column.data())
            && self.order.is_empty()
        {
            if coded.labels.iter().any(depends_on_column) {
                resolve(CellKind::Number)?;
            }
            let evidence = resolver.evidence(name);
            self.dash_is_zero = evidence.dash_is_zero();
            self.leading_unit = evidence.durations.unit();
            if let Some(note) = evidence.durations.note(name) {
                return Ok(Some(note));
            }
        }
        Ok(self.dash_is_zero.then(|| {
            let message = format!(
                "column {} is in accounting format, so a dash is read as 0. If it is a missing \
                 value, say missing=- (--read, or read=)",
                quoted(name)
            );
            Note::new("dash_as_zero", message).with_column(name)
        }))
    }
}
