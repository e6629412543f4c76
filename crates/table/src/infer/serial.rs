//! Detects serial numbers, whatever their column is called.
//!
//! Integers that never repeat, although they lie so close that random draws would repeat many, are
//! a counter. They may still count years, days or doses, which their name, their values or their
//! correlation with the target shows.

use tabmill_base::{Note, Shard};

use super::identifier::{MIN_ROWS, has_id_name, is_index, note};
use crate::census::{ShardRows, hash};
use crate::time::midnight;
use crate::{Column, Data, Declared, Numbers, Role, Rows, StorageKind};

/// Checking prefixes of these lengths first rules out nearly every column cheaply.
const PREFIX_ROWS: [usize; 2] = [16, 512];
/// The repeats that random draws from the same range must be expected to have.
const MIN_EXPECTED_REPEATS: f64 = 9.0;
/// The largest mean step between values, so that a sample of a table is still recognized.
const MAX_SPACING: f64 = 20.0;
const SAMPLED_ROWS: usize = 20_000;
const SEGMENTS: usize = 16;
/// The fraction of the target's variance that an informative column must explain.
const MIN_EXPLAINED_VARIANCE: f64 = 0.05;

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
enum NameHint {
    Serial,
    Quantity,
    Unknown,
}

impl NameHint {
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
        // A single letter names a variable, except those that are used for counters and R's row
        // names.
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
    /// A copy that gives serial numbers the role `id`, with a note about each. A column stays a
    /// feature if it `is_needed`, or if no other feature would remain. `targets` has a number or a
    /// class for each of `rows`, or is empty.
    pub fn with_serial_numbers(
        &self,
        columns: &[&Column<'_>],
        is_needed: impl Fn(&str) -> bool,
        ShardRows { rows, shard }: ShardRows<'_>,
        targets: &[f64],
    ) -> (Self, Vec<Note>) {
        let role = |column: &Column<'_>| self.roles.get(column.name());
        let features = columns.iter().copied().filter(|column| {
            !is_index(column.name()) && role(column).is_none_or(|role| role.is_feature())
        });
        let is_candidate = |column: &&Column<'_>| {
            role(column).is_none() && !has_id_name(column.name()) && !is_needed(column.name())
        };
        let candidates: Vec<_> = features.clone().filter(is_candidate).collect();
        let mut notes = serial_numbers(&candidates, rows, targets, shard);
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
        let has_distinct_prefix = |numbers: &dyn Numbers| {
            let prefix = |max_rows: usize| rows.slice(0..rows.len().min(max_rows));
            !matches!(numbers.storage_kind(), StorageKind::Sparse(stored) if stored + 1 < rows.len())
                && PREFIX_ROWS
                    .into_iter()
                    .all(|max_rows| dense_integers(numbers, &prefix(max_rows), total).is_some())
        };
        let numbers = numbers_of(column);
        total >= MIN_ROWS
            && (rows.is_empty() || numbers.is_some_and(has_distinct_prefix))
            && NameHint::of(column.name()) != NameHint::Quantity
    };
    let both = |a: Vec<bool>, b| a.into_iter().zip(b).map(|(a, b)| a && b).collect();
    let candidates = shard.all_reduce(columns.iter().map(may_be_serial).collect(), both);
    let is_serial = |column: &Column<'_>| {
        let integers = numbers_of(column).and_then(|numbers| dense_integers(numbers, rows, total));
        if shard.any(integers.is_none() && !rows.is_empty()) {
            return false;
        }
        let integers = integers.unwrap_or_default();
        let ends = [integers.iter().min(), integers.iter().max()];
        let ends = shard.all_gather(ends.into_iter().flatten().copied().collect());
        let span = span(&ends);
        span <= MAX_SPACING * total as f64
            && (total * total) as f64 / (2.0 * span) >= MIN_EXPECTED_REPEATS
            && (shard.is_single_process()
                || shard.are_distinct(integers.iter().map(hash).collect()))
            && (NameHint::of(column.name()) == NameHint::Serial
                || !is_informative(&integers, targets, shard))
    };
    let found = columns
        .iter()
        .zip(candidates)
        .filter(|(column, is_candidate)| *is_candidate && is_serial(column));
    let mut found: Vec<&Column<'_>> = found.map(|(column, _)| *column).collect();
    // One shuffled count may be the serial number of a shuffled table. Several are ranks.
    let may_be_rank = |column: &&Column<'_>| {
        let integers = numbers_of(column).and_then(|numbers| dense_integers(numbers, rows, total));
        NameHint::of(column.name()) == NameHint::Unknown
            && shard.any(!integers.unwrap_or_default().is_sorted())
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

fn span(integers: &[i64]) -> f64 {
    let ends = integers.iter().min().zip(integers.iter().max());
    ends.map_or(0.0, |(&min, &max)| (max - min + 1) as f64)
}

/// The cells of `rows`, if they are distinct integers, dense enough for `total` serial numbers.
fn dense_integers(numbers: &dyn Numbers, rows: &Rows<'_>, total: usize) -> Option<Vec<i64>> {
    let mut values = vec![0.0; rows.len()];
    numbers.read(rows, &mut values);
    let as_integer =
        |value: f64| (value.fract() == 0.0 && (0.0..9e15).contains(&value)).then_some(value as i64);
    let integers: Vec<i64> = values.into_iter().map(as_integer).collect::<Option<_>>()?;
    (span(&integers) <= MAX_SPACING * total as f64).then_some(())?;
    let mut sorted = integers.clone();
    sorted.sort_unstable();
    sorted.windows(2).all(|pair| pair[0] != pair[1]).then_some(integers)
}

/// Whether all are dates such as `2024` or `20240301`, or the target has a trend in them.
fn is_informative(integers: &[i64], targets: &[f64], shard: &Shard) -> bool {
    let is_year = |year: i64| (1600..=2200).contains(&year);
    let is_date = |&integer: &i64| {
        let (year, month, day) = match integer {
            ..10_000 => (integer, 1, 1),
            10_000..1_000_000 => (integer / 100, integer % 100, 1),
            _ => (integer / 10_000, integer / 100 % 100, integer % 100),
        };
        is_year(year) && midnight(year, month, day).is_some()
    };
    if !shard.any(!integers.iter().all(is_date)) {
        return true;
    }
    let one_in = shard.count(integers.len()).div_ceil(SAMPLED_ROWS) as u64;
    let pairs = integers.iter().copied().zip(targets.iter().copied());
    let mut pairs =
        shard.all_gather(pairs.filter(|pair| hash(pair.0).is_multiple_of(one_in)).collect());
    pairs.sort_unstable_by_key(|pair| pair.0);
    let targets: Vec<f64> = pairs.into_iter().map(|pair| pair.1).collect();
    targets.len() >= MIN_ROWS && !is_sorted(&targets) && has_trend(&targets)
}

/// Whether the rows were numbered after being sorted by the target, so that the number leaks it.
/// A target that is a formula of the number does not count: its steps change smoothly.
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

/// Whether a line, or the means of segments, explain significantly much of `targets`.
fn has_trend(targets: &[f64]) -> bool {
    let rows = targets.len() as f64;
    let mean = targets.iter().sum::<f64>() / rows;
    let total_sum_of_squares: f64 =
        targets.iter().map(|target| (target - mean) * (target - mean)).sum();
    let positions = (0..targets.len()).map(|position| position as f64 - (rows - 1.0) / 2.0);
    let product: f64 =
        positions.zip(targets).map(|(position, target)| position * (target - mean)).sum();
    let explained_by_line = product * product / (rows * (rows * rows - 1.0) / 12.0);
    let segments = targets.chunks(targets.len().div_ceil(SEGMENTS).max(5));
    let degrees_of_freedom = segments.len() as f64 - 1.0;
    let explained_by_segment = |segment: &[f64]| {
        let excess: f64 = segment.iter().map(|target| target - mean).sum();
        excess * excess / segment.len() as f64
    };
    // Without a trend, the fraction times the rows is about chi-squared. This is roughly p = 0.001.
    let is_significant = |explained: f64, degrees_of_freedom: f64| {
        let fraction = explained / total_sum_of_squares;
        fraction >= MIN_EXPLAINED_VARIANCE
            && fraction * rows > degrees_of_freedom + 4.0 * (2.0 * degrees_of_freedom).sqrt() + 3.0
    };
    is_significant(explained_by_line, 1.0)
        || is_significant(segments.map(explained_by_segment).sum(), degrees_of_freedom)
}
