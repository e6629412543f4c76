//! Builds an ensemble from another library's trees, which compare values and not bins.

mod levels;
mod thresholds;

use std::collections::VecDeque;

use tabmill_base::text::{grouped, quoted};
use tabmill_base::{Error, Result};
use tabmill_learn::Stored;
use tabmill_table::bins::{Binning, ColumnBins};
use tabmill_table::{ColumnSchema, Role, Schema};

pub use self::thresholds::ZERO_RANGE;
use crate::predict::{TreeEnsemble, store};
use crate::tree::derived::DerivedColumn;
use crate::tree::rule::SplitRule;
use crate::tree::{MAX_LEAVES, NodeRef, Split, Tree, linked::LinkedTree, subtree_sums};

/// SHAP divides by the weight of a node, so an empty leaf gets this share of its tree's.
const MIN_LEAF_SHARE: f64 = 1e-15;
/// The limit on all columns' tables of levels together, which take a byte for each level.
const MAX_LEVEL_BYTES: usize = 1 << 28;

/// Which values of a feature go to the right child.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// A split of a numeric feature.
    Above {
        /// Greater values go right.
        threshold: f64,
        /// Whether the values in [`ZERO_RANGE`] go where missing values go.
        zero_is_missing: bool,
    },
    /// A split of a categorical feature.
    Among {
        /// Positions among the feature's levels.
        levels: Vec<u32>,
        /// Whether those levels go right. All others go the other way.
        go_right: bool,
    },
}

/// A split as another library states it.
#[derive(Clone, Debug)]
pub struct SourceSplit {
    /// The position among the schema's features.
    pub feature: usize,
    /// Where values go.
    pub condition: Condition,
    /// Whether missing values go right.
    pub missing_right: bool,
    /// The positions of the left and the right child among the tree's nodes.
    pub children: [usize; 2],
    /// The loss reduction. If the file has none, the change in the tree's values stands for it.
    pub gain: Option<f64>,
}

/// A node of another library's tree. Node 0 is the root, and nodes that it does not lead to are
/// ignored.
#[derive(Clone, Debug)]
pub enum SourceNode {
    /// An inner node.
    Split(SourceSplit),
    /// A leaf.
    Leaf {
        /// What it adds to the score.
        value: f64,
        /// The training rows that reached it, or their weight.
        cover: f64,
    },
}

/// The binned columns of one feature, and each of its conditions as a rule on one of them.
struct FeatureColumns {
    columns: Vec<ColumnBins>,
    rules: Vec<(usize, SplitRule)>,
}

/// The arrays of a booster that sends every row to the same leaves as these trees. Within a round,
/// the trees take the outputs in turn.
///
/// # Errors
/// If the nodes are not a tree, or do not suit the schema.
pub fn import_trees(
    schema: &Schema,
    base_scores: Vec<f64>,
    rounds: &[Vec<Vec<SourceNode>>],
) -> Result<Stored> {
    let features: Vec<&ColumnSchema> = schema.features().collect();
    let mut trees = Vec::new();
    let mut splits_of_feature = vec![Vec::new(); features.len()];
    let mut places_of_feature = vec![Vec::new(); features.len()];
    for (number, nodes) in rounds.iter().flatten().enumerate() {
        let within = |error: Error| error.within(format_args!("tree {number}"));
        let (tree, splits) = lay_out(nodes).map_err(within)?;
        for (index, split) in splits.into_iter().enumerate() {
            check(split, &features).map_err(within)?;
            splits_of_feature[split.feature].push(split);
            places_of_feature[split.feature].push((number, index));
        }
        trees.push(tree);
    }

    let mut binning = Binning { columns: Vec::new() };
    let mut derived = Vec::new();
    let mut level_bytes = MAX_LEVEL_BYTES;
    for (feature, splits) in splits_of_feature.iter().enumerate() {
        let FeatureColumns { columns, rules } = match features[feature].role {
            Role::Categorical => levels::bin(features[feature], splits, &mut level_bytes)?,
            _ => thresholds::bin(splits),
        };
        let first_derived = features.len() + derived.len();
        for (&(tree, index), (column, rule)) in places_of_feature[feature].iter().zip(rules) {
            let column = column.checked_sub(1).map_or(feature, |later| first_derived + later);
            let split = &mut trees[tree].splits[index];
            *split = Split { column: column as u32, rule, ..*split };
        }
        let mut columns = columns.into_iter();
        binning.columns.extend(columns.next());
        derived.extend(columns.map(|bins| DerivedColumn::Rebinned(feature, bins)));
    }
    let mut trees = trees.into_iter();
    let rounds = rounds.iter().map(|round| trees.by_ref().take(round.len()).collect()).collect();
    Ok(store(&TreeEnsemble::new(binning, derived, base_scores, rounds)))
}

/// The tree without its columns and rules, and the source of each of its splits.
fn lay_out(nodes: &[SourceNode]) -> Result<(Tree, Vec<&SourceSplit>)> {
    let mut tree = Tree { values: vec![0.0], rows: vec![0.0], ..Tree::default() };
    let mut sources = Vec::new();
    let mut is_reached = vec![false; nodes.len()];
    let mut queue = VecDeque::from([(0, 0)]);
    while let Some((node, leaf)) = queue.pop_front() {
        if node >= nodes.len() {
            return Err(damaged("it refers to a node that it does not have"));
        }
        if std::mem::replace(&mut is_reached[node], true) {
            return Err(damaged("two paths lead to the same node"));
        }
        match &nodes[node] {
            &SourceNode::Leaf { value, cover } => {
                if !value.is_finite() || !cover.is_finite() {
                    return Err(damaged("a leaf's value or weight is not a finite number"));
                }
                (tree.values[leaf], tree.rows[leaf]) = (value, cover.max(0.0));
            }
            SourceNode::Split(_) if tree.values.len() == MAX_LEAVES => {
                let limit = grouped(MAX_LEAVES);
                return Err(Error::model_file(format!(
                    "it has more than the {limit} leaves that are supported. Train smaller trees"
                )));
            }
            SourceNode::Split(split) => {
                queue.extend(split.children.into_iter().zip([leaf, tree.values.len()]));
                let rule = SplitRule::Above { bin: 0, missing_right: false };
                tree.splits.push(Split { leaf: leaf as u32, column: 0, rule });
                tree.values.push(0.0);
                tree.rows.push(0.0);
                sources.push(split);
            }
        }
    }
    let total: f64 = tree.rows.iter().sum();
    let floor = if total > 0.0 { (MIN_LEAF_SHARE * total).max(f64::MIN_POSITIVE) } else { 1.0 };
    tree.weights = tree.rows.iter().map(|cover| cover.max(floor)).collect();
    tree.gains = (sources.iter().zip(value_changes(&tree)))
        .map(|(split, change)| split.gain.unwrap_or(change).max(0.0))
        .collect();
    Ok((tree, sources))
}

/// For each split, the part of the weighted sum of squares of the leaf values that it explains.
fn value_changes(tree: &Tree) -> Vec<f64> {
    let links: Vec<_> = LinkedTree::new(tree).links().1.collect();
    let totals: Vec<f64> = tree.values.iter().zip(&tree.weights).map(|(v, w)| v * w).collect();
    let [split_totals, split_weights] =
        [&totals, &tree.weights].map(|leaves| subtree_sums(leaves, &links));
    let mean_and_weight = |node| match node {
        NodeRef::Leaf(leaf) => (tree.values[leaf], tree.weights[leaf]),
        NodeRef::Split(split) => (split_totals[split] / split_weights[split], split_weights[split]),
    };
    let change = |sides: &[NodeRef; 2]| {
        let [(left, left_weight), (right, right_weight)] = sides.map(mean_and_weight);
        (left - right) * (left - right) * left_weight * right_weight / (left_weight + right_weight)
    };
    links.iter().map(change).collect()
}

fn check(split: &SourceSplit, features: &[&ColumnSchema]) -> Result<()> {
    let Some(column) = features.get(split.feature) else {
        return Err(damaged("it splits on a feature that the model does not have"));
    };
    let is_valid = match &split.condition {
        Condition::Above { threshold, .. } => column.role == Role::Numeric && !threshold.is_nan(),
        Condition::Among { levels, .. } => {
            column.role == Role::Categorical
                && levels.iter().all(|&level| (level as usize) < column.levels.len())
        }
    };
    match is_valid {
        true => Ok(()),
        false => {
            Err(damaged(&format!("a split does not suit the column {}", quoted(&column.name))))
        }
    }
}

fn damaged(cause: &str) -> Error {
    Error::model_file(format!("{cause}, so the file is damaged. Save the model again"))
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    fn stump(condition: Condition, missing_right: bool) -> SourceSplit {
        SourceSplit { feature: 0, condition, missing_right, children: [1, 2], gain: None }
    }

    /// The definition of a condition, which the rules on bins must agree with.
    fn goes_right(split: &SourceSplit, value: f64) -> bool {
        let is_zero = value > ZERO_RANGE[0] && value <= ZERO_RANGE[1];
        match &split.condition {
            _ if value.is_nan() => split.missing_right,
            Condition::Above { zero_is_missing: true, .. } if is_zero => split.missing_right,
            Condition::Above { threshold, .. } => value > *threshold,
            Condition::Among { levels, go_right } => levels.contains(&(value as u32)) == *go_right,
        }
    }

    fn assert_agree(splits: &[SourceSplit], binned: &FeatureColumns, values: &[f64]) {
        assert!(binned.columns.len() > 1);
        for (split, &(column, rule)) in splits.iter().zip(&binned.rules) {
            for &value in values.iter().chain(&[f64::NAN]) {
                let bin = binned.columns[column].bin(value);
                assert_eq!(rule.goes_right(bin), goes_right(split, value), "{split:?} at {value}");
            }
        }
    }

    #[test]
    fn more_thresholds_than_one_column_has_bins_divide_the_same_values() {
        let special = [f64::NEG_INFINITY, f64::INFINITY, ZERO_RANGE[0], ZERO_RANGE[1]];
        let thresholds = Vec::from_iter((-300..300).map(f64::from).chain(special));
        let splits = Vec::from_iter(thresholds.iter().zip(0..).map(|(&threshold, index)| {
            stump(Condition::Above { threshold, zero_is_missing: index % 3 == 1 }, index % 2 == 0)
        }));
        let values = Vec::from_iter(thresholds.iter().flat_map(|&edge| [edge, edge.next_up()]));
        assert_agree(&splits, &thresholds::bin(&Vec::from_iter(&splits)), &values);
    }

    #[test]
    fn sets_of_more_levels_than_one_column_has_bins_divide_the_same_levels() {
        let stream = Stream::new(1, Purpose::RowSample);
        let mut column = ColumnSchema::numeric("shop".to_owned());
        column.levels = (0..1000).map(|level| level.to_string()).collect();
        let splits = Vec::from_iter((0..120).map(|index| {
            let draw = |draw| (stream.branch(index % 100).bits(draw) % 1000) as u32;
            let levels = (0..index % 100 * 3).map(draw).collect();
            stump(Condition::Among { levels, go_right: index % 3 == 0 }, index % 2 == 0)
        }));
        let binned = levels::bin(&column, &Vec::from_iter(&splits), &mut 1_000_000).unwrap();
        assert_agree(&splits, &binned, &Vec::from_iter((0..1000).map(f64::from)));
    }
}
