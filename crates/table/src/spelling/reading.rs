//! Deciding the decimal mark and the date order of each column of one table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tabmill_base::text::quoted;
use tabmill_base::{Error, Note, Result};

use super::number::{self, PERCENT, UNITS_WITH_POINTS};
use super::{
    Evidence, Kind, LeadingUnit, MissingSpellings, ScaleMatch, TrainingScale, is_code, is_dash,
    is_missing_among_numbers, normalize_name,
};
use crate::{Coded, Column, Data, Encoder, Label, Origin, Rows, Table};

/// The mark between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decimal {
    /// As in `1,234.5`.
    #[serde(rename = ".")]
    Point,
    /// As in `1.234,5`.
    #[serde(rename = ",")]
    Comma,
}

/// The order of the parts of a date such as `03/04/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

/// How numbers and dates are written, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notation {
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// The order of day, month and year.
    pub date_order: Option<DateOrder>,
    /// The unit of times such as `9:47` in the target and the like. Each feature stores its unit
    /// in the schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) target_unit: Option<LeadingUnit>,
}

impl Notation {
    fn format(self, kind: Kind) -> Option<usize> {
        match kind {
            Kind::Number => self.decimal.map(|mark| mark as usize),
            Kind::Date => self.date_order.map(|order| order as usize),
        }
    }
}

/// What a table as a whole shows about its notation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TableEvidence {
    /// For numbers and for dates, the formats that some column proves.
    pub proven: [[bool; 2]; 2],
    /// The formats that some column of dates such as `31.12.2024` proves.
    proven_by_dotted: [bool; 2],
    /// Semicolons are the delimiter where commas are decimal marks, so `1.234` may have thousands.
    pub has_semicolons: bool,
    /// With commas as the delimiter, the decimal mark is a point unless a column proves otherwise.
    pub has_commas: bool,
    /// A spreadsheet's numbers were rendered by us, so their plain form says nothing about its text.
    pub has_typed_numbers: bool,
    /// How the columns of numbers and dates write a missing value.
    pub missing: MissingSpellings,
}
/// The format that was chosen for a column, with the evidence of all its batches so far.
#[derive(Clone, Copy)]
struct ColumnFormat {
    kind: Kind,
    format: usize,
    evidence: Evidence,
}

/// What a model's features were like in training, by their normalized names.
#[derive(Default)]
pub(crate) struct TrainingHints {
    pub scales: HashMap<String, TrainingScale>,
    pub dotted_orders: HashMap<String, DateOrder>,
}

/// Chooses the format of each column of one table. Later batches keep a column's format.
#[derive(Default)]
pub struct Reading {
    requested: Notation,
    stored: Notation,
    hints: Arc<TrainingHints>,
    pub(crate) signs: TableEvidence,
    columns: Mutex<HashMap<String, ColumnFormat>>,
    /// The unit of the two-part times of each column that [`Self::plain_numbers`] converted.
    target_units: Mutex<Vec<Option<LeadingUnit>>>,
    /// The rows in earlier batches, since messages count from the top of the file.
    pub rows_before: usize,
}

impl Reading {
    /// `requested` comes from the user. `stored` comes from a model, and decides only ambiguous cases.
    pub fn new(requested: Notation, stored: Notation) -> Self {
        Self { requested, stored, ..Self::default() }
    }

    /// Adds what a model's features were like in training, to decide ambiguous cases.
    pub fn expecting(self, encoder: Option<&Encoder>) -> Self {
        Self { hints: encoder.map(|encoder| encoder.hints.clone()).unwrap_or_default(), ..self }
    }

    /// A copy with the evidence of the table, but no column's format.
    pub(crate) fn unsettled(&self) -> Self {
        Self { signs: self.signs, ..Self::new(self.requested, self.stored) }
    }

    /// Records the formats that are proven by the text columns that `may_vote`.
    pub fn consult(&mut self, table: &Table<'_>, may_vote: impl Fn(&str) -> bool) {
        self.signs = table.signs.unwrap_or(self.signs);
        for column in table.columns() {
            if let Data::Coded(coded) = column.data()
                && coded.origin != Origin::Declared
                && may_vote(column.name())
            {
                self.consult_cells(coded.labels.iter().filter_map(Label::text));
            }
        }
    }

    pub(crate) fn consult_cells<'c>(&mut self, cells: impl Iterator<Item = &'c str> + Clone) {
        if let Some((kind, evidence)) = Self::spelled_by_all(cells) {
            self.vote(kind, evidence);
        }
    }

    /// The kind that all `cells` can be parsed as, missing values aside, with their evidence.
    pub(crate) fn spelled_by_all<'c>(
        cells: impl Iterator<Item = &'c str> + Clone,
    ) -> Option<(Kind, Evidence)> {
        Kind::ALL.into_iter().find_map(|kind| {
            let mut evidence = Evidence::default();
            for cell in cells.clone().filter(|cell| !is_missing_among_numbers(cell)) {
                evidence.merge(kind.spelled(cell).filter(|_| !is_code(cell))?.evidence());
            }
            Some((kind, evidence))
        })
    }

    pub(crate) fn vote(&mut self, kind: Kind, evidence: Evidence) {
        let [first, second] = evidence.proves;
        if first != second && (evidence.has_marks || !self.signs.has_typed_numbers) {
            self.signs.proven[kind as usize][usize::from(second)] = true;
            self.signs.proven_by_dotted[usize::from(second)] |= evidence.has_dotted_dates;
        }
    }

    fn proven(&self, kind: Kind) -> Option<usize> {
        let [first, second] = self.signs.proven[kind as usize];
        (first != second).then_some(usize::from(second))
    }

    fn columns(&self) -> MutexGuard<'_, HashMap<String, ColumnFormat>> {
        self.columns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The format of a column, or `None` if its cells conflict or nothing resolves their ambiguity.
    pub(crate) fn way(&self, name: &str, kind: Kind, evidence: Evidence) -> Option<usize> {
        let earlier = self.columns().get(name).copied().filter(|earlier| earlier.kind == kind);
        match earlier.filter(|earlier| earlier.evidence.depends_on_way()) {
            Some(earlier) => Some(earlier.format),
            None => self.way_of(name, kind, evidence),
        }
    }

    /// [`Self::format`] without regard to earlier batches.
    pub(crate) fn way_of(&self, name: &str, kind: Kind, evidence: Evidence) -> Option<usize> {
        let is_plain = kind == Kind::Number && !evidence.has_marks;
        if is_plain && (evidence.proves[0] || self.signs.has_typed_numbers) {
            return Some(0);
        }
        if let Some(requested) = self.requested.format(kind) {
            return Some(requested);
        }
        let format = match (evidence.proves, kind) {
            ([true, true], _) => None,
            ([true, false], _) => Some(0),
            ([false, true], _) => Some(1),
            _ if !evidence.is_doubtful => Some(0),
            (_, Kind::Number) => self.choose_number_format(name, evidence),
            (_, Kind::Date) => self.choose_date_format(name, evidence),
        };
        // Dates with slashes do not prove that dotted ones beside them have the month first.
        format
            .filter(|&format| format == 0 || !(evidence.has_dotted_dates && evidence.has_undotted))
    }

    fn choose_number_format(&self, name: &str, evidence: Evidence) -> Option<usize> {
        let TableEvidence { has_commas, has_semicolons, has_typed_numbers, .. } = self.signs;
        let cells = evidence.thousands;
        let scale_match = self
            .hints
            .scales
            .get(&normalize_name(name))
            .map_or(ScaleMatch::Unknown, |scale| scale.compare(&cells));
        // A dollar price with a point, such as `$12.345`, may really have three decimals.
        let is_price = evidence.unit.is_some_and(|unit| {
            unit != PERCENT && (!UNITS_WITH_POINTS.contains(&unit) || cells.format() == Some(0))
        });
        let (are_thousands, is_certain) = match scale_match {
            ScaleMatch::Thousands => (true, cells.are_several()),
            ScaleMatch::Decimals => (false, false),
            _ if is_price && cells.are_large_prices() => (true, true),
            ScaleMatch::Either | ScaleMatch::Unknown => (cells.are_likely(), cells.are_certain()),
        };
        let as_thousands = cells.format().filter(|_| are_thousands);
        let is_plain = !evidence.has_marks;
        let [proves_points, proves_commas] = self.signs.proven[Kind::Number as usize];
        let may_be_thousands = proves_commas || (has_semicolons && !proves_points);
        let defaults_to_point = match evidence.unit {
            _ if may_be_thousands => false,
            _ if is_plain => has_commas || scale_match != ScaleMatch::Either,
            Some(unit) if UNITS_WITH_POINTS.contains(&unit) => true,
            _ => has_commas && !has_typed_numbers && cells.format() == Some(0),
        };
        (as_thousands.filter(|_| is_certain))
            .or(self.proven(Kind::Number))
            .or(as_thousands)
            .or(self.stored.format(Kind::Number).filter(|_| !(is_plain && has_commas)))
            .or(defaults_to_point.then_some(0))
            .or((has_semicolons && cells.are_round_with_points()).then_some(1))
    }

    /// Dotted dates have the day first in every country that writes them.
    fn choose_date_format(&self, name: &str, evidence: Evidence) -> Option<usize> {
        if evidence.has_undotted {
            return self.proven(Kind::Date).or(self.stored.format(Kind::Date));
        }
        let expected = self.hints.dotted_orders.get(&normalize_name(name)).copied();
        let stored = expected.or(self.stored.date_order);
        match self.signs.proven_by_dotted {
            [true, true] => None,
            [false, false] => Some(stored.map_or(0, |order| order as usize)),
            [_, month_first] => Some(usize::from(month_first)),
        }
    }

    /// Accepts cells that a reader has parsed in `format`. If not, it must keep them as text:
    /// their units clash, or they are times such as `9:47`, whose unit only the schema knows.
    pub(crate) fn bind(&self, name: &str, kind: Kind, format: usize, evidence: Evidence) -> bool {
        !evidence.durations.has_two_part_cells() && self.record(name, kind, format, evidence)
    }

    /// Records the column's `format`, unless its units conflict with each other or with earlier ones.
    fn record(&self, name: &str, kind: Kind, format: usize, mut evidence: Evidence) -> bool {
        let mut columns = self.columns();
        columns.get(name).inspect(|earlier| evidence.merge(earlier.evidence));
        if !evidence.mixes_units() {
            columns.insert(name.to_owned(), ColumnFormat { kind, format, evidence });
        }
        !evidence.mixes_units()
    }

    /// Chooses and records the format of the labels in `rows`, or explains why there is none. Labels
    /// that are not of this `kind` are left to the caller.
    pub(crate) fn settle(
        &self,
        name: &str,
        kind: Kind,
        coded: &Coded,
        rows: &Rows<'_>,
    ) -> Result<usize> {
        let parsed = |code: usize| kind.parse_lenient(coded.labels[code].text()?);
        let mut evidence = Evidence::default();
        for (code, _) in coded.used(rows) {
            match parsed(code) {
                Some(cell) => evidence.merge(cell.evidence()),
                None => evidence.has_dashes |= coded.labels[code].text().is_some_and(is_dash),
            }
        }
        let example = |is_match: &dyn Fn(Evidence) -> bool| {
            let found = coded
                .first(rows, |code| parsed(code).is_some_and(|cell| is_match(cell.evidence())));
            found.map(|(row, label)| format!("{} in row {}", quoted(label), self.row(row)))
        };
        let column = quoted(name);
        let or_levels = "the role categorical if they are labels";
        let Some(format) = self.way(name, kind, evidence) else {
            let alternatives = FORMAT_NAMES[kind as usize].join(" or ");
            let hint = FORMAT_HINTS[kind as usize];
            let [first, second] = [0, 1].map(|format| example(&|cell| cell.proves[format]));
            return Err(Error::data(match first.zip(second) {
                Some((first, second)) => format!(
                    "column {column} is written in two ways: {first} has {}, but {second} has {}. \
                     Write them alike, or give the column {or_levels} (--role, or roles=)",
                    FORMAT_NAMES[kind as usize][0], FORMAT_NAMES[kind as usize][1]
                ),
                None => format!(
                    "column {column}: {} may have {alternatives}, and nothing in the table shows which. \
                     Say {hint}, or give the column {or_levels} (--role, or roles=)",
                    example(&|cell| cell.is_doubtful).unwrap_or_default()
                ),
            }));
        };
        let is_invalid = |code| parsed(code).is_some_and(|cell| cell.ways[format].is_none());
        if (format > 1 || evidence.is_doubtful || evidence.proves[1 - format])
            && let Some((row, label)) = coded.first(rows, is_invalid)
        {
            let format_name = FORMAT_NAMES[kind as usize].get(format).unwrap_or(&"the year first");
            let why =
                if self.requested.format(kind).is_some() { "was asked" } else { "other rows have" };
            return Err(Error::data(format!(
                "column {column}, row {}: {} cannot be read with {format_name}, as {why}. Correct it, \
                 or say {}",
                self.row(row),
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
                "column {column} mixes units, as in {example_of_unit} and {}. Convert them to one, or give \
                 the column {or_levels} (--role, or roles=)",
                conflicting.unwrap_or("earlier rows".to_owned())
            )));
        }
        Ok(format)
    }

    /// Fails if later rows show that the wrong format was chosen for ambiguous cells of earlier ones.
    pub fn check_earlier_batches(&self) -> Result<()> {
        let columns = self.columns();
        let is_overturned = |name: &str, ColumnFormat { kind, format, evidence }: &ColumnFormat| {
            evidence.is_doubtful
                && evidence.proves == [false; 2]
                && self.way_of(name, *kind, *evidence).is_some_and(|current| current != *format)
        };
        let overturned = columns.iter().filter(|(name, column)| is_overturned(name, column));
        let Some((name, ColumnFormat { kind, .. })) = overturned.min_by_key(|(name, _)| *name)
        else {
            return Ok(());
        };
        Err(Error::data(format!(
            "column {} was read in one way down to row {}, but the rows below show another. Say {}",
            quoted(name),
            self.rows_before,
            FORMAT_HINTS[*kind as usize]
        )))
    }

    /// The notation for a model to store: the user's, or else what all formatted columns agree on.
    pub fn notation(&self) -> Notation {
        let columns = self.columns();
        let agreed = |kind: Kind| {
            let mut formats = columns.values().filter(|column| {
                let ColumnFormat { format, evidence, .. } = column;
                column.kind == kind
                    && evidence.depends_on_way()
                    && (evidence.has_marks || *format > 0)
            });
            formats
                .next()
                .map(|first| first.format)
                .filter(|&format| formats.all(|other| other.format == format))
        };
        let marks = [Decimal::Point, Decimal::Comma];
        let orders = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];
        let units = self.target_units.lock().unwrap_or_else(PoisonError::into_inner);
        let shared_unit = units.first().filter(|first| units.iter().all(|unit| unit == *first));
        Notation {
            target_unit: shared_unit.copied().flatten(),
            decimal: self.requested.decimal.or(agreed(Kind::Number).map(|format| marks[format])),
            date_order: self
                .requested
                .date_order
                .or(agreed(Kind::Date).map(|format| orders[format])),
        }
    }

    /// A note for each column such as `17.000`, `23.500` that was read with a decimal point,
    /// although nothing rules out thousands.
    pub(crate) fn thousands_notes(&self) -> Vec<Note> {
        let columns = self.columns();
        let has_three_fixed_decimals = |column: &ColumnFormat| {
            column.evidence.proves[0] && column.evidence.thousands.has_last_zero()
        };
        if self.requested.decimal.is_some() || columns.values().any(has_three_fixed_decimals) {
            return Vec::new();
        }
        let is_ambiguous = |ColumnFormat { format, evidence, .. }: &ColumnFormat| {
            *format == 0
                && evidence.unit != Some(PERCENT)
                && evidence.thousands.are_round_with_points()
        };
        let ambiguous = columns.iter().filter(|(_, column)| is_ambiguous(column));
        let mut names: Vec<&String> = ambiguous.map(|(name, _)| name).collect();
        names.sort_unstable();
        let note = |name: &String| {
            let message = format!(
                "column {} has numbers such as 17.000, which is read as 17, but all end in 0 as \
                 thousands often do. If the point divides thousands, say decimal=, and if not, \
                 decimal=. (--read, or read=)",
                quoted(name)
            );
            Note::new("maybe_thousands", message).about(name)
        };
        names.into_iter().map(note).collect()
    }

    /// Describes the format and unit of a column that is not written plainly.
    pub fn describe(&self, name: &str) -> Option<String> {
        let ColumnFormat { kind, format, evidence } = self.columns().get(name).copied()?;
        let format = (evidence.depends_on_way() && (evidence.has_marks || format > 0)).then(|| {
            FORMAT_NAMES[kind as usize].get(format).unwrap_or(&"the year first").to_string()
        });
        let unit = evidence.unit.map(|unit| match unit {
            PERCENT => "percent as hundredths".to_owned(),
            number::TIME_UNIT => "times and durations as seconds".to_owned(),
            currency => format!("amounts in {currency}"),
        });
        format.into_iter().chain(unit).reduce(|format, unit| format!("{format}, {unit}"))
    }

    /// The unit that a column's numbers were written with.
    pub fn unit(&self, name: &str) -> Option<&'static str> {
        self.columns().get(name)?.evidence.unit
    }

    /// The order of a column of dotted dates, unless it has the day first.
    pub(crate) fn dotted_order(&self, name: &str) -> Option<DateOrder> {
        let ColumnFormat { format, evidence, .. } = *self.columns().get(name)?;
        [None, Some(DateOrder::Mdy), Some(DateOrder::Ymd)][format]
            .filter(|_| evidence.has_dotted_dates)
    }

    /// The evidence of a column's cells so far.
    pub(crate) fn evidence(&self, name: &str) -> Evidence {
        self.columns().get(name).map(|column| column.evidence).unwrap_or_default()
    }

    /// The number of a row of this batch in messages, counted from 1 at the top of the file.
    pub fn row(&self, row: usize) -> usize {
        self.rows_before + row + 1
    }

    /// Converts the labels of a target, weight or baseline column to numbers. Returns `None` if most
    /// are not numbers, or if all are plain already.
    pub fn plain_numbers(
        &self,
        column: &Column<'_>,
        rows: &Rows<'_>,
    ) -> Result<Option<Column<'static>>> {
        let Data::Coded(coded) = column.data() else { return Ok(None) };
        let durations = super::duration_evidence(coded.labels.iter().filter_map(Label::text));
        let are_durations =
            self.stored.target_unit.is_some() || durations.rules_out_ratios(coded.labels.len());
        let parsed = |label: &Label| {
            let text = label.text()?;
            (Kind::Number.spelled(text).or_else(|| number::trailing_minus(text)))
                .or_else(|| number::two_part_duration(text).filter(|_| are_durations))
        };
        let numbers: Vec<_> = coded.labels.iter().filter_map(parsed).collect();
        if numbers.len() * 2 <= coded.labels.len() {
            return Ok(None);
        }
        let format = self.settle(column.name(), Kind::Number, coded, rows)?;
        if format == 0 && numbers.iter().all(|number| number.is_plain) {
            return Ok(None);
        }
        let dash_is_zero = self.evidence(column.name()).dash_is_zero();
        let unit = self.stored.target_unit.or(durations.unit());
        if durations.has_two_part_cells() {
            self.target_units.lock().unwrap_or_else(PoisonError::into_inner).push(unit);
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

const FORMAT_NAMES: [[&str; 2]; 2] =
    [["a decimal point", "a decimal comma"], ["the day first", "the month first"]];
const FORMAT_HINTS: [&str; 2] =
    ["decimal=. or decimal=, (--read, or read=)", "date_order=dmy, mdy or ymd (--read, or read=)"];
