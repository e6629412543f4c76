//! One tree of XGBoost's JSON format: an array for each property of the nodes.

use std::collections::HashMap;

use serde::Deserialize;
use tabmill_base::Result;
use tabmill_trees::import::{Condition, SourceNode, SourceSplit};

use crate::import::source::{damaged, last_double_up_to};

/// The left child of a leaf.
const NO_CHILD: i64 = -1;
/// The feature of a node that pruning has deleted.
const DELETED: u32 = i32::MAX as u32;
const CATEGORICAL: u8 = 1;

/// A number in single precision. `None` is NaN.
type Single = Option<f64>;

fn single(number: Single) -> f32 {
    number.map_or(f32::NAN, |number| number as f32)
}

/// Older versions write booleans, and later ones 0 and 1.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Flag {
    Number(u8),
    Boolean(bool),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tree {
    tree_param: HashMap<String, String>,
    left_children: Vec<i64>,
    right_children: Vec<i64>,
    split_indices: Vec<u32>,
    /// A split's threshold, or the value of a leaf that has only one.
    split_conditions: Vec<Single>,
    split_type: Vec<u8>,
    default_left: Vec<Flag>,
    loss_changes: Vec<Single>,
    sum_hessian: Vec<Single>,
    /// Before version 3.2, the values of leaves that have one for each output, by node.
    base_weights: Vec<Single>,
    /// Those values since then, by the number that a leaf has in place of its right child.
    leaf_weights: Vec<Single>,
    categories: Vec<u32>,
    categories_nodes: Vec<usize>,
    categories_segments: Vec<usize>,
    categories_sizes: Vec<usize>,
}

impl Tree {
    pub fn has_covers(&self) -> bool {
        !self.sum_hessian.is_empty()
    }

    /// The tree's nodes. If a leaf has a value for each of the `outputs`, there is a copy for each.
    pub fn nodes(&self, outputs: usize) -> Result<Vec<Vec<SourceNode>>> {
        let count = self.left_children.len();
        let required = [
            self.right_children.len(),
            self.split_indices.len(),
            self.split_conditions.len(),
            self.default_left.len(),
        ];
        let optional = [self.split_type.len(), self.loss_changes.len(), self.sum_hessian.len()];
        let copies = self.tree_param.get("size_leaf_vector").and_then(|size| size.parse().ok());
        let copies: usize = copies.unwrap_or(1).max(1);
        let values = self.base_weights.len().max(self.leaf_weights.len());
        if required != [count; 4]
            || optional.iter().any(|length| ![0, count].contains(length))
            || (copies > 1 && (copies != outputs || values / copies < count.div_ceil(2)))
        {
            return Err(damaged("its arrays differ in length"));
        }
        let sets = self.category_sets()?;
        let node = |node: usize, output: usize| {
            if self.left_children[node] != NO_CHILD && self.split_indices[node] != DELETED {
                return self.split(node, &sets, copies);
            }
            let value = self.leaf_value(node, output, copies);
            let cover = self.sum_hessian.get(node).map_or(0.0, |&cover| single(cover));
            Ok(SourceNode::Leaf { value: single(value).into(), cover: cover.into() })
        };
        (0..copies).map(|output| (0..count).map(|at| node(at, output)).collect()).collect()
    }

    fn leaf_value(&self, node: usize, output: usize, copies: usize) -> Single {
        let (values, leaf) = match &self.leaf_weights[..] {
            _ if copies == 1 => return self.split_conditions[node],
            [] => (&self.base_weights, node),
            _ => (&self.leaf_weights, usize::try_from(self.right_children[node]).ok()?),
        };
        values.chunks_exact(copies).nth(leaf)?[output]
    }

    /// The codes that go right at each categorical node.
    fn category_sets(&self) -> Result<HashMap<usize, &[u32]>> {
        let segments = self.categories_segments.iter().zip(&self.categories_sizes);
        let sets = self.categories_nodes.iter().zip(segments).map(|(&node, (&start, &size))| {
            Some((node, self.categories.get(start..)?.get(..size)?))
        });
        let total = self.categories_sizes.iter().copied().fold(0, usize::saturating_add);
        (sets.collect::<Option<_>>().filter(|_| total <= self.categories.len()))
            .ok_or_else(|| damaged("its categories are out of range"))
    }

    fn split(
        &self,
        node: usize,
        sets: &HashMap<usize, &[u32]>,
        copies: usize,
    ) -> Result<SourceNode> {
        let condition = if self.split_type.get(node) == Some(&CATEGORICAL) {
            let set = sets.get(&node).ok_or_else(|| damaged("a split lacks its categories"))?;
            Condition::Among { levels: set.to_vec(), go_right: true }
        } else {
            // A value goes left if it is below the threshold, in single precision.
            let threshold = last_double_up_to(single(self.split_conditions[node]).next_down());
            Condition::Above { threshold, zero_is_missing: false }
        };
        let children = [self.left_children[node], self.right_children[node]];
        let gain = self.loss_changes.get(node).map(|&gain| single(gain).min(f32::MAX));
        Ok(SourceNode::Split(SourceSplit {
            feature: self.split_indices[node] as usize,
            condition,
            missing_right: matches!(
                self.default_left[node],
                Flag::Number(0) | Flag::Boolean(false)
            ),
            children: children.map(|child| child.try_into().unwrap_or(usize::MAX)),
            gain: gain.map(|gain| f64::from(gain) / copies as f64),
        }))
    }
}
