//! Holds each way of predicting to [`Tree::leaf`].

use tabmill_base::random::{Purpose, Stream};

use super::*;
use crate::tree::Split;
use crate::tree::rule::{BinSet, SplitRule};

fn random_tree(stream: Stream, leaves: usize) -> Tree {
    let split = |k: u64| {
        let draw = |index| stream.branch(k).bits(index);
        let rule = match draw(0) % 3 {
            0 => SplitRule::Among(BinSet(std::array::from_fn(|i| draw(9 + i as u64) as u8))),
            side => SplitRule::Above {
                bin: (draw(1) as u8).max(side as u8 - 1),
                missing_right: side == 2,
            },
        };
        Split { leaf: (draw(2) % (k + 1)) as u32, column: (draw(3) % 5) as u32, rule }
    };
    Tree {
        splits: (0..leaves as u64 - 1).map(split).collect(),
        values: (0..leaves).map(|l| l as f64).collect(),
        ..Tree::default()
    }
}

fn symmetric_tree(stream: Stream, depth: usize) -> Tree {
    let mut splits = Vec::new();
    for (level, rule) in random_tree(stream, depth + 1).splits.into_iter().enumerate() {
        // Some leaves skip a level.
        let leaves = (0..=splits.len() as u32).filter(|leaf| (leaf + level as u32) % 5 != 4);
        splits.extend(leaves.map(|leaf| Split { leaf, ..rule }));
    }
    Tree { values: (0..=splits.len()).map(|leaf| leaf as f64).collect(), splits, ..Tree::default() }
}

#[test]
fn a_symmetric_tree_gives_the_values_of_the_reference() {
    let stream = Stream::new(2, Purpose::RowSample);
    let column = |c| BlockBins(std::array::from_fn(|row| stream.branch(c).bits(row as u64) as u8));
    let bins: Vec<BlockBins> = (0..5).map(column).collect();
    let levels = Simd::supported();
    for (depth, &simd) in (2..=8).flat_map(|depth| levels.iter().map(move |simd| (depth, simd))) {
        let tree = symmetric_tree(stream.branch(depth), depth as usize);
        let symmetric = SymmetricTree::new(&tree, &LinkedTree::new(&tree)).unwrap();
        let mut found = [0.0; BLOCK_ROWS - 3];
        symmetric.add_values(&bins, simd, &mut found);
        for (row, found) in found.into_iter().enumerate() {
            let row_bins: Vec<u8> = bins.iter().map(|column| column.0[row]).collect();
            assert_eq!(found, tree.leaf(|column| row_bins[column]) as f64);
        }
    }
}

#[test]
fn sweeping_and_traversal_reach_the_leaves_of_the_reference() {
    let stream = Stream::new(1, Purpose::RowSample);
    let column = |c| BlockBins(std::array::from_fn(|row| stream.branch(c).bits(row as u64) as u8));
    let bins: Vec<BlockBins> = (0..5).map(column).collect();
    let mut thresholds = Thresholds::default();
    for leaves in (1..40).chain([255, 256, 257, 2000]) {
        let tree = random_tree(stream.branch(leaves as u64), leaves);
        let expected: Vec<f64> =
            (0..BLOCK_ROWS - 3).map(|row| tree.leaf(|c| bins[c].0[row]) as f64).collect();
        let mut walked = vec![0.0; expected.len()];
        LinkedTree::new(&tree).add_values(
            &tree.values,
            |column, row| bins[column].0[row],
            &mut walked,
        );
        assert_eq!(walked, expected);
        let swept_tree = SweptTree::new(&tree, &mut thresholds);
        assert_eq!(swept_tree.is_some(), leaves <= 256);
        let Some(swept_tree) = swept_tree else { continue };
        for simd in Simd::supported() {
            let (mut masks, mut swept) = (Masks::default(), vec![0.0; expected.len()]);
            thresholds.evaluate(&bins, simd, &mut masks);
            swept_tree.add_values(&tree.values, &bins, &mut masks, simd, &mut swept);
            assert_eq!(swept, expected, "{leaves} leaves, SIMD {}", simd.name());
        }
    }
}

#[test]
fn packed_trees_add_the_values_of_the_reference_in_its_order() {
    let stream = Stream::new(3, Purpose::RowSample);
    let tree = |index: usize| {
        let stream = stream.branch(index as u64);
        let mut tree = match index % 5 {
            0 | 1 => symmetric_tree(stream, 1 + index % 8),
            _ => random_tree(stream, if index == 2 { 3000 } else { 1 + index % 70 }),
        };
        tree.values.iter_mut().for_each(|value| *value = (*value + index as f64).sin());
        tree.rows = tree.values.iter().map(|value| value.abs().powi(9)).collect();
        tree
    };
    let trees = Vec::from_iter((0..600).map(tree).chain([tree(70), random_tree(stream, 1)]));
    let linked = Vec::from_iter(trees.iter().map(LinkedTree::new));
    let symmetric = Vec::from_iter(
        trees.iter().zip(&linked).map(|(tree, linked)| SymmetricTree::new(tree, linked)),
    );
    let packed = PackedTrees::new(&trees, &linked, &symmetric);
    for (row, outputs) in (0..100).zip([1, 7].into_iter().cycle()) {
        let mut bins = Vec::from_iter((0..5).map(|column| stream.branch(row).bits(column) as u8));
        bins[row as usize % 5] *= u8::from(row % 3 > 0);
        let [mut expected, mut found] = [0, 1].map(|_| vec![0.5; outputs]);
        for (index, tree) in trees.iter().enumerate() {
            expected[index % outputs] += tree.values[tree.leaf(|column| bins[column])];
        }
        packed.add_values(&bins, &mut vec![9], &mut found);
        assert_eq!(found, expected);
    }
}
