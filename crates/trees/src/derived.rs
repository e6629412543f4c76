//! Columns of bins that trees split on besides the features' own.

use tabmill_table::bins::ColumnBins;
use tabmill_table::{Features, Rows};

#[derive(Clone, Debug, PartialEq)]
pub enum Derived {
    /// A feature under another rule: more of its edges, or those of an earlier model.
    Rebinned(usize, ColumnBins),
    Statistic(Statistic),
}

/// Ranks the levels of a categorical feature, or the combinations of two.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    pub levels: Levels,
    /// The output whose targets rank them; with none, their number of rows does.
    pub output: Option<usize>,
    /// The rank of each key from 1 up, and last that of all others.
    pub bins: Vec<u8>,
}

/// The levels of one feature, or the combinations of two, that training had.
#[derive(Clone, Debug, PartialEq)]
pub struct Levels {
    /// The same twice for a single one.
    pub features: [usize; 2],
    /// A level's code is its position plus 1, and a gap's is 0. A key is the first feature's code
    /// times this, plus the second's. It is 0 for a single feature.
    pub stride: u64,
    /// In rising order.
    pub keys: Vec<u64>,
}

impl Levels {
    #[inline]
    pub fn key(&self, values: [f64; 2]) -> u64 {
        // A NaN is cast to 0.
        (values[0] + 1.0) as u64 * self.stride + (values[1] + 1.0) as u64
    }

    /// The position of a key, or one past the last.
    #[inline]
    pub fn find(&self, key: u64) -> usize {
        match self.keys.get(key as usize) == Some(&key) {
            true => key as usize,
            false => self.keys.binary_search(&key).unwrap_or(self.keys.len()),
        }
    }

    /// Gives `take` the key of each of `rows`, after its position among them.
    pub fn visit(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        mut take: impl FnMut(usize, u64),
    ) {
        let chunk_rows = features.chunk_rows(self.features.into_iter()).min(rows.len()).max(1);
        let [mut first, mut second] = [0, 1].map(|_| vec![0.0; chunk_rows]);
        for (start, rows) in (0..).step_by(chunk_rows).zip(rows.chunks(chunk_rows)) {
            if self.stride > 0 {
                features.read(self.features[0], &rows, &mut first);
            }
            let pairs = first.iter().zip(features.read(self.features[1], &rows, &mut second));
            pairs.enumerate().for_each(|(offset, (&a, &b))| take(start + offset, self.key([a, b])));
        }
    }
}

impl Derived {
    /// What it is made from; the same twice if that is one feature.
    pub fn features(&self) -> [usize; 2] {
        match self {
            Self::Rebinned(feature, _) => [*feature; 2],
            Self::Statistic(own) => own.levels.features,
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

    /// Writes the bins of `rows` to the start of `out`, by way of `buffer`.
    pub fn bin_all(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        buffer: &mut [f64],
        out: &mut [u8],
    ) {
        match self {
            Self::Rebinned(feature, rule) => features.bin(*feature, rule, rows, buffer, out),
            Self::Statistic(Statistic { levels, bins, .. }) => {
                levels.visit(features, rows, |row, key| out[row] = bins[levels.find(key)]);
            }
        }
    }
}
