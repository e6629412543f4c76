//! Export to ONNX. The graph computes in double precision, so it differs from the model's own
//! predictions only by their rounding.

use tabmill_learn::onnx::{Graph, Kind, Tensor, Wire};

use super::Mlp;
use crate::encoder::{FeatureEncoder, MAX_SPARSE_MULTIPLE};
use crate::network::{EMBEDDING_DIM, Network};

/// For each feature, the index of one embedding and its coefficient.
#[derive(Clone, Copy)]
struct Lookup {
    indices: Wire,
    coefficients: Wire,
}

/// The graph of `FeatureEncoder::encode`.
fn position(graph: &Graph, encoder: &FeatureEncoder, feature: Wire) -> Wire {
    let exact = match encoder {
        FeatureEncoder::Levels(embeddings) => {
            let table: Vec<f64> =
                [0].iter().chain(embeddings).map(|&embedding| embedding.into()).collect();
            graph.look_up(&table, 1, graph.code(feature))
        }
        FeatureEncoder::Sparse(unit) => graph.clip(
            graph.by("Div", graph.filled(feature, 0.0), *unit),
            [-MAX_SPARSE_MULTIPLE, MAX_SPARSE_MULTIPLE],
        ),
        FeatureEncoder::PiecewiseLinear(knots) => {
            let value = graph.clip(graph.filled(feature, 0.0), [knots[0], knots[knots.len() - 1]]);
            let piece = graph.passed(value, "GreaterOrEqual", &knots[1..]);
            let lows = Vec::from_iter(knots.iter().map(|knot| knot / 2.0));
            let widths: Vec<f64> = lows
                .windows(2)
                .map(|ends| (ends[1] - ends[0]).max(f64::MIN_POSITIVE))
                .chain([1.0])
                .collect();
            let beyond =
                graph.op("Sub", &[graph.by("Div", value, 2.0), graph.look_up(&lows, 1, piece)]);
            let fraction = graph.op("Div", &[beyond, graph.look_up(&widths, 1, piece)]);
            let whole = graph.by("Add", graph.cast(piece, Kind::Double), 1.0);
            graph.at_gaps(feature, graph.number(0.0), graph.op("Add", &[whole, fraction]))
        }
    };
    graph.cast(graph.cast(exact, Kind::Single), Kind::Double)
}

impl Mlp {
    pub fn export_networks(&self, graph: &Graph, features: &[Wire]) -> Wire {
        let zero = graph.repeated(&[0.0], features[0]);
        let padded = features.len().next_multiple_of(self.shape.slots);
        // For each feature: the index of the first of its two embeddings, and their coefficients.
        let mut cells = vec![[zero; 3]; padded];
        for (index, (encoder, &feature)) in self.encoder.features.iter().zip(features).enumerate() {
            let position = position(graph, encoder, feature);
            let start = self.encoder.starts[index] as f64;
            cells[index] = if let FeatureEncoder::Sparse(_) = encoder {
                [graph.by("Add", zero, start), position, zero]
            } else {
                let whole = graph.cast(graph.cast(position, Kind::Whole), Kind::Double);
                let fraction = graph.op("Sub", &[position, whole]);
                [
                    graph.by("Add", whole, start),
                    graph.op("Sub", &[graph.number(1.0), fraction]),
                    fraction,
                ]
            };
        }
        let [indices, first, second] =
            [0, 1, 2].map(|part| graph.join(&Vec::from_iter(cells.iter().map(|cell| cell[part]))));
        let indices = graph.cast(indices, Kind::Whole);
        let next_indices = graph.op("Add", &[indices, graph.whole(1)]);
        let both = [
            Lookup { indices, coefficients: graph.reshape(first, &[padded, 1]) },
            Lookup { indices: next_indices, coefficients: graph.reshape(second, &[padded, 1]) },
        ];
        let scores: Vec<Wire> = self
            .networks
            .iter()
            .map(|network| self.export_network(graph, network, both, padded))
            .collect();
        let member_weights: Vec<f64> =
            (0..self.shape.outputs).map(|output| self.member_weight(output)).collect();
        graph.op(
            "Add",
            &[
                graph.op("Mul", &[graph.op("Sum", &scores), graph.line(&member_weights)]),
                graph.line(&self.offsets),
            ],
        )
    }

    /// The graph for the sum of one network's members' scores.
    fn export_network(
        &self,
        graph: &Graph,
        Network { weights, embeddings }: &Network,
        both: [Lookup; 2],
        padded: usize,
    ) -> Wire {
        let shape = &self.shape;
        let constant = |shape: &[usize], values: &[f32]| {
            graph.cast(graph.constant(shape, Tensor::Singles(values)), Kind::Double)
        };
        let embeddings = constant(&[embeddings.len(), EMBEDDING_DIM], embeddings.as_flattened());
        let interpolated = graph.op(
            "Add",
            &both.map(|Lookup { indices, coefficients }| {
                graph.op("Mul", &[graph.op("Gather", &[embeddings, indices]), coefficients])
            }),
        );
        let embedded =
            graph.total(graph.reshape(interpolated, &[padded / shape.slots, shape.input_width()]));
        let mut units = graph.op(
            "Mul",
            &[
                embedded,
                constant(&[shape.n_members, shape.input_width()], &weights[shape.scales()]),
            ],
        );
        for layer in (0..shape.n_layers).map(|index| shape.layer(index)) {
            let sums = graph.op(
                "MatMul",
                &[units, constant(&[layer.inputs, layer.units], &weights[layer.weights()])],
            );
            units = graph.op(
                "Relu",
                &[graph.op("Add", &[sums, constant(&[layer.units], &weights[layer.biases()])])],
            );
        }
        let heads = (0..shape.n_members).map(|member| shape.head(member));
        let all_units = shape.n_members * shape.width;
        let stacked: Vec<f32> =
            heads.clone().flat_map(|head| &weights[head.weights()]).copied().collect();
        let bias = |output: usize| {
            heads.clone().map(|head| f64::from(weights[head.biases()][output])).sum()
        };
        let scores = graph.op(
            "MatMul",
            &[graph.reshape(units, &[all_units]), constant(&[all_units, shape.outputs], &stacked)],
        );
        graph.op("Add", &[scores, graph.line(&Vec::from_iter((0..shape.outputs).map(bias)))])
    }
}
