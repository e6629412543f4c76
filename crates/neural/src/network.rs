//! A network's weights, and where each layer's weights are in their one flat array.

use std::ops::Range;

pub const MAX_WIDTH: usize = 4096;
pub const MAX_LAYERS: usize = 16;
pub const MAX_MEMBERS: usize = 64;
/// The length of an embedding.
pub const EMBEDDING_DIM: usize = 8;
/// The first layer takes at most this many embeddings. Further features are added into the same
/// slots.
const MAX_SLOTS: usize = 32;

pub type Embedding = [f32; EMBEDDING_DIM];

/// The learned numbers of one network, or the gradient of the loss with respect to them.
#[derive(Clone, Default)]
pub struct Network {
    /// Laid out as [`Shape`] describes.
    pub weights: Vec<f32>,
    pub embeddings: Vec<Embedding>,
}

/// The sizes of a network. In its weights, the members' input scales come first, then the shared
/// hidden layers, then the members' heads.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The number of embeddings that the first layer takes.
    pub slots: usize,
    pub width: usize,
    pub n_layers: usize,
    pub n_members: usize,
    pub outputs: usize,
}

/// A linear layer, stored as a row of weights for each input and then a row of biases.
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
    pub fn new(
        features: usize,
        width: usize,
        n_layers: usize,
        n_members: usize,
        outputs: usize,
    ) -> Self {
        Self { slots: features.min(MAX_SLOTS), width, n_layers, n_members, outputs }
    }

    pub fn input_width(&self) -> usize {
        self.slots * EMBEDDING_DIM
    }

    pub fn scales(&self) -> Range<usize> {
        0..self.n_members * self.input_width()
    }

    pub fn layer(&self, index: usize) -> Layer {
        let first =
            Layer { start: self.scales().end, inputs: self.input_width(), units: self.width };
        let Some(earlier) = index.checked_sub(1) else { return first };
        let start = first.biases().end + earlier * (self.width + 1) * self.width;
        Layer { start, inputs: self.width, ..first }
    }

    pub fn head(&self, member: usize) -> Layer {
        let start = self.layer(self.n_layers).start + member * (self.width + 1) * self.outputs;
        Layer { start, inputs: self.width, units: self.outputs }
    }

    pub fn weight_count(&self) -> usize {
        self.head(self.n_members).start
    }
}
