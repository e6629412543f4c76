//! Fixes the format of a column, and explains why some columns have none.

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::{ColumnFormat, FORMAT_HINTS, FORMAT_NAMES};
use crate::missing::is_dash;
use crate::parse::{CellKind, Evidence, NotationResolver};
use crate::{Coded, Rows};

impl NotationResolver {
    /// Accepts cells that a reader has parsed in `format`. If not, it must keep them as text:
    /// their units clash, or they are times such as `9:47`, whose unit only the schema knows.
    pub(crate) fn accept(
        &self,
        name: &str,
        kind: CellKind,
        format: usize,
        evidence: Evidence,
    ) -> bool {
        !evidence.durations.has_two_part_cells() && self.record(name, kind, format, evidence)
    }

    /// Records the column's `format`, unless its units conflict with each other or with earlier
    /// ones.
    fn record(&self, name: &str, kind: CellKind, format: usize, mut evidence: Evidence) -> bool {
        let mut columns = self.columns();
        columns.get(name).inspect(|earlier| evidence.merge(earlier.evidence));
        if !evidence.mixes_units() {
            columns.insert(name.to_owned(), ColumnFormat { kind, format, evidence });
        }
        !evidence.mixes_units()
    }

    /// Chooses and records the format of the labels in `rows`, or explains why there is none.
    /// Labels that are not of this `kind` are left to the caller.
    pub(crate) fn resolve(
        &self,
        name: &str,
        kind: CellKind,
        coded: &Coded,
        rows: &Rows<'_>,
    ) -> Result<usize> {
        let parsed = |code: usize| kind.parse_lenient(coded.labels[code].text()?);
        let mut evidence = Evidence::default();
        for (code, _) in coded.used_codes(rows) {
            match parsed(code) {
                Some(cell) => evidence.merge(cell.evidence()),
                None => evidence.has_dashes |= coded.labels[code].text().is_some_and(is_dash),
            }
        }
        let example = |is_match: &dyn Fn(Evidence) -> bool| {
            let found = coded
                .first(rows, |code| parsed(code).is_some_and(|cell| is_match(cell.evidence())));
            found.map(|(row, label)| format!("{} in row {}", quoted(label), self.row_number(row)))
        };
        let column = quoted(name);
        let or_levels = match self.has_fixed_roles {
            true => "",
            false => {
                ", or give the column the role categorical if they are labels (--role, or roles=)"
            }
        };
        let Some(format) = self.format(name, kind, evidence) else {
            let alternatives = FORMAT_NAMES[kind as usize].join(" or ");
            let hint = FORMAT_HINTS[kind as usize];
            let [first, second] = [0, 1].map(|format| example(&|cell| cell.proves[format]));
            return Err(Error::data(match first.zip(second) {
                Some((first, second)) => format!(
                    "column {column} is written in two ways: {first} has {}, but {second} has {}. \
                     Write them alike{or_levels}",
                    FORMAT_NAMES[kind as usize][0], FORMAT_NAMES[kind as usize][1]
                ),
                None => format!(
                    "column {column}: {} may have {alternatives}, and nothing in the table shows which. \
                     Say {hint}{or_levels}",
                    example(&|cell| cell.is_ambiguous).unwrap_or_default()
                ),
            }));
        };
        let is_invalid = |code| parsed(code).is_some_and(|cell| cell.values[format].is_none());
        if (format > 1 || evidence.is_ambiguous || evidence.proves[1 - format])
            && let Some((row, label)) = coded.first(rows, is_invalid)
        {
            let format_name = FORMAT_NAMES[kind as usize].get(format).unwrap_or(&"the year first");
            let why =
                if self.requested.format(kind).is_some() { "was asked" } else { "other rows have" };
            return Err(Error::data(format!(
                "column {column}, row {}: {} cannot be read with {format_name}, as {why}. Correct it, \
                 or say {}",
                self.row_number(row),
                quoted(label),
                FORMAT_HINTS[kind as usize]
            )));
        }
        if !self.record(name, kind, format, evidence) {
            let earlier = self.columns().get(name).and_then(|earlier| earlier.evidence.unit);
            let unit = earlier.or(evidence.unit);
            let example_of_unit =
                example(&|cell| cell.unit == unit).unwrap_or("earlier rows".to_owned());
            let conflicting = example(&|cell| cell.unit.is_some() && cell.unit != unit)
                .or_else(|| example(&|cell| cell.has_bare_number));
            return Err(Error::data(format!(
                "column {column} mixes units, as in {example_of_unit} and {}. Convert them to one{or_levels}",
                conflicting.unwrap_or("earlier rows".to_owned())
            )));
        }
        Ok(format)
    }

    /// Fails if later rows show that the wrong format was chosen for ambiguous cells of earlier
    /// ones.
    pub fn check_earlier_batches(&self) -> Result<()> {
        let columns = self.columns();
        let is_overturned = |name: &str, ColumnFormat { kind, format, evidence }: &ColumnFormat| {
            evidence.is_ambiguous
                && evidence.proves == [false; 2]
                && self
                    .choose_format(name, *kind, *evidence)
                    .is_some_and(|current| current != *format)
        };
        let overturned = columns.iter().filter(|(name, column)| is_overturned(name, column));
        let Some((name, ColumnFormat { kind, .. })) = overturned.min_by_key(|(name, _)| *name)
        else {
            return Ok(());
        };
        Err(Error::data(format!(
            "column {} was read in one format down to row {}, but later rows have another. Say {}",
            quoted(name),
            self.rows_before,
            FORMAT_HINTS[*kind as usize]
        )))
    }
}
