//! Some of the training rows, weighted to stand for all of them.

use std::cmp::Ordering;

use tabmill_learn::{Target, Truth};
use tabmill_table::Rows;

use crate::Splits;

/// The share of a sample that its splits may claim, if its rows would otherwise miss them.
const SHARE_OF_SPLITS: usize = 4;
/// Weights that are all as close to 1 as this are not worth having.
const TOLERANCE: f64 = 0.1;

pub struct Sample {
    /// Rising positions among the training rows.
    pub rows: Vec<usize>,
    pub truth: Truth,
}

impl Sample {
    /// About so many `rows`, with some of each kind of target and from both sides of each split.
    pub fn new(rows: usize, target: &Target, truth: &Truth, splits: &Splits) -> Self {
        let kinds = kinds(target, truth);
        let mut members = vec![Vec::new(); kinds.iter().max().map_or(0, |own| own + 1)];
        kinds.iter().enumerate().for_each(|(row, &kind)| members[kind].push(row));
        let of_kind =
            |own: &Vec<usize>| Rows::List(own).spread((own.len() * rows).div_ceil(truth.rows()));
        let mut chosen: Vec<usize> = members.iter().flat_map(of_kind).collect();
        let sides = sides(splits, truth.rows());
        let least = rows.div_ceil(SHARE_OF_SPLITS * sides.len().max(1));
        for side in &sides {
            if chosen.iter().filter(|row| side.binary_search(row).is_ok()).count() < least {
                chosen.extend(Rows::List(side).spread(least));
            }
        }
        chosen.sort_unstable();
        chosen.dedup();

        // Rare kinds were rounded up, which would make them look more common than they are.
        let mut taken = vec![0.0; members.len()];
        chosen.iter().for_each(|&row| taken[kinds[row]] += 1.0);
        let share = chosen.len() as f64 / truth.rows() as f64;
        let factor = |row: usize| share * members[kinds[row]].len() as f64 / taken[kinds[row]];
        let mut own = truth.select(&chosen);
        if chosen.iter().any(|&row| (factor(row) - 1.0).abs() > TOLERANCE) {
            own.weights = Some(chosen.iter().map(|&row| factor(row) * truth.weight(row)).collect());
        }
        Self { rows: chosen, truth: own }
    }
}

/// Each row's class, or else its event and its side of the median: a target may be mostly one value.
fn kinds(target: &Target, truth: &Truth) -> Vec<usize> {
    if target.task.has_classes() {
        return truth.targets.iter().map(|&own| own as usize).collect();
    }
    let median = *truth.targets.clone().select_nth_unstable_by(truth.rows() / 2, f64::total_cmp).1;
    let kind = |(row, value): (usize, &f64)| {
        let side = match value.total_cmp(&median) {
            Ordering::Less => 0,
            Ordering::Equal => 1,
            Ordering::Greater => 2,
        };
        2 * side + usize::from(truth.events.get(row) == Some(&true))
    };
    truth.targets.iter().enumerate().map(kind).collect()
}

/// The lists of rows of which a sample must have some.
fn sides(splits: &Splits, rows: usize) -> Vec<Vec<usize>> {
    match splits {
        Splits::Folds(folds) => match &folds[..] {
            [held] => {
                let others = (0..rows).filter(|row| held.binary_search(row).is_err());
                vec![held.clone(), others.collect()]
            }
            _ => folds.clone(),
        },
        Splits::Forward(periods) | Splits::Given(periods) => periods.concat(),
        Splits::Valid => Vec::new(),
    }
}
