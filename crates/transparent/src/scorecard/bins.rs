//! A few bins whose rates go one way, and their weights of evidence.

use tabmill_base::math::ln;
use tabmill_learn::{Examples, Training};
use tabmill_table::ColumnSchema;

use super::Parameters;
use crate::linear::sign;
use crate::sheet::{Axis, Term, weighted_runs};

const FINE_BINS: usize = 64;
const FINE_LEVELS: usize = 1000;
/// The rate of a rarer level says too little to order it by.
const FEWEST_ROWS_OF_LEVEL: f64 = 10.0;
/// Each bin's rate is drawn towards that of all rows as if by so many more.
const PRIOR_ROWS: f64 = 4.0;
/// The log-likelihood that an edge must gain. Chance gives a half.
const LEAST_GAIN: f64 = 0.5;

/// Some fine bins, and their rows of the other class and of the positive one, weighted to a mean of 1.
#[derive(Clone, Default)]
struct Group {
    fine: Vec<usize>,
    classes: [f64; 2],
}

impl Group {
    fn rows(&self) -> f64 {
        self.classes[0] + self.classes[1]
    }

    fn with(&self, other: &Self) -> Self {
        Self {
            fine: [&self.fine[..], &other.fine].concat(),
            classes: [0, 1].map(|own| self.classes[own] + other.classes[own]),
        }
    }

    fn likelihood(&self) -> f64 {
        self.classes.iter().filter(|&&own| own > 0.0).map(|own| own * ln(own / self.rows())).sum()
    }

    /// Its log odds less those of `all` rows.
    fn evidence(&self, all: &Self) -> f64 {
        let [first, second] = [0, 1].map(|own| {
            self.classes[own] / all.classes[own].max(f64::MIN_POSITIVE) + PRIOR_ROWS / all.rows()
        });
        ln(second / first)
    }
}

impl Parameters {
    /// Joins neighbours until the evidence goes the way of `sign`, and every edge is worth having.
    fn joined(&self, mut groups: Vec<Group>, sign: f64, all: &Group) -> Vec<Group> {
        loop {
            let edges = || 1..groups.len();
            let gain = |edge: usize| {
                groups[edge - 1].likelihood() + groups[edge].likelihood()
                    - groups[edge - 1].with(&groups[edge]).likelihood()
            };
            let is_small = |edge: &usize| {
                groups[edge - 1].rows().min(groups[*edge].rows()) < self.min_bin_share * all.rows()
            };
            let by_gain = |a: &usize, b: &usize| gain(*a).total_cmp(&gain(*b));
            let joined = edges()
                .find(|&edge| {
                    sign * (groups[edge].evidence(all) - groups[edge - 1].evidence(all)) <= 0.0
                })
                .or_else(|| edges().filter(is_small).min_by(by_gain))
                .or_else(|| {
                    edges()
                        .min_by(by_gain)
                        .filter(|&own| groups.len() > self.max_bins || gain(own) < LEAST_GAIN)
                });
            let Some(edge) = joined else { return groups };
            groups[edge - 1] = groups[edge - 1].with(&groups[edge]);
            groups.remove(edge);
        }
    }
}

/// A feature's weights of evidence, and its information value.
pub fn evidence(
    given: &Parameters,
    training: Training<'_>,
    feature: usize,
    column: &ColumnSchema,
) -> (Term, f64) {
    let Examples { features, truth } = training.examples;
    // The bins must not depend on which class sorts first.
    let target = training.target;
    let fine = Axis::of_runs(
        weighted_runs(training.examples, feature),
        feature,
        column,
        if column.levels.is_empty() { FINE_BINS } else { FINE_LEVELS },
    );
    let mut groups: Vec<Group> =
        (0..fine.count).map(|own| Group { fine: vec![own], classes: [0.0; 2] }).collect();
    let mean_weight =
        (0..truth.rows()).map(|row| truth.weight(row)).sum::<f64>() / truth.rows() as f64;
    for (row, value) in features.values(feature, features.rows()).into_iter().enumerate() {
        groups[fine.bin(value)].classes
            [usize::from(truth.targets[row] as usize == target.positive())] +=
            truth.weight(row) / mean_weight;
    }
    let all = groups.iter().fold(Group::default(), |all, own| all.with(own));
    let gaps = groups.remove(0);
    let mut signs = match target.oriented(sign(training, feature)) {
        0.0 => vec![1.0, -1.0],
        own => vec![own],
    };
    if fine.edges.is_none() {
        let rare = groups
            .extract_if(.., |own| own.rows() < FEWEST_ROWS_OF_LEVEL)
            .reduce(|all, own| all.with(&own));
        groups.extend(rare);
        groups.sort_by(|a, b| a.evidence(&all).total_cmp(&b.evidence(&all)));
        signs.truncate(1);
    }
    let likelihood = |groups: &Vec<Group>| groups.iter().map(Group::likelihood).sum::<f64>();
    let ways = signs.into_iter().map(|own| given.joined(groups.clone(), own, &all));
    let groups = [
        vec![gaps],
        ways.max_by(|a, b| likelihood(a).total_cmp(&likelihood(b))).unwrap_or_default(),
    ]
    .concat();

    let mut coarse = vec![0; fine.count];
    groups
        .iter()
        .enumerate()
        .for_each(|(bin, group)| group.fine.iter().for_each(|&own| coarse[own] = bin));
    let values: Vec<f64> = groups.iter().map(|own| own.evidence(&all)).collect();
    let surplus = |own: &Group| own.classes[1] / all.classes[1] - own.classes[0] / all.classes[0];
    let information = groups.iter().zip(&values).map(|(own, value)| surplus(own) * value).sum();
    let values = values.into_iter().map(|value| target.oriented(value)).collect();
    (Term { values, ..Term::new(Vec::new(), vec![fine.merged(|own| coarse[own])], 1) }, information)
}
