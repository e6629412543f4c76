//! The kernel in an ONNX graph. Each function mirrors that of its type for one strip.

use std::f64::consts::FRAC_PI_2;

use tabmill_learn::onnx::{DataType, Graph, ValueId};

use super::strip::MAX_MATERN_SQUARED_DISTANCE;
use super::{Axis, Covariance, Embedded, Leaf, MAX_COORDINATE, Transform};
use crate::kernel::KernelType;

impl Axis {
    /// [`Self::embed`] in an ONNX graph.
    fn export(&self, graph: &Graph, value: ValueId) -> ValueId {
        let bounded = |values| graph.clip(values, -MAX_COORDINATE, MAX_COORDINATE);
        let centred =
            graph.op_scalar("Sub", graph.fill_missing(value, self.column_mean), self.origin);
        let angle = bounded(graph.op_scalar("Mul", centred, self.angular_frequency));
        let sine = |angle| graph.where_missing(value, graph.scalar(0.0), graph.op("Sin", &[angle]));
        let unscaled = match self.transform {
            Transform::Value => centred,
            Transform::IsMissing => graph.cast(graph.op("IsNaN", &[value]), DataType::Double),
            Transform::Category => graph.fill_missing(value, -1.0),
            // Old runtimes have no `Cos` of doubles.
            Transform::Cosine => sine(graph.op_scalar("Add", angle, FRAC_PI_2)),
            Transform::Sine => sine(angle),
            Transform::Angle => return angle,
        };
        bounded(graph.op_scalar("Mul", unscaled, self.scale))
    }
}

impl Leaf {
    /// [`Self::evaluate`] in an ONNX graph.
    fn export(&self, graph: &Graph, distances: ValueId) -> ValueId {
        let exp_neg = |values| graph.op("Exp", &[graph.op("Neg", &[values])]);
        let matern_argument = |twice_nu| {
            let capped = graph.clip(distances, 0.0, MAX_MATERN_SQUARED_DISTANCE);
            graph.op("Sqrt", &[graph.op_scalar("Mul", capped, twice_nu)])
        };
        match self.kind {
            KernelType::Rbf | KernelType::Periodic => {
                exp_neg(graph.op_scalar("Mul", distances, 0.5))
            }
            KernelType::Matern12 => exp_neg(matern_argument(1.0)),
            KernelType::Matern32 => {
                let s = matern_argument(3.0);
                graph.op("Mul", &[graph.op_scalar("Add", s, 1.0), exp_neg(s)])
            }
            KernelType::Matern52 => {
                let s = matern_argument(5.0);
                let third = graph.op_scalar("Mul", graph.op("Mul", &[s, s]), 1.0 / 3.0);
                let polynomial = graph.op("Add", &[graph.op_scalar("Add", s, 1.0), third]);
                graph.op("Mul", &[polynomial, exp_neg(s)])
            }
            KernelType::RationalQuadratic => {
                let scaled = graph.op_scalar("Mul", distances, 0.5 / self.alpha);
                let log = graph.op("Log", &[graph.op_scalar("Add", scaled, 1.0)]);
                exp_neg(graph.op_scalar("Mul", log, self.alpha))
            }
            KernelType::Linear => distances,
        }
    }
}

impl Covariance {
    /// A leaf's squared distances, or for `linear` its inner products.
    fn export_distances(
        &self,
        graph: &Graph,
        leaf: &Leaf,
        values: &[ValueId],
        sites: &Embedded<f64>,
    ) -> ValueId {
        let mut sum = graph.row_vector(&vec![0.0; sites.nrows()]);
        for index in leaf.axes.clone() {
            let axis = &self.axes[index];
            let pair = [
                graph.row_vector(sites.col_as_slice(index)),
                axis.export(graph, values[axis.column]),
            ];
            let squared = graph.op("Mul", &[graph.op("Sub", &pair); 2]);
            let capped = graph.clip(squared, 0.0, axis.cap);
            sum = match (leaf.kind, axis.transform) {
                (_, Transform::Angle) => sum,
                (KernelType::Linear, Transform::Category) => {
                    graph.op("Sub", &[graph.op_scalar("Add", sum, 1.0), capped])
                }
                (KernelType::Linear, _) => graph.op("Add", &[sum, graph.op("Mul", &pair)]),
                (_, Transform::Category) => graph.op("Add", &[sum, capped]),
                _ => graph.op("Add", &[sum, squared]),
            };
        }
        sum
    }

    /// The kernel between each row, whose features have these `values`, and each of the `sites`.
    pub fn export(&self, graph: &Graph, values: &[ValueId], sites: &Embedded<f64>) -> ValueId {
        let leaf =
            |leaf: &Leaf| leaf.export(graph, self.export_distances(graph, leaf, values, sites));
        let leaves = Vec::from_iter(self.leaves.iter().map(leaf));
        let terms = self.terms.iter().map(|term| {
            let factors = term.leaves.iter().map(|&leaf| leaves[leaf]);
            factors.fold(graph.scalar(term.variance), |product, leaf| {
                graph.op("Mul", &[product, leaf])
            })
        });
        graph.op("Sum", &Vec::from_iter(terms))
    }
}
