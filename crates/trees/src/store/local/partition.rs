//! Which rows of a block are in which node.

use std::ops::Range;

use tabmill_base::Simd;

use crate::store::NodeId;
use crate::tree::rule::SplitRule;

const CHUNK: usize = 256;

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

    /// Partitions `node` stably by `rule`, and appends its two children.
    pub fn split(
        &mut self,
        node: NodeId,
        bins: &[u8],
        rule: &SplitRule,
        right_rows: &mut Vec<u16>,
        simd: Simd,
    ) {
        let Range { start, end } = self.nodes[node];
        let rows = &mut self.order[start as usize..end as usize];
        right_rows.resize(right_rows.len().max(rows.len()), 0);
        let lefts =
            if rows.is_empty() { 0 } else { partition_rows(rows, right_rows, bins, rule, simd) };
        self.nodes.extend([start..start + lefts as u32, start + lefts as u32..end]);
    }
}

/// Moves the rows that go right to the end, and returns how many go left.
///
/// All bins of a chunk are loaded before any row moves, so that their cache misses overlap. Each
/// row is then written to both sides and one side advances, since a branch would be unpredictable.
fn partition_rows(
    rows: &mut [u16],
    right_rows: &mut [u16],
    bins: &[u8],
    rule: &SplitRule,
    simd: Simd,
) -> usize {
    simd.run(
        #[inline(always)]
        || {
            let mut sides = [0; CHUNK];
            let mut rights = 0;
            for start in (0..rows.len()).step_by(CHUNK) {
                let chunk = start..rows.len().min(start + CHUNK);
                gather_bins(&rows[chunk.clone()], bins, &mut sides);
                for group in sides[..chunk.len().next_multiple_of(32)].as_chunks_mut().0 {
                    *group = rule.right_mask(*group, simd);
                }
                #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
                let mut position = start;
                #[cfg(target_arch = "x86_64")]
                if let Some(level) = simd.avx2() {
                    for &sides in sides[..chunk.len()].as_chunks().0 {
                        rights = move_eight(level, rows, right_rows, position, rights, sides);
                        position += 8;
                    }
                }
                for position in position..chunk.end {
                    let row = rows[position];
                    (rows[position - rights], right_rows[rights]) = (row, row);
                    rights += usize::from(sides[position - start] & 1);
                }
            }
            let lefts = rows.len() - rights;
            rows[lefts..].copy_from_slice(&right_rows[..rights]);
            lefts
        },
    )
}

/// Gathers the bins of `rows`. A single bounds check for all lets more loads be in flight at once.
#[inline(always)]
#[allow(unsafe_code)]
fn gather_bins(rows: &[u16], bins: &[u8], found: &mut [u8; CHUNK]) {
    assert!(usize::from(rows.iter().fold(0, |last, &row| row.max(last))) < bins.len());
    for (bin, &row) in found.iter_mut().zip(rows) {
        // SAFETY: the greatest row is within `bins`.
        *bin = unsafe { *bins.get_unchecked(usize::from(row)) };
    }
}

/// Moves eight rows with one shuffle for each side. Returns how many have gone right so far.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn move_eight(
    level: pulp::x86::V3,
    rows: &mut [u16],
    right_rows: &mut [u16],
    position: usize,
    rights: usize,
    sides: [u8; 8],
) -> usize {
    use bytemuck::{cast, cast_slice, pod_read_unaligned};
    /// For each mask, the shuffle that brings its rows to the front.
    static GATHER: [[u16; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut mask = 0;
        while mask < 256 {
            let mut remaining = mask;
            let mut lane = 0;
            while remaining != 0 {
                table[mask][lane] = 0x0100 + 0x0202 * usize::trailing_zeros(remaining) as u16;
                remaining &= remaining - 1;
                lane += 1;
            }
            mask += 1;
        }
        table
    };
    let mask = level.sse2._mm_movemask_epi8(cast([sides, [0; 8]])) as u8;
    let eight = pod_read_unaligned(cast_slice(&rows[position..position + 8]));
    let [left, right] = [GATHER[usize::from(!mask)], GATHER[usize::from(mask)]];
    let left: [u16; 8] = cast(level.ssse3._mm_shuffle_epi8(eight, cast(left)));
    let right: [u16; 8] = cast(level.ssse3._mm_shuffle_epi8(eight, cast(right)));
    rows[position - rights..][..8].copy_from_slice(&left);
    right_rows[rights..][..8].copy_from_slice(&right);
    rights + mask.count_ones() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_simd_level_divides_rows_as_a_plain_filter_does() {
        let bins: Vec<u8> = (0..3000u32).map(|row| (row * row / 7) as u8).collect();
        let rules = [
            SplitRule::Above { bin: 99, missing_right: true },
            SplitRule::Above { bin: 0, missing_right: false },
            SplitRule::Among((0..=255).filter(|bin| bin % 3 == 0).collect()),
        ];
        for (rule, simd) in rules
            .iter()
            .flat_map(|rule| Simd::supported().into_iter().map(move |simd| (rule, simd)))
        {
            for length in [0, 1, 7, 8, 9, 255, 256, 257, 1500] {
                let rows = (0..length).map(|row| 2 * row);
                let mut partition = Partition::default();
                partition.reset(|root| root.extend(rows.clone()));
                partition.split(0, &bins, rule, &mut Vec::new(), simd);
                let (right, left): (Vec<u16>, Vec<u16>) =
                    rows.partition(|&row| rule.goes_right(bins[usize::from(row)]));
                assert_eq!((partition.rows(1), partition.rows(2)), (&left[..], &right[..]));
            }
        }
    }
}
