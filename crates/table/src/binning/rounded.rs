//! The search for bins in single precision, with the edges in vector registers.
//!
//! Rounding keeps the order of two numbers unless it makes them equal. So the search is exact
//! wherever no value equals an edge, and it gives up on a group that has such a tie.

use std::arch::x86_64::{__m256, __m256i, __m512, __m512i};

use bytemuck::{Pod, Zeroable, cast, cast_slice, pod_read_unaligned};
use pulp::x86::{V3, V4};

use super::MISSING_BIN;

/// The number of values that are searched in lockstep, so that their steps overlap.
pub(super) const GROUP: usize = 64;

/// The vector operations of the search.
pub(super) trait Lanes: Copy {
    type Floats: Pod;
    type Nodes: Pod;
    const COUNT: usize = size_of::<Self::Floats>() / size_of::<f32>();

    /// The lanes of `table` that the low bits of `nodes` number.
    fn permute(self, table: Self::Floats, nodes: Self::Nodes) -> Self::Floats;

    /// For each lane, the one of `sides` that this `bit` of its node numbers.
    fn blend(self, sides: [Self::Floats; 2], nodes: Self::Nodes, bit: u32) -> Self::Floats;

    /// The children that the `keys` go to, and a mask of the keys that equal their edge.
    fn descend(
        self,
        nodes: Self::Nodes,
        edges: Self::Floats,
        keys: Self::Floats,
    ) -> (Self::Nodes, u32);
}

const EQUAL: i32 = std::arch::x86_64::_CMP_EQ_OQ;
const LESS: i32 = std::arch::x86_64::_CMP_LT_OQ;

impl Lanes for V3 {
    type Floats = __m256;
    type Nodes = __m256i;

    #[inline(always)]
    fn permute(self, table: __m256, nodes: __m256i) -> __m256 {
        self.avx2._mm256_permutevar8x32_ps(table, nodes)
    }

    #[inline(always)]
    fn blend(self, [low, high]: [__m256; 2], nodes: __m256i, bit: u32) -> __m256 {
        let signs = self.avx2._mm256_sllv_epi32(nodes, cast([31 - bit; 8]));
        self.avx._mm256_blendv_ps(low, high, cast(signs))
    }

    #[inline(always)]
    fn descend(self, nodes: __m256i, edges: __m256, keys: __m256) -> (__m256i, u32) {
        let is_above = cast(self.avx._mm256_cmp_ps::<LESS>(edges, keys));
        let left = self.avx2._mm256_add_epi32(nodes, nodes);
        let ties = self.avx._mm256_movemask_ps(self.avx._mm256_cmp_ps::<EQUAL>(edges, keys));
        (self.avx2._mm256_sub_epi32(left, is_above), ties as u32)
    }
}

impl Lanes for V4 {
    type Floats = __m512;
    type Nodes = __m512i;

    #[inline(always)]
    fn permute(self, table: __m512, nodes: __m512i) -> __m512 {
        self.avx512f._mm512_permutexvar_ps(nodes, table)
    }

    #[inline(always)]
    fn blend(self, [low, high]: [__m512; 2], nodes: __m512i, bit: u32) -> __m512 {
        let is_high = self.avx512f._mm512_test_epi32_mask(nodes, cast([1u32 << bit; 16]));
        self.avx512f._mm512_mask_blend_ps(is_high, low, high)
    }

    #[inline(always)]
    fn descend(self, nodes: __m512i, edges: __m512, keys: __m512) -> (__m512i, u32) {
        let avx = self.avx512f;
        let is_above = avx._mm512_cmp_ps_mask::<LESS>(edges, keys);
        let left = avx._mm512_add_epi32(nodes, nodes);
        let ties = avx._mm512_cmp_ps_mask::<EQUAL>(edges, keys);
        (avx._mm512_mask_add_epi32(left, is_above, left, cast([1; 16])), ties.into())
    }
}

/// Moves each key down from the `LEVEL` of the tree. Returns whether any equals its edge.
#[inline(always)]
fn descend<L: Lanes, const LEVEL: u32>(
    lanes: L,
    tree: &[f32; 256],
    keys: &[f32; GROUP],
    nodes: &mut [u32; GROUP],
) -> bool {
    // The upper levels share the first vector.
    let first = (1 << LEVEL) / L::COUNT;
    let mut ties = 0;
    for (nodes, keys) in nodes.chunks_exact_mut(L::COUNT).zip(keys.chunks_exact(L::COUNT)) {
        let current = pod_read_unaligned(cast_slice(nodes));
        let mut edges = [L::Floats::zeroed(); 16];
        for vector in 0..first.max(1) {
            let table = &tree[(first + vector) * L::COUNT..][..L::COUNT];
            edges[vector] = lanes.permute(pod_read_unaligned(cast_slice(table)), current);
        }
        for bit in L::COUNT.ilog2()..LEVEL {
            for pair in 0..1 << (LEVEL - bit - 1) {
                edges[pair] = lanes.blend([edges[2 * pair], edges[2 * pair + 1]], current, bit);
            }
        }
        let (next, equal) = lanes.descend(current, edges[0], pod_read_unaligned(cast_slice(keys)));
        nodes.copy_from_slice(cast_slice(&[next]));
        ties |= equal;
    }
    ties != 0
}

/// Bins the `values` by a `tree` of so many levels. Returns `false` if a tie made that inexact.
#[inline(always)]
pub(super) fn search<L: Lanes>(
    lanes: L,
    tree: &[f32; 256],
    depth: u32,
    values: &[f64; GROUP],
    bins: &mut [u8; GROUP],
) -> bool {
    let mut keys = [0.0; GROUP];
    for (key, &value) in keys.iter_mut().zip(values) {
        *key = value as f32;
    }
    let mut nodes = [1; GROUP];
    let mut has_ties = false;
    macro_rules! levels {
        ($($level:literal)*) => {$(
            has_ties |= $level < depth && descend::<L, $level>(lanes, tree, &keys, &mut nodes);
        )*};
    }
    levels!(0 1 2 3 4 5 6 7);
    for row in 0..GROUP {
        let found = (nodes[row] + 1 - (1 << depth)) as u8;
        bins[row] = if keys[row].is_nan() { MISSING_BIN } else { found };
    }
    !has_ties
}
