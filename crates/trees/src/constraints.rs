//! What the user forbids a tree: to fall where it should rise, and to combine certain columns.

use serde_json::Value;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::Direction;
use tabmill_table::Schema;

use crate::split::{Bounded, Candidate, Limits};

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    /// For each feature, unless none has one.
    directions: Vec<Option<Direction>>,
    /// The features, in rising order, that may share a path from the root. Empty if all may.
    groups: Vec<Vec<usize>>,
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
                let (cure, name) = (suggestion(&name, &names), quoted(&name));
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
        Ok(Self { directions: directions.to_vec(), groups })
    }

    pub fn at_root(&self) -> Leeway {
        Leeway {
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
            groups: (0..self.groups.len()).collect(),
        }
    }

    /// How to score a node's splits, if any column has a direction.
    pub fn scorer(&self, leeway: &Leeway, limits: Limits) -> Option<Bounded<'_>> {
        (!self.directions.is_empty()).then(|| Bounded::new(limits, leeway.bounds, &self.directions))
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

    /// A split on a column that has a direction parts the bounds midway between its two steps, so
    /// that no leaf on one side can overtake one on the other.
    pub fn below(&self, leeway: &Leeway, split: &Candidate, limits: Limits) -> [Leeway; 2] {
        let has_column = |&group: &usize| self.groups[group].binary_search(&split.column).is_ok();
        let groups: Vec<usize> = leeway.groups.iter().copied().filter(has_column).collect();
        let mut sides = [leeway.bounds; 2];
        if let Some(direction) = self.directions.get(split.column).copied().flatten() {
            let scorer = Bounded::new(limits, leeway.bounds, &self.directions);
            let middle = scorer.step(split.sums[0]).midpoint(scorer.step(split.sums[1]));
            let lower = usize::from(direction == Direction::Down);
            (sides[lower][1], sides[1 - lower][0]) = (middle, middle);
        }
        sides.map(|bounds| Leeway { bounds, groups: groups.clone() })
    }
}
