//! The networks as ONNX. They are summed in double precision, so only this crate's rounding differs.

use tabmill_learn::onnx::{Graph, Kind, Tensor, Wire};

use crate::inputs::{Input, LARGEST_MULTIPLE};
use crate::model::Perceptron;
use crate::passes::Network;
use crate::shape::SIZE;

/// As `Input::encode`.
fn position(graph: &Graph, input: &Input, feature: Wire) -> Wire {
    let exact = match input {
        Input::Levels(vectors) => {
            let table: Vec<f64> = [0].iter().chain(vectors).map(|&own| own.into()).collect();
            graph.look_up(&table, 1, graph.code(feature))
        }
        Input::Sparse(unit) => graph.clip(
            graph.by("Div", graph.filled(feature, 0.0), *unit),
            [-LARGEST_MULTIPLE, LARGEST_MULTIPLE],
        ),
        Input::Curve(knots) => {
            let value = graph.clip(graph.filled(feature, 0.0), [knots[0], knots[knots.len() - 1]]);
            let piece = graph.passed(value, "GreaterOrEqual", &knots[1..]);
            let lows = Vec::from_iter(knots.iter().map(|own| own / 2.0));
            let widths: Vec<f64> = lows
                .windows(2)
                .map(|own| (own[1] - own[0]).max(f64::MIN_POSITIVE))
                .chain([1.0])
                .collect();
            let beyond =
                graph.op("Sub", &[graph.by("Div", value, 2.0), graph.look_up(&lows, 1, piece)]);
            let share = graph.op("Div", &[beyond, graph.look_up(&widths, 1, piece)]);
            let whole = graph.by("Add", graph.cast(piece, Kind::Double), 1.0);
            graph.at_gaps(feature, graph.number(0.0), graph.op("Add", &[whole, share]))
        }
    };
    graph.cast(graph.cast(exact, Kind::Single), Kind::Double)
}

impl Perceptron {
    pub fn export_networks(&self, graph: &Graph, features: &[Wire]) -> Wire {
        let zero = graph.repeated(&[0.0], features[0]);
        let padded = features.len().next_multiple_of(self.shape.slots);
        // For each feature: the first of its two vectors, and the share of each.
        let mut cells = vec![[zero; 3]; padded];
        for (number, (input, &feature)) in self.inputs.all.iter().zip(features).enumerate() {
            let position = position(graph, input, feature);
            let start = self.inputs.starts[number] as f64;
            cells[number] = if let Input::Sparse(_) = input {
                [graph.by("Add", zero, start), position, zero]
            } else {
                let whole = graph.cast(graph.cast(position, Kind::Whole), Kind::Double);
                let share = graph.op("Sub", &[position, whole]);
                [graph.by("Add", whole, start), graph.op("Sub", &[graph.number(1.0), share]), share]
            };
        }
        let [vectors, first, second] =
            [0, 1, 2].map(|part| graph.join(&Vec::from_iter(cells.iter().map(|own| own[part]))));
        let vectors = graph.cast(vectors, Kind::Whole);
        let both = [(vectors, first), (graph.op("Add", &[vectors, graph.whole(1)]), second)];
        let both = both.map(|(vectors, shares)| [vectors, graph.reshape(shares, &[padded, 1])]);
        let scores: Vec<Wire> =
            self.networks.iter().map(|own| self.export_network(graph, own, both, padded)).collect();
        let shares: Vec<f64> = (0..self.shape.outputs).map(|own| self.share(own)).collect();
        graph.op(
            "Add",
            &[
                graph.op("Mul", &[graph.op("Sum", &scores), graph.line(&shares)]),
                graph.line(&self.offsets),
            ],
        )
    }

    /// The sum of its members' scores.
    fn export_network(
        &self,
        graph: &Graph,
        Network { weights, table }: &Network,
        both: [[Wire; 2]; 2],
        padded: usize,
    ) -> Wire {
        let (shape, constant) = (&self.shape, |shape: &[usize], all: &[f32]| {
            graph.cast(graph.constant(shape, Tensor::Singles(all)), Kind::Double)
        });
        let table = constant(&[table.len(), SIZE], table.as_flattened());
        let vectors = graph.op(
            "Add",
            &both.map(|[vectors, shares]| {
                graph.op("Mul", &[graph.op("Gather", &[table, vectors]), shares])
            }),
        );
        let embedded = graph.total(graph.reshape(vectors, &[padded / shape.slots, shape.inputs()]));
        let mut units = graph.op(
            "Mul",
            &[embedded, constant(&[shape.members, shape.inputs()], &weights[shape.scales()])],
        );
        for layer in (0..shape.layers).map(|own| shape.layer(own)) {
            let sums = graph.op(
                "MatMul",
                &[units, constant(&[layer.inputs, layer.units], &weights[layer.weights()])],
            );
            units = graph.op(
                "Relu",
                &[graph.op("Add", &[sums, constant(&[layer.units], &weights[layer.biases()])])],
            );
        }
        let heads = (0..shape.members).map(|own| shape.head(own));
        let all = shape.members * shape.width;
        let stacked: Vec<f32> =
            heads.clone().flat_map(|own| &weights[own.weights()]).copied().collect();
        let bias =
            |output: usize| heads.clone().map(|own| f64::from(weights[own.biases()][output])).sum();
        let scores = graph.op(
            "MatMul",
            &[graph.reshape(units, &[all]), constant(&[all, shape.outputs], &stacked)],
        );
        graph.op("Add", &[scores, graph.line(&Vec::from_iter((0..shape.outputs).map(bias)))])
    }
}
