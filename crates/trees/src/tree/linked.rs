//! A tree with links from parent to child, for traversal from the root. Prediction uses it for
//! the last few rows of a table, and for trees that are too large to sweep.

use crate::tree::rule::{BinSet, SplitRule, Threshold};
use crate::tree::{NodeRef, Tree};

/// Marks a link that leads to a leaf rather than to another node.
const LEAF: u32 = 1 << 31;
const NO_SET: u16 = u16::MAX;

struct Node {
    column: u32,
    links: [u32; 2],
    threshold: Threshold,
    set: u16,
}

/// A tree's splits, linked from parent to child.
pub struct LinkedTree {
    root: u32,
    nodes: Vec<Node>,
    sets: Vec<BinSet>,
}

impl LinkedTree {
    pub fn new(tree: &Tree) -> Self {
        let mut linked =
            Self { root: LEAF, nodes: Vec::with_capacity(tree.splits.len()), sets: Vec::new() };
        // For each leaf, the node and the side that lead to it.
        let mut parents: Vec<Option<(usize, usize)>> = vec![None];
        for (index, split) in tree.splits.iter().enumerate() {
            match parents[split.leaf as usize].replace((index, 0)) {
                Some((parent, side)) => linked.nodes[parent].links[side] = index as u32,
                None => linked.root = index as u32,
            }
            parents.push(Some((index, 1)));
            let (threshold, set) = match split.rule {
                SplitRule::Above { bin, missing_right } => {
                    (Threshold::new(bin, missing_right), NO_SET)
                }
                SplitRule::Among(set) => {
                    linked.sets.push(set);
                    (Threshold::default(), (linked.sets.len() - 1) as u16)
                }
            };
            let links = [split.leaf | LEAF, (index as u32 + 1) | LEAF];
            linked.nodes.push(Node { column: split.column, links, threshold, set });
        }
        linked
    }

    /// The root, and the children of each split.
    pub fn links(&self) -> (NodeRef, impl Iterator<Item = [NodeRef; 2]>) {
        let linked = |link: u32| match link & LEAF {
            0 => NodeRef::Split(link as usize),
            _ => NodeRef::Leaf((link & !LEAF) as usize),
        };
        (linked(self.root), self.nodes.iter().map(move |node| node.links.map(linked)))
    }

    #[inline(always)]
    fn step(&self, node: &Node, bin: u8) -> u32 {
        let goes_right = match self.sets.get(usize::from(node.set)) {
            Some(set) => set.contains(bin),
            None => node.threshold.goes_right(bin),
        };
        node.links[usize::from(goes_right)]
    }

    /// The leaf of the row that has these bins.
    #[inline]
    pub fn leaf(&self, bin: impl Fn(usize) -> u8) -> usize {
        let mut link = self.root;
        while let Some(node) = self.nodes.get(link as usize) {
            link = self.step(node, bin(node.column as usize));
        }
        (link & !LEAF) as usize
    }

    /// Adds each row's leaf value to its score. Rows descend in lockstep, so that their loads
    /// overlap.
    pub fn add_values(&self, values: &[f64], bin: impl Fn(usize, usize) -> u8, scores: &mut [f64]) {
        const LANES: usize = 8;
        let (groups, rest) = scores.as_chunks_mut::<LANES>();
        for (scores, first) in groups.iter_mut().zip((0..).step_by(LANES)) {
            let mut links = [self.root; LANES];
            while links.iter().fold(LEAF, |all, link| all & link) == 0 {
                for (lane, link) in links.iter_mut().enumerate() {
                    let has_arrived = *link & LEAF != 0;
                    let node = &self.nodes
                        [std::hint::select_unpredictable(has_arrived, 0, *link as usize)];
                    let next = self.step(node, bin(node.column as usize, first + lane));
                    *link = std::hint::select_unpredictable(has_arrived, *link, next);
                }
            }
            scores
                .iter_mut()
                .zip(links)
                .for_each(|(score, link)| *score += values[(link & !LEAF) as usize]);
        }
        for (score, row) in rest.iter_mut().zip(groups.len() * LANES..) {
            *score += values[self.leaf(|column| bin(column, row))];
        }
    }
}
