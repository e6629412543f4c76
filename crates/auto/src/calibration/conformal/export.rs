//! Conformal intervals in an ONNX graph.

use tabmill_learn::Target;
use tabmill_learn::onnx::{Graph, ValueId};

use super::Conformal;

impl Conformal {
    /// [`Self::scale_at`] in an ONNX graph.
    fn export_scale(&self, graph: &Graph, column: usize, prediction: ValueId) -> ValueId {
        let knots = &self.scales[column];
        let (first, last) = (knots[0], knots[knots.len() - 1]);
        if knots.len() == 1 {
            return graph.scalar(first[1]);
        }
        // Each piece has its start, its width, its first scale and its rise. The outer two are flat.
        let flat = |[from, scale]: [f64; 2]| [from, 1.0, scale, 0.0];
        let inner = knots.windows(2).map(|pair| {
            let [[from, low], [to, high]] = [pair[0], pair[1]];
            [from, to - from, low, high - low]
        });
        let pieces = Vec::from_iter([flat(first)].into_iter().chain(inner).chain([flat(last)]));
        let starts = Vec::from_iter(knots.iter().map(|knot| knot[0]));
        let piece = graph.count_edges(prediction, "GreaterOrEqual", &starts);
        let [from, width, low, rise] = [0, 1, 2, 3].map(|part| {
            graph.look_up(&Vec::from_iter(pieces.iter().map(|piece| piece[part])), 1, piece)
        });
        let fraction = graph.op("Div", &[graph.op("Sub", &[prediction, from]), width]);
        graph.op("Add", &[low, graph.op("Mul", &[rise, fraction])])
    }

    /// [`Self::intervals`] in an ONNX graph, from the point `predictions` of each target.
    pub fn export_intervals(
        &self,
        graph: &Graph,
        target: &Target,
        predictions: &[ValueId],
        factor: Option<ValueId>,
        level: f64,
    ) -> Vec<ValueId> {
        let lower_limit = if target.tweedie().is_some() { 0.0 } else { f64::MIN };
        let ends = |(column, &prediction): (usize, &ValueId)| {
            let scale = self.export_scale(graph, column, prediction);
            let scale = factor.map_or(scale, |factor| graph.op("Mul", &[scale, factor]));
            self.bounds(column, (1.0 - level) / 2.0).map(|error| {
                let end = graph.op("Add", &[prediction, graph.op_scalar("Mul", scale, error)]);
                graph.clip(end, lower_limit, f64::MAX)
            })
        };
        predictions.iter().enumerate().flat_map(ends).collect()
    }
}
