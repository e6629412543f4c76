//! Parses the cells of one column in one piece of a file, according to the column's plan.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::parse::date::parse_iso_fast;
use crate::parse::{self, CellKind, Evidence, MissingMarkers};
use crate::{Coded, Column, Label, Origin, Value, Zoned};

/// An `f64` represents every integer up to this one exactly.
const MAX_EXACT_INTEGER: u64 = 1 << 53;
const POWERS_OF_TEN: [f64; 19] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18,
];

/// How to parse a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plan {
    Skip,
    Text,
    /// Numbers or dates in the notation with the index `way`.
    Values {
        kind: CellKind,
        way: usize,
        /// Whether `007` is a number. Otherwise it is a code, which makes the column text.
        codes: bool,
    },
}

/// The parsed cells of one column.
pub(super) enum Cells<'t> {
    Skipped,
    Text(TextCells<'t>),
    Values(NumericCells),
    /// Holds the first cell that could not be parsed under the plan.
    Failed(String),
}

pub(super) struct TextCells<'t> {
    codes: Vec<u32>,
    labels: IndexSet<Cow<'t, str>, RandomState>,
    missing: MissingMarkers,
}

pub(super) struct NumericCells {
    kind: CellKind,
    way: usize,
    allows_leading_zeros: bool,
    numbers: Vec<f64>,
    /// The integers that a float would round, each with its row.
    large_integers: Vec<(usize, i64)>,
    has_floats: bool,
    /// Each time's offset from UTC in seconds, or NaN if it has none. Trailing NaNs are omitted.
    offsets: Vec<f32>,
    has_local_zones: bool,
    evidence: Evidence,
}

impl<'t> Cells<'t> {
    pub fn new(plan: Plan, rows: usize) -> Self {
        match plan {
            Plan::Skip => Self::Skipped,
            Plan::Text => Self::Text(TextCells {
                codes: Vec::with_capacity(rows),
                labels: IndexSet::default(),
                missing: MissingMarkers::default(),
            }),
            Plan::Values { kind, way, codes: allows_leading_zeros } => Self::Values(NumericCells {
                kind,
                way,
                allows_leading_zeros,
                numbers: Vec::with_capacity(rows),
                large_integers: Vec::new(),
                has_floats: false,
                offsets: Vec::new(),
                has_local_zones: false,
                evidence: Evidence::default(),
            }),
        }
    }

    /// Adds a `cell`. `text` is the batch that it came from, which shows whether it was quoted.
    #[inline(always)]
    #[expect(clippy::ptr_arg, reason = "a borrowed cell is kept without a copy")]
    pub fn push(&mut self, cell: &Cow<'t, str>, text: &str) {
        match self {
            Self::Values(values) => {
                if values.push_fast(cell, text).or_else(|| values.push(cell, text)).is_none() {
                    *self = Self::Failed(cell.to_string());
                }
            }
            Self::Text(TextCells { codes, labels, missing }) => {
                let code = if matches!(cell.as_bytes(), b"NA") {
                    labels.insert_full(missing.observe_na(cell, text).into()).0
                } else {
                    labels.get_index_of(&**cell).unwrap_or_else(|| {
                        missing.observe(cell, text);
                        labels.insert_full(cell.clone()).0
                    })
                };
                codes.push(code as u32);
            }
            Self::Skipped | Self::Failed(_) => {}
        }
    }

    /// Adds a missing value for each of `rows` empty rows of `text`.
    #[cold]
    pub fn push_missing(&mut self, rows: usize, text: &str) {
        (0..rows).for_each(|_| self.push(&Cow::Borrowed(""), text));
    }

    /// Adds the cells of the next piece.
    pub fn append(&mut self, next: Self) {
        match (self, next) {
            (Self::Text(TextCells { codes, labels, missing }), Self::Text(next)) => {
                let recoded: Vec<_> =
                    next.labels.into_iter().map(|label| labels.insert_full(label).0).collect();
                codes.extend(next.codes.into_iter().map(|code| recoded[code as usize] as u32));
                missing.merge(next.missing);
            }
            (Self::Values(values), Self::Values(next)) => {
                let rows = values.numbers.len();
                values.large_integers.extend(
                    next.large_integers.into_iter().map(|(row, integer)| (rows + row, integer)),
                );
                if !next.offsets.is_empty() {
                    values.offsets.resize(rows, f32::NAN);
                    values.offsets.extend(next.offsets);
                    values.has_local_zones |= next.has_local_zones;
                }
                values.numbers.extend(next.numbers);
                values.has_floats |= next.has_floats;
                values.evidence.merge(next.evidence);
            }
            (this @ Self::Values(_), failed) => *this = failed,
            _ => {}
        }
    }

    /// Returns the column and the evidence of its notation, or the cell that could not be parsed.
    pub fn finish(self, name: &str, rows: usize) -> Result<(Column<'static>, Evidence), String> {
        match self {
            Self::Failed(cell) => Err(cell),
            Self::Values(values) => {
                let evidence = values.evidence;
                Ok((values.into_column(name), evidence))
            }
            Self::Skipped => Ok((Column::all_missing(name, rows), Evidence::default())),
            Self::Text(TextCells { codes, labels, missing }) => {
                let labels = labels.into_iter().map(|text| Label::Text(text.into())).collect();
                let column = Column::coded(name, Coded::new(codes, labels, Origin::File));
                Ok((column, Evidence { missing, ..Evidence::default() }))
            }
        }
    }
}

impl NumericCells {
    /// Parses a cell in any notation. This is the reference for [`Self::push_fast`].
    #[inline(never)]
    fn push(&mut self, cell: &str, text: &str) -> Option<()> {
        let Some(spelled) = self.kind.parse(cell) else {
            self.evidence.missing.observe(cell, text);
            self.evidence.has_dashes |= parse::is_dash(cell);
            return parse::is_missing_among_numbers(cell).then(|| self.numbers.push(f64::NAN));
        };
        let value = spelled.values[self.way]
            .filter(|_| self.allows_leading_zeros || !parse::is_code(cell))?;
        match value {
            Value::Int(integer) if integer.unsigned_abs() > MAX_EXACT_INTEGER => {
                self.large_integers.push((self.numbers.len(), integer));
            }
            _ => self.has_floats |= matches!(value, Value::Float(_)),
        }
        if let Some(offset) = spelled.offsets[self.way] {
            self.push_offset(offset, spelled.is_utc);
        }
        self.numbers.push(value.number()?);
        self.evidence.merge(spelled.evidence());
        Some(())
    }

    /// Records the UTC offset of the time that is about to be pushed.
    fn push_offset(&mut self, offset: i32, is_utc: bool) {
        self.offsets.resize(self.numbers.len(), f32::NAN);
        self.offsets.push(offset as f32);
        self.has_local_zones |= !is_utc;
    }

    #[inline(never)]
    fn push_iso_time(&mut self, cell: &str) -> Option<()> {
        let time = parse_iso_fast(cell)?;
        if let Some(offset) = time.offset {
            self.push_offset(offset, time.is_utc);
        }
        self.evidence.is_formatted = true;
        self.evidence.has_bare_number |= time.seconds != 0.0;
        self.evidence.has_zero |= time.seconds == 0.0;
        self.has_floats = true;
        self.numbers.push(time.seconds);
        Some(())
    }

    /// The fast path: parses an empty cell, a plain decimal number or a common ISO 8601 time.
    /// Returns `None`, and adds nothing, for any other cell.
    #[inline(always)]
    fn push_fast(&mut self, cell: &str, text: &str) -> Option<()> {
        if cell.is_empty() {
            self.evidence.missing.observe(cell, text);
            self.numbers.push(f64::NAN);
            return Some(());
        }
        if self.kind == CellKind::Date {
            return self.push_iso_time(cell);
        }
        let is_negative = cell.as_bytes()[0] == b'-';
        let bytes = &cell.as_bytes()[usize::from(is_negative)..];
        let mut mantissa = 0_u64;
        let mut integer_digits = bytes.len();
        let mark = if self.way == 0 { b'.' } else { b',' };
        for (position, &byte) in bytes.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into()),
                _ if byte == mark && integer_digits == bytes.len() => integer_digits = position,
                _ => return None,
            }
        }
        let starts_with_zero = *bytes.first()? == b'0';
        if integer_digits == 0 || (starts_with_zero && integer_digits > 1) {
            return None;
        }
        let is_exact = bytes.len() <= POWERS_OF_TEN.len() && mantissa <= MAX_EXACT_INTEGER;
        let number = if integer_digits == bytes.len() {
            let magnitude = is_exact.then_some(mantissa as i64)?;
            let integer = if is_negative { -magnitude } else { magnitude };
            self.evidence.thousands.add_integer(integer);
            integer as f64
        } else {
            let decimals =
                Some(bytes.len() - integer_digits - 1).filter(|&decimals| decimals > 0)?;
            // Both operands are exact, so the division rounds once and gives the nearest float.
            let number = match is_exact {
                true => (mantissa as i64 as f64 / POWERS_OF_TEN[decimals])
                    .copysign(if is_negative { -1.0 } else { 1.0 }),
                false => cell.parse().ok()?,
            };
            let may_be_thousands = decimals == 3 && integer_digits <= 3 && !starts_with_zero;
            if may_be_thousands {
                self.evidence.is_ambiguous = true;
                self.evidence.thousands.add_marked(mantissa, usize::from(self.way == 0));
            }
            self.evidence.proves[usize::from(self.way > 0)] |= !may_be_thousands;
            self.evidence.is_formatted |= self.way > 0;
            self.evidence.has_other_ambiguous |= self.way > 0;
            self.has_floats = true;
            number
        };
        self.evidence.has_bare_number |= number != 0.0;
        self.evidence.has_zero |= number == 0.0;
        self.numbers.push(number);
        Some(())
    }

    fn into_column(self, name: &str) -> Column<'static> {
        let Self { numbers, large_integers, mut offsets, .. } = self;
        if !offsets.is_empty() {
            offsets.resize(numbers.len(), f32::NAN);
            let zone = (!self.has_local_zones).then_some(Zoned::UTC);
            return Column::numbers(name, numbers).into_zoned(Column::numbers("", offsets), zone);
        }
        if self.kind == CellKind::Date {
            return Column::numbers(name, numbers).into_times();
        }
        if self.has_floats {
            return Column::numbers(name, numbers);
        }
        let missing = Some(numbers.iter().map(|number| number.is_nan()).collect());
        if !numbers.iter().any(|number| number.abs() > i32::MAX.into()) {
            return Column::masked(
                name,
                numbers.iter().map(|&number| number as i32).collect(),
                missing,
            );
        }
        let mut integers: Vec<i64> = numbers.into_iter().map(|number| number as i64).collect();
        large_integers.into_iter().for_each(|(row, integer)| integers[row] = integer);
        Column::masked(name, integers, missing)
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    #[test]
    fn the_fast_path_gives_the_same_bits_and_evidence_as_the_general_parser() {
        let random = Stream::new(2, Purpose::ValueSample);
        let mut taken = 0;
        for case in 0..200_000 {
            let draw =
                |place, limit: usize| (random.unit(case * 32 + place) * limit as f64) as usize;
            let length = 1 + draw(31, [6, 24][draw(30, 2)]) as u64;
            let cell: String = (0..length)
                .map(|place| {
                    char::from(b"00123456789.,-"[draw(place, 13 + usize::from(place == 0))])
                })
                .collect();
            let plan = Plan::Values { kind: CellKind::Number, way: draw(29, 2), codes: false };
            let [Cells::Values(mut fast), Cells::Values(mut general)] =
                [(); 2].map(|()| Cells::new(plan, 1))
            else {
                unreachable!()
            };
            if fast.push_fast(&cell, &cell).is_some() {
                taken += 1;
                assert!(general.push(&cell, &cell).is_some(), "{cell}");
                let state = |cells: NumericCells| {
                    (
                        cells.numbers[0].to_bits(),
                        cells.has_floats,
                        cells.evidence,
                        cells.large_integers,
                    )
                };
                assert_eq!(state(fast), state(general), "{cell}");
            }
        }
        assert!(taken > 50_000);
    }

    #[test]
    fn the_fast_path_gives_the_same_times_as_the_general_parser() {
        let mut taken = 0;
        for date in ["1970-01-01", "2024-02-29", "2023-02-29", "0001-12-31", "9999-12-31"] {
            for time in ["", " 00:00:00", "T23:59:59", " 24:00:00", "T10:60:00"] {
                for zone in ["", "Z", "+00:00", "-03:30", "+24:00"] {
                    let cell = format!("{date}{time}{zone}");
                    let plan = Plan::Values { kind: CellKind::Date, way: 0, codes: false };
                    let [Cells::Values(mut fast), Cells::Values(mut general)] =
                        [(); 2].map(|()| Cells::new(plan, 1))
                    else {
                        unreachable!()
                    };
                    if fast.push_fast(&cell, &cell).is_some() {
                        taken += 1;
                        assert!(general.push(&cell, &cell).is_some(), "{cell}");
                        let state = |cells: NumericCells| {
                            (cells.numbers, cells.offsets, cells.has_local_zones, cells.evidence)
                        };
                        assert_eq!(state(fast), state(general), "{cell}");
                    }
                }
            }
        }
        assert_eq!(taken, 36);
    }
}
