//! Parses the cells of one column in one piece of a file, according to the column's plan.

use std::borrow::Cow;
use std::collections::HashMap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::short_cell::{self, Digits};
use crate::parse::date::parse_iso_fast;
use crate::parse::{self, CellKind, Evidence, MissingMarkers};
use crate::{Coded, Column, Label, Origin, Value, Zoned};

/// An `f64` represents every integer up to this one exactly.
const MAX_EXACT_INTEGER: u64 = 1 << 53;
/// A column with more labels seldom repeats one.
const MAX_SHORT_LABELS: usize = 1 << 13;
/// A longer number may overflow its mantissa.
const MAX_EXACT_LENGTH: usize = 19;
/// The powers of ten, and their negatives. A table avoids a branch on the sign.
static SIGNED_POWERS: [[f64; MAX_EXACT_LENGTH]; 2] = {
    let mut powers = [[1.0; _], [-1.0; _]];
    let mut exponent = 1;
    while exponent < MAX_EXACT_LENGTH {
        powers[0][exponent] = 10.0 * powers[0][exponent - 1];
        powers[1][exponent] = -powers[0][exponent];
        exponent += 1;
    }
    powers
};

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
    /// The codes of short labels, by a key that is faster to look up.
    short_labels: HashMap<u128, u32, RandomState>,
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
    /// Whether the evidence includes that of a decimal that is not zero and cannot be thousands.
    has_plain_decimals: bool,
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
                short_labels: HashMap::default(),
                missing: MissingMarkers::default(),
            }),
            Plan::Values { kind, way, codes: allows_leading_zeros } => Self::Values(NumericCells {
                kind,
                way,
                allows_leading_zeros,
                numbers: Vec::with_capacity(rows),
                large_integers: Vec::new(),
                has_floats: false,
                has_plain_decimals: false,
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
            Self::Text(cells) => {
                let key = short_cell::key(cell, text);
                let known = key.and_then(|key| cells.short_labels.get(&key).copied());
                let code = known.unwrap_or_else(|| cells.code(cell, key, text));
                cells.codes.push(code);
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
            (Self::Text(TextCells { codes, labels, missing, .. }), Self::Text(next)) => {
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
            Self::Text(TextCells { codes, labels, missing, .. }) => {
                let labels = labels.into_iter().map(|text| Label::Text(text.into())).collect();
                let column = Column::coded(name, Coded::new(codes, labels, Origin::File));
                Ok((column, Evidence { missing, ..Evidence::default() }))
            }
        }
    }
}

impl<'t> TextCells<'t> {
    /// The code of a `cell`'s label, which is added if it is new.
    #[inline(never)]
    #[expect(clippy::ptr_arg, reason = "a borrowed cell is kept without a copy")]
    fn code(&mut self, cell: &Cow<'t, str>, key: Option<u128>, text: &str) -> u32 {
        let Self { labels, short_labels, missing, .. } = self;
        if matches!(cell.as_bytes(), b"NA") {
            return labels.insert_full(missing.observe_na(cell, text).into()).0 as u32;
        }
        let code = labels.get_index_of(&**cell).unwrap_or_else(|| {
            missing.observe(cell, text);
            labels.insert_full(cell.clone()).0
        });
        if let Some(key) = key.filter(|_| code < MAX_SHORT_LABELS) {
            short_labels.insert(key, code as u32);
        }
        code as u32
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
        let mark = if self.way == 0 { b'.' } else { b',' };
        let Digits { mantissa, integer_digits } = Digits::parse(bytes, mark, text)?;
        let starts_with_zero = *bytes.first()? == b'0';
        // A zero must be the whole integer part. One comparison avoids an unpredictable branch.
        if integer_digits.wrapping_sub(1) > usize::from(starts_with_zero).wrapping_sub(1) >> 1 {
            return None;
        }
        let is_exact = bytes.len() <= MAX_EXACT_LENGTH && mantissa <= MAX_EXACT_INTEGER;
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
                true => mantissa as i64 as f64 / SIGNED_POWERS[usize::from(is_negative)][decimals],
                false => cell.parse().ok()?,
            };
            // Most cells of most columns show nothing new.
            if self.has_plain_decimals & (decimals != 3) & (mantissa != 0) & is_exact {
                self.numbers.push(number);
                return Some(());
            }
            let may_be_thousands = decimals == 3 && integer_digits <= 3 && !starts_with_zero;
            self.has_plain_decimals |= !may_be_thousands && number != 0.0;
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
