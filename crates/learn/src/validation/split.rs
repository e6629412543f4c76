//! Stratified and grouped splits. They hash each row's position in the whole table, so they do not
//! depend on how the table is sharded.

use std::collections::{BTreeMap, HashSet};

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Error, Result, Shard};

use crate::{Labels, Target};

/// The number of groups that shards exchange in one message.
const GROUP_BATCH_SIZE: usize = 4096;

/// The indices below `total` that are not among the sorted `rows`.
pub fn complement_rows(rows: &[usize], total: usize) -> Vec<usize> {
    let mut rows = rows.iter().copied().peekable();
    (0..total).filter(|row| rows.next_if_eq(row).is_none()).collect()
}

/// The sorted indices of about `fraction` of the rows, chosen at random.
///
/// Each class gives that fraction, rounded to the nearest row, and keeps at least one row for
/// training. If the rows have groups, whole groups are held out instead.
pub fn holdout_split(target: &Target, labels: &Labels, fraction: f64, seed: u64) -> Vec<usize> {
    let stream = Stream::new(seed, Purpose::HoldOut);
    let stratum = |row: usize| labels.stratum(target, row);
    if let Some(groups) = &labels.groups {
        return hold_out_groups(
            groups,
            &labels.shard,
            stratum,
            target.classes.len().max(2),
            fraction,
            stream,
        );
    }
    let mut strata = vec![Vec::new(); target.classes.len().max(2)];
    (0..labels.targets.len()).for_each(|row| strata[stratum(row)].push(row));
    let shard = &labels.shard;
    let mut held_out = Vec::new();
    let key = |&row: &usize| stream.bits(shard.position(row) as u64);
    for (stratum_rows, rows) in
        shard.sums(strata.iter().map(Vec::len).collect()).into_iter().zip(strata)
    {
        let count =
            ((stratum_rows as f64 * fraction).round() as usize).min(stratum_rows.saturating_sub(1));
        let keys = smallest(rows.iter().map(key).collect(), count);
        let last_key =
            shard.all_reduce(keys, |a, b| smallest([a, b].concat(), count)).into_iter().max();
        held_out.extend(rows.into_iter().filter(|row| Some(key(row)) <= last_key));
    }
    held_out.sort_unstable();
    held_out
}

/// The sorted rows that each of `count` folds holds out. A fold may be empty.
///
/// Each class is spread evenly over the folds, but the only row of a class is in none. If the rows
/// have groups, each group goes to the fold with the fewest rows of the group's rarest class.
pub fn kfold_split(target: &Target, labels: &Labels, count: usize, seed: u64) -> Vec<Vec<usize>> {
    let stream = Stream::new(seed, Purpose::HoldOut);
    let mut folds = vec![Vec::new(); count];
    let mut order: Vec<usize> = (0..labels.rows()).collect();
    if let Some(groups) = &labels.groups {
        order.sort_unstable_by_key(|&row| stream.bits(groups[row].into()));
        let stratum = |row: usize| labels.stratum(target, row);
        let strata = target.classes.len().max(2);
        let mut totals = vec![0; strata];
        let mut fold_counts = vec![vec![0; strata]; count];
        order.iter().for_each(|&row| totals[stratum(row)] += 1);
        for rows in order.chunk_by(|&a, &b| groups[a] == groups[b]) {
            let rarest = rows
                .iter()
                .map(|&row| stratum(row))
                .min_by_key(|&class| totals[class])
                .unwrap_or(0);
            let fold = (0..count)
                .min_by_key(|&fold| (fold_counts[fold][rarest], folds[fold].len()))
                .unwrap_or(0);
            rows.iter().for_each(|&row| fold_counts[fold][stratum(row)] += 1);
            folds[fold].extend(rows);
        }
    } else {
        let stratum = |row: usize| labels.stratum(target, row);
        order.sort_unstable_by_key(|&row| (stratum(row), stream.bits(row as u64)));
        let strata = order.chunk_by(|&a, &b| stratum(a) == stratum(b));
        let assignable = strata.filter(|rows| rows.len() > 1).flatten();
        assignable.enumerate().for_each(|(index, &row)| folds[index % count].push(row));
    }
    folds.iter_mut().for_each(|fold| fold.sort_unstable());
    folds
}

/// Like [`kfold_split`], but fails if a fold is empty. With a sharded table, every shard collects
/// all labels, splits them, and returns its own rows.
pub fn checked_kfold_split(
    target: &Target,
    labels: &Labels,
    count: usize,
    seed: u64,
) -> Result<Vec<Vec<usize>>> {
    let shard = &labels.shard;
    let whole =
        (!shard.is_single_process()).then(|| labels.gather(&Vec::from_iter(0..labels.rows())));
    let folds = kfold_split(target, whole.as_ref().unwrap_or(labels), count, seed);
    if folds.iter().any(Vec::is_empty) {
        let what = if labels.groups.is_some() { "groups or queries" } else { "rows" };
        return Err(Error::data(format!("there are too few {what} for {count} folds. Lower cv")));
    }
    let local_rows = |fold: &Vec<usize>| {
        (0..labels.rows()).filter(|&row| fold.binary_search(&shard.position(row)).is_ok()).collect()
    };
    Ok(if shard.is_single_process() { folds } else { folds.iter().map(local_rows).collect() })
}

/// The `count` smallest `items`, in no particular order.
fn smallest<T: Ord>(mut items: Vec<T>, count: usize) -> Vec<T> {
    if count < items.len() {
        items.select_nth_unstable(count);
        items.truncate(count);
    }
    items
}

/// By each group's random key, the number of its rows in each stratum.
type GroupCounts = BTreeMap<u64, BTreeMap<usize, usize>>;

/// Adds up the counts of two shards, and keeps one batch of the groups with the smallest keys.
fn merge_first_groups(mut groups: GroupCounts, more: GroupCounts) -> GroupCounts {
    for (key, counts) in more {
        let sums = groups.entry(key).or_default();
        counts.into_iter().for_each(|(stratum, rows)| *sums.entry(stratum).or_default() += rows);
    }
    groups.into_iter().take(GROUP_BATCH_SIZE).collect()
}

/// Visits the groups in random order, and holds one out if that brings the total closer to
/// `fraction`. It skips a group that has over half of the rows, or the last rows of a stratum.
fn hold_out_groups(
    groups: &[u32],
    shard: &Shard,
    stratum: impl Fn(usize) -> usize,
    strata: usize,
    fraction: f64,
    stream: Stream,
) -> Vec<usize> {
    let mut order = Vec::from_iter(0..groups.len());
    let key = |&row: &usize| stream.bits(groups[row].into());
    order.sort_unstable_by_key(key);
    let mut training_rows = vec![0; strata];
    order.iter().for_each(|&row| training_rows[stratum(row)] += 1);
    let mut training_rows = shard.sums(training_rows);
    let total_rows = shard.total(groups.len());
    let is_closer = |held_out_rows: usize, rows: usize| {
        held_out_rows == 0
            || held_out_rows as f64 + rows as f64 / 2.0 <= total_rows as f64 * fraction
    };
    let mut held_out_rows = 0;
    let mut taken = HashSet::new();
    let mut remaining = &order[..];
    while is_closer(held_out_rows, 1) {
        // Each shard proposes its next groups. A group may have rows in several shards.
        let mut proposed = GroupCounts::new();
        for rows in remaining.chunk_by(|&a, &b| groups[a] == groups[b]).take(GROUP_BATCH_SIZE) {
            let counts = proposed.entry(key(&rows[0])).or_default();
            rows.iter().for_each(|&row| *counts.entry(stratum(row)).or_default() += 1);
        }
        let candidates = shard.all_reduce(proposed, merge_first_groups);
        let Some((&last_key, _)) = candidates.last_key_value() else { break };
        remaining = &remaining[remaining.partition_point(|row| key(row) <= last_key)..];
        for (key, counts) in candidates {
            let rows: usize = counts.values().sum();
            if is_closer(held_out_rows, rows)
                && rows * 2 <= total_rows
                && counts.iter().all(|(&class, &rows)| training_rows[class] > rows)
            {
                counts.iter().for_each(|(&class, rows)| training_rows[class] -= rows);
                taken.insert(key);
                held_out_rows += rows;
            }
        }
    }
    (0..groups.len()).filter(|row| taken.contains(&key(row))).collect()
}

#[cfg(test)]
mod tests {
    use tabmill_table::Label;

    use super::*;

    fn three_classes(groups: Option<Vec<u32>>) -> (Target, Labels) {
        let classes = (0..3).map(Label::Int).collect();
        let targets = [vec![0.0; 100], vec![1.0; 10], vec![2.0]].concat();
        let target = Target { classes, ..Target::new(vec![], crate::Task::Multiclass) };
        (target, Labels { targets, groups, ..Labels::default() })
    }

    #[test]
    fn folds_are_stratified_and_keep_groups_whole() {
        let (target, labels) = three_classes(None);
        for fold in kfold_split(&target, &labels, 5, 0) {
            let class_rows =
                |class| fold.iter().filter(|&&row| labels.targets[row] == class).count();
            assert_eq!([0.0, 1.0, 2.0].map(class_rows), [20, 2, 0]);
        }
        let (target, labels) = three_classes(Some((0..111).map(|row| row % 37).collect()));
        for fold in kfold_split(&target, &labels, 5, 0) {
            assert!([21, 24].contains(&fold.len()));
            assert!(
                (1..=3).contains(&fold.iter().filter(|&&row| labels.targets[row] == 1.0).count())
            );
            assert!(fold.iter().all(|row| fold.contains(&((row + 37) % 111))));
        }
    }

    #[test]
    fn a_holdout_is_stratified_and_leaves_each_class_a_training_row() {
        let (target, labels) = three_classes(None);
        let held_out = holdout_split(&target, &labels, 0.6, 0);
        let class_rows =
            |class| held_out.iter().filter(|&&row| labels.targets[row] == class).count();
        assert_eq!([0.0, 1.0, 2.0].map(class_rows), [60, 6, 0]);
        assert_ne!(held_out, holdout_split(&target, &labels, 0.6, 1));
    }

    #[test]
    fn a_group_is_held_out_whole_unless_it_has_the_last_row_of_a_class() {
        let (target, labels) = three_classes(Some((0..111).map(|row| row % 37).collect()));
        for seed in 0..20 {
            let held_out = holdout_split(&target, &labels, 0.6, seed);
            assert_eq!(held_out.len(), 66);
            assert!(held_out.iter().all(|row| held_out.contains(&((row + 37) % 111))));
            assert!(!held_out.contains(&110));
        }
    }
}
