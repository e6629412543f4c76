//! Decodes the operator `TreeEnsemble`.

use tabmill_onnx::messages::Node;

use super::tensor::{attribute, doubles};
use crate::trees::{Branch, Ensemble, Rule, Split};

const LESS_OR_EQUAL: u8 = tabmill_onnx::Branch::LessOrEqual as u8;
const LESS: u8 = tabmill_onnx::Branch::Less as u8;
const MEMBER: u8 = tabmill_onnx::Branch::Member as u8;

/// `None` if the node lacks an attribute, or has a mode that no family writes.
pub fn decode(node: &Node) -> Option<Ensemble> {
    let integers = |name| Some(&attribute(node, name)?.ints);
    let indices = |name| Some(integers(name)?.iter().map(|&index| index as usize).collect());
    let tensor = |name| attribute(node, name)?.t.as_ref();
    let columns = integers("nodes_featureids")?;
    let missing_passes = integers("nodes_missing_value_tracks_true")?;
    let sides = [
        (integers("nodes_truenodeids")?, integers("nodes_trueleafs")?),
        (integers("nodes_falsenodeids")?, integers("nodes_falseleafs")?),
    ];
    // Each set ends with NaN.
    let mut members = tensor("membership_values").into_iter().flat_map(doubles);
    let tests = tensor("nodes_modes")?.raw_data.iter().zip(doubles(tensor("nodes_splits")?));
    let splits = tests.enumerate().map(|(index, (&mode, threshold))| {
        let rule = match mode {
            LESS_OR_EQUAL => Rule::AtMost(threshold),
            LESS if threshold == f64::NEG_INFINITY => Rule::AtMost(f64::NAN),
            LESS => Rule::AtMost(threshold.next_down()),
            MEMBER => {
                let mut values =
                    Vec::from_iter(members.by_ref().take_while(|value| !value.is_nan()));
                values.sort_by(f64::total_cmp);
                Rule::OneOf(values)
            }
            _ => return None,
        };
        let branches = sides.map(|(next, is_leaf)| match is_leaf[index] {
            0 => Branch::Split(next[index] as usize),
            _ => Branch::Leaf(next[index] as usize),
        });
        let missing_passes = missing_passes[index] != 0;
        Some(Split { column: columns[index] as usize, rule, missing_passes, branches })
    });
    Some(Ensemble {
        splits: splits.collect::<Option<_>>()?,
        roots: indices("tree_roots")?,
        leaf_values: doubles(tensor("leaf_weights")?).collect(),
        leaf_outputs: indices("leaf_targetids")?,
    })
}
