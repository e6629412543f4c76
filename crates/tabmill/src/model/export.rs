//! Exports a model as an ONNX graph from raw columns to predictions. See docs/deployment/export.md.

use std::path::Path;

use serde_json::json;
use tabmill_base::file::write_atomically;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::onnx::{Attribute, DataType, Graph, Tensor, ValueId};
use tabmill_learn::{Target, Task};
use tabmill_table::{ColumnSchema, Label, Role};

use crate::{Model, families};

impl Model {
    /// Writes [`Self::to_onnx`]. An existing file is replaced only once the new one is complete.
    ///
    /// # Errors
    /// Also if the file cannot be written.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_onnx()?;
        write_atomically(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// Builds an ONNX file with one input for each column, and returns its bytes.
    ///
    /// # Errors
    /// If the model reads text or dates, is a forecast, or contains a Gaussian process, a Tsetlin
    /// machine or an external model. The error names each such part. Also if the file would exceed
    /// ONNX's limit of 2 GB.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        catch_panic(|| {
            self.check_exportable()?;
            let target = &self.manifest.target;
            let columns: Vec<_> = self.schema().features().collect();
            let kind = |column: &ColumnSchema| {
                if column.has_labels() { DataType::String } else { DataType::Double }
            };
            let offsets = self.offset_columns().iter().map(|name| (&**name, DataType::Double));
            let inputs: Vec<_> =
                columns.iter().map(|column| (&*column.name, kind(column))).chain(offsets).collect();
            let (graph, wires) = Graph::new(&inputs);
            let features: Vec<_> = columns
                .iter()
                .zip(&wires)
                .map(|(column, &wire)| encode_feature(&graph, column, wire))
                .collect();
            let mut raw = self
                .predictor
                .export(&graph, &features)
                .ok_or_else(|| Error::model_file("its members do not suit its columns"))?;
            if let offsets @ [_, ..] = &wires[columns.len()..] {
                let given = graph.concat(offsets);
                let baseline = match target.has_exposure() {
                    true => graph.op("Log", &[given]),
                    false => graph.op_scalar("Mul", given, target.score_sign()),
                };
                raw = graph.op("Add", &[raw, baseline]);
            }
            add_outputs(&graph, target, raw);
            let metadata = [
                ("fingerprint", self.fingerprint().to_owned()),
                ("task", target.task.to_string()),
                ("classes", json!(target.classes).to_string()),
                (
                    "levels",
                    serde_json::Value::from_iter(
                        columns
                            .iter()
                            .filter(|column| column.has_labels())
                            .map(|column| (column.name.clone(), json!(column.labels()))),
                    )
                    .to_string(),
                ),
                ("outputs", json!(self.outputs()).to_string()),
            ];
            graph.into_bytes(&metadata).ok_or_else(|| Error::parameter("the model needs more than the 2 GB that an ONNX file holds. Fit it with max_models 1"))
        })
    }

    /// Fails if the model has a column or a family that ONNX cannot represent.
    fn check_exportable(&self) -> Result<()> {
        if self.dependence().is_some_and(|dependence| dependence.horizon.is_some()) {
            return Err(Error::parameter(
                "ONNX cannot hold the history of a forecast. Use tabmill forecast, or train without a horizon",
            ));
        }
        let unsupported_column = |column: &ColumnSchema| match column.role {
            Role::Text => Some(format!("the free text of column {}", quoted(&column.name))),
            Role::Datetime => Some(format!("the dates of column {}", quoted(&column.name))),
            _ => None,
        };
        let mut unsupported: Vec<String> =
            self.schema().features().filter_map(unsupported_column).collect();
        let members = self.predictor.member_families();
        let unexportable = families::nameable()
            .chain([&tabmill_external::ESTIMATOR as _])
            .filter(|family| !family.capabilities().export);
        let present = unexportable.filter(|family| {
            family.name() == self.manifest.family || members.contains(&family.name())
        });
        unsupported.extend(present.map(|family| format!("the family {}", family.name())));
        if unsupported.is_empty() {
            return Ok(());
        }
        Err(Error::parameter(format!(
            "ONNX cannot hold {}. Fit again with --exportable, or exportable=True",
            unsupported.join(", or ")
        )))
    }
}

/// Encodes one input as the model's encoder does: a level becomes its index, or NaN if unseen.
fn encode_feature(graph: &Graph, column: &ColumnSchema, input: ValueId) -> ValueId {
    if !column.has_labels() {
        return if column.was_empty() { graph.op_scalar("Mul", input, f64::NAN) } else { input };
    }
    // LabelEncoder rejects an empty list of keys.
    let levels = if column.labels().is_empty() { &[String::new()][..] } else { column.labels() };
    let positions: Vec<i64> = (0..levels.len() as i64).collect();
    let table = [
        ("keys_strings", Attribute::Strings(levels)),
        ("values_int64s", Attribute::Ints(&positions)),
        ("default_int64", Attribute::Int(-1)),
    ];
    let position = graph.cast(graph.op_with("LabelEncoder", &[input], &table), DataType::Double);
    let is_unknown =
        graph.op_scalar("Less", position, if column.labels().is_empty() { 1.0 } else { 0.0 });
    graph.op("Where", &[is_unknown, graph.scalar(f64::NAN), position])
}

fn add_outputs(graph: &Graph, target: &Target, raw: ValueId) {
    let responses = target.export_inverse_link(graph, raw);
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
    let axis = [("axis", Attribute::Int(1))];
    if let Some(threshold) = target.decision.threshold {
        let positive = graph.constant(&[1], Tensor::Ints(&[target.positive_class() as i64]));
        let probability = graph.op_with("Gather", &[probabilities, positive], &axis);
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
    graph.op_with("ArgMax", &[weighted], &axis)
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
