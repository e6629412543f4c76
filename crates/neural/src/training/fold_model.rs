//! One network in training: its numbers, AdamW's moments (Loshchilov and Hutter 2019), and the
//! running mean of its numbers, which is the model.

use tabmill_base::random::Stream;

use crate::inputs::add_scaled;
use crate::passes::Network;
use crate::shape::{SIZE, Shape};
use crate::vectors::Vectors;

const MOMENTUM: [f32; 2] = [0.9, 0.99];
/// Keeps a moment that only decays away from subnormal numbers, which are slow.
const TINY: f32 = 1e-15;
const WARMING_STEPS: f32 = 20.0;

pub struct Pace {
    pub rate: f32,
    pub decay: f32,
    /// The steps that the running mean goes back, at most.
    pub memory: f32,
}

pub struct Student {
    /// The weights, and then the numbers of the vectors.
    numbers: Vec<f32>,
    gradient: Vec<f32>,
    moments: [Vec<f32>; 2],
    mean: Vec<f32>,
    /// The powers of the two momenta.
    faded: [f32; 2],
    steps: f32,
    pub network: Network,
}

impl Student {
    pub fn new(shape: &Shape, vectors: &Vectors<'_>, count: usize, draws: Stream) -> Self {
        let mut numbers = vec![0.0; shape.weights() + count * SIZE];
        let mut scatter = |places: std::ops::Range<usize>, reach: f64, together: usize| {
            for place in places {
                let draw = draws.unit((place / together * together) as u64);
                numbers[place] = ((2.0 * draw - 1.0) * reach) as f32;
            }
        };
        scatter(shape.scales(), 3_f64.sqrt(), SIZE);
        for layer in (0..shape.layers).map(|number| shape.layer(number)) {
            scatter(
                layer.weights().start..layer.biases().end,
                (3.0 / layer.inputs as f64).sqrt(),
                1,
            );
        }
        for head in (0..shape.members).map(|member| shape.head(member)) {
            scatter(head.weights(), (1.0 / head.inputs as f64).sqrt(), 1);
        }
        for start in vectors.curves().map(|(slope, _)| shape.weights() + slope * SIZE) {
            scatter(start..start + SIZE, 0.5, 1);
        }
        let zeros = vec![0.0; numbers.len()];
        let mut network = Network::default();
        fill(&mut network, &numbers, shape.weights(), vectors);
        let gradient = zeros.clone();
        let moments = [zeros.clone(), zeros];
        let mean = numbers.clone();
        Self { numbers, gradient, moments, mean, faded: [1.0; 2], steps: 0.0, network }
    }

    /// Follows the sum of some `gradients`, which it may change.
    #[inline(always)]
    pub fn step(&mut self, gradients: &mut [Network], vectors: &Vectors<'_>, pace: &Pace) {
        let Some((sum, others)) = gradients.split_first_mut() else { return };
        for other in others {
            add_scaled(&mut sum.weights, 1.0, &other.weights);
            add_scaled(sum.table.as_flattened_mut(), 1.0, other.table.as_flattened());
        }
        let (of_weights, of_vectors) = self.gradient.split_at_mut(sum.weights.len());
        of_weights.copy_from_slice(&sum.weights);
        vectors.gradient(&sum.table, of_vectors.as_chunks_mut().0);

        self.steps += 1.0;
        self.faded = [0, 1].map(|own| (self.faded[own] * MOMENTUM[own]).max(TINY));
        let rate = pace.rate * (self.steps / WARMING_STEPS).min(1.0);
        let kept = (1.0 - rate * pace.decay).max(0.0);
        let [first_gain, second_gain] = self.faded.map(|own| 1.0 / (1.0 - own));
        let [firsts, seconds] = &mut self.moments;
        let newest = 1.0 / (1.0 + self.steps / 5.0).min(pace.memory);
        let moments = firsts.iter_mut().zip(seconds);
        let own = self.numbers.iter_mut().zip(&mut self.mean);
        for (((first, second), (number, mean)), &slope) in moments.zip(own).zip(&self.gradient) {
            let slope = slope + TINY;
            *first += (1.0 - MOMENTUM[0]) * (slope - *first);
            *second += (1.0 - MOMENTUM[1]) * (slope * slope - *second);
            *number = kept * *number
                - rate * first_gain * *first / ((second_gain * *second).sqrt() + 1e-8);
            *mean += newest * (*number - *mean);
        }
        fill(&mut self.network, &self.numbers, sum.weights.len(), vectors);
    }

    pub fn mean(&self, vectors: &Vectors<'_>) -> Network {
        let mut mean = Network::default();
        fill(&mut mean, &self.mean, self.network.weights.len(), vectors);
        mean
    }
}

#[inline(always)]
fn fill(network: &mut Network, numbers: &[f32], weights: usize, vectors: &Vectors<'_>) {
    let (weights, own) = numbers.split_at(weights);
    weights.clone_into(&mut network.weights);
    network.table.resize(own.len() / SIZE, [0.0; SIZE]);
    vectors.table(own.as_chunks().0, &mut network.table);
}

#[cfg(test)]
mod tests {
    use tabmill_base::Simd;
    use tabmill_base::random::Purpose;

    use super::*;
    use crate::inputs::{Encoded, Input, Inputs};
    use crate::model::Workspace;
    use crate::passes::{Batch, Passes};

    #[test]
    fn scores_and_gradients_are_those_of_the_plain_sums() {
        let curve = Input::Curve(vec![-1.0, 0.0, 0.5, 4.0]);
        let inputs = Inputs::new(vec![curve, Input::Levels(vec![2, 1]), Input::Sparse(2.0)]);
        let draws = Stream::new(0, Purpose::Weights);
        let mut encoded = Encoded::default();
        inputs.encode_row(&[0.2, 0.0, 3.0], &mut encoded);
        for (outputs, simd) in [1, 3, 2].into_iter().zip(Simd::supported().into_iter().cycle()) {
            let shape = Shape::new(3, [37, 2, 5], outputs);
            let vectors = Vectors::new(&inputs, &encoded);
            let mut numbers = Student::new(&shape, &vectors, inputs.vectors(), draws).numbers;
            numbers
                .iter_mut()
                .zip(0..)
                .for_each(|(own, n)| *own += draws.unit(n + 9999) as f32 / 9.0);
            let network = |numbers: &[f32]| {
                let mut own = Network::default();
                fill(&mut own, numbers, shape.weights(), &vectors);
                own
            };
            let plain = |numbers: &[f32]| {
                let mut space = Workspace::default();
                let own = network(numbers);
                space.embed(&shape, &inputs, &own, &encoded, 0);
                space.run(&shape, &own).iter().map(|&own| f64::from(own)).sum::<f64>()
            };
            let inputs = &inputs;
            let encoded = &encoded;
            let dropout = (0.0, draws);
            let batch = Batch { shape: &shape, inputs, encoded, rows: &[0, 0], dropout, simd };
            let mut passes = Passes::default();
            let mut gradient = Network::default();
            passes.forward(&network(&numbers), batch);
            assert!(
                (f64::from(passes.scores.iter().sum::<f32>()) / 2.0 - plain(&numbers)).abs() < 1e-3
            );

            passes.scores.fill(0.5);
            passes.back(&network(&numbers), batch, &mut gradient);
            let mut of_vectors = gradient.table.clone();
            vectors.gradient(&gradient.table, &mut of_vectors);
            let slopes = [&gradient.weights[..], of_vectors.as_flattened()].concat();
            let misses = slopes.iter().enumerate().filter(|&(place, &slope)| {
                let [low, high] = [-2e-3, 2e-3].map(|step| {
                    let mut moved = numbers.clone();
                    moved[place] += step;
                    plain(&moved)
                });
                ((high - low) / 4e-3 - f64::from(slope)).abs()
                    > 3e-3 + 0.02 * f64::from(slope.abs())
            });
            // A difference that crosses a unit's kink is not a slope.
            assert!(misses.count() < slopes.len() / 200);
        }
    }
}
