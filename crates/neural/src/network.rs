//! Where each weight of a network is, in one flat array.

use std::ops::Range;

pub const MOST_UNITS: usize = 4096;
pub const MOST_LAYERS: usize = 16;
pub const MOST_MEMBERS: usize = 64;
/// The length of a cell's learned vector.
pub const SIZE: usize = 8;
/// Further features add their vectors to those of earlier ones.
const MOST_SLOTS: usize = 32;

pub type Vector = [f32; SIZE];

/// The members' scales come first, then the shared layers, then the members' heads.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The vectors that the first layer takes.
    pub slots: usize,
    pub width: usize,
    pub layers: usize,
    pub members: usize,
    pub outputs: usize,
}

/// A row of weights for each input, and then one of biases.
#[derive(Clone, Copy)]
pub struct Layer {
    start: usize,
    pub inputs: usize,
    pub units: usize,
}

impl Layer {
    pub fn weights(self) -> Range<usize> {
        self.start..self.start + self.inputs * self.units
    }

    pub fn biases(self) -> Range<usize> {
        self.weights().end..self.weights().end + self.units
    }
}

impl Shape {
    pub fn new(features: usize, [width, layers, members]: [usize; 3], outputs: usize) -> Self {
        Self { slots: features.min(MOST_SLOTS), width, layers, members, outputs }
    }

    pub fn inputs(&self) -> usize {
        self.slots * SIZE
    }

    pub fn scales(&self) -> Range<usize> {
        0..self.members * self.inputs()
    }

    pub fn layer(&self, number: usize) -> Layer {
        let first = Layer { start: self.scales().end, inputs: self.inputs(), units: self.width };
        let Some(earlier) = number.checked_sub(1) else { return first };
        let start = first.biases().end + earlier * (self.width + 1) * self.width;
        Layer { start, inputs: self.width, ..first }
    }

    pub fn head(&self, member: usize) -> Layer {
        let start = self.layer(self.layers).start + member * (self.width + 1) * self.outputs;
        Layer { start, inputs: self.width, units: self.outputs }
    }

    pub fn weights(&self) -> usize {
        self.head(self.members).start
    }
}
