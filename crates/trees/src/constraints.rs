//! What the user forbids a tree: to fall where it should rise, and to combine certain columns.

use serde_json::Value;
use tabmill_base::random::Stream;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::Direction;
use tabmill_table::Schema;

use crate::split::{Bounded, Candidate, Limits};
use crate::tree::Tree;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// For each feature, unless none has one.
    directions: Vec<Option<Direction>>,
    /// The features, in rising order, that may share a path from the root. Empty if all may.
    groups: Vec<Vec<usize>>,
    /// Features that are split only through their statistics.
    indirect: Vec<usize>,
    /// Each column that holds more bins of a feature, with that feature, in rising order.
    followers: Vec<(usize, usize)>,
}

/// What the path to a node leaves open.
#[derive(Clone, Debug)]
pub struct Leeway {
    /// Of the Newton step of any leaf below it, in the units of the integer sums.
    pub bounds: [f64; 2],
    /// Those that have every column on the path.
    groups: Vec<usize>,
}

impl Constraints {
    /// A member of a group is a column's name, or its number in an array. Features in no group form one more.
    pub fn new(
        schema: &Schema,
        directions: &[Option<Direction>],
        groups: Option<&[Vec<Value>]>,
    ) -> Result<Self> {
        let names: Vec<&str> = schema.features().map(|column| &*column.name).collect();
        let feature = |member: &Value| {
            let name = member.as_str().map_or_else(|| format!("x{member}"), str::to_owned);
            names.iter().position(|own| *own == name).ok_or_else(|| {
                let cure = suggestion(&name, &names);
                let name = quoted(&name);
                Error::parameter(format!(
                    "boost.interaction_cst has {name}, which is not a feature. {cure}"
                ))
            })
        };
        let given =
            groups.unwrap_or_default().iter().map(|group| group.iter().map(feature).collect());
        let mut groups: Vec<Vec<usize>> = given.collect::<Result<_>>()?;
        groups.iter_mut().for_each(|group| group.sort_unstable());
        if !groups.is_empty() {
            let is_free =
                |own: &usize| groups.iter().all(|group| group.binary_search(own).is_err());
            groups.push((0..names.len()).filter(is_free).collect());
        }
        Ok(Self { directions: directions.to_vec(), groups, ..Self::default() })
    }

    /// The same for the features followed by `finer` columns and `statistics`, given by their features.
    pub fn for_columns(
        &self,
        is_direct: &[bool],
        finer: impl Iterator<Item = usize>,
        statistics: impl Iterator<Item = [usize; 2]>,
    ) -> Self {
        let mut own = self.clone();
        own.indirect = (0..is_direct.len()).filter(|&feature| !is_direct[feature]).collect();
        own.followers = (is_direct.len()..).zip(finer).collect();
        let sources = own.followers.iter().map(|&(_, feature)| [feature; 2]).chain(statistics);
        for (column, features) in (is_direct.len()..).zip(sources) {
            own.directions.extend(self.directions.get(features[0]));
            own.groups
                .iter_mut()
                .filter(|group| has_both(group, features))
                .for_each(|group| group.push(column));
        }
        own
    }

    /// Whether two features may be on one path.
    pub fn may_meet(&self, features: [usize; 2]) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|group| has_both(group, features))
    }

    /// The column that is sampled and tested for this one: its feature's first, or else itself.
    pub fn leader(&self, column: usize) -> usize {
        let place = self.followers.first().and_then(|first| column.checked_sub(first.0));
        place.and_then(|place| self.followers.get(place)).map_or(column, |own| own.1)
    }

    pub fn has_directions(&self) -> bool {
        !self.directions.is_empty()
    }

    pub fn at_root(&self) -> Leeway {
        Leeway {
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
            groups: (0..self.groups.len()).collect(),
        }
    }

    /// How to score a node's splits, if any column has a direction.
    pub fn scorer(&self, leeway: &Leeway, limits: Limits) -> Option<Bounded<'_>> {
        self.has_directions().then(|| Bounded::new(limits, leeway.bounds, &self.directions))
    }

    /// Which of so many `features` a node may split on, unless that is all.
    pub fn columns(&self, leeway: &Leeway, features: usize) -> Option<Vec<bool>> {
        (!self.groups.is_empty()).then(|| {
            let mut allowed = vec![false; features];
            leeway
                .groups
                .iter()
                .flat_map(|&group| &self.groups[group])
                .for_each(|&own| allowed[own] = true);
            allowed
        })
    }

    /// A random `share` of the `allowed` ones among so many `columns`.
    pub fn sample(
        &self,
        allowed: Option<Vec<bool>>,
        columns: usize,
        share: f64,
        draws: Stream,
    ) -> Vec<bool> {
        let mut allowed = allowed.unwrap_or_else(|| vec![true; columns]);
        let followers = self.followers.iter().map(|own| &own.0);
        self.indirect.iter().chain(followers).for_each(|&column| allowed[column] = false);
        let mut left = allowed.iter().filter(|&&is_allowed| is_allowed).count() as f64;
        let mut wanted = (left * share).ceil();
        for (column, is_chosen) in allowed.iter_mut().enumerate().filter(|(_, is)| **is) {
            *is_chosen = draws.unit(column as u64) * left < wanted;
            (wanted, left) = (wanted - f64::from(*is_chosen), left - 1.0);
        }
        self.followers.iter().for_each(|&(column, feature)| allowed[column] = allowed[feature]);
        allowed
    }

    /// Brings leaf values that are not Newton steps into order, as [`Self::below`] does for those that are.
    pub fn order_leaves(&self, tree: &mut Tree) {
        if !self.has_directions() {
            return;
        }
        // Going backwards, a leaf's entry takes in all that was split off it later.
        let mut sums: Vec<[f64; 2]> =
            tree.values.iter().zip(&tree.rows).map(|(value, &rows)| [value * rows, rows]).collect();
        let mut middles = vec![0.0; tree.splits.len()];
        for (number, split) in tree.splits.iter().enumerate().rev() {
            let left = sums[split.leaf as usize];
            let right = sums[number + 1];
            middles[number] = (left[0] / left[1]).midpoint(right[0] / right[1]);
            sums[split.leaf as usize] = [left[0] + right[0], left[1] + right[1]];
        }
        let mut bounds = vec![self.at_root().bounds];
        for (split, middle) in tree.splits.iter().zip(middles) {
            let own = bounds[split.leaf as usize];
            let [left, right] =
                self.parted(own, split.column as usize, || middle.clamp(own[0], own[1]));
            bounds[split.leaf as usize] = left;
            bounds.push(right);
        }
        tree.values
            .iter_mut()
            .zip(bounds)
            .for_each(|(value, [low, high])| *value = value.clamp(low, high));
    }

    fn parted(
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

    /// A split on a column that has a direction parts the bounds midway between its two steps, so
    /// that no leaf on one side can overtake one on the other.
    pub fn below(&self, leeway: &Leeway, split: &Candidate, limits: Limits) -> [Leeway; 2] {
        let has_column = |&group: &usize| self.groups[group].binary_search(&split.column).is_ok();
        let groups: Vec<usize> = leeway.groups.iter().copied().filter(has_column).collect();
        let scorer = Bounded::new(limits, leeway.bounds, &self.directions);
        let middle = || scorer.step(split.sums[0]).midpoint(scorer.step(split.sums[1]));
        self.parted(leeway.bounds, split.column, middle)
            .map(|bounds| Leeway { bounds, groups: groups.clone() })
    }
}

fn has_both(group: &[usize], features: [usize; 2]) -> bool {
    features.iter().all(|own| group.binary_search(own).is_ok())
}
