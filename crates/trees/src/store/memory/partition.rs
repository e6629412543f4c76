//! Which rows of a block are in which node.

use std::ops::Range;

use crate::store::NodeId;
use crate::tree::{Rule, Threshold};

/// Row numbers arranged so that each node's rows lie together.
#[derive(Default)]
pub struct Partition {
    order: Vec<u16>,
    nodes: Vec<Range<u32>>,
}

impl Partition {
    /// Starts again, with the rows that `fill` appends in the root.
    pub fn reset(&mut self, fill: impl FnOnce(&mut Vec<u16>)) {
        self.order.clear();
        fill(&mut self.order);
        self.nodes.clear();
        self.nodes.push(0..self.order.len() as u32);
    }

    #[inline]
    pub fn rows(&self, node: NodeId) -> &[u16] {
        &self.order[self.nodes[node].start as usize..self.nodes[node].end as usize]
    }

    /// Appends the two children of `node`. Each keeps its rows in their present order.
    pub fn split(&mut self, node: NodeId, bins: &[u8], rule: &Rule, spare: &mut Vec<u16>) {
        let Range { start, end } = self.nodes[node];
        let rows = &mut self.order[start as usize..end as usize];
        spare.resize(spare.len().max(rows.len()), 0);
        let lefts = match *rule {
            Rule::Above { bin, missing_right } => {
                let threshold = Threshold::new(bin, missing_right);
                divide(rows, spare, |row| threshold.goes_right(bins[row]))
            }
            Rule::Among(set) => divide(rows, spare, |row| set.contains(bins[row])),
        };
        self.nodes.extend([start..start + lefts as u32, start + lefts as u32..end]);
    }
}

/// Writes each row to both sides and advances one, since a branch here cannot be predicted.
#[inline(always)]
fn divide(rows: &mut [u16], spare: &mut [u16], goes_right: impl Fn(usize) -> bool) -> usize {
    let mut rights = 0;
    for position in 0..rows.len() {
        let row = rows[position];
        rows[position - rights] = row;
        spare[rights] = row;
        rights += usize::from(goes_right(row.into()));
    }
    let lefts = rows.len() - rights;
    rows[lefts..].copy_from_slice(&spare[..rights]);
    lefts
}
