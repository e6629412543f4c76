//! Prediction by following the path from the root: for one row, and for trees too large to sweep.

use crate::rule::{BinSet, Rule, Threshold};
use crate::tree::{Linked, Tree};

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
pub struct Walker {
    root: u32,
    nodes: Vec<Node>,
    sets: Vec<BinSet>,
}

impl Walker {
    pub fn new(tree: &Tree) -> Self {
        let mut walker =
            Self { root: LEAF, nodes: Vec::with_capacity(tree.splits.len()), sets: Vec::new() };
        // For each leaf, the node and side that lead to it.
        let mut owners: Vec<Option<(usize, usize)>> = vec![None];
        for (number, split) in tree.splits.iter().enumerate() {
            match owners[split.leaf as usize].replace((number, 0)) {
                Some((parent, side)) => walker.nodes[parent].links[side] = number as u32,
                None => walker.root = number as u32,
            }
            owners.push(Some((number, 1)));
            let (threshold, set) = match split.rule {
                Rule::Above { bin, missing_right } => (Threshold::new(bin, missing_right), NO_SET),
                Rule::Among(set) => {
                    walker.sets.push(set);
                    (Threshold::default(), (walker.sets.len() - 1) as u16)
                }
            };
            let links = [split.leaf | LEAF, (number as u32 + 1) | LEAF];
            walker.nodes.push(Node { column: split.column, links, threshold, set });
        }
        walker
    }

    /// The root, and the children of each split.
    pub fn links(&self) -> (Linked, impl Iterator<Item = [Linked; 2]>) {
        let linked = |link: u32| match link & LEAF {
            0 => Linked::Split(link as usize),
            _ => Linked::Leaf((link & !LEAF) as usize),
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

    /// Adds each row's leaf value to its score. Rows walk in step, so that their loads overlap.
    pub fn add_values(&self, values: &[f64], bin: impl Fn(usize, usize) -> u8, scores: &mut [f64]) {
        const TOGETHER: usize = 8;
        let (groups, rest) = scores.as_chunks_mut::<TOGETHER>();
        for (scores, first) in groups.iter_mut().zip((0..).step_by(TOGETHER)) {
            let mut links = [self.root; TOGETHER];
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
        for (score, row) in rest.iter_mut().zip(groups.len() * TOGETHER..) {
            *score += values[self.leaf(|column| bin(column, row))];
        }
    }
}
