//! Feature contributions by DeepLIFT's rescale rule (Shrikumar et al. 2017). Between the average
//! row and the explained one, each ReLU is replaced by the straight line through its two values.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Rows, Schema};

use super::{Mlp, Workspace};
use crate::encoder::EncodedRows;
use crate::math::{add_products, add_scaled, dot};
use crate::network::{EMBEDDING_DIM, Embedding, Network};

/// A network's activations for the average row, which is DeepLIFT's reference input.
struct Reference<'a> {
    network: &'a Network,
    embeddings: Vec<Embedding>,
    workspace: Workspace,
}

impl Mlp {
    /// Passes the average row through `network`, and adds its part of the raw scores to `base`.
    fn reference<'a>(&self, network: &'a Network, base: &mut [f64]) -> Reference<'a> {
        let mut workspace =
            Workspace { embedded: vec![0.0; self.shape.input_width()], ..Workspace::default() };
        let mean = |(feature, ends): (usize, &[usize])| {
            let mut mean = [0.0; EMBEDDING_DIM];
            (ends[0]..ends[1]).for_each(|embedding| {
                add_scaled(
                    &mut mean,
                    self.mean_coefficients[embedding],
                    &network.embeddings[embedding],
                )
            });
            add_scaled(
                &mut workspace.embedded[feature % self.shape.slots * EMBEDDING_DIM..],
                1.0,
                &mean,
            );
            mean
        };
        let embeddings = self.encoder.starts.windows(2).enumerate().map(mean).collect();
        for (&score, output) in
            workspace.forward(&self.shape, network).iter().zip((0..base.len()).cycle())
        {
            base[output] += f64::from(score) * self.member_weight(output);
        }
        Reference { network, embeddings, workspace }
    }

    /// DeepLIFT's multipliers: the change of an output for a unit change of each first-layer input.
    #[inline(always)]
    fn multipliers(&self, reference: &Reference<'_>, row: &Workspace, output: usize) -> Vec<f32> {
        let shape = &self.shape;
        let weights = &reference.network.weights;
        let mut total = vec![0.0; shape.input_width()];
        for member in 0..shape.n_members {
            let head = weights[shape.head(member).weights()][output..].iter();
            let mut multipliers: Vec<f32> = head.step_by(shape.outputs).copied().collect();
            for layer in (0..shape.n_layers).rev() {
                let baseline = &reference.workspace.pre_activations[layer][member * shape.width..];
                let actual = &row.pre_activations[layer][member * shape.width..];
                for ((multiplier, &baseline), &actual) in
                    multipliers.iter_mut().zip(baseline).zip(actual)
                {
                    let secant = (actual.max(0.0) - baseline.max(0.0)) / (actual - baseline);
                    *multiplier *= if (baseline > 0.0) == (actual > 0.0) {
                        f32::from(actual > 0.0)
                    } else {
                        secant
                    };
                }
                let mut input_multipliers = Vec::with_capacity(shape.layer(layer).inputs);
                for unit_weights in weights[shape.layer(layer).weights()].chunks(shape.width) {
                    input_multipliers.push(dot(unit_weights, &multipliers));
                }
                multipliers = input_multipliers;
            }
            add_products(&mut total, &multipliers, &weights[member * shape.input_width()..]);
        }
        total
    }

    #[inline(always)]
    fn attribute(&self, reference: &Reference<'_>, rows: &EncodedRows, values: &mut [f64]) {
        let shape = &self.shape;
        let mut workspace = Workspace::default();
        for (row, values) in
            values.chunks_mut(self.encoder.features.len() * shape.outputs).enumerate()
        {
            workspace.embed(shape, &self.encoder, reference.network, rows, row);
            workspace.forward(shape, reference.network);
            for output in 0..shape.outputs {
                let multipliers = self.multipliers(reference, &workspace, output);
                let mut add = |feature: usize, embedding: &Embedding, coefficient: f32| {
                    let contribution = coefficient
                        * dot(
                            embedding,
                            &multipliers[feature % shape.slots * EMBEDDING_DIM..][..EMBEDDING_DIM],
                        );
                    values[feature * shape.outputs + output] +=
                        f64::from(contribution) * self.member_weight(output);
                };
                reference
                    .embeddings
                    .iter()
                    .enumerate()
                    .for_each(|(feature, embedding)| add(feature, embedding, -1.0));
                self.encoder.visit(rows, row, |feature, embedding, coefficient| {
                    add(feature, &reference.network.embeddings[embedding], coefficient);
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
            self.networks.iter().map(|network| self.reference(network, &mut base)).collect();
        let per_row = features.width() * outputs;
        let length = (self.rows_per_task() / (2 * outputs)).clamp(1, 16);
        let mut values = zeros(rows.len() * per_row, "the contributions")?;
        context.for_each(
            rows.chunks(length).zip(values.chunks_mut(length * per_row)),
            |(rows, values), _| {
                let encoded = self.encoder.encode(features, &rows);
                let mut scores = vec![0.0; rows.len() * outputs];
                for reference in &references {
                    context.simd.run(
                        #[inline(always)]
                        || self.attribute(reference, &encoded, values),
                    );
                }
                self.score(&encoded, context.simd, &mut Workspace::default(), &mut scores);
                for (values, scores) in values.chunks_mut(per_row).zip(scores.chunks(outputs)) {
                    (0..outputs).for_each(|output| {
                        absorb_rounding_error(
                            scores[output] - base[output],
                            &mut values[output..],
                            outputs,
                        )
                    });
                }
            },
        )?;
        Ok(Contributions { base, values })
    }
}

/// Makes every `stride`-th contribution sum to `total`, by adding the rounding error of single
/// precision to the largest.
fn absorb_rounding_error(total: f64, contributions: &mut [f64], stride: usize) {
    let error = total - contributions.iter().step_by(stride).sum::<f64>();
    let largest =
        contributions.iter_mut().step_by(stride).max_by(|a, b| a.abs().total_cmp(&b.abs()));
    largest.into_iter().for_each(|contribution| *contribution += error);
}

impl Explainer for Mlp {
    fn feature_importances(&self) -> Vec<f64> {
        self.importance.clone()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let layers = (0..self.shape.n_layers).map(|index| self.shape.layer(index));
        let described = layers.chain([self.shape.head(0)]).zip(0..).map(|(layer, index)| {
            let fields = [("layer", index), ("inputs", layer.inputs), ("units", layer.units)];
            fields.into_iter().map(|(name, value)| (name.to_owned(), json!(value))).collect()
        });
        described.collect()
    }

    fn base_scores(&self) -> &[f64] {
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
