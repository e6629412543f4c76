//! The mean of some networks. Every sum is in one order, whatever the batch or the instructions.

use std::cell::RefCell;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result, Simd};
use tabmill_device::{Demand, Seat};
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows};

use crate::inputs::{Encoded, Inputs};
use crate::passes::Network;
use crate::shape::{Layer, Shape};

/// Multiplications that keep a task short enough to be interrupted.
const STEPS_PER_TASK: usize = 1 << 28;
const MOST_ROWS_PER_TASK: usize = 256;
const LINES: usize = 4;
const UNITS: usize = 32;

pub struct Perceptron {
    pub inputs: Inputs,
    pub shape: Shape,
    pub networks: Vec<Network>,
    /// For each output, the raw score that a network's 0 stands for, and what its 1 adds.
    pub offsets: Vec<f64>,
    pub units: Vec<f64>,
    /// How much of each vector an average row takes.
    pub shares: Vec<f32>,
    pub importance: Vec<f64>,
}

/// One row on its way through a network.
#[derive(Default)]
pub struct Workspace {
    pub embedded: Vec<f32>,
    /// For each layer, member and unit, its sum before the negative ones are cut off.
    pub sums: Vec<Vec<f32>>,
    taken: Vec<f32>,
    scores: Vec<f32>,
}

impl Workspace {
    #[inline(always)]
    pub fn embed(
        &mut self,
        shape: &Shape,
        inputs: &Inputs,
        own: &Network,
        rows: &Encoded,
        row: usize,
    ) {
        self.embedded.resize(shape.inputs(), 0.0);
        inputs.embed((rows, row), &own.table, &mut self.embedded);
    }

    /// The score of each member and output for the row that is embedded.
    #[inline(always)]
    pub fn run(&mut self, shape: &Shape, Network { weights, .. }: &Network) -> &[f32] {
        self.taken.clear();
        for scales in weights[shape.scales()].chunks(shape.inputs()) {
            self.taken.extend(scales.iter().zip(&self.embedded).map(|(scale, own)| scale * own));
        }
        self.sums.resize_with(self.sums.len().max(shape.layers), Vec::new);
        for (number, sums) in self.sums[..shape.layers].iter_mut().enumerate() {
            sums.resize(shape.members * shape.width, 0.0);
            apply(shape.layer(number), weights, &self.taken, sums);
            self.taken.clear();
            self.taken.extend(sums.iter().map(|&sum| if sum > 0.0 { sum } else { 0.0 }));
        }
        self.scores.resize(shape.members * shape.outputs, 0.0);
        let members = self.taken.chunks(shape.width).zip(self.scores.chunks_mut(shape.outputs));
        for (member, (units, scores)) in members.enumerate() {
            apply(shape.head(member), weights, units, scores);
        }
        &self.scores
    }
}

/// A layer's sums for some lines of inputs.
#[inline(always)]
fn apply(layer: Layer, weights: &[f32], taken: &[f32], sums: &mut [f32]) {
    let biases = &weights[layer.biases()];
    let weights = &weights[layer.weights()];
    let inputs = layer.inputs;
    let units = layer.units;
    for (taken, sums) in taken.chunks(LINES * inputs).zip(sums.chunks_mut(LINES * units)) {
        let lines = taken.len() / inputs;
        let whole = if lines > 1 { units / UNITS * UNITS } else { 0 };
        let line = |line: usize| &taken[line.min(lines - 1) * inputs..][..inputs];
        let taken: [&[f32]; LINES] = std::array::from_fn(line);
        for start in (0..whole).step_by(UNITS) {
            let mut tile = [[0.0; UNITS]; LINES];
            tile.iter_mut().for_each(|own| own.copy_from_slice(&biases[start..][..UNITS]));
            for input in 0..inputs {
                let row = &weights[input * units + start..][..UNITS];
                for line in 0..LINES {
                    let value = taken[line][input];
                    for unit in 0..UNITS {
                        tile[line][unit] += value * row[unit];
                    }
                }
            }
            for (sums, own) in sums.chunks_mut(units).zip(&tile) {
                sums[start..][..UNITS].copy_from_slice(own);
            }
        }
        for (sums, taken) in sums.chunks_mut(units).zip(taken) {
            for unit in whole..units {
                let products = taken.iter().zip(weights[unit..].iter().step_by(units));
                sums[unit] =
                    products.fold(biases[unit], |sum, (value, weight)| sum + value * weight);
            }
        }
    }
}

impl Perceptron {
    pub fn rows_per_task(&self) -> usize {
        let steps = self.networks.len() * self.shape.members * self.shape.weights();
        (STEPS_PER_TASK / steps).clamp(1, MOST_ROWS_PER_TASK)
    }

    /// What a member's score adds to a raw score.
    pub fn share(&self, output: usize) -> f64 {
        self.units[output] / (self.networks.len() * self.shape.members) as f64
    }

    pub fn score(&self, rows: &Encoded, simd: Simd, space: &mut Workspace, scores: &mut [f64]) {
        let outputs = self.shape.outputs;
        scores.fill(0.0);
        for network in &self.networks {
            for (row, scores) in scores.chunks_mut(outputs).enumerate() {
                simd.run(
                    #[inline(always)]
                    || {
                        space.embed(&self.shape, &self.inputs, network, rows, row);
                        for member in space.run(&self.shape, network).chunks(outputs) {
                            scores
                                .iter_mut()
                                .zip(member)
                                .for_each(|(sum, &own)| *sum += f64::from(own));
                        }
                    },
                );
            }
        }
        for (score, output) in scores.iter_mut().zip((0..outputs).cycle()) {
            *score = self.offsets[output] + *score * self.share(output);
        }
    }
}

impl Predictor for Perceptron {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        _: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values("mlp")?;
        let outputs = self.shape.outputs;
        let length = self.rows_per_task();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        let spaces = PerWorker::<Workspace>::new(context);
        let tasks = rows.chunks(length).zip(scores.chunks_mut(length * outputs));
        context.for_each(tasks, |(rows, scores), worker| {
            let encoded = self.inputs.encode(features, &rows);
            self.score(&encoded, context.simd, &mut spaces.get(worker), scores);
        })?;
        Ok(scores)
    }

    fn demand(&self, _: &Features<'_>) -> Demand {
        Demand::default()
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static SPACE: RefCell<(Encoded, Workspace)> = RefCell::default();
        }
        SPACE.with_borrow_mut(|(encoded, space)| {
            self.inputs.encode_row(row, encoded);
            self.score(encoded, Simd::chosen().unwrap_or(Simd::PORTABLE), space, scores);
        });
    }

    fn store(&self) -> Stored {
        crate::store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        Some(self.export_networks(graph, features))
    }
}
