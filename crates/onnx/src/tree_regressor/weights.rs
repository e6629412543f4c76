//! The values of leaves, in floats.
//!
//! The operator gives floats, so each value is split into parts, like the digits of a number. The
//! leading parts are integers whose sums a float holds exactly, and the sums of all parts are put
//! together in double precision.

use super::nodes::Leaf;

pub const PARTS: usize = 3;
/// Half of the range in which a float holds every integer. The other half is for rounding.
const MAX_SUM: f64 = (1 << 23) as f64;

/// What each leaf adds to each of the operator's targets, which are the parts of the outputs.
#[derive(Default)]
pub struct Weights {
    pub trees: Vec<i64>,
    pub ids: Vec<i64>,
    pub targets: Vec<i64>,
    pub values: Vec<f32>,
    /// The power of two that each target counts in.
    pub units: Vec<f64>,
}

impl Weights {
    pub fn new(mut leaves: Vec<Leaf>, outputs: usize) -> Self {
        let mut weights = Self::default();
        let mut parts = vec![[0.0; PARTS]; leaves.len()];
        for part in 0..PARTS {
            let mut bounds = vec![0.0; outputs];
            for tree in leaves.chunk_by(|a, b| a.tree == b.tree) {
                let largest = tree.iter().map(|leaf| leaf.value.abs()).fold(0.0, f64::max);
                bounds[tree[0].output] += largest;
            }
            let units =
                Vec::from_iter(bounds.iter().map(|bound| power_of_two_above(bound / MAX_SUM)));
            for (leaf, parts) in leaves.iter_mut().zip(&mut parts) {
                let multiple = leaf.value / units[leaf.output];
                let multiple = if part + 1 < PARTS { multiple.round() } else { multiple };
                leaf.value -= multiple * units[leaf.output];
                parts[part] = multiple as f32;
            }
            weights.units.extend(units);
        }
        for (leaf, parts) in leaves.iter().zip(parts) {
            for (part, value) in parts.into_iter().enumerate() {
                if part == 0 || value != 0.0 {
                    weights.trees.push(leaf.tree);
                    weights.ids.push(leaf.id);
                    weights.targets.push((part * outputs + leaf.output) as i64);
                    weights.values.push(value);
                }
            }
        }
        weights
    }
}

fn power_of_two_above(value: f64) -> f64 {
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    f64::from_bits(((value.to_bits() >> MANTISSA_BITS) + 1) << MANTISSA_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_in_single_precision_give_the_sum_of_the_doubles() {
        let value = |tree: i64| 1e6 * (tree as f64).sin() / (tree + 1) as f64;
        let leaves = (0..5000).map(|tree| Leaf { tree, id: 0, output: 0, value: value(tree) });
        let weights = Weights::new(leaves.collect(), 1);
        let mut sums = [0.0_f32; PARTS];
        for (&target, value) in weights.targets.iter().zip(weights.values) {
            sums[target as usize] += value;
        }
        let found: f64 =
            sums.iter().zip(weights.units).map(|(&sum, unit)| f64::from(sum) * unit).sum();
        assert!((found / (0..5000).map(value).sum::<f64>() - 1.0).abs() < 1e-13);
    }
}
