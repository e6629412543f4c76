//! The trained model, which is the mean of several networks. Every sum has a fixed order, so the
//! predictions do not depend on the batch or the instruction set.

mod attribution;
mod export;
mod store;

use std::cell::RefCell;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result, Simd};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::{Features, Rows};

pub use self::store::load;
use crate::encoder::{EncodedRows, Encoder};
use crate::network::{Layer, Network, Shape};

/// Keeps a task short enough to be interrupted.
const MULTIPLICATIONS_PER_TASK: usize = 1 << 28;
const MAX_ROWS_PER_TASK: usize = 256;
/// A linear layer is computed in tiles of this many lines and units, which stay in registers.
const TILE_LINES: usize = 4;
const TILE_UNITS: usize = 32;

pub struct Mlp {
    pub encoder: Encoder,
    pub shape: Shape,
    pub networks: Vec<Network>,
    /// A network's output is multiplied by its scale and added to its offset to give the raw score.
    pub offsets: Vec<f64>,
    pub output_scales: Vec<f64>,
    /// The mean coefficient of each embedding over the training rows, which defines the average
    /// row.
    pub mean_coefficients: Vec<f32>,
    pub importance: Vec<f64>,
}

/// The buffers for passing one row through a network.
#[derive(Default)]
pub struct Workspace {
    pub embedded: Vec<f32>,
    /// For each layer, member and unit, the value before the ReLU.
    pub pre_activations: Vec<Vec<f32>>,
    activations: Vec<f32>,
    scores: Vec<f32>,
}

impl Workspace {
    #[inline(always)]
    pub fn embed(
        &mut self,
        shape: &Shape,
        encoder: &Encoder,
        network: &Network,
        rows: &EncodedRows,
        row: usize,
    ) {
        self.embedded.resize(shape.input_width(), 0.0);
        encoder.embed(rows, row, &network.embeddings, &mut self.embedded);
    }

    /// The score of each member and output for the row that was last embedded.
    #[inline(always)]
    pub fn forward(&mut self, shape: &Shape, Network { weights, .. }: &Network) -> &[f32] {
        self.activations.clear();
        for scales in weights[shape.scales()].chunks(shape.input_width()) {
            self.activations
                .extend(scales.iter().zip(&self.embedded).map(|(scale, value)| scale * value));
        }
        self.pre_activations.resize_with(self.pre_activations.len().max(shape.n_layers), Vec::new);
        for (index, sums) in self.pre_activations[..shape.n_layers].iter_mut().enumerate() {
            sums.resize(shape.n_members * shape.width, 0.0);
            linear(shape.layer(index), weights, &self.activations, sums);
            self.activations.clear();
            self.activations.extend(sums.iter().map(|&sum| if sum > 0.0 { sum } else { 0.0 }));
        }
        self.scores.resize(shape.n_members * shape.outputs, 0.0);
        let members =
            self.activations.chunks(shape.width).zip(self.scores.chunks_mut(shape.outputs));
        for (member, (units, scores)) in members.enumerate() {
            linear(shape.head(member), weights, units, scores);
        }
        &self.scores
    }
}

/// Applies a linear layer to each line of `input`.
#[inline(always)]
fn linear(layer: Layer, weights: &[f32], input: &[f32], sums: &mut [f32]) {
    let biases = &weights[layer.biases()];
    let weights = &weights[layer.weights()];
    let inputs = layer.inputs;
    let units = layer.units;
    for (input, sums) in input.chunks(TILE_LINES * inputs).zip(sums.chunks_mut(TILE_LINES * units))
    {
        let lines = input.len() / inputs;
        let tiled_units = if lines > 1 { units / TILE_UNITS * TILE_UNITS } else { 0 };
        let line = |line: usize| &input[line.min(lines - 1) * inputs..][..inputs];
        let input: [&[f32]; TILE_LINES] = std::array::from_fn(line);
        for start in (0..tiled_units).step_by(TILE_UNITS) {
            let mut tile = [[0.0; TILE_UNITS]; TILE_LINES];
            tile.iter_mut()
                .for_each(|tile_line| tile_line.copy_from_slice(&biases[start..][..TILE_UNITS]));
            for index in 0..inputs {
                let row = &weights[index * units + start..][..TILE_UNITS];
                for line in 0..TILE_LINES {
                    let value = input[line][index];
                    for unit in 0..TILE_UNITS {
                        tile[line][unit] += value * row[unit];
                    }
                }
            }
            for (sums, tile_line) in sums.chunks_mut(units).zip(&tile) {
                sums[start..][..TILE_UNITS].copy_from_slice(tile_line);
            }
        }
        for (sums, input) in sums.chunks_mut(units).zip(input) {
            for unit in tiled_units..units {
                let products = input.iter().zip(weights[unit..].iter().step_by(units));
                sums[unit] =
                    products.fold(biases[unit], |sum, (value, weight)| sum + value * weight);
            }
        }
    }
}

impl Mlp {
    pub fn rows_per_task(&self) -> usize {
        let multiplications =
            self.networks.len() * self.shape.n_members * self.shape.weight_count();
        (MULTIPLICATIONS_PER_TASK / multiplications).clamp(1, MAX_ROWS_PER_TASK)
    }

    /// The factor with which one member's score enters the raw score.
    pub fn member_weight(&self, output: usize) -> f64 {
        self.output_scales[output] / (self.networks.len() * self.shape.n_members) as f64
    }

    pub fn score(
        &self,
        rows: &EncodedRows,
        simd: Simd,
        workspace: &mut Workspace,
        scores: &mut [f64],
    ) {
        let outputs = self.shape.outputs;
        scores.fill(0.0);
        for network in &self.networks {
            for (row, scores) in scores.chunks_mut(outputs).enumerate() {
                simd.run(
                    #[inline(always)]
                    || {
                        workspace.embed(&self.shape, &self.encoder, network, rows, row);
                        for member in workspace.forward(&self.shape, network).chunks(outputs) {
                            scores
                                .iter_mut()
                                .zip(member)
                                .for_each(|(sum, &score)| *sum += f64::from(score));
                        }
                    },
                );
            }
        }
        for (score, output) in scores.iter_mut().zip((0..outputs).cycle()) {
            *score = self.offsets[output] + *score * self.member_weight(output);
        }
    }
}

impl Predictor for Mlp {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        _: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values("mlp")?;
        let outputs = self.shape.outputs;
        let length = self.rows_per_task();
        let mut scores = zeros(rows.len() * outputs, "the predictions")?;
        let workspaces = PerWorker::<Workspace>::new(context);
        let tasks = rows.chunks(length).zip(scores.chunks_mut(length * outputs));
        context.for_each(tasks, |(rows, scores), worker| {
            let encoded = self.encoder.encode(features, &rows);
            self.score(&encoded, context.simd, &mut workspaces.get(worker), scores);
        })?;
        Ok(scores)
    }

    fn estimate_resources(&self, _: &Features<'_>) -> ResourceEstimate {
        ResourceEstimate::default()
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
        static BUFFERS: RefCell<(EncodedRows, Workspace)> = RefCell::default();
                }
        BUFFERS.with_borrow_mut(|(encoded, workspace)| {
            self.encoder.encode_row(row, encoded);
            self.score(encoded, Simd::chosen().unwrap_or(Simd::PORTABLE), workspace, scores);
        });
    }

    fn store(&self) -> Stored {
        store::store(self)
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        Some(self.export_networks(graph, features))
    }
}
