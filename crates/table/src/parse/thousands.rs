//! Decides whether the one separator in numbers such as `85.221` and `85,221` divides thousands.
//!
//! A program that writes `914` and not `914.000` also drops the last zero of one fraction in ten,
//! and such a cell would prove the decimal mark. So integers beside nothing but groups of three
//! digits indicate thousands.

/// The number of the 64 buckets that counts as many values. By chance, fractions fill so many
/// with no shorter one about once in 25 columns, and have an integer among them once in 30.
const MANY_VALUES: u32 = 24;
/// The number of buckets that suffices beside two distinct integers, or with a last zero.
const SEVERAL_VALUES: u32 = 3;
/// An integer that is ignored, since it often stands for a missing value among fractions.
const PLACEHOLDER: i64 = 999;
/// A number within this factor of the training range is still on the scale of training.
const SCALE_FACTOR: f64 = 10.0;

/// The minimum and maximum of some positive numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bounds {
    /// Inverted, so that the default is empty and both ends merge by their maximum.
    inverted_min: u32,
    max: u32,
}

impl Bounds {
    #[inline(always)]
    fn of(number: u64) -> Self {
        let max = number.min(u32::MAX.into()) as u32;
        Self { inverted_min: !max, max }
    }

    fn min(self) -> u32 {
        !self.inverted_min
    }

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.inverted_min = self.inverted_min.max(other.inverted_min);
        self.max = self.max.max(other.max);
    }
}

/// Facts about a column's marked cells, which have one separator and three digits after it, and
/// about its plain integers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ThousandsEvidence {
    /// For each format, whether it takes some cell's separator as dividing thousands.
    formats: [bool; 2],
    /// A bit for each hash bucket of the marked cells, to estimate how many are distinct.
    buckets: u64,
    /// Whether one ends in 0, which a program that writes `914` would have dropped from a fraction.
    has_last_zero: bool,
    /// Whether one ends in another digit than 0.
    has_last_nonzero: bool,
    /// The bounds of the marked cells, parsed as thousands.
    marked: Bounds,
    integers: Bounds,
}

impl ThousandsEvidence {
    /// Adds a cell that is the number `digits` in `format`, and a thousandth of it in the other.
    #[inline(always)]
    pub fn add_marked(&mut self, digits: u64, format: usize) {
        self.formats[format] = true;
        // A multiplicative hash, since round numbers share their lowest bits.
        self.buckets |= 1 << (digits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
        self.has_last_zero |= digits.is_multiple_of(10);
        self.has_last_nonzero |= !digits.is_multiple_of(10);
        self.marked.merge(Bounds::of(digits));
    }

    #[inline(always)]
    pub fn add_integer(&mut self, integer: i64) {
        if integer > 0 && integer != PLACEHOLDER {
            self.integers.merge(Bounds::of(integer.unsigned_abs()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.formats = [0, 1].map(|format| self.formats[format] | other.formats[format]);
        self.buckets |= other.buckets;
        self.has_last_zero |= other.has_last_zero;
        self.has_last_nonzero |= other.has_last_nonzero;
        self.marked.merge(other.marked);
        self.integers.merge(other.integers);
    }

    /// The format in which every marked cell has thousands.
    pub fn format(&self) -> Option<usize> {
        (self.formats[0] != self.formats[1]).then_some(usize::from(self.formats[1]))
    }

    /// Whether the column alone indicates thousands.
    pub fn are_likely(&self) -> bool {
        let has_two_integers = self.integers.min() < self.integers.max;
        match self.integers.max {
            100..1000 => {
                self.are_many() || ((has_two_integers || self.has_last_zero) && self.are_several())
            }
            1..100 => self.are_many() && has_two_integers,
            _ => false,
        }
    }

    /// Whether it does so clearly enough to overrule the other columns.
    pub fn are_certain(&self) -> bool {
        self.are_likely() && (self.are_many() || self.has_last_zero)
    }

    /// Whether the cells must have thousands if they are prices. Only small prices, as of fuel,
    /// have three decimals.
    pub fn are_large_prices(&self) -> bool {
        self.are_several() && self.marked.max >= 10_000 && self.integers.max < 1000
    }

    /// Whether several cells have a point and all end in 0, as `17.000` and `23.500` do. Only one
    /// in ten measurements with three decimals would.
    pub fn are_round_with_points(&self) -> bool {
        self.format() == Some(1)
            && self.are_several()
            && !self.has_last_nonzero
            && self.integers.max < 1000
    }

    /// Whether some cell ends in 0, as it does in a format with a fixed number of decimals.
    pub fn has_last_zero(&self) -> bool {
        self.has_last_zero
    }

    fn are_many(&self) -> bool {
        self.buckets.count_ones() >= MANY_VALUES
    }

    pub fn are_several(&self) -> bool {
        self.buckets.count_ones() >= SEVERAL_VALUES
    }
}

/// The range of a column's numbers in training.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrainingScale {
    min: f64,
    /// The first quantile above zero.
    low: f64,
    max: f64,
    is_integer: bool,
}

/// Which meaning of a separator agrees with the numbers of training.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScaleMatch {
    Thousands,
    Decimals,
    /// Training had only integers, but of both magnitudes.
    Either,
    Unknown,
}

impl TrainingScale {
    /// The scale of numbers from `min` to `max` that have these sorted `quantiles`.
    pub fn new(min: f64, max: f64, quantiles: &[f64]) -> Self {
        let known_values = || quantiles.iter().copied().chain([min, max]);
        Self {
            min,
            low: quantiles.iter().copied().find(|&cut| cut > 0.0).unwrap_or(0.0),
            max: max.abs().max(min.abs()),
            is_integer: known_values().all(|number| number.fract() == 0.0),
        }
    }

    pub fn compare(&self, cells: &ThousandsEvidence) -> ScaleMatch {
        let min = f64::from(cells.marked.min());
        let max = f64::from(cells.marked.max);
        if cells.format().is_none() {
            ScaleMatch::Unknown
        } else if max > SCALE_FACTOR * self.max {
            ScaleMatch::Decimals
        } else if self.max < 1000.0 {
            ScaleMatch::Unknown
        } else if max / 1000.0 < self.min / SCALE_FACTOR
            || (self.is_integer && min / 1000.0 < self.low)
        {
            ScaleMatch::Thousands
        } else if self.is_integer {
            ScaleMatch::Either
        } else {
            ScaleMatch::Unknown
        }
    }
}
