//! Finds the bin of a number by a branchless binary search.

use std::sync::OnceLock;

use tabmill_base::Simd;
use tabmill_base::math::order_key;

#[cfg(target_arch = "x86_64")]
use super::rounded;
use super::{MAX_BINS, MISSING_BIN};

/// The number of searches that run in lockstep, so that their loads overlap.
const LANES: usize = 8;

/// The sorted edges of a numeric column's bins.
#[derive(Clone, Debug)]
pub struct Edges {
    values: Vec<f64>,
    /// It is built on first use, since most columns of a wide sparse table never need it.
    tree: OnceLock<Box<SearchTree>>,
    bins_of_bytes: OnceLock<Box<[u8; 256]>>,
}

/// A complete binary tree: node 1 is the root, and node `n` has the children `2n` and `2n + 1`.
#[derive(Clone, Debug)]
struct SearchTree {
    depth: u32,
    keys: [u64; 256],
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    rounded: [f32; 256],
}

/// An order-preserving key. It is unsigned, since such a comparison is added in one instruction.
#[inline(always)]
fn key(value: f64) -> u64 {
    order_key(value + 0.0) as u64 ^ (1 << 63)
}

impl PartialEq for Edges {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Edges {
    /// Takes fewer than [`MAX_BINS`] sorted numbers.
    pub fn new(values: Vec<f64>) -> Self {
        assert!(values.len() < MAX_BINS, "a bin must fit a byte");
        Self { values, tree: OnceLock::new(), bins_of_bytes: OnceLock::new() }
    }

    /// Like [`Self::new`], but returns `None` for invalid edges, as a damaged file may have.
    pub fn checked(values: Vec<f64>) -> Option<Self> {
        let are_valid = values.is_sorted() && !values.iter().any(|edge| edge.is_nan());
        (values.len() < MAX_BINS && are_valid).then(|| Self::new(values))
    }

    /// The edges themselves.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The bin of each number from 0 to 255.
    pub(crate) fn bins_of_bytes(&self) -> &[u8; 256] {
        let bin = |byte: usize| 1 + self.values.partition_point(|&edge| edge < byte as f64) as u8;
        self.bins_of_bytes.get_or_init(|| Box::new(std::array::from_fn(bin)))
    }

    /// Bins all but the last few `values`, and returns how many that was.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(super) fn search(&self, values: &[f64], bins: &mut [u8], simd: Simd) -> usize {
        let tree = self.tree.get_or_init(|| Box::new(SearchTree::new(&self.values)));
        #[cfg(target_arch = "x86_64")]
        match (simd.avx512(), simd.avx2()) {
            (Some(level), _) => return tree.search_rounded(level, values, bins, simd),
            (_, Some(level)) => return tree.search_rounded(level, values, bins, simd),
            _ => {}
        }
        tree.search(values, bins)
    }
}

impl SearchTree {
    fn new(edges: &[f64]) -> Self {
        let depth = (edges.len() + 1).next_power_of_two().ilog2();
        let mut tree = Self { depth, keys: [u64::MAX; _], rounded: [f32::INFINITY; _] };
        for (rank, &edge) in (1usize..).zip(edges) {
            let node = (rank + (1 << depth)) >> (rank.trailing_zeros() + 1);
            (tree.keys[node], tree.rounded[node]) = (key(edge), edge as f32);
        }
        tree
    }

    #[cfg(target_arch = "x86_64")]
    fn search_rounded(
        &self,
        lanes: impl rounded::Lanes,
        values: &[f64],
        bins: &mut [u8],
        simd: Simd,
    ) -> usize {
        let (groups, rest) = values.as_chunks();
        simd.run(
            #[inline(always)]
            || {
                for (values, bins) in groups.iter().zip(bins.as_chunks_mut().0) {
                    if !rounded::search(lanes, &self.rounded, self.depth, values, bins) {
                        self.search(values, bins);
                    }
                }
            },
        );
        let done = groups.len() * rounded::GROUP;
        done + self.search(rest, &mut bins[done..])
    }

    #[inline(never)]
    fn search(&self, values: &[f64], bins: &mut [u8]) -> usize {
        let groups = values.as_chunks::<LANES>().0;
        for (values, bins) in groups.iter().zip(bins.as_chunks_mut::<LANES>().0) {
            let keys = values.map(key);
            let mut nodes = [1usize; LANES];
            for _ in 0..self.depth {
                for (node, key) in nodes.iter_mut().zip(keys) {
                    *node = 2 * *node + usize::from(self.keys[*node % 256] < key);
                }
            }
            for ((bin, node), value) in bins.iter_mut().zip(nodes).zip(values) {
                let found = (node + 1 - (1 << self.depth)) as u8;
                *bin = std::hint::select_unpredictable(value.is_nan(), MISSING_BIN, found);
            }
        }
        groups.len() * LANES
    }
}
