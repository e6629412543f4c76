//! Monotonic and interaction constraints, and the sampling of columns that respects them.

use serde_json::Value;
use tabmill_base::random::Stream;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::Direction;
use tabmill_table::Schema;

use crate::split::{MonotonicScorer, SplitCandidate, SplitParams};
use crate::tree::Tree;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// The monotonic direction of each column. Empty if no feature has one.
    directions: Vec<Option<Direction>>,
    /// The interaction groups: sorted lists of the columns that may appear on one path from the
    /// root. Empty if all columns may interact.
    groups: Vec<Vec<usize>>,
    /// Categorical features that are split only through their target statistics.
    statistics_only: Vec<usize>,
    /// The columns that hold the extra bins of features with over 255 bins, in column order.
    extra_bin_columns: Vec<ExtraBinColumn>,
}

#[derive(Clone, Copy, Debug)]
struct ExtraBinColumn {
    column: usize,
    feature: usize,
}

/// The constraints that a node inherits from the splits above it.
#[derive(Clone, Debug)]
pub struct NodeConstraints {
    /// The lower and upper bound on the Newton step of any leaf below the node, in quantized units.
    pub bounds: [f64; 2],
    /// The interaction groups that contain every column on the path to the node.
    groups: Vec<usize>,
}

impl Constraints {
    /// Resolves the interaction `groups`, whose members are column names or indices into an array.
    /// The features that are in no group form one more group.
    pub fn new(
        schema: &Schema,
        directions: &[Option<Direction>],
        groups: Option<&[Vec<Value>]>,
    ) -> Result<Self> {
        let names: Vec<&str> = schema.features().map(|column| &*column.name).collect();
        let feature = |member: &Value| {
            let name = member.as_str().map_or_else(|| format!("x{member}"), str::to_owned);
            names.iter().position(|known| *known == name).ok_or_else(|| {
                let hint = suggestion(&name, &names);
                let name = quoted(&name);
                Error::parameter(format!(
                    "boost.interaction_cst has {name}, which is not a feature. {hint}"
                ))
            })
        };
        let resolved =
            groups.unwrap_or_default().iter().map(|group| group.iter().map(feature).collect());
        let mut groups: Vec<Vec<usize>> = resolved.collect::<Result<_>>()?;
        groups.iter_mut().for_each(|group| group.sort_unstable());
        if !groups.is_empty() {
            let is_ungrouped =
                |feature: &usize| groups.iter().all(|group| group.binary_search(feature).is_err());
            groups.push((0..names.len()).filter(is_ungrouped).collect());
        }
        Ok(Self { directions: directions.to_vec(), groups, ..Self::default() })
    }

    /// Extends the constraints to the derived columns, which follow the features: first the
    /// extra-bin columns and then the target statistics. Each is given by its source features.
    pub fn for_columns(
        &self,
        is_direct: &[bool],
        extra_bins: impl Iterator<Item = usize>,
        statistics: impl Iterator<Item = [usize; 2]>,
    ) -> Self {
        let mut extended = self.clone();
        extended.statistics_only =
            (0..is_direct.len()).filter(|&feature| !is_direct[feature]).collect();
        extended.extra_bin_columns = (is_direct.len()..)
            .zip(extra_bins)
            .map(|(column, feature)| ExtraBinColumn { column, feature })
            .collect();
        let sources =
            extended.extra_bin_columns.iter().map(|extra| [extra.feature; 2]).chain(statistics);
        for (column, features) in (is_direct.len()..).zip(sources) {
            extended.directions.extend(self.directions.get(features[0]));
            extended
                .groups
                .iter_mut()
                .filter(|group| has_both(group, features))
                .for_each(|group| group.push(column));
        }
        extended
    }

    /// Whether two features may appear on one path from the root.
    pub fn may_interact(&self, features: [usize; 2]) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|group| has_both(group, features))
    }

    /// The column that stands for `column` in sampling and in significance tests: the feature for
    /// an extra-bin column, and otherwise the column itself.
    pub fn primary_column(&self, column: usize) -> usize {
        let index =
            self.extra_bin_columns.first().and_then(|first| column.checked_sub(first.column));
        index
            .and_then(|index| self.extra_bin_columns.get(index))
            .map_or(column, |extra| extra.feature)
    }

    /// The monotonic constraint of each column. Empty if there is none.
    pub fn directions(&self) -> &[Option<Direction>] {
        &self.directions
    }

    pub fn is_monotonic(&self) -> bool {
        !self.directions.is_empty()
    }

    pub fn at_root(&self) -> NodeConstraints {
        NodeConstraints {
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
            groups: (0..self.groups.len()).collect(),
        }
    }

    /// The scorer for a node's splits, or `None` if there are no monotonic constraints.
    pub fn scorer(
        &self,
        inherited: &NodeConstraints,
        params: SplitParams,
    ) -> Option<MonotonicScorer<'_>> {
        self.is_monotonic()
            .then(|| MonotonicScorer::new(params, inherited.bounds, &self.directions))
    }

    /// A mask of the columns that a node may split on, or `None` if it may split on all.
    pub fn columns(&self, inherited: &NodeConstraints, features: usize) -> Option<Vec<bool>> {
        (!self.groups.is_empty()).then(|| {
            let mut allowed = vec![false; features];
            inherited
                .groups
                .iter()
                .flat_map(|&group| &self.groups[group])
                .for_each(|&column| allowed[column] = true);
            allowed
        })
    }

    /// Samples a `fraction` of the `allowed` columns without replacement, as `max_features` asks.
    pub fn sample(
        &self,
        allowed: Option<Vec<bool>>,
        columns: usize,
        fraction: f64,
        stream: Stream,
    ) -> Vec<bool> {
        let mut allowed = allowed.unwrap_or_else(|| vec![true; columns]);
        let extra_bin_columns = self.extra_bin_columns.iter().map(|extra| &extra.column);
        self.statistics_only
            .iter()
            .chain(extra_bin_columns)
            .for_each(|&column| allowed[column] = false);
        let mut remaining = allowed.iter().filter(|&&is_allowed| is_allowed).count() as f64;
        let mut wanted = (remaining * fraction).ceil();
        for (column, is_chosen) in
            allowed.iter_mut().enumerate().filter(|(_, is_allowed)| **is_allowed)
        {
            *is_chosen = stream.unit(column as u64) * remaining < wanted;
            wanted -= f64::from(*is_chosen);
            remaining -= 1.0;
        }
        self.extra_bin_columns
            .iter()
            .for_each(|extra| allowed[extra.column] = allowed[extra.feature]);
        allowed
    }

    /// Clamps the leaves of a finished tree so that it is monotonic. This is for leaf values that
    /// are quantiles; [`Self::for_children`] bounds Newton steps while the tree grows.
    pub fn order_leaves(&self, tree: &mut Tree) {
        if !self.is_monotonic() {
            return;
        }
        // In reverse order of the splits, a leaf's sums absorb those of all that was split off it.
        let mut sums: Vec<[f64; 2]> =
            tree.values.iter().zip(&tree.rows).map(|(value, &rows)| [value * rows, rows]).collect();
        let mut middles = vec![0.0; tree.splits.len()];
        for (index, split) in tree.splits.iter().enumerate().rev() {
            let left = sums[split.leaf as usize];
            let right = sums[index + 1];
            middles[index] = (left[0] / left[1]).midpoint(right[0] / right[1]);
            sums[split.leaf as usize] = [left[0] + right[0], left[1] + right[1]];
        }
        let mut bounds = vec![self.at_root().bounds];
        for (split, middle) in tree.splits.iter().zip(middles) {
            let parent = bounds[split.leaf as usize];
            let [left, right] = self
                .child_bounds(parent, split.column as usize, || middle.clamp(parent[0], parent[1]));
            bounds[split.leaf as usize] = left;
            bounds.push(right);
        }
        tree.values
            .iter_mut()
            .zip(bounds)
            .for_each(|(value, [low, high])| *value = value.clamp(low, high));
    }

    /// The bounds of a split's two children. If the column is monotonic, they meet at `middle`.
    fn child_bounds(
        &self,
        bounds: [f64; 2],
        column: usize,
        middle: impl FnOnce() -> f64,
    ) -> [[f64; 2]; 2] {
        let mut sides = [bounds; 2];
        if let Some(direction) = self.directions.get(column).copied().flatten() {
            let lower = usize::from(direction == Direction::Down);
            let middle = middle();
            (sides[lower][1], sides[1 - lower][0]) = (middle, middle);
        }
        sides
    }

    /// The constraints of the left and right child of a split. On a monotonic column, the bounds
    /// are divided midway between the two steps, so that no leaf on one side can overtake the
    /// other.
    pub fn for_children(
        &self,
        inherited: &NodeConstraints,
        split: &SplitCandidate,
        params: SplitParams,
    ) -> [NodeConstraints; 2] {
        let has_column = |&group: &usize| self.groups[group].binary_search(&split.column).is_ok();
        let groups: Vec<usize> = inherited.groups.iter().copied().filter(has_column).collect();
        let scorer = MonotonicScorer::new(params, inherited.bounds, &self.directions);
        let middle = || scorer.step(split.sums[0]).midpoint(scorer.step(split.sums[1]));
        self.child_bounds(inherited.bounds, split.column, middle)
            .map(|bounds| NodeConstraints { bounds, groups: groups.clone() })
    }
}

fn has_both(group: &[usize], features: [usize; 2]) -> bool {
    features.iter().all(|feature| group.binary_search(feature).is_ok())
}
