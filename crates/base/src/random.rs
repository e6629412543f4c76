//! Counter-based random numbers. A number depends on its purpose and index, never on earlier draws,
//! so threads and machines can divide the rows in any way.

/// What a stream is for. The numbers are part of every fingerprint.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// The rows from which bin edges and column summaries are taken.
    ValueSample = 1,
    /// The rows that are held out from training.
    HoldOut = 2,
    /// The noise added before gradients are rounded.
    Rounding = 3,
    /// The rows that a tree is grown on.
    RowSample = 4,
    /// The columns that a node may split on.
    ColumnSample = 5,
    /// The order of rows for ordered target statistics.
    Buckets = 6,
    /// The rounds that DART drops.
    Dropout = 7,
    /// The noise in the scores of splits.
    SplitNoise = 8,
    /// The order of rows that have the same score.
    Ties = 9,
    /// The permutation of a column for permutation importance.
    Shuffle = 10,
    /// The pivot rows of a low-rank kernel matrix.
    Pivots = 11,
    /// The vectors that a trace is estimated with.
    Probes = 12,
    /// Functions drawn from a posterior.
    Samples = 13,
    /// The feature permutations from which Shapley values are sampled.
    Reveals = 14,
    /// The side that each shared clause starts on.
    Signs = 15,
    /// The random choices in an epoch of a Tsetlin machine.
    Feedback = 16,
    /// The initial weights of a network.
    Weights = 17,
    /// The seeds of a search's trials, and the settings that it draws.
    Search = 18,
    /// The blocks of rows in a resample.
    Bootstrap = 19,
}

/// An endless table of random numbers, read by index.
#[derive(Clone, Copy, Debug)]
pub struct Stream(u64);

impl Stream {
    /// The stream of a seed for one purpose.
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self(seed).branch(purpose as u64)
    }

    /// The state, from which a GPU kernel draws the same numbers.
    pub fn state(self) -> u64 {
        self.0
    }

    /// An independent stream, for example that of one round.
    pub fn branch(self, index: u64) -> Self {
        Self(Self(self.bits(index)).bits(0))
    }

    /// 64 random bits: output number `index` of SplitMix64.
    #[inline(always)]
    pub fn bits(self, index: u64) -> u64 {
        let z = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// 16 random bits from 32-bit products, which every SIMD level has. For rounding noise only:
    /// the sequence repeats after 2^32 indices.
    #[inline(always)]
    pub fn noise(self, index: u64) -> u16 {
        let z = (index as u32).wrapping_add(self.0 as u32).wrapping_mul(0x9e37_79b1);
        let z = (z ^ (z >> 15) ^ (self.0 >> 32) as u32).wrapping_mul(0x85eb_ca6b);
        ((z ^ (z >> 13)).wrapping_mul(0xc2b2_ae35) >> 16) as u16
    }

    /// A uniform integer from 0 up to, but not including, `count`.
    pub fn below(self, index: u64, count: usize) -> usize {
        (self.bits(index) % count as u64) as usize
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last as u64, last + 1)));
    }

    /// A number from 0 up to, but not including, 1.
    #[inline(always)]
    pub fn unit(self, index: u64) -> f64 {
        (self.bits(index) >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_are_uniform_and_branches_are_uncorrelated() {
        let root = Stream::new(0, Purpose::Rounding);
        let draws: [fn(Stream, u64) -> f64; 2] =
            [Stream::unit, |stream, index| f64::from(stream.noise(index)) / 65_536.0];
        for draw in draws {
            let mean = |of: &dyn Fn(u64) -> f64| (0..100_000).map(of).sum::<f64>() / 1e5;
            let centred = |branch, index| draw(root.branch(branch), index) - 0.5;
            assert!(mean(&|i| centred(0, i)).abs() < 0.004);
            assert!((mean(&|i| centred(0, i).powi(2)) - 1.0 / 12.0).abs() < 0.001);
            assert!(mean(&|i| centred(0, i) * centred(1, i)).abs() < 0.001);
            assert!(mean(&|i| centred(0, i) * centred(0, i + 1)).abs() < 0.001);
        }
    }
}
