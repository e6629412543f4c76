//! Whether the one mark in numbers such as `85.221` and `85,221` divides thousands.
//!
//! A program that writes `914` and not `914.000` also drops the last zero of one fraction in ten,
//! and that cell would prove the decimal mark. So whole numbers beside nothing but groups of three
//! digits show thousands.

use crate::Summary;

/// Of 64 buckets. By chance, fractions fill so many with no shorter one about once in 25 columns,
/// and have a whole number among them once in 30.
const MANY_VALUES: u32 = 24;
/// Enough beside two different whole numbers, or with a last zero.
const SOME_VALUES: u32 = 3;
/// Often stands for a missing value among fractions.
const PLACEHOLDER: i64 = 999;
/// A number may be so many times the greatest of training, and still be of its scale.
const REACH: f64 = 10.0;

/// The least and the greatest of some numbers above zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Span {
    /// Inverted, so that the default is empty and both ends merge by their maximum.
    inverted_least: u32,
    greatest: u32,
}

impl Span {
    #[inline(always)]
    fn of(number: u64) -> Self {
        let greatest = number.min(u32::MAX.into()) as u32;
        Self { inverted_least: !greatest, greatest }
    }

    fn least(self) -> u32 {
        !self.inverted_least
    }

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.inverted_least = self.inverted_least.max(other.inverted_least);
        self.greatest = self.greatest.max(other.greatest);
    }
}

/// The cells of a column that have one mark and three digits, and those that have no mark.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Thousands {
    /// For each way, whether it reads some cell's mark as thousands.
    ways: [bool; 2],
    /// A bit for each remainder of the marked cells, to count different ones.
    buckets: u64,
    /// Whether one ends in 0, which a program that writes `914` would have dropped from a fraction.
    has_last_zero: bool,
    /// Whether one ends in another digit than 0.
    has_last_nonzero: bool,
    /// Read as thousands.
    marked: Span,
    wholes: Span,
}

impl Thousands {
    /// Adds a cell that is the number `digits` in `way`, and a thousandth of it in the other.
    #[inline(always)]
    pub fn add_marked(&mut self, digits: u64, way: usize) {
        self.ways[way] = true;
        // Not the lowest bits, which round numbers share.
        self.buckets |= 1 << (digits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
        self.has_last_zero |= digits.is_multiple_of(10);
        self.has_last_nonzero |= !digits.is_multiple_of(10);
        self.marked.merge(Span::of(digits));
    }

    #[inline(always)]
    pub fn add_whole(&mut self, whole: i64) {
        if whole > 0 && whole != PLACEHOLDER {
            self.wholes.merge(Span::of(whole.unsigned_abs()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.ways = [0, 1].map(|way| self.ways[way] | other.ways[way]);
        self.buckets |= other.buckets;
        self.has_last_zero |= other.has_last_zero;
        self.has_last_nonzero |= other.has_last_nonzero;
        self.marked.merge(other.marked);
        self.wholes.merge(other.wholes);
    }

    /// The way in which every such mark divides thousands.
    pub fn way(&self) -> Option<usize> {
        (self.ways[0] != self.ways[1]).then_some(usize::from(self.ways[1]))
    }

    /// Whether the column's own cells show thousands.
    pub fn are_shown(&self) -> bool {
        let has_two_wholes = self.wholes.least() < self.wholes.greatest;
        match self.wholes.greatest {
            100..1000 => {
                self.are_many() || ((has_two_wholes || self.has_last_zero) && self.are_several())
            }
            1..100 => self.are_many() && has_two_wholes,
            _ => false,
        }
    }

    /// Whether they show it so clearly that other columns do not count.
    pub fn are_certain(&self) -> bool {
        self.are_shown() && (self.are_many() || self.has_last_zero)
    }

    /// Whether as prices they must have thousands. Only small ones, as of fuel, have three decimals.
    pub fn are_large_prices(&self) -> bool {
        self.are_several() && self.marked.greatest >= 10_000 && self.wholes.greatest < 1000
    }

    /// Whether several cells have a point and all end in 0, as `17.000` and `23.500` do. Only one
    /// in ten measurements with three decimals would.
    pub fn are_round_with_points(&self) -> bool {
        self.way() == Some(1)
            && self.are_several()
            && !self.has_last_nonzero
            && self.wholes.greatest < 1000
    }

    /// Whether some cell ends in 0, as it does in a format with a fixed number of decimals.
    pub fn has_last_zero(&self) -> bool {
        self.has_last_zero
    }

    fn are_many(&self) -> bool {
        self.buckets.count_ones() >= MANY_VALUES
    }

    pub fn are_several(&self) -> bool {
        self.buckets.count_ones() >= SOME_VALUES
    }
}

/// What a column's numbers were like in training.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    least: f64,
    /// The first quantile above zero.
    low: f64,
    greatest: f64,
    is_whole: bool,
}

/// What the numbers of training say of a mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fit {
    Thousands,
    Decimals,
    /// Training had only whole numbers, yet of both sizes.
    Either,
    Unknown,
}

impl Scale {
    pub fn of(summary: &Summary) -> Option<Self> {
        let least = summary.min?;
        let greatest = summary.max?;
        let known = || summary.cuts.iter().copied().chain([least, greatest]);
        Some(Self {
            least,
            low: summary.cuts.iter().copied().find(|&cut| cut > 0.0).unwrap_or(0.0),
            greatest: greatest.abs().max(least.abs()),
            is_whole: known().all(|number| number.fract() == 0.0),
        })
    }

    pub fn fit(&self, cells: &Thousands) -> Fit {
        let least = f64::from(cells.marked.least());
        let greatest = f64::from(cells.marked.greatest);
        if cells.way().is_none() {
            Fit::Unknown
        } else if greatest > REACH * self.greatest {
            Fit::Decimals
        } else if self.greatest < 1000.0 {
            Fit::Unknown
        } else if greatest / 1000.0 < self.least / REACH
            || (self.is_whole && least / 1000.0 < self.low)
        {
            Fit::Thousands
        } else if self.is_whole {
            Fit::Either
        } else {
            Fit::Unknown
        }
    }
}
