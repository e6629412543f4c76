//! A batch of rows through a network and back, as products of matrices. Each row is there once for
//! each member.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use tabmill_base::Simd;
use tabmill_base::random::Stream;

use crate::inputs::{Encoded, Inputs, add_scaled};
use crate::shape::{Shape, Vector};

#[derive(Clone, Default)]
pub struct Network {
    pub weights: Vec<f32>,
    pub table: Vec<Vector>,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub shape: &'a Shape,
    pub inputs: &'a Inputs,
    pub encoded: &'a Encoded,
    pub rows: &'a [usize],
    /// The chance that a unit is left out, and the source of that.
    pub dropout: (f64, Stream),
    pub simd: Simd,
}

#[derive(Default)]
pub struct Passes {
    embedded: Vec<f32>,
    /// What each layer takes, and last what the heads take.
    taken: Vec<Vec<f32>>,
    /// For each row, member and output: its score after the way forward, and for the way back the
    /// loss's gradient by that.
    pub scores: Vec<f32>,
    slopes: [Vec<f32>; 2],
}

fn matrix(numbers: &[f32], columns: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(numbers, numbers.len() / columns, columns)
}

fn multiply(out: &mut [f32], left: MatRef<'_, f32>, right: MatRef<'_, f32>) {
    let out = MatMut::from_row_major_slice_mut(out, left.nrows(), right.ncols());
    // faer is fastest into columns.
    matmul(out.transpose_mut(), Accum::Replace, right.transpose(), left.transpose(), 1.0, Par::Seq);
}

/// Sums in eight lanes, which the compiler may not arrange by itself.
#[inline(always)]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (lanes, rest) = left.as_chunks::<8>();
    let (others, last) = right.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (left, right) in lanes.iter().zip(others) {
        add_products(&mut sums, left, right);
    }
    sums.iter().sum::<f32>() + rest.iter().zip(last).map(|(a, b)| a * b).sum::<f32>()
}

impl Passes {
    pub fn forward(&mut self, network: &Network, batch: Batch<'_>) {
        batch.simd.run(
            #[inline(always)]
            || self.go_forward(network, batch),
        );
    }

    /// Writes the `gradient` by each number of the network.
    pub fn back(&mut self, network: &Network, batch: Batch<'_>, gradient: &mut Network) {
        batch.simd.run(
            #[inline(always)]
            || self.go_back(network, batch, gradient),
        );
    }

    #[inline(always)]
    fn go_forward(&mut self, Network { weights, table }: &Network, batch: Batch<'_>) {
        let Batch { shape, inputs, encoded, rows, dropout: (chance, draws), .. } = batch;
        let lines = rows.len() * shape.members;
        let length = shape.inputs();
        self.embedded.resize(rows.len() * length, 0.0);
        self.taken.resize_with(shape.layers + 1, Vec::new);
        for (number, taken) in self.taken.iter_mut().enumerate() {
            taken.resize(lines * shape.layer(number).inputs, 0.0);
        }
        let scaled = self.taken[0].chunks_exact_mut(shape.members * length);
        for ((&row, embedded), all) in rows.iter().zip(self.embedded.chunks_mut(length)).zip(scaled)
        {
            inputs.embed((encoded, row), table, embedded);
            for (own, scales) in all.chunks_exact_mut(length).zip(weights.chunks_exact(length)) {
                for ((own, scale), value) in own.iter_mut().zip(scales).zip(&*embedded) {
                    *own = scale * value;
                }
            }
        }
        let lost = (chance * 65_536.0) as u16;
        let kept = (1.0 / (1.0 - chance)) as f32;
        for number in 0..shape.layers {
            let layer = shape.layer(number);
            let (before, after) = self.taken.split_at_mut(number + 1);
            let biases = &weights[layer.biases()];
            let draws = draws.branch(number as u64);
            let own = matrix(&weights[layer.weights()], layer.units);
            multiply(&mut after[0], matrix(&before[number], layer.inputs), own);
            for (line, units) in after[0].chunks_exact_mut(layer.units).enumerate() {
                for (place, (unit, bias)) in units.iter_mut().zip(biases).enumerate() {
                    let is_kept = draws.noise((line * layer.units + place) as u64) >= lost;
                    let value = *unit + bias;
                    *unit = if is_kept & (value > 0.0) { value * kept } else { 0.0 };
                }
            }
        }
        self.scores.resize(lines * shape.outputs, 0.0);
        let last = self.taken[shape.layers].chunks_exact(shape.width);
        for (line, (scores, units)) in self.scores.chunks_mut(shape.outputs).zip(last).enumerate() {
            let head = shape.head(line % shape.members);
            scores.copy_from_slice(&weights[head.biases()]);
            if let [score] = scores {
                *score += dot(units, &weights[head.weights()]);
                continue;
            }
            for (&unit, row) in units.iter().zip(weights[head.weights()].chunks_exact(head.units)) {
                add_scaled(scores, unit, row);
            }
        }
    }

    #[inline(always)]
    fn go_back(&mut self, network: &Network, batch: Batch<'_>, gradient: &mut Network) {
        let Batch { shape, inputs, encoded, rows, dropout: (chance, _), .. } = batch;
        let [slopes, earlier] = &mut self.slopes;
        let weights = &network.weights;
        gradient.weights.clear();
        gradient.weights.resize(weights.len(), 0.0);
        gradient.table.clear();
        gradient.table.resize(network.table.len(), Vector::default());
        let last = &self.taken[shape.layers];
        slopes.resize(last.len(), 0.0);
        for member in 0..shape.members {
            let head = shape.head(member);
            let every = shape.members;
            let of_member = |all, columns: usize| {
                let all: &[f32] = all;
                let own = &all[member * columns..];
                MatRef::from_row_major_slice_with_stride(own, rows.len(), columns, every * columns)
            };
            let units = of_member(last, head.inputs);
            let scores = of_member(&self.scores, head.units);
            multiply(&mut gradient.weights[head.weights()], units.transpose(), scores);
            earlier.resize(rows.len() * head.inputs, 0.0);
            multiply(earlier, scores, matrix(&weights[head.weights()], head.units).transpose());
            for (row, own) in earlier.chunks_exact(head.inputs).enumerate() {
                let line = row * every + member;
                slopes[line * head.inputs..][..head.inputs].copy_from_slice(own);
                add_scaled(
                    &mut gradient.weights[head.biases()],
                    1.0,
                    &self.scores[line * head.units..],
                );
            }
        }
        let kept = (1.0 / (1.0 - chance)) as f32;
        for number in (0..shape.layers).rev() {
            let layer = shape.layer(number);
            for (slope, &unit) in slopes.iter_mut().zip(&self.taken[number + 1]) {
                *slope = if unit > 0.0 { *slope * kept } else { 0.0 };
            }
            for line in slopes.chunks_exact(layer.units) {
                add_scaled(&mut gradient.weights[layer.biases()], 1.0, line);
            }
            let taken = matrix(&self.taken[number], layer.inputs);
            let own = matrix(slopes, layer.units);
            multiply(&mut gradient.weights[layer.weights()], taken.transpose(), own);
            earlier.resize(self.taken[number].len(), 0.0);
            multiply(earlier, own, matrix(&weights[layer.weights()], layer.units).transpose());
            std::mem::swap(slopes, earlier);
        }
        let length = shape.inputs();
        earlier.resize(length, 0.0);
        let lines = self.embedded.chunks(length).zip(slopes.chunks(shape.members * length));
        for (&row, (embedded, all)) in rows.iter().zip(lines) {
            earlier.fill(0.0);
            let scales =
                weights.chunks_exact(length).zip(gradient.weights.chunks_exact_mut(length));
            for (slopes, (scales, of_scales)) in all.chunks_exact(length).zip(scales) {
                add_products(of_scales, slopes, embedded);
                add_products(earlier, slopes, scales);
            }
            let slots: &[Vector] = earlier.as_chunks().0;
            inputs.visit(
                encoded,
                row,
                #[inline(always)]
                |feature, vector, share| {
                    let slot = feature as u32 % shape.slots as u32;
                    add_scaled(&mut gradient.table[vector], share, &slots[slot as usize]);
                },
            );
        }
    }
}

#[inline(always)]
pub fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    sums.iter_mut().zip(left).zip(right).for_each(|((sum, left), right)| *sum += left * right);
}
