use std::collections::{BTreeMap, HashSet};

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Error, Note, Result, Shard};

use crate::{Target, Training, Truth};

const MOST_HELD_OUT_ROWS: f64 = 20_000.0;
const GROUPS_AT_ONCE: usize = 4096;
/// Fewer rows give no score worth telling.
const FEWEST_HELD_OUT_ROWS: usize = 5;

/// For each fit that is only for the score, the rows that it does not learn from: the user's folds,
/// or without a validation table about `share` of them.
pub fn parts_to_score(
    training: Training<'_>,
    share: f64,
    notes: &mut Vec<Note>,
) -> Result<Vec<Vec<usize>>> {
    let Training { target, seed, .. } = training;
    let truth = training.examples.truth;
    if let Some(folds) = training.chosen_folds() {
        return folds;
    }
    let share = share.min(MOST_HELD_OUT_ROWS / truth.rows() as f64);
    if share == 0.0 || !training.valid.is_empty() {
        return Ok(Vec::new());
    }
    let held = hold_out(target, truth, share, seed);
    if held.len() < FEWEST_HELD_OUT_ROWS || held.len() == truth.rows() {
        let what = if truth.groups.is_some() { "rows or groups" } else { "rows" };
        let message = format!("there are too few {what} to hold some out, so there is no score");
        notes.push(Note::new("too_few_rows", message).counting(truth.rows()));
        return Ok(Vec::new());
    }
    Ok(vec![held])
}

/// The positions below `all` that are not among some rising `rows`.
pub fn others(rows: &[usize], all: usize) -> Vec<usize> {
    let mut rows = rows.iter().copied().peekable();
    (0..all).filter(|row| rows.next_if_eq(row).is_none()).collect()
}

/// The positions, in rising order, of about `share` of the rows, chosen by a hash.
///
/// Each class gives its share, rounded to the nearest row, and keeps at least one row for training.
/// Rows that have groups are held out a whole group at a time instead.
pub fn hold_out(target: &Target, truth: &Truth, share: f64, seed: u64) -> Vec<usize> {
    let stream = Stream::new(seed, Purpose::HoldOut);
    let stratum = |row: usize| truth.stratum(target, row);
    if let Some(groups) = &truth.groups {
        return whole_groups(
            (groups, &truth.shard),
            stratum,
            target.classes.len().max(2),
            share,
            stream,
        );
    }
    let mut strata = vec![Vec::new(); target.classes.len().max(2)];
    (0..truth.targets.len()).for_each(|row| strata[stratum(row)].push(row));
    let shard = &truth.shard;
    let mut held = Vec::new();
    let key = |&row: &usize| stream.bits(shard.position(row) as u64);
    for (all, rows) in shard.sums(strata.iter().map(Vec::len).collect()).into_iter().zip(strata) {
        let wanted = ((all as f64 * share).round() as usize).min(all.saturating_sub(1));
        let keys = least(rows.iter().map(key).collect(), wanted);
        let last = shard.merged(keys, |a, b| least([a, b].concat(), wanted)).into_iter().max();
        held.extend(rows.into_iter().filter(|row| Some(key(row)) <= last));
    }
    held.sort_unstable();
    held
}

/// The rows, in rising order, that each of `count` folds holds out. Some may have none.
///
/// Each class is dealt out evenly, but its only row is in no fold. Groups are dealt out whole, each
/// to the fold that has the least of its rarest class.
pub fn folds(target: &Target, truth: &Truth, count: usize, seed: u64) -> Vec<Vec<usize>> {
    let stream = Stream::new(seed, Purpose::HoldOut);
    let mut folds = vec![Vec::new(); count];
    let mut order: Vec<usize> = (0..truth.rows()).collect();
    if let Some(groups) = &truth.groups {
        order.sort_unstable_by_key(|&row| stream.bits(groups[row].into()));
        let stratum = |row: usize| truth.stratum(target, row);
        let strata = target.classes.len().max(2);
        let mut totals = vec![0; strata];
        let mut dealt = vec![vec![0; strata]; count];
        order.iter().for_each(|&row| totals[stratum(row)] += 1);
        for rows in order.chunk_by(|&a, &b| groups[a] == groups[b]) {
            let rarest =
                rows.iter().map(|&row| stratum(row)).min_by_key(|&own| totals[own]).unwrap_or(0);
            let fold =
                (0..count).min_by_key(|&own| (dealt[own][rarest], folds[own].len())).unwrap_or(0);
            rows.iter().for_each(|&row| dealt[fold][stratum(row)] += 1);
            folds[fold].extend(rows);
        }
    } else {
        let stratum = |row: usize| truth.stratum(target, row);
        order.sort_unstable_by_key(|&row| (stratum(row), stream.bits(row as u64)));
        let strata = order.chunk_by(|&a, &b| stratum(a) == stratum(b));
        let dealt = strata.filter(|rows| rows.len() > 1).flatten();
        dealt.enumerate().for_each(|(turn, &row)| folds[turn % count].push(row));
    }
    folds.iter_mut().for_each(|fold| fold.sort_unstable());
    folds
}

/// [`folds`], unless one would be empty. Of a sharded table, every shard gets all targets for that.
pub fn full_folds(
    target: &Target,
    truth: &Truth,
    count: usize,
    seed: u64,
) -> Result<Vec<Vec<usize>>> {
    let shard = &truth.shard;
    let whole = (!shard.is_alone()).then(|| truth.gathered(&Vec::from_iter(0..truth.rows())));
    let folds = folds(target, whole.as_ref().unwrap_or(truth), count, seed);
    if folds.iter().any(Vec::is_empty) {
        let what = if truth.groups.is_some() { "groups or queries" } else { "rows" };
        return Err(Error::data(format!("there are too few {what} for {count} folds. Lower cv")));
    }
    let own = |fold: &Vec<usize>| {
        (0..truth.rows()).filter(|&row| fold.binary_search(&shard.position(row)).is_ok()).collect()
    };
    Ok(if shard.is_alone() { folds } else { folds.iter().map(own).collect() })
}

/// So many of the least `items`, in no order.
fn least<T: Ord>(mut items: Vec<T>, count: usize) -> Vec<T> {
    if count < items.len() {
        items.select_nth_unstable(count);
        items.truncate(count);
    }
    items
}

/// Takes each group in a random order, unless it is further from the share or a class's last.
fn whole_groups(
    (groups, shard): (&[u32], &Shard),
    stratum: impl Fn(usize) -> usize,
    strata: usize,
    share: f64,
    stream: Stream,
) -> Vec<usize> {
    let mut order = Vec::from_iter(0..groups.len());
    let key = |&row: &usize| stream.bits(groups[row].into());
    order.sort_unstable_by_key(key);
    let mut left = vec![0; strata];
    order.iter().for_each(|&row| left[stratum(row)] += 1);
    let mut left = shard.sums(left);
    let all = shard.total(groups.len());
    let is_near = |held: usize, rows: usize| {
        held == 0 || held as f64 + rows as f64 / 2.0 <= all as f64 * share
    };
    let mut held = 0;
    let mut taken = HashSet::new();
    let mut rest = &order[..];
    loop {
        // Each shard offers its next groups, as their keys with the number of rows in each stratum.
        let offer = |rows: &[usize]| {
            let mut counts = BTreeMap::<usize, usize>::new();
            rows.iter().for_each(|&row| *counts.entry(stratum(row)).or_default() += 1);
            (key(&rows[0]), counts)
        };
        let open =
            rest.chunk_by(|&a, &b| groups[a] == groups[b]).filter(|rows| is_near(held, rows.len()));
        let offers = open.take(GROUPS_AT_ONCE).map(offer).collect();
        let mut offers =
            shard.merged(offers, |a: Vec<_>, b| least([a, b].concat(), GROUPS_AT_ONCE));
        offers.sort_unstable();
        let Some(&(last, _)) = offers.last() else { break };
        rest = &rest[rest.partition_point(|row| key(row) <= last)..];
        for (key, counts) in offers {
            let rows: usize = counts.values().sum();
            if is_near(held, rows)
                && rows * 2 <= all
                && counts.iter().all(|(&own, &rows)| left[own] > rows)
            {
                counts.iter().for_each(|(&own, rows)| left[own] -= rows);
                taken.insert(key);
                held += rows;
            }
        }
    }
    (0..groups.len()).filter(|row| taken.contains(&key(row))).collect()
}

#[cfg(test)]
mod tests {
    use tabmill_table::Label;

    use super::*;

    fn three_classes(groups: Option<Vec<u32>>) -> (Target, Truth) {
        let classes = (0..3).map(Label::Int).collect();
        let targets = [vec![0.0; 100], vec![1.0; 10], vec![2.0]].concat();
        let target = Target { classes, ..Target::new(vec![], crate::Task::Multiclass) };
        (target, Truth { targets, groups, ..Truth::default() })
    }

    #[test]
    fn folds_share_out_each_class_and_keep_groups_whole() {
        let (target, truth) = three_classes(None);
        for fold in folds(&target, &truth, 5, 0) {
            let of = |class| fold.iter().filter(|&&row| truth.targets[row] == class).count();
            assert_eq!([0.0, 1.0, 2.0].map(of), [20, 2, 0]);
        }
        let (target, truth) = three_classes(Some((0..111).map(|row| row % 37).collect()));
        for fold in folds(&target, &truth, 5, 0) {
            assert!([21, 24].contains(&fold.len()));
            assert!(
                (1..=3).contains(&fold.iter().filter(|&&row| truth.targets[row] == 1.0).count())
            );
            assert!(fold.iter().all(|row| fold.contains(&((row + 37) % 111))));
        }
    }

    #[test]
    fn each_class_gives_its_share_and_keeps_a_row() {
        let (target, truth) = three_classes(None);
        let held = hold_out(&target, &truth, 0.6, 0);
        let of = |class| held.iter().filter(|&&row| truth.targets[row] == class).count();
        assert_eq!([0.0, 1.0, 2.0].map(of), [60, 6, 0]);
        assert_ne!(held, hold_out(&target, &truth, 0.6, 1));
    }

    #[test]
    fn a_group_is_held_out_whole_unless_it_has_the_last_row_of_a_class() {
        let (target, truth) = three_classes(Some((0..111).map(|row| row % 37).collect()));
        for seed in 0..20 {
            let held = hold_out(&target, &truth, 0.6, seed);
            assert_eq!(held.len(), 66);
            assert!(held.iter().all(|row| held.contains(&((row + 37) % 111))));
            assert!(!held.contains(&110));
        }
    }
}
