//! Converts an ensemble for a table with more levels or classes, so that training can continue on
//! it.

use std::collections::HashMap;

use tabmill_base::Result;
use tabmill_base::math::{exp, ln};
use tabmill_learn::{Signature, Stored, Target};
use tabmill_table::bins::{ColumnBins, Edges, MISSING_BIN};
use tabmill_table::{ColumnSchema, Role};

use super::{TreeEnsemble, load, store};
use crate::tree::Tree;
use crate::tree::derived::{DerivedColumn, LevelKeys, Statistic};

/// A pair of two new levels ranks as two missing values do, unless there are more such pairs than
/// this.
const MAX_PAIRS_OF_NEW_LEVELS: usize = 1 << 20;

/// How one feature differs between the old schema and the new.
struct FeatureChange<'a> {
    before: &'a ColumnSchema,
    after: &'a ColumnSchema,
    /// For each level of the new schema, its position in the old one.
    origins: Vec<Option<usize>>,
    /// For each old level code, the new codes that replace it. New levels map from the missing
    /// code.
    codes: Vec<Vec<u64>>,
}

/// Rewrites a stored ensemble for a `wider` schema and target. The trees still treat a new level as
/// a missing value, and add nothing to the score of a new class.
pub fn widen_ensemble(
    stored: &Stored,
    before: Signature<'_>,
    wider: Signature<'_>,
) -> Result<Stored> {
    let ensemble = load(stored, before.schema, before.target)?;
    let features = before.schema.features().zip(wider.schema.features());
    let changes: Vec<_> =
        features.map(|(before, after)| FeatureChange::new(before, after)).collect();
    let origins = origins_of_outputs(before.target, wider.target);

    let mut derived = Vec::new();
    let mut rounds = ensemble.rounds_for(&ensemble.binning, &mut derived);
    let mut binning = ensemble.binning.clone();
    for (rule, change) in binning.columns.iter_mut().zip(&changes) {
        *rule = change.rule(rule);
    }
    for column in &mut derived {
        match column {
            DerivedColumn::Rebinned(feature, rule) => *rule = changes[*feature].rule(rule),
            DerivedColumn::Statistic(statistic) => {
                *statistic = rekeyed(statistic, &changes);
                let position = |output| origins.iter().position(|&origin| origin == Some(output));
                statistic.output = statistic.output.and_then(position);
            }
        }
    }

    let empty_tree = Tree { values: vec![0.0], rows: vec![0.0], ..Tree::default() };
    for round in &mut rounds {
        let of_outputs = |trees: &[Tree]| -> Vec<Tree> {
            origins
                .iter()
                .map(|origin| origin.map_or(&empty_tree, |output| &trees[output]).clone())
                .collect()
        };
        *round = round.chunks(ensemble.base_scores.len()).flat_map(of_outputs).collect();
    }
    let base = base_scores(&ensemble.base_scores, &origins, before.target, wider.target);
    Ok(store(&TreeEnsemble::new(binning, derived, base, rounds)))
}

/// For each new output, the old output that it continues. A binary model has one output, which
/// belongs to the second class.
fn origins_of_outputs(before: &Target, after: &Target) -> Vec<Option<usize>> {
    if before.classes == after.classes {
        return (0..before.outputs()).map(Some).collect();
    }
    let skipped = before.classes.len() - before.outputs();
    let origin =
        |class| before.classes.iter().position(|known| known == class)?.checked_sub(skipped);
    after.classes.iter().map(origin).collect()
}

/// A new class starts as probable as the mean of the earlier ones.
fn base_scores(
    base: &[f64],
    origins: &[Option<usize>],
    before: &Target,
    after: &Target,
) -> Vec<f64> {
    let classes = before.classes.len();
    let score = |(output, origin): (usize, &Option<usize>)| match origin {
        Some(origin) => base[*origin],
        None if before.classes.contains(&after.classes[output]) => 0.0,
        None => {
            let total = base.iter().map(|&score| exp(score)).sum::<f64>();
            ln((total + (classes - base.len()) as f64) / classes as f64)
        }
    };
    origins.iter().enumerate().map(score).collect()
}

impl<'a> FeatureChange<'a> {
    fn new(before: &'a ColumnSchema, after: &'a ColumnSchema) -> Self {
        let positions: HashMap<&String, usize> = before.levels.iter().zip(0..).collect();
        let origins: Vec<_> =
            after.levels.iter().map(|level| positions.get(level).copied()).collect();
        let mut codes = vec![Vec::new(); before.levels.len() + 1];
        codes[0].push(0);
        for (origin, code) in origins.iter().zip(1..) {
            codes[origin.map_or(0, |position| position + 1)].push(code);
        }
        Self { before, after, origins, codes }
    }

    /// Converts the feature's bins. Its role changes only if it was always missing, and so never
    /// split.
    fn rule(&self, rule: &ColumnBins) -> ColumnBins {
        match (rule, self.after.role) {
            (ColumnBins::Levels(bins), Role::Categorical) => ColumnBins::Levels(
                self.origins
                    .iter()
                    .map(|origin| origin.map_or(MISSING_BIN, |position| bins[position]))
                    .collect(),
            ),
            (ColumnBins::Edges(_), Role::Categorical) => {
                ColumnBins::Levels(vec![MISSING_BIN; self.origins.len()])
            }
            (ColumnBins::Levels(_), _) => ColumnBins::Edges(Edges::new(Vec::new())),
            (ColumnBins::Edges(edges), _)
                if !self.before.order.is_empty() && self.before.order != self.after.order =>
            {
                // An edge between ranks stays just above the same level.
                let moved = |&edge: &f64| {
                    let level = self.before.level_up_to(edge);
                    let rank = self.after.order.iter().position(|label| Some(label) == level);
                    rank.map_or(-0.5, |rank| rank as f64 + 0.5)
                };
                let moved = Edges::checked(edges.values().iter().map(moved).collect());
                ColumnBins::Edges(moved.unwrap_or_else(|| edges.clone()))
            }
            (ColumnBins::Edges(_), _) => rule.clone(),
        }
    }
}

fn rekeyed(statistic: &Statistic, changes: &[FeatureChange<'_>]) -> Statistic {
    let Statistic { levels: LevelKeys { features, stride, keys }, bins, output } = statistic;
    let [first, second] = features.map(|feature| &changes[feature]);
    let new_stride = if *stride == 0 { 0 } else { second.origins.len() as u64 + 1 };
    fn codes<'c>(change: &'c FeatureChange<'_>, code: u64) -> &'c [u64] {
        change.codes.get(code as usize).map_or(&[], Vec::as_slice)
    }
    let mut ranks: Vec<(u64, u8)> = Vec::new();
    for (&key, &bin) in keys.iter().zip(bins) {
        if *stride == 0 {
            ranks.extend(codes(second, key).iter().map(|&key| (key, bin)));
            continue;
        }
        let [firsts, seconds] = [codes(first, key / stride), codes(second, key % stride)];
        let are_few = firsts.len() * seconds.len() <= MAX_PAIRS_OF_NEW_LEVELS;
        for (index, one) in firsts.iter().enumerate() {
            let partners = seconds.iter().take(if are_few || index == 0 { usize::MAX } else { 1 });
            ranks.extend(partners.map(|other| (one * new_stride + other, bin)));
        }
    }
    ranks.sort_unstable();
    let of_others = bins[keys.len()];
    Statistic {
        levels: LevelKeys {
            features: *features,
            stride: new_stride,
            keys: ranks.iter().map(|rank| rank.0).collect(),
        },
        output: *output,
        bins: ranks.iter().map(|rank| rank.1).chain([of_others]).collect(),
    }
}
