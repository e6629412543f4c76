//! Serial numbers under any name.
//!
//! Whole numbers that never repeat, although they lie so close that chance would repeat many, were
//! counted off. They may still count years, days or doses, which their name, their values or their
//! bearing on the target shows.

use tabmill_base::{Note, Shard};

use super::identifier::{MIN_ROWS, is_index, is_named_so, note};
use super::{Declared, Role};
use crate::census::{Counted, hash};
use crate::spelling::date::midnight;
use crate::{Column, Data, Keeping, Numbers, Rows};

/// A first look at so many rows rules out nearly every column.
const FIRST_ROWS: [usize; 2] = [16, 512];
/// That rows drawn at random from the same range would have.
const MIN_EXPECTED_REPEATS: f64 = 9.0;
/// A sample of one row in so many is still known as serial.
const WIDEST_SPACING: f64 = 20.0;
const SAMPLED_ROWS: usize = 20_000;
const STRETCHES: usize = 16;
/// Of the target's variance.
const MIN_SHARE: f64 = 0.05;

#[rustfmt::skip]
const SERIAL_WORDS: [&str; 18] = [
    "no", "nr", "num", "number", "nbr", "serial", "seq", "sequence", "key", "pk", "ref", "row",
    "rowid", "record", "idx", "id", "uid", "obs",
];
#[rustfmt::skip]
const QUANTITY_WORDS: [&str; 44] = [
    "year", "yr", "quarter", "month", "week", "wk", "day", "doy", "date", "hour", "minute",
    "second", "time", "timestamp", "period", "step", "epoch", "cycle", "age", "jahr", "monat",
    "woche", "tag", "jour", "mois", "annee", "année", "ano", "año", "mes", "dia", "día", "of",
    "count", "size", "length", "height", "weight", "depth", "distance", "price", "amount",
    "score", "dose",
];

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Serial,
    Quantity,
    Unknown,
}

impl Name {
    fn of(name: &str) -> Self {
        let mut spaced = String::new();
        for letter in name.chars() {
            if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
                spaced.push(' ');
            }
            spaced.push(letter);
        }
        let lower = spaced.to_lowercase();
        let words: Vec<&str> =
            lower.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
        let is_quantity = |word: &&str| {
            [*word, word.trim_end_matches('s')].iter().any(|form| QUANTITY_WORDS.contains(form))
        };
        // A letter names a variable, but for a counter's and for R's names of the rows.
        let is_variable = matches!(words[..], [word] if word.len() == 1)
            && !["i", "n", "N", "X", "V1"].contains(&name);
        if is_variable || words.iter().any(is_quantity) {
            Self::Quantity
        } else if name.ends_with('#')
            || words.last().is_some_and(|last| SERIAL_WORDS.contains(last))
        {
            Self::Serial
        } else {
            Self::Unknown
        }
    }
}

impl Declared {
    /// The same with the role `id` for serial numbers, and a note about each. A column stays if it
    /// `is_needed`, or if no other would. `targets` has a number or a class for each of `rows`, or
    /// is empty.
    pub fn with_serial_numbers(
        &self,
        columns: &[&Column<'_>],
        is_needed: impl Fn(&str) -> bool,
        Counted { rows, shard }: Counted<'_>,
        targets: &[f64],
    ) -> (Self, Vec<Note>) {
        let role = |column: &Column<'_>| self.roles.get(column.name());
        let features = columns.iter().copied().filter(|column| {
            !is_index(column.name()) && role(column).is_none_or(|role| role.is_feature())
        });
        let is_open = |column: &&Column<'_>| {
            role(column).is_none() && !is_named_so(column.name()) && !is_needed(column.name())
        };
        let open: Vec<_> = features.clone().filter(is_open).collect();
        let mut notes = serial_numbers(&open, rows, targets, shard);
        if notes.len() == features.count() {
            notes.clear();
        }
        let mut declared = self.clone();
        declared
            .roles
            .extend(notes.iter().filter_map(|note| Some((note.column.clone()?, Role::Id))));
        (declared, notes)
    }
}

/// A note about each of `columns` that is a serial number in the `rows` of all shards.
fn serial_numbers(
    columns: &[&Column<'_>],
    rows: &Rows<'_>,
    targets: &[f64],
    shard: &Shard,
) -> Vec<Note> {
    let total = shard.count(rows.len());
    let may_be_serial = |column: &&Column<'_>| {
        let has_distinct_start = |numbers: &dyn Numbers| {
            let start = |most: usize| rows.slice(0..rows.len().min(most));
            !matches!(numbers.keeping(), Keeping::Sparse(stored) if stored + 1 < rows.len())
                && FIRST_ROWS
                    .into_iter()
                    .all(|most| dense_wholes(numbers, &start(most), total).is_some())
        };
        let numbers = numbers_of(column);
        total >= MIN_ROWS
            && (rows.is_empty() || numbers.is_some_and(has_distinct_start))
            && Name::of(column.name()) != Name::Quantity
    };
    let both = |a: Vec<bool>, b| a.into_iter().zip(b).map(|(a, b)| a && b).collect();
    let candidates = shard.merged(columns.iter().map(may_be_serial).collect(), both);
    let is_serial = |column: &Column<'_>| {
        let wholes = numbers_of(column).and_then(|numbers| dense_wholes(numbers, rows, total));
        if shard.any(wholes.is_none() && !rows.is_empty()) {
            return false;
        }
        let wholes = wholes.unwrap_or_default();
        let ends = [wholes.iter().min(), wholes.iter().max()];
        let ends = shard.gathered(ends.into_iter().flatten().copied().collect());
        let span = span(&ends);
        span <= WIDEST_SPACING * total as f64
            && (total * total) as f64 / (2.0 * span) >= MIN_EXPECTED_REPEATS
            && (shard.is_alone() || shard.are_distinct(wholes.iter().map(hash).collect()))
            && (Name::of(column.name()) == Name::Serial || !is_informative(&wholes, targets, shard))
    };
    let found =
        columns.iter().zip(candidates).filter(|(column, may_be)| *may_be && is_serial(column));
    let mut found: Vec<&Column<'_>> = found.map(|(column, _)| *column).collect();
    // One shuffled count may be the serial number of a shuffled table. Several are ranks.
    let may_be_rank = |column: &&Column<'_>| {
        let wholes = numbers_of(column).and_then(|numbers| dense_wholes(numbers, rows, total));
        Name::of(column.name()) == Name::Unknown
            && shard.any(!wholes.unwrap_or_default().is_sorted())
    };
    let ranks: Vec<&str> = found.iter().copied().filter(may_be_rank).map(Column::name).collect();
    if ranks.len() > 1 {
        found.retain(|column| !ranks.contains(&column.name()));
    }
    found.iter().map(|column| note(column.name(), "is a serial number")).collect()
}

fn numbers_of<'c>(column: &'c Column<'_>) -> Option<&'c dyn Numbers> {
    if let Data::Numbers(numbers) = column.data() { Some(&**numbers) } else { None }
}

fn span(wholes: &[i64]) -> f64 {
    let ends = wholes.iter().min().zip(wholes.iter().max());
    ends.map_or(0.0, |(&least, &greatest)| (greatest - least + 1) as f64)
}

/// The cells of `rows`, if they are whole, differ, and may be among a `total` of serial numbers.
fn dense_wholes(numbers: &dyn Numbers, rows: &Rows<'_>, total: usize) -> Option<Vec<i64>> {
    let mut values = vec![0.0; rows.len()];
    numbers.read(rows, &mut values);
    let whole =
        |value: f64| (value.fract() == 0.0 && (0.0..9e15).contains(&value)).then_some(value as i64);
    let wholes: Vec<i64> = values.into_iter().map(whole).collect::<Option<_>>()?;
    (span(&wholes) <= WIDEST_SPACING * total as f64).then_some(())?;
    let mut sorted = wholes.clone();
    sorted.sort_unstable();
    sorted.windows(2).all(|pair| pair[0] != pair[1]).then_some(wholes)
}

/// Whether all are dates such as `2024` or `20240301`, or else the target moves with them.
fn is_informative(wholes: &[i64], targets: &[f64], shard: &Shard) -> bool {
    let is_year = |year: i64| (1600..=2200).contains(&year);
    let is_date = |&whole: &i64| {
        let (year, month, day) = match whole {
            ..10_000 => (whole, 1, 1),
            10_000..1_000_000 => (whole / 100, whole % 100, 1),
            _ => (whole / 10_000, whole / 100 % 100, whole % 100),
        };
        is_year(year) && midnight(year, month, day).is_some()
    };
    if !shard.any(!wholes.iter().all(is_date)) {
        return true;
    }
    let one_in = shard.count(wholes.len()).div_ceil(SAMPLED_ROWS) as u64;
    let pairs = wholes.iter().copied().zip(targets.iter().copied());
    let mut pairs =
        shard.gathered(pairs.filter(|pair| hash(pair.0).is_multiple_of(one_in)).collect());
    pairs.sort_unstable_by_key(|pair| pair.0);
    let targets: Vec<f64> = pairs.into_iter().map(|pair| pair.1).collect();
    targets.len() >= MIN_ROWS && !is_sorted(&targets) && drifts(&targets)
}

/// Whether the rows were numbered after being sorted by the target, so that the number leaks it.
/// A formula gives even steps, or steps that change evenly.
fn is_sorted(targets: &[f64]) -> bool {
    let mut runs: Vec<f64> = targets.chunk_by(|a, b| a == b).map(|run| run[0]).collect();
    let run_count = runs.len();
    runs.sort_unstable_by(f64::total_cmp);
    runs.dedup();
    if run_count * 2 <= targets.len() {
        return runs.len() == run_count;
    }
    let steps: Vec<f64> = targets.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let jumps = steps.windows(2).filter(|pair| (pair[1] - pair[0]).abs() > 0.5 * pair[0].abs());
    (targets.is_sorted() || targets.iter().rev().is_sorted()) && jumps.count() * 4 > steps.len()
}

/// Whether a line, or the means of some stretches, explain more of `targets` than chance would.
fn drifts(targets: &[f64]) -> bool {
    let rows = targets.len() as f64;
    let mean = targets.iter().sum::<f64>() / rows;
    let variation: f64 = targets.iter().map(|target| (target - mean) * (target - mean)).sum();
    let places = (0..targets.len()).map(|place| place as f64 - (rows - 1.0) / 2.0);
    let product: f64 = places.zip(targets).map(|(place, target)| place * (target - mean)).sum();
    let of_line = product * product / (rows * (rows * rows - 1.0) / 12.0);
    let stretches = targets.chunks(targets.len().div_ceil(STRETCHES).max(5));
    let freedom = stretches.len() as f64 - 1.0;
    let of_stretch = |stretch: &[f64]| {
        let excess: f64 = stretch.iter().map(|target| target - mean).sum();
        excess * excess / stretch.len() as f64
    };
    // By chance, the share times the rows is about chi-squared. This is its upper 0.1%, roughly.
    let is_beyond_chance = |explained: f64, freedom: f64| {
        let share = explained / variation;
        share >= MIN_SHARE && share * rows > freedom + 4.0 * (2.0 * freedom).sqrt() + 3.0
    };
    is_beyond_chance(of_line, 1.0) || is_beyond_chance(stretches.map(of_stretch).sum(), freedom)
}
