//! Binned columns that are derived from the features, and that trees split on like any other.

use tabmill_base::Simd;
use tabmill_table::bins::ColumnBins;
use tabmill_table::{Features, RowBinner, Rows};

#[derive(Clone, Debug, PartialEq)]
pub enum DerivedColumn {
    /// A feature with other bin edges: those beyond its first 255 bins, or an earlier model's.
    Rebinned(usize, ColumnBins),
    Statistic(Statistic),
}

/// A target or count statistic: ranks the levels of a categorical feature, or of a pair of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    pub levels: LevelKeys,
    /// The output whose targets rank the levels, or `None` if they are ranked by row count.
    pub output: Option<usize>,
    /// The rank of each key, from 1 up. The last element is the rank of all unseen keys.
    pub bins: Vec<u8>,
}

/// The levels of one feature, or the combinations of two, that were seen in training.
#[derive(Clone, Debug, PartialEq)]
pub struct LevelKeys {
    /// The two features. A single feature is listed twice.
    pub features: [usize; 2],
    /// A level's code is its position plus 1, and a missing value's code is 0. A key is the first
    /// feature's code times this stride, plus the second's. The stride is 0 for a single feature.
    pub stride: u64,
    /// The known keys, sorted.
    pub keys: Vec<u64>,
}

impl LevelKeys {
    #[inline]
    pub fn key(&self, values: [f64; 2]) -> u64 {
        // A NaN is cast to 0.
        (values[0] + 1.0) as u64 * self.stride + (values[1] + 1.0) as u64
    }

    /// The position of `key` among the known keys, or their number if it is unseen.
    #[inline]
    pub fn find(&self, key: u64) -> usize {
        match self.keys.get(key as usize) == Some(&key) {
            true => key as usize,
            false => self.keys.binary_search(&key).unwrap_or(self.keys.len()),
        }
    }

    /// Calls `on_row` with the position within `rows` and the key of each row.
    pub fn visit(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        mut on_row: impl FnMut(usize, u64),
    ) {
        let chunk_rows = features.chunk_rows(self.features.into_iter()).min(rows.len()).max(1);
        let [mut first, mut second] = [0, 1].map(|_| vec![0.0; chunk_rows]);
        for (start, rows) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
            if self.stride > 0 {
                features.read(self.features[0], &rows, &mut first);
            }
            let pairs = first.iter().zip(features.read(self.features[1], &rows, &mut second));
            pairs
                .enumerate()
                .for_each(|(offset, (&a, &b))| on_row(start + offset, self.key([a, b])));
        }
    }
}

impl DerivedColumn {
    /// The features that the column is computed from. A single feature is listed twice.
    pub fn features(&self) -> [usize; 2] {
        match self {
            Self::Rebinned(feature, _) => [*feature; 2],
            Self::Statistic(statistic) => statistic.levels.features,
        }
    }

    /// The bin of one encoded row.
    pub fn bin(&self, row: &[f64]) -> u8 {
        match self {
            Self::Rebinned(feature, rule) => rule.bin(row[*feature]),
            Self::Statistic(Statistic { levels, bins, .. }) => {
                bins[levels.find(levels.key(levels.features.map(|feature| row[feature])))]
            }
        }
    }

    /// Writes the bins of `rows` to the start of `out`.
    pub fn bin_all(&self, features: &Features<'_>, rows: &Rows<'_>, simd: Simd, out: &mut [u8]) {
        match self {
            Self::Rebinned(feature, rule) => {
                RowBinner::new(features, rows.clone(), simd).bin(*feature, rule, out)
            }
            Self::Statistic(Statistic { levels, bins, .. }) => {
                levels.visit(features, rows, |row, key| out[row] = bins[levels.find(key)]);
            }
        }
    }
}
