//! Deciding the decimal mark and the date order of each column of one table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tabmill_base::text::quoted;
use tabmill_base::{Error, Note, Result};

use super::number::{self, PERCENT, UNITS_WITH_POINTS};
use super::{
    Evidence, Fit, Kind, LeadingUnit, MissingSpellings, Scale, is_code, is_dash,
    is_missing_among_numbers, loose_name,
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
    fn way(self, kind: Kind) -> Option<usize> {
        match kind {
            Kind::Number => self.decimal.map(|mark| mark as usize),
            Kind::Date => self.date_order.map(|order| order as usize),
        }
    }
}

/// What a table as a whole shows of its notation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signs {
    /// For numbers and for dates, the ways that some column proves.
    pub shown: [[bool; 2]; 2],
    /// The same among dates such as `31.12.2024`.
    shown_by_dotted: [bool; 2],
    /// Semicolons divide cells where the comma is taken, so there `1.234` may be over a thousand.
    pub has_semicolons: bool,
    /// Where commas divide cells, the point is the decimal mark unless a column shows otherwise.
    pub has_commas: bool,
    /// A spreadsheet's numbers have no spelling, so their plain form says nothing of its text.
    pub has_typed_numbers: bool,
    /// How its numbers and dates write a missing value.
    pub missing: MissingSpellings,
}

#[derive(Clone, Copy)]
struct Settled {
    kind: Kind,
    way: usize,
    evidence: Evidence,
}

/// What a model's features were like in training, by their loose names.
#[derive(Default)]
pub(crate) struct Expected {
    pub scales: HashMap<String, Scale>,
    pub dotted_orders: HashMap<String, DateOrder>,
}

/// How one table's text is read. What it settles for a column binds that column's later batches.
#[derive(Default)]
pub struct Reading {
    asked: Notation,
    remembered: Notation,
    expected: Arc<Expected>,
    pub(crate) signs: Signs,
    settled: Mutex<HashMap<String, Settled>>,
    /// The unit of the two-part times of each column that [`Self::plain_numbers`] converted.
    target_units: Mutex<Vec<Option<LeadingUnit>>>,
    /// The rows in earlier batches, since messages count from the top of the file.
    pub rows_before: usize,
}

impl Reading {
    /// `asked` is the user's word. `remembered` is a model's, and settles only what is in doubt.
    pub fn new(asked: Notation, remembered: Notation) -> Self {
        Self { asked, remembered, ..Self::default() }
    }

    /// The same, with what a model's features were like in training to settle doubts.
    pub fn expecting(self, encoder: Option<&Encoder>) -> Self {
        Self {
            expected: encoder.map(|encoder| encoder.expected.clone()).unwrap_or_default(),
            ..self
        }
    }

    /// A copy that knows nothing of single columns.
    pub(crate) fn unsettled(&self) -> Self {
        Self { signs: self.signs, ..Self::new(self.asked, self.remembered) }
    }

    /// Takes note of what the text columns that `may_vote` prove.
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

    /// What every one of `cells` spells, unless it is a gap.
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
            self.signs.shown[kind as usize][usize::from(second)] = true;
            self.signs.shown_by_dotted[usize::from(second)] |= evidence.has_dotted_dates;
        }
    }

    fn shown(&self, kind: Kind) -> Option<usize> {
        let [first, second] = self.signs.shown[kind as usize];
        (first != second).then_some(usize::from(second))
    }

    fn settled(&self) -> MutexGuard<'_, HashMap<String, Settled>> {
        self.settled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The way to read a column, unless its cells disagree or nothing settles their doubt.
    pub(crate) fn way(&self, name: &str, kind: Kind, evidence: Evidence) -> Option<usize> {
        let earlier = self.settled().get(name).copied().filter(|earlier| earlier.kind == kind);
        match earlier.filter(|earlier| earlier.evidence.depends_on_way()) {
            Some(earlier) => Some(earlier.way),
            None => self.way_of(name, kind, evidence),
        }
    }

    /// [`Self::way`] for cells that no earlier batch binds.
    pub(crate) fn way_of(&self, name: &str, kind: Kind, evidence: Evidence) -> Option<usize> {
        let is_plain = kind == Kind::Number && !evidence.has_marks;
        if is_plain && (evidence.proves[0] || self.signs.has_typed_numbers) {
            return Some(0);
        }
        if let Some(asked) = self.asked.way(kind) {
            return Some(asked);
        }
        let way = match (evidence.proves, kind) {
            ([true, true], _) => None,
            ([true, false], _) => Some(0),
            ([false, true], _) => Some(1),
            _ if !evidence.is_doubtful => Some(0),
            (_, Kind::Number) => self.way_of_doubtful_numbers(name, evidence),
            (_, Kind::Date) => self.way_of_doubtful_dates(name, evidence),
        };
        // Dates with slashes do not show that dotted ones beside them have the month first.
        way.filter(|&way| way == 0 || !(evidence.has_dotted_dates && evidence.has_undotted))
    }

    fn way_of_doubtful_numbers(&self, name: &str, evidence: Evidence) -> Option<usize> {
        let Signs { has_commas, has_semicolons, has_typed_numbers, .. } = self.signs;
        let cells = evidence.thousands;
        let fit = self
            .expected
            .scales
            .get(&loose_name(name))
            .map_or(Fit::Unknown, |scale| scale.fit(&cells));
        // A share may well cost `$12.345`.
        let is_price = evidence.unit.is_some_and(|unit| {
            unit != PERCENT && (!UNITS_WITH_POINTS.contains(&unit) || cells.way() == Some(0))
        });
        let (are_thousands, is_sure) = match fit {
            Fit::Thousands => (true, cells.are_several()),
            Fit::Decimals => (false, false),
            _ if is_price && cells.are_large_prices() => (true, true),
            Fit::Either | Fit::Unknown => (cells.are_shown(), cells.are_certain()),
        };
        let as_thousands = cells.way().filter(|_| are_thousands);
        let is_plain = !evidence.has_marks;
        let [shows_points, shows_commas] = self.signs.shown[Kind::Number as usize];
        let may_be_thousands = shows_commas || (has_semicolons && !shows_points);
        let is_usually_point = match evidence.unit {
            _ if may_be_thousands => false,
            _ if is_plain => has_commas || fit != Fit::Either,
            Some(unit) if UNITS_WITH_POINTS.contains(&unit) => true,
            _ => has_commas && !has_typed_numbers && cells.way() == Some(0),
        };
        (as_thousands.filter(|_| is_sure))
            .or(self.shown(Kind::Number))
            .or(as_thousands)
            .or(self.remembered.way(Kind::Number).filter(|_| !(is_plain && has_commas)))
            .or(is_usually_point.then_some(0))
            .or((has_semicolons && cells.are_round_with_points()).then_some(1))
    }

    /// Dotted dates have the day first in every country that writes them.
    fn way_of_doubtful_dates(&self, name: &str, evidence: Evidence) -> Option<usize> {
        if evidence.has_undotted {
            return self.shown(Kind::Date).or(self.remembered.way(Kind::Date));
        }
        let expected = self.expected.dotted_orders.get(&loose_name(name)).copied();
        let remembered = expected.or(self.remembered.date_order);
        match self.signs.shown_by_dotted {
            [true, true] => None,
            [false, false] => Some(remembered.map_or(0, |order| order as usize)),
            [_, month_first] => Some(usize::from(month_first)),
        }
    }

    /// Accepts cells that a reader has parsed in `way`. If not, the reader must keep them as text:
    /// their units clash, or they are times such as `9:47`, whose unit only the schema knows.
    pub(crate) fn bind(&self, name: &str, kind: Kind, way: usize, evidence: Evidence) -> bool {
        !evidence.durations.has_two_part_cells() && self.record(name, kind, way, evidence)
    }

    /// Binds the column to `way`, unless its units clash with each other or with earlier ones.
    fn record(&self, name: &str, kind: Kind, way: usize, mut evidence: Evidence) -> bool {
        let mut settled = self.settled();
        settled.get(name).inspect(|earlier| evidence.merge(earlier.evidence));
        if !evidence.mixes_units() {
            settled.insert(name.to_owned(), Settled { kind, way, evidence });
        }
        !evidence.mixes_units()
    }

    /// The way to read the labels in `rows`. Those that spell nothing are left to the caller.
    pub(crate) fn settle(
        &self,
        name: &str,
        kind: Kind,
        coded: &Coded,
        rows: &Rows<'_>,
    ) -> Result<usize> {
        let spelled = |code: usize| kind.spelled_loosely(coded.labels[code].text()?);
        let mut evidence = Evidence::default();
        for (code, _) in coded.used(rows) {
            match spelled(code) {
                Some(cell) => evidence.merge(cell.evidence()),
                None => evidence.has_dashes |= coded.labels[code].text().is_some_and(is_dash),
            }
        }
        let example = |wanted: &dyn Fn(Evidence) -> bool| {
            let found =
                coded.first(rows, |code| spelled(code).is_some_and(|c| wanted(c.evidence())));
            found.map(|(row, label)| format!("{} in row {}", quoted(label), self.row(row)))
        };
        let column = quoted(name);
        let or_levels = "the role categorical if they are labels";
        let Some(way) = self.way(name, kind, evidence) else {
            let doubt = WAYS[kind as usize].join(" or ");
            let cure = CURES[kind as usize];
            let [first, second] = [0, 1].map(|way| example(&|cell| cell.proves[way]));
            return Err(Error::data(match first.zip(second) {
                Some((first, second)) => format!(
                    "column {column} is written in two ways: {first} has {}, but {second} has {}. \
                     Write them alike, or give the column {or_levels} (--role, or roles=)",
                    WAYS[kind as usize][0], WAYS[kind as usize][1]
                ),
                None => format!(
                    "column {column}: {} may have {doubt}, and nothing in the table shows which. \
                     Say {cure}, or give the column {or_levels} (--role, or roles=)",
                    example(&|cell| cell.is_doubtful).unwrap_or_default()
                ),
            }));
        };
        let misfit = |code| spelled(code).is_some_and(|cell| cell.ways[way].is_none());
        if (way > 1 || evidence.is_doubtful || evidence.proves[1 - way])
            && let Some((row, label)) = coded.first(rows, misfit)
        {
            let taken = WAYS[kind as usize].get(way).unwrap_or(&"the year first");
            let why = if self.asked.way(kind).is_some() { "was asked" } else { "other rows have" };
            return Err(Error::data(format!(
                "column {column}, row {}: {} cannot be read with {taken}, as {why}. Correct it, \
                 or say {}",
                self.row(row),
                quoted(label),
                CURES[kind as usize]
            )));
        }
        if !self.record(name, kind, way, evidence) {
            let earlier = self.settled().get(name).and_then(|earlier| earlier.evidence.unit);
            let unit = earlier.or(evidence.unit);
            let usual = example(&|cell| cell.unit == unit).unwrap_or("earlier rows".to_owned());
            let odd = example(&|cell| cell.unit.is_some() && cell.unit != unit)
                .or_else(|| example(&|cell| cell.has_bare_number));
            return Err(Error::data(format!(
                "column {column} mixes units, as in {usual} and {}. Convert them to one, or give \
                 the column {or_levels} (--role, or roles=)",
                odd.unwrap_or("earlier rows".to_owned())
            )));
        }
        Ok(way)
    }

    /// Refuses a table whose later rows show that a doubt in earlier ones was settled wrongly.
    pub fn check_earlier_batches(&self) -> Result<()> {
        let settled = self.settled();
        let is_overturned = |name: &str, Settled { kind, way, evidence }: &Settled| {
            evidence.is_doubtful
                && evidence.proves == [false; 2]
                && self.way_of(name, *kind, *evidence).is_some_and(|now| now != *way)
        };
        let overturned = settled.iter().filter(|(name, column)| is_overturned(name, column));
        let Some((name, Settled { kind, .. })) = overturned.min_by_key(|(name, _)| *name) else {
            return Ok(());
        };
        Err(Error::data(format!(
            "column {} was read in one way down to row {}, but the rows below show another. Say {}",
            quoted(name),
            self.rows_before,
            CURES[*kind as usize]
        )))
    }

    /// What a model should keep: what was asked, or else what all columns with marks agree on.
    pub fn notation(&self) -> Notation {
        let settled = self.settled();
        let agreed = |kind: Kind| {
            let mut ways = settled.values().filter(|column| {
                let Settled { way, evidence, .. } = column;
                column.kind == kind && evidence.depends_on_way() && (evidence.has_marks || *way > 0)
            });
            ways.next().map(|first| first.way).filter(|&way| ways.all(|other| other.way == way))
        };
        let marks = [Decimal::Point, Decimal::Comma];
        let orders = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];
        let units = self.target_units.lock().unwrap_or_else(PoisonError::into_inner);
        let shared_unit = units.first().filter(|first| units.iter().all(|unit| unit == *first));
        Notation {
            target_unit: shared_unit.copied().flatten(),
            decimal: self.asked.decimal.or(agreed(Kind::Number).map(|way| marks[way])),
            date_order: self.asked.date_order.or(agreed(Kind::Date).map(|way| orders[way])),
        }
    }

    /// A note for each column such as `17.000`, `23.500` that was read with a decimal point,
    /// although nothing rules out thousands.
    pub(crate) fn thousands_notes(&self) -> Vec<Note> {
        let settled = self.settled();
        let has_three_fixed_decimals = |column: &Settled| {
            column.evidence.proves[0] && column.evidence.thousands.has_last_zero()
        };
        if self.asked.decimal.is_some() || settled.values().any(has_three_fixed_decimals) {
            return Vec::new();
        }
        let is_ambiguous = |Settled { way, evidence, .. }: &Settled| {
            *way == 0
                && evidence.unit != Some(PERCENT)
                && evidence.thousands.are_round_with_points()
        };
        let ambiguous = settled.iter().filter(|(_, column)| is_ambiguous(column));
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

    /// In words, what it took to read a column that is not written plainly.
    pub fn describe(&self, name: &str) -> Option<String> {
        let Settled { kind, way, evidence } = self.settled().get(name).copied()?;
        let way = (evidence.depends_on_way() && (evidence.has_marks || way > 0))
            .then(|| WAYS[kind as usize].get(way).unwrap_or(&"the year first").to_string());
        let unit = evidence.unit.map(|unit| match unit {
            PERCENT => "percent as hundredths".to_owned(),
            number::CLOCK => "times and durations as seconds".to_owned(),
            currency => format!("amounts in {currency}"),
        });
        way.into_iter().chain(unit).reduce(|way, unit| format!("{way}, {unit}"))
    }

    /// The unit that a column's numbers were written with.
    pub fn unit(&self, name: &str) -> Option<&'static str> {
        self.settled().get(name)?.evidence.unit
    }

    /// The order of a column of dotted dates, if it was not the usual one.
    pub(crate) fn dotted_order(&self, name: &str) -> Option<DateOrder> {
        let Settled { way, evidence, .. } = *self.settled().get(name)?;
        [None, Some(DateOrder::Mdy), Some(DateOrder::Ymd)][way]
            .filter(|_| evidence.has_dotted_dates)
    }

    /// What the cells of a column have shown so far.
    pub(crate) fn evidence(&self, name: &str) -> Evidence {
        self.settled().get(name).map(|column| column.evidence).unwrap_or_default()
    }

    /// A row's number in messages.
    pub fn row(&self, row: usize) -> usize {
        self.rows_before + row + 1
    }

    /// A target or a weight with its numbers written plainly, if most of its text is numbers and
    /// that changes any of it.
    pub fn plain_numbers(
        &self,
        column: &Column<'_>,
        rows: &Rows<'_>,
    ) -> Result<Option<Column<'static>>> {
        let Data::Coded(coded) = column.data() else { return Ok(None) };
        let durations = super::duration_evidence(coded.labels.iter().filter_map(Label::text));
        let are_durations =
            self.remembered.target_unit.is_some() || durations.rules_out_ratios(coded.labels.len());
        let spelled = |label: &Label| {
            let text = label.text()?;
            (Kind::Number.spelled(text).or_else(|| number::trailing_minus(text)))
                .or_else(|| number::two_part_duration(text).filter(|_| are_durations))
        };
        let numbers: Vec<_> = coded.labels.iter().filter_map(spelled).collect();
        if numbers.len() * 2 <= coded.labels.len() {
            return Ok(None);
        }
        let way = self.settle(column.name(), Kind::Number, coded, rows)?;
        if way == 0 && numbers.iter().all(|number| number.is_plain) {
            return Ok(None);
        }
        let dash_is_zero = self.evidence(column.name()).dash_is_zero();
        let unit = self.remembered.target_unit.or(durations.unit());
        if durations.has_two_part_cells() {
            self.target_units.lock().unwrap_or_else(PoisonError::into_inner).push(unit);
        }
        let mut plain = coded.clone();
        for label in &mut plain.labels {
            if let Some(number) = spelled(label).and_then(|cell| cell.value(way, unit)?.label()) {
                *label = number;
            } else if dash_is_zero && label.text().is_some_and(is_dash) {
                *label = Label::Int(0);
            }
        }
        Ok(Some(Column::coded(column.name(), plain)))
    }
}

const WAYS: [[&str; 2]; 2] =
    [["a decimal point", "a decimal comma"], ["the day first", "the month first"]];
const CURES: [&str; 2] =
    ["decimal=. or decimal=, (--read, or read=)", "date_order=dmy, mdy or ymd (--read, or read=)"];
