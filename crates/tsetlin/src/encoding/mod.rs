//! From features to bits. Each bit is one test of one feature.

mod choose;
mod cuts;
mod extend;
mod pack;
mod store;
mod surroundings;
mod words;

pub use pack::Scratch;

use crate::patches::Image;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Above(f64),
    /// Whether a column of 0 and 1 is 1.
    Flag,
    /// A number, or the position of a level.
    Equals(f64),
    /// Above the first, and up to the second.
    Within(f64, f64),
    Missing,
    /// One binary digit, of a number that is held to so many.
    Digit {
        digit: u32,
        digits: u32,
    },
    /// Whether a pixel exceeds the mean of its surroundings by more than this.
    Brighter(f64),
    /// Whether a text has the word with this number.
    Word(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bit {
    pub feature: usize,
    pub test: Test,
}

#[derive(Clone, Debug)]
pub struct Encoding {
    pub bits: Vec<Bit>,
    /// For each feature, what a gap counts as. NaN fails every test but that for a gap.
    pub fills: Vec<f64>,
    pub words: Vec<String>,
    pub image: Option<Image>,
    /// The side of a pixel's surroundings.
    window: usize,
    /// The numbers of each feature's bits.
    by_feature: Vec<Vec<u32>>,
}

impl Encoding {
    fn indexed(mut self) -> Self {
        self.by_feature = vec![Vec::new(); self.fills.len()];
        self.bits
            .iter()
            .zip(0..)
            .for_each(|(bit, number)| self.by_feature[bit.feature].push(number));
        self
    }
}
