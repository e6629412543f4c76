//! Export to ONNX. The graph computes in double precision, so it differs from the model's own
//! predictions only by their rounding.

use tabmill_learn::onnx::{DataType, Graph, Tensor, ValueId};

use super::Mlp;
use crate::encoder::{FeatureEncoder, MAX_SPARSE_MULTIPLE};
use crate::network::{EMBEDDING_DIM, Network};

/// For each feature, the index of one embedding and its coefficient.
#[derive(Clone, Copy)]
struct Lookup {
    indices: ValueId,
    coefficients: ValueId,
}

/// The `values` of sparse features, each in its unit.
fn multiples(graph: &Graph, values: ValueId, units: &[f64]) -> ValueId {
    let multiples = graph.op("Div", &[graph.fill_missing(values, 0.0), graph.row_vector(units)]);
    graph.clip(multiples, -MAX_SPARSE_MULTIPLE, MAX_SPARSE_MULTIPLE)
}

/// The graph of `FeatureEncoder::encode`.
fn position(graph: &Graph, encoder: &FeatureEncoder, feature: ValueId) -> ValueId {
    let exact = match encoder {
        FeatureEncoder::Levels(embeddings) => {
            let table: Vec<f64> =
                [0].iter().chain(embeddings).map(|&embedding| embedding.into()).collect();
            graph.look_up(&table, 1, graph.level_code(feature))
        }
        FeatureEncoder::Sparse(unit) => multiples(graph, feature, &[*unit]),
        FeatureEncoder::PiecewiseLinear(knots) => {
            let value =
                graph.clip(graph.fill_missing(feature, 0.0), knots[0], knots[knots.len() - 1]);
            let piece = graph.count_edges(value, "GreaterOrEqual", &knots[1..]);
            let lows = Vec::from_iter(knots.iter().map(|knot| knot / 2.0));
            let widths: Vec<f64> = lows
                .windows(2)
                .map(|ends| (ends[1] - ends[0]).max(f64::MIN_POSITIVE))
                .chain([1.0])
                .collect();
            let beyond = graph
                .op("Sub", &[graph.op_scalar("Div", value, 2.0), graph.look_up(&lows, 1, piece)]);
            let fraction = graph.op("Div", &[beyond, graph.look_up(&widths, 1, piece)]);
            let whole = graph.op_scalar("Add", graph.cast(piece, DataType::Double), 1.0);
            graph.where_missing(feature, graph.scalar(0.0), graph.op("Add", &[whole, fraction]))
        }
    };
    graph.round_to_single(exact)
}

impl Mlp {
    pub fn export_networks(&self, graph: &Graph, features: &[ValueId]) -> ValueId {
        let zero = graph.repeated(&[0.0], features[0]);
        let padded = features.len().next_multiple_of(self.shape.slots);
        // For each feature: the first of its two embeddings, and their coefficients.
        let mut cells = vec![[zero; 3]; padded];
        let mut grams = Vec::new();
        for (index, (encoder, &feature)) in self.encoder.features.iter().zip(features).enumerate() {
            match *encoder {
                FeatureEncoder::Sparse(unit) if graph.is_in_matrix(feature) => {
                    grams.push((index, unit))
                }
                FeatureEncoder::Sparse(_) => cells[index][1] = position(graph, encoder, feature),
                _ => {
                    let position = position(graph, encoder, feature);
                    let whole = graph.op("Floor", &[position]);
                    let fraction = graph.op("Sub", &[position, whole]);
                    cells[index] =
                        [whole, graph.op("Sub", &[graph.scalar(1.0), fraction]), fraction];
                }
            }
        }
        if !grams.is_empty() {
            let (indices, units): (Vec<_>, Vec<_>) = grams.into_iter().unzip();
            let matrix =
                graph.concat(&Vec::from_iter(indices.iter().map(|&index| features[index])));
            let positions = graph.round_to_single(multiples(graph, matrix, &units));
            for (&index, position) in indices.iter().zip(graph.split(positions, units.len())) {
                cells[index][1] = position;
            }
        }
        let [indices, first, second] = [0, 1, 2]
            .map(|part| graph.concat(&Vec::from_iter(cells.iter().map(|cell| cell[part]))));
        let mut starts =
            Vec::from_iter(self.encoder.starts[..features.len()].iter().map(|&start| start as f64));
        starts.resize(padded, 0.0);
        let indices =
            graph.cast(graph.op("Add", &[indices, graph.row_vector(&starts)]), DataType::Int64);
        let next_indices = graph.op("Add", &[indices, graph.integer(1)]);
        let both = [
            Lookup { indices, coefficients: graph.reshape(first, &[padded, 1]) },
            Lookup { indices: next_indices, coefficients: graph.reshape(second, &[padded, 1]) },
        ];
        let scores: Vec<ValueId> = self
            .networks
            .iter()
            .map(|network| self.export_network(graph, network, both, padded))
            .collect();
        let member_weights: Vec<f64> =
            (0..self.shape.outputs).map(|output| self.member_weight(output)).collect();
        graph.op(
            "Add",
            &[
                graph.op("Mul", &[graph.op("Sum", &scores), graph.row_vector(&member_weights)]),
                graph.row_vector(&self.offsets),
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
    ) -> ValueId {
        let shape = &self.shape;
        let constant = |shape: &[usize], values: &[f32]| {
            graph.cast(graph.constant(shape, Tensor::Floats(values)), DataType::Double)
        };
        let embeddings = constant(&[embeddings.len(), EMBEDDING_DIM], embeddings.as_flattened());
        let interpolated = graph.op(
            "Add",
            &both.map(|Lookup { indices, coefficients }| {
                graph.op("Mul", &[graph.op("Gather", &[embeddings, indices]), coefficients])
            }),
        );
        let embedded = graph
            .reduce_sum(graph.reshape(interpolated, &[padded / shape.slots, shape.input_width()]));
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
        graph.op("Add", &[scores, graph.row_vector(&Vec::from_iter((0..shape.outputs).map(bias)))])
    }
}
