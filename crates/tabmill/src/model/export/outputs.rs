//! The outputs of an exported graph.

use serde_json::json;
use tabmill_base::{Error, Result};
use tabmill_learn::onnx::{Attribute, DataType, Graph, Tensor, ValueId};
use tabmill_learn::{Target, Task};
use tabmill_table::Label;

use super::unsuitable_members;
use crate::Model;

impl Model {
    /// Adds [`Self::intervals`] as the outputs `lower` and `upper`.
    pub(super) fn add_intervals(
        &self,
        graph: &Graph,
        features: &[ValueId],
        responses: ValueId,
        level: f64,
    ) -> Result<()> {
        let target = &self.manifest.target;
        let width = target.names.len();
        let predictions = Vec::from_iter(
            (0..width).map(|column| graph.column(responses, target.point_output(column))),
        );
        let log_scale = (self.error_scale_model.as_ref())
            .map(|model| model.export(graph, features).ok_or_else(unsuitable_members));
        let factor = log_scale.transpose()?.map(|log_scale| graph.op("Exp", &[log_scale]));
        let mut ends = (self.manifest.validation.conformal.as_ref()).map(|conformal| {
            conformal.export_intervals(graph, target, &predictions, factor, level)
        });
        if let Some(routed) = self.routed() {
            let whole = ends.as_deref();
            ends = routed.export_intervals(graph, features, target, &predictions, whole, level);
        }
        let ends = ends.ok_or_else(|| {
            Error::parameter("the model has no intervals for some rows. Leave the interval out")
        })?;
        for (side, name) in ["lower", "upper"].into_iter().enumerate() {
            let columns = Vec::from_iter(ends.iter().skip(side).step_by(2).copied());
            graph.output(name, graph.concat(&columns), DataType::Double, width);
        }
        Ok(())
    }
}

pub(super) fn add_outputs(graph: &Graph, target: &Target, raw: ValueId, responses: ValueId) {
    let width = target.response_count();
    match target.task {
        Task::Binary | Task::Multiclass => {
            let (label, kind) =
                class_label(graph, target, predicted_class(graph, target, responses));
            graph.output("prediction", label, kind, 1);
        }
        Task::Multilabel => graph.output(
            "prediction",
            graph.cast(graph.op_scalar("Greater", responses, 0.5), DataType::Int64),
            DataType::Int64,
            width,
        ),
        _ => graph.output("prediction", responses, DataType::Double, width),
    }
    if target.task.has_probabilities() {
        graph.output("probabilities", responses, DataType::Double, width);
    }
    if let Some(values) = target.class_values() {
        let expected = graph.reduce_sum(graph.op("Mul", &[responses, graph.row_vector(&values)]));
        graph.output("expected", expected, DataType::Double, 1);
    }
    let raw = match target.decision.scores_first_class {
        true => graph.op("Sub", &[graph.scalar(target.binary_score_sum()), raw]),
        false => raw,
    };
    graph.output("raw", raw, DataType::Double, target.outputs());
}

/// The index of the predicted class, by the same rule as [`Target::decide`].
fn predicted_class(graph: &Graph, target: &Target, probabilities: ValueId) -> ValueId {
    if let Some(threshold) = target.decision.threshold {
        let probability = graph.column(probabilities, target.positive_class());
        return graph.cast(
            graph.op_scalar(
                ["Less", "GreaterOrEqual"][target.positive_class()],
                probability,
                threshold,
            ),
            DataType::Int64,
        );
    }
    let costs = &target.decision.costs;
    let weighted = if costs.is_empty() {
        probabilities
    } else {
        graph.op("Mul", &[probabilities, graph.row_vector(costs)])
    };
    graph.op_with("ArgMax", &[weighted], &[("axis", Attribute::Int(1))])
}

/// Maps a class index to its label, in the type that all labels share, or else as text.
fn class_label(graph: &Graph, target: &Target, class: ValueId) -> (ValueId, DataType) {
    let gather =
        |table| graph.op("Gather", &[graph.constant(&[target.classes.len()], table), class]);
    let all_integers = |convert: fn(&Label) -> Option<i64>| {
        target.classes.iter().map(convert).collect::<Option<Vec<_>>>()
    };
    let integers =
        all_integers(|label| if let Label::Int(value) = *label { Some(value) } else { None });
    let booleans =
        all_integers(
            |label| if let Label::Bool(value) = *label { Some(value.into()) } else { None },
        );
    let numbers: Option<Vec<f64>> =
        target.classes.iter().map(|label| json!(label).as_f64()).collect();
    let texts: Vec<String> = target.classes.iter().map(ToString::to_string).collect();
    match (&integers, &booleans, &numbers) {
        (Some(labels), ..) => (gather(Tensor::Ints(labels)), DataType::Int64),
        (_, Some(labels), _) => {
            (graph.cast(gather(Tensor::Ints(labels)), DataType::Bool), DataType::Bool)
        }
        (.., Some(labels)) => (gather(Tensor::Doubles(labels)), DataType::Double),
        _ => (gather(Tensor::Strings(&texts)), DataType::String),
    }
}
