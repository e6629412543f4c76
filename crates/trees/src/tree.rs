//! A tree as the list of its splits, in the order in which they were made.
//!
//! A tree starts as leaf 0. Split number `k` divides an existing leaf: the rows that go left keep
//! its number, and those that go right become leaf `k + 1`. So no list can describe a cycle.

pub const MOST_LEAVES: usize = 1 << 16;

/// A set of bins, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BinSet(pub [u8; 32]);

impl BinSet {
    #[inline(always)]
    pub fn contains(&self, bin: u8) -> bool {
        (self.0[usize::from(bin / 8)] >> (bin % 8)) & 1 == 1
    }
}

impl FromIterator<u8> for BinSet {
    fn from_iter<I: IntoIterator<Item = u8>>(bins: I) -> Self {
        let mut set = Self::default();
        bins.into_iter().for_each(|bin| set.0[usize::from(bin / 8)] |= 1 << (bin % 8));
        set
    }
}

/// Which bins of a column go right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Those above `bin`, and gaps if `missing_right`. With `missing_right`, `bin` is not 0.
    Above { bin: u8, missing_right: bool },
    /// Those in a set.
    Among(BinSet),
}

#[cfg(test)]
impl Rule {
    /// The plain twin of every kernel that applies a rule.
    pub fn goes_right(&self, value: u8) -> bool {
        match *self {
            Self::Above { missing_right, .. } if value == tabmill_table::bins::MISSING_BIN => missing_right,
            Self::Above { bin, .. } => value > bin,
            Self::Among(set) => set.contains(value),
        }
    }
}

/// [`Rule::Above`] as one comparison: subtracting 1 wraps the missing bin round to the top.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threshold {
    shift: u8,
    limit: u8,
}

impl Threshold {
    pub fn new(bin: u8, missing_right: bool) -> Self {
        Self { shift: missing_right.into(), limit: bin - u8::from(missing_right) }
    }

    #[inline(always)]
    pub fn goes_right(self, value: u8) -> bool {
        value.wrapping_sub(self.shift) > self.limit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub leaf: u32,
    pub column: u32,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub splits: Vec<Split>,
    /// What each leaf adds to the score; one more than there are splits.
    pub values: Vec<f64>,
}

impl Tree {
    /// The leaf of a row, by the definition above. The plain twin of both prediction engines.
    #[cfg(test)]
    pub fn leaf(&self, bin: impl Fn(usize) -> u8) -> usize {
        self.splits.iter().enumerate().fold(0, |leaf, (k, split)| {
            let moves =
                leaf == split.leaf as usize && split.rule.goes_right(bin(split.column as usize));
            if moves { k + 1 } else { leaf }
        })
    }
}
