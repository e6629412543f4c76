//! Each feature's part in a score, by DeepLIFT's rescale rule (Shrikumar et al. 2017): between the
//! average row and this one, each unit is taken as the straight line through its two values.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Rows, Schema};

use crate::inputs::{Encoded, add_scaled};
use crate::model::{Perceptron, Workspace};
use crate::passes::{Network, add_products, dot};
use crate::shape::{SIZE, Vector};

/// A network at the average row.
struct Reference<'a> {
    network: &'a Network,
    vectors: Vec<Vector>,
    space: Workspace,
}

impl Perceptron {
    /// Adds the network's share of the average row's raw scores to `base`.
    fn reference<'a>(&self, network: &'a Network, base: &mut [f64]) -> Reference<'a> {
        let mut space = Workspace::default();
        space.embedded = vec![0.0; self.shape.inputs()];
        let mean = |(feature, ends): (usize, &[usize])| {
            let mut mean = [0.0; SIZE];
            (ends[0]..ends[1])
                .for_each(|own| add_scaled(&mut mean, self.shares[own], &network.table[own]));
            add_scaled(&mut space.embedded[feature % self.shape.slots * SIZE..], 1.0, &mean);
            mean
        };
        let vectors = self.inputs.starts.windows(2).enumerate().map(mean).collect();
        for (&score, output) in space.run(&self.shape, network).iter().zip((0..base.len()).cycle())
        {
            base[output] += f64::from(score) * self.share(output);
        }
        Reference { network, vectors, space }
    }

    /// By how much an output has moved for each unit that each input has.
    #[inline(always)]
    fn slopes(&self, reference: &Reference<'_>, row: &Workspace, output: usize) -> Vec<f32> {
        let shape = &self.shape;
        let weights = &reference.network.weights;
        let mut all = vec![0.0; shape.inputs()];
        for member in 0..shape.members {
            let head = weights[shape.head(member).weights()][output..].iter();
            let mut slopes: Vec<f32> = head.step_by(shape.outputs).copied().collect();
            for number in (0..shape.layers).rev() {
                let [then, now] =
                    [&reference.space, row].map(|own| &own.sums[number][member * shape.width..]);
                for ((slope, &then), &now) in slopes.iter_mut().zip(then).zip(now) {
                    let crossing = (now.max(0.0) - then.max(0.0)) / (now - then);
                    *slope *=
                        if (then > 0.0) == (now > 0.0) { f32::from(now > 0.0) } else { crossing };
                }
                let mut earlier = Vec::with_capacity(shape.layer(number).inputs);
                for own in weights[shape.layer(number).weights()].chunks(shape.width) {
                    earlier.push(dot(own, &slopes));
                }
                slopes = earlier;
            }
            add_products(&mut all, &slopes, &weights[member * shape.inputs()..]);
        }
        all
    }

    #[inline(always)]
    fn attribute(&self, reference: &Reference<'_>, rows: &Encoded, values: &mut [f64]) {
        let shape = &self.shape;
        let mut space = Workspace::default();
        for (row, values) in values.chunks_mut(self.inputs.all.len() * shape.outputs).enumerate() {
            space.embed(shape, &self.inputs, reference.network, rows, row);
            space.run(shape, reference.network);
            for output in 0..shape.outputs {
                let slopes = self.slopes(reference, &space, output);
                let mut add = |feature: usize, vector: &Vector, share: f32| {
                    let part = share * dot(vector, &slopes[feature % shape.slots * SIZE..][..SIZE]);
                    values[feature * shape.outputs + output] +=
                        f64::from(part) * self.share(output);
                };
                reference
                    .vectors
                    .iter()
                    .enumerate()
                    .for_each(|(feature, own)| add(feature, own, -1.0));
                self.inputs.visit(rows, row, |feature, vector, share| {
                    add(feature, &reference.network.table[vector], share);
                });
            }
        }
    }

    pub fn explain(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        features.require_values("mlp")?;
        let outputs = self.shape.outputs;
        let mut base = self.offsets.clone();
        let references: Vec<_> =
            self.networks.iter().map(|own| self.reference(own, &mut base)).collect();
        let per_row = features.width() * outputs;
        let length = (self.rows_per_task() / (2 * outputs)).clamp(1, 16);
        let mut values = zeros(rows.len() * per_row, "the contributions")?;
        context.for_each(
            rows.chunks(length).zip(values.chunks_mut(length * per_row)),
            |(rows, values), _| {
                let encoded = self.inputs.encode(features, &rows);
                let mut scores = vec![0.0; rows.len() * outputs];
                for reference in &references {
                    context.simd.run(
                        #[inline(always)]
                        || self.attribute(reference, &encoded, values),
                    );
                }
                self.score(&encoded, context.simd, &mut Workspace::default(), &mut scores);
                for (values, scores) in values.chunks_mut(per_row).zip(scores.chunks(outputs)) {
                    (0..outputs).for_each(|own| {
                        absorb(scores[own] - base[own], &mut values[own..], outputs)
                    });
                }
            },
        )?;
        Ok(Contributions { base, values })
    }
}

/// Gives the largest of every so many parts what single precision has lost of their `total`.
fn absorb(total: f64, parts: &mut [f64], every: usize) {
    let lost = total - parts.iter().step_by(every).sum::<f64>();
    let largest = parts.iter_mut().step_by(every).max_by(|a, b| a.abs().total_cmp(&b.abs()));
    largest.into_iter().for_each(|part| *part += lost);
}

impl Explainer for Perceptron {
    fn importance(&self) -> Vec<f64> {
        self.importance.clone()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let layers = (0..self.shape.layers).map(|number| self.shape.layer(number));
        let described = layers.chain([self.shape.head(0)]).zip(0..).map(|(layer, number)| {
            let facts = [("layer", number), ("inputs", layer.inputs), ("units", layer.units)];
            facts.into_iter().map(|(name, fact)| (name.to_owned(), json!(fact))).collect()
        });
        described.collect()
    }

    fn start(&self) -> &[f64] {
        &self.offsets
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        self.explain(features, features.rows(), context)
    }

    fn is_exact(&self) -> bool {
        false
    }
}
