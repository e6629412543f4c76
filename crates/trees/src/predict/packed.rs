//! The trees in a few flat arrays, for predicting one row.
//!
//! A large ensemble does not fit the cache, so one row's time is spent waiting for memory. Here many
//! trees descend in turns, each prefetching its next node, so that the waits overlap.

use bytemuck::{cast, cast_mut, cast_ref};
use foldhash::HashMap;
use tabmill_base::prefetch;

use super::symmetric::{self, MAX_LEVELS, SymmetricTree};
use crate::tree::linked::LinkedTree;
use crate::tree::rule::BinSet;
use crate::tree::{NodeRef, Tree, subtree_sums};

/// The number of trees that descend together.
const GROUP: usize = 256;

/// The bits of a leaf's value, or a [`Node`].
type Cell = [u32; 2];

/// A split. The child that more training rows reached is in the next cell, so that most steps stay
/// within a cache line.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Node {
    /// A position in [`PackedTrees::conditions`]. Rows that meet it go to the far child.
    condition: u32,
    /// The distance to the far child times four. Bit 0 says whether the next cell is a leaf, and bit
    /// 1 whether the far child is.
    children: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Condition {
    column: u32,
    /// A threshold is a set too, so that a step needs no branch.
    set: BinSet,
}

impl Condition {
    #[inline(always)]
    fn is_met(&self, bins: &[u8]) -> bool {
        self.set.contains(bins[self.column as usize])
    }
}

/// A cell of a tree, and that tree's position within its group.
#[derive(Clone, Copy, Default)]
struct Cursor {
    cell: usize,
    tree: usize,
}

/// A tree whose leaf values are a table that its conditions index.
struct Table {
    start: Cursor,
    /// Trees with fewer levels start with condition 0, which no row meets.
    conditions: [u32; MAX_LEVELS],
}

#[derive(Default)]
struct Group {
    tables: Vec<Table>,
    roots: Vec<Cursor>,
}

#[derive(Default)]
pub struct PackedTrees {
    groups: Vec<Group>,
    cells: Vec<Cell>,
    /// The distinct conditions.
    conditions: Vec<Condition>,
    /// How many of the first conditions belong to tables. They are evaluated once for all trees.
    table_conditions: usize,
}

#[derive(Default)]
struct Builder {
    packed: PackedTrees,
    conditions: HashMap<Condition, u32>,
}

impl Builder {
    fn condition(&mut self, column: u32, set: BinSet) -> u32 {
        let conditions = &mut self.packed.conditions;
        *self.conditions.entry(Condition { column, set }).or_insert_with(|| {
            conditions.push(Condition { column, set });
            conditions.len() as u32 - 1
        })
    }

    fn add_table(&mut self, index: usize, levels: &[symmetric::Condition], values: &[f64]) {
        let mut conditions = [0; MAX_LEVELS];
        for (level, &symmetric::Condition { column, rule }) in
            (MAX_LEVELS - levels.len()..).zip(levels)
        {
            conditions[level] = self.condition(column, rule.to_set());
        }
        let start = Cursor { cell: self.packed.cells.len(), tree: index % GROUP };
        self.packed.groups[index / GROUP].tables.push(Table { start, conditions });
        self.packed.cells.extend(values.iter().map(|&value| cast::<_, Cell>(value)));
    }

    /// Adds a tree that has a split, depth first.
    fn add_nodes(&mut self, index: usize, tree: &Tree, linked: &LinkedTree) {
        let (root, links) = linked.links();
        let links = Vec::from_iter(links);
        let rows_below = subtree_sums(&tree.rows, &links);
        let rows = |node| match node {
            NodeRef::Split(split) => rows_below[split],
            NodeRef::Leaf(leaf) => tree.rows[leaf],
        };
        let is_leaf = |node| u32::from(matches!(node, NodeRef::Leaf(_)));
        let start = Cursor { cell: self.packed.cells.len(), tree: index % GROUP };
        self.packed.groups[index / GROUP].roots.push(start);
        // Each node, with its parent's cell if it is a far child.
        let mut pending = vec![(root, None)];
        while let Some((node, parent)) = pending.pop() {
            let cell = self.packed.cells.len();
            if let Some(parent) = parent {
                let parent_node = cast_mut::<Cell, Node>(&mut self.packed.cells[parent]);
                parent_node.children |= ((cell - parent) as u32) << 2;
            }
            let split = match node {
                NodeRef::Split(split) => split,
                NodeRef::Leaf(leaf) => {
                    self.packed.cells.push(cast(tree.values[leaf]));
                    continue;
                }
            };
            let [mut near, mut far] = links[split];
            let mut far_bins = tree.splits[split].rule.to_set();
            if rows(far) > rows(near) {
                (near, far, far_bins) = (far, near, BinSet(far_bins.0.map(|byte| !byte)));
            }
            let condition = self.condition(tree.splits[split].column, far_bins);
            let children = is_leaf(near) | is_leaf(far) << 1;
            self.packed.cells.push(cast(Node { condition, children }));
            pending.extend([(far, Some(cell)), (near, None)]);
        }
    }
}

impl PackedTrees {
    pub fn new(trees: &[Tree], linked: &[LinkedTree], symmetric: &[Option<SymmetricTree>]) -> Self {
        let mut builder = Builder::default();
        builder.condition(0, BinSet::default());
        builder.packed.groups.resize_with(trees.len().div_ceil(GROUP), Group::default);
        for (index, (tree, symmetric)) in trees.iter().zip(symmetric).enumerate() {
            match symmetric {
                Some(symmetric) => {
                    builder.add_table(index, &symmetric.conditions, &symmetric.values)
                }
                None if tree.splits.is_empty() => builder.add_table(index, &[], &tree.values),
                None => {}
            }
        }
        builder.packed.table_conditions = builder.packed.conditions.len();
        for (index, tree) in trees.iter().enumerate() {
            if symmetric[index].is_none() && !tree.splits.is_empty() {
                builder.add_nodes(index, tree, &linked[index]);
            }
        }
        builder.packed.cells.shrink_to_fit();
        builder.packed
    }

    /// Adds tree `k`'s value to `scores[k % scores.len()]`, in the order of the trees. `outcomes`
    /// is scratch space.
    pub fn add_values(&self, bins: &[u8], outcomes: &mut Vec<u8>, scores: &mut [f64]) {
        outcomes.clear();
        outcomes.push(0);
        let conditions = self.conditions[1..self.table_conditions].iter();
        outcomes.extend(conditions.map(|condition| u8::from(condition.is_met(bins))));
        let mut leaves = [0; GROUP];
        let mut output = 0;
        for group in &self.groups {
            for Table { start, conditions } in &group.tables {
                let bit = |index, &condition| 2 * index + usize::from(outcomes[condition as usize]);
                leaves[start.tree] = start.cell + conditions.iter().fold(0, bit);
                prefetch::<false>(&self.cells, leaves[start.tree]);
            }
            self.descend(&group.roots, bins, &mut leaves);
            let leaves = &leaves[..group.tables.len() + group.roots.len()];
            let values = leaves.iter().map(|&leaf| cast::<_, f64>(self.cells[leaf]));
            if let [score] = scores {
                *score = values.fold(*score, |sum, value| sum + value);
                continue;
            }
            for value in values {
                scores[output] += value;
                output = if output + 1 == scores.len() { 0 } else { output + 1 };
            }
        }
    }

    /// Finds the cell of the leaf below each of the `roots`.
    fn descend(&self, roots: &[Cursor], bins: &[u8], leaves: &mut [usize; GROUP]) {
        let mut cursors = [Cursor::default(); GROUP];
        let mut active = roots.len();
        cursors[..active].copy_from_slice(roots);
        let mut has_arrived = [false; GROUP];
        let node = |cell: usize| *cast_ref::<_, Node>(&self.cells[cell]);
        while active > 0 {
            for cursor in &cursors[..active] {
                prefetch::<false>(&self.conditions, node(cursor.cell).condition as usize);
            }
            for (Cursor { cell, .. }, has_arrived) in
                cursors[..active].iter_mut().zip(&mut has_arrived)
            {
                let Node { condition, children } = node(*cell);
                let is_far = self.conditions[condition as usize].is_met(bins);
                *cell += std::hint::select_unpredictable(is_far, children >> 2, 1) as usize;
                prefetch::<false>(&self.cells, *cell);
                *has_arrived = children >> u32::from(is_far) & 1 == 1;
            }
            // In a loop of its own, so that no step waits for the one before it.
            for turn in 0..std::mem::take(&mut active) {
                let cursor = cursors[turn];
                leaves[cursor.tree] = cursor.cell;
                cursors[active] = cursor;
                active += usize::from(!has_arrived[turn]);
            }
        }
    }
}
