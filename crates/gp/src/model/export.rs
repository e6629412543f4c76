//! The predictive mean of a distilled process in an ONNX graph.

use tabmill_learn::onnx::{Graph, Tensor, ValueId};
use tabmill_table::Role;

use super::{GaussianProcess, Metadata};
use crate::inputs::{Input, SECONDS_PER_DAY};

/// [`Input::convert`] in an ONNX graph.
fn convert(graph: &Graph, input: &Input, raw: ValueId) -> ValueId {
    let value = match input.role {
        Role::Datetime => graph.op_scalar("Div", raw, SECONDS_PER_DAY),
        _ => raw,
    };
    let [low, high] = input.range.map(|end| graph.scalar(end));
    let end = graph.op("Where", &[graph.op_scalar("Less", raw, 0.0), low, high]);
    graph.op("Where", &[graph.op("IsInf", &[raw]), end, value])
}

impl GaussianProcess {
    /// [`Self::mean_at`] in an ONNX graph.
    pub(super) fn export_means(&self, graph: &Graph, features: &[ValueId]) -> ValueId {
        let inputs = &self.space.inputs.features;
        let values = Vec::from_iter(
            inputs.iter().zip(features).map(|(input, &raw)| convert(graph, input, raw)),
        );
        let kernel = self.solver.covariance.export(graph, &values, &self.sites);
        let weights = Vec::from_iter(self.weights.row_iter().flat_map(|row| row.iter().copied()));
        let weights =
            graph.constant(&[self.sites.nrows(), self.outputs()], Tensor::Doubles(&weights));
        let mut sums = graph.op("MatMul", &[kernel, weights]);
        for (index, coefficients) in self.coefficients.row_iter().enumerate() {
            let basis = match index.checked_sub(1).map(|column| (&inputs[column], values[column])) {
                None => graph.scalar(1.0),
                Some((input, _)) if input.is_categorical() => continue,
                Some((input, value)) => {
                    let centred = graph.op_scalar("Sub", value, input.mean);
                    graph.fill_missing(graph.op_scalar("Div", centred, input.std_dev), 0.0)
                }
            };
            let coefficients = graph.row_vector(&Vec::from_iter(coefficients.iter().copied()));
            sums = graph.op("Add", &[sums, graph.op("Mul", &[coefficients, basis])]);
        }
        let Metadata { target_scale, target_means, output_scales, .. } = &self.metadata;
        let scaled = graph.op_scalar("Mul", sums, *target_scale);
        let scaled = graph.op("Mul", &[scaled, graph.row_vector(output_scales)]);
        graph.op("Add", &[graph.row_vector(target_means), scaled])
    }
}
