//! TF-IDF weights in an ONNX graph.

use std::f64::consts::LN_2;

use tabmill_learn::onnx::{Attribute, Graph, Source, Tensor, ValueId};

use super::{TfIdf, nearest_power_of_two};

/// The smallest double that is rounded up to 1, by way of single precision.
fn smallest_rounded_to_one() -> f64 {
    let mut first = std::f32::consts::FRAC_1_SQRT_2.next_down().next_down();
    while nearest_power_of_two(first) < 1.0 {
        first = first.next_up();
    }
    f64::midpoint(first.next_down().into(), first.into())
}

impl TfIdf {
    /// How often each row has each n-gram of the vocabulary.
    fn export_counts(
        &self,
        graph: &Graph,
        length: ValueId,
        hashes: ValueId,
        rows: ValueId,
    ) -> ValueId {
        let list = |values: &[i64]| graph.constant(&[values.len()], Tensor::Ints(values));
        // A further column counts all other n-grams, and a further row those of no text.
        let width = self.vocabulary.len() as i64;
        let known = self.vocabulary.iter().map(|&(hash, _)| hash.into()).zip(0..);
        let columns = graph.map_integers(hashes, known, width);
        let cells = graph.op("Add", &[graph.op_integer("Mul", rows, width + 1), columns]);
        let size = graph.op("Gather", &[graph.op("Shape", &[length]), list(&[0])]);
        let size = graph.op_integer("Mul", graph.op_integer("Add", size, 1), width + 1);
        let zeros = graph.op("Expand", &[graph.scalar(0.0), size]);
        let ones = graph.op("Expand", &[graph.scalar(1.0), graph.op("Shape", &[cells])]);
        let add = [("reduction", Attribute::String("add"))];
        let counts = graph.op_with("ScatterElements", &[zeros, cells, ones], &add);
        let counts = graph.op("Reshape", &[counts, list(&[-1, width + 1])]);
        graph.op("Slice", &[counts, list(&[0, 0]), list(&[-1, width])])
    }

    /// [`Self::transform`] in an ONNX graph. `None` if its feature is not text.
    pub fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<Vec<ValueId>> {
        let length = features[self.feature];
        let Some(Source::Text { trimmed_length, hashes, rows }) = graph.source(length) else {
            return None;
        };
        let counts = self.export_counts(graph, length, hashes, rows);
        let idf = graph.row_vector(&Vec::from_iter(self.vocabulary.iter().map(|&(_, idf)| idf)));
        let occurs = graph.op_scalar("Greater", counts, 0.0);
        let where_occurs =
            |values, other| graph.op("Where", &[occurs, values, graph.scalar(other)]);
        let frequencies =
            graph.op_scalar("Add", graph.op("Log", &[where_occurs(counts, 1.0)]), 1.0);
        let weights = where_occurs(graph.op("Mul", &[frequencies, idf]), 0.0);
        let norm = graph.op("Sqrt", &[graph.reduce_sum(graph.op("Mul", &[weights, weights]))]);
        let weights = graph.op("Div", &[weights, norm]);
        let weights = if self.rounds {
            let ratios =
                graph.op_scalar("Div", where_occurs(weights, 1.0), smallest_rounded_to_one());
            let exponents = graph.floor_div(graph.op("Log", &[ratios]), LN_2);
            graph.op("Pow", &[graph.scalar(2.0), exponents])
        } else {
            graph.round_to_single(weights)
        };
        let mut columns = graph.split(where_occurs(weights, 0.0), self.vocabulary.len());
        columns.push(if self.trims { trimmed_length } else { length });
        Some(columns)
    }
}
