//! Booleanization: turning features into bits. Each bit is one test of one feature.

mod choose;
mod cuts;
mod extend;
mod local_mean;
mod pack;
mod store;
mod words;

pub use pack::Scratch;

use crate::patches::Image;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Above(f64),
    /// Whether a column of 0 and 1 is 1.
    Flag,
    /// Equality with a number, or with the index of a level.
    Equals(f64),
    /// Greater than the first bound, and at most the second.
    Within(f64, f64),
    Missing,
    /// One binary digit of a number, which is first clipped to fit in `digits` digits.
    Digit {
        digit: u32,
        digits: u32,
    },
    /// Whether a pixel exceeds its local mean by more than this.
    Brighter(f64),
    /// Whether a text contains the word with this index.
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
    /// The value that replaces each feature's missing values. NaN fails every test but `Missing`.
    pub fill_values: Vec<f64>,
    pub words: Vec<String>,
    pub image: Option<Image>,
    /// The side of the window for a pixel's local mean.
    window: usize,
    /// The indices of each feature's bits.
    by_feature: Vec<Vec<u32>>,
}

impl Encoding {
    fn indexed(mut self) -> Self {
        self.by_feature = vec![Vec::new(); self.fill_values.len()];
        self.bits.iter().zip(0..).for_each(|(bit, index)| self.by_feature[bit.feature].push(index));
        self
    }
}
