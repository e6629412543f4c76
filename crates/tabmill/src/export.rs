//! A model as ONNX, from raw columns to what `predict` gives. docs/export.md describes the graph.

use std::path::Path;

use serde_json::json;
use tabmill_base::file::write_atomically;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::onnx::{Attribute, Graph, Kind, Tensor, Wire};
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

    /// The bytes of an ONNX file that has an input for each column.
    ///
    /// # Errors
    /// If it reads text or dates, or has a Gaussian process or a Tsetlin machine. Each is named.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        catch_panic(|| {
            self.check_parts()?;
            let target = &self.manifest.target;
            let columns: Vec<_> = self.schema().features().collect();
            let kind = |own: &ColumnSchema| {
                if own.has_labels() { Kind::Text } else { Kind::Double }
            };
            let offsets = self.offsets().iter().map(|name| (&**name, Kind::Double));
            let inputs: Vec<_> =
                columns.iter().map(|own| (&*own.name, kind(own))).chain(offsets).collect();
            let (graph, wires) = Graph::new(&inputs);
            let features: Vec<_> = columns
                .iter()
                .zip(&wires)
                .map(|(column, &own)| feature(&graph, column, own))
                .collect();
            let mut raw = self
                .predictor
                .export(&graph, &features)
                .ok_or_else(|| Error::model_file("its members do not suit its columns"))?;
            if let offsets @ [_, ..] = &wires[columns.len()..] {
                let given = graph.join(offsets);
                let baseline = match target.has_exposure() {
                    true => graph.op("Log", &[given]),
                    false => graph.by("Mul", given, target.score_sign()),
                };
                raw = graph.op("Add", &[raw, baseline]);
            }
            add_outputs(&graph, target, raw);
            let facts = [
                ("fingerprint", self.fingerprint().to_owned()),
                ("task", target.task.to_string()),
                ("classes", json!(target.classes).to_string()),
                (
                    "levels",
                    serde_json::Value::from_iter(
                        columns
                            .iter()
                            .filter(|own| own.has_labels())
                            .map(|own| (own.name.clone(), json!(own.labels()))),
                    )
                    .to_string(),
                ),
                ("outputs", json!(self.outputs()).to_string()),
            ];
            graph.into_bytes(&facts).ok_or_else(|| Error::parameter("the model needs more than the 2 GB that an ONNX file holds. Fit it with max_models 1"))
        })
    }

    fn check_parts(&self) -> Result<()> {
        let column = |own: &ColumnSchema| match own.role {
            Role::Text => Some(format!("the free text of column {}", quoted(&own.name))),
            Role::Datetime => Some(format!("the dates of column {}", quoted(&own.name))),
            _ => None,
        };
        let mut parts: Vec<String> = self.schema().features().filter_map(column).collect();
        let members = self.predictor.members();
        let refused = families::nameable()
            .chain([&tabmill_guest::ESTIMATOR])
            .filter(|own| !own.manner.is_exportable());
        let present =
            refused.filter(|own| own.name == self.manifest.family || members.contains(&own.name));
        parts.extend(present.map(|own| format!("the family {}", own.name)));
        if parts.is_empty() {
            return Ok(());
        }
        Err(Error::parameter(format!(
            "ONNX cannot hold {}. Fit again with --exportable, or exportable=True",
            parts.join(", or ")
        )))
    }
}

/// As the encoder gives it.
fn feature(graph: &Graph, column: &ColumnSchema, input: Wire) -> Wire {
    if !column.has_labels() {
        return if column.was_empty() { graph.by("Mul", input, f64::NAN) } else { input };
    }
    // The list must not be empty.
    let levels = if column.labels().is_empty() { &[String::new()][..] } else { column.labels() };
    let positions: Vec<i64> = (0..levels.len() as i64).collect();
    let table = [
        ("keys_strings", Attribute::Texts(levels)),
        ("values_int64s", Attribute::Wholes(&positions)),
        ("default_int64", Attribute::Whole(-1)),
    ];
    let position = graph.cast(graph.op_with("LabelEncoder", &[input], &table), Kind::Double);
    let is_unknown = graph.by("Less", position, if column.labels().is_empty() { 1.0 } else { 0.0 });
    graph.op("Where", &[is_unknown, graph.number(f64::NAN), position])
}

fn add_outputs(graph: &Graph, target: &Target, raw: Wire) {
    let responses = target.export_responses(graph, raw);
    let width = target.responses();
    match target.task {
        Task::Binary | Task::Multiclass => {
            let (label, kind) = label(graph, target, class(graph, target, responses));
            graph.output("prediction", label, kind, 1);
        }
        Task::Multilabel => graph.output(
            "prediction",
            graph.cast(graph.by("Greater", responses, 0.5), Kind::Whole),
            Kind::Whole,
            width,
        ),
        _ => graph.output("prediction", responses, Kind::Double, width),
    }
    if target.task.has_probabilities() {
        graph.output("probabilities", responses, Kind::Double, width);
    }
    if let Some(values) = target.class_values() {
        let expected = graph.total(graph.op("Mul", &[responses, graph.line(&values)]));
        graph.output("expected", expected, Kind::Double, 1);
    }
    let raw = match target.decision.scores_first_class {
        true => graph.op("Sub", &[graph.number(target.total_of_both_scores()), raw]),
        false => raw,
    };
    graph.output("raw", raw, Kind::Double, target.outputs());
}

/// As [`Target::decide`].
fn class(graph: &Graph, target: &Target, probabilities: Wire) -> Wire {
    let along = [("axis", Attribute::Whole(1))];
    if let Some(threshold) = target.decision.threshold {
        let positive = graph.constant(&[1], Tensor::Wholes(&[target.positive() as i64]));
        let chance = graph.op_with("Gather", &[probabilities, positive], &along);
        return graph.cast(
            graph.by(["Less", "GreaterOrEqual"][target.positive()], chance, threshold),
            Kind::Whole,
        );
    }
    let costs = &target.decision.costs;
    let losses = if costs.is_empty() {
        probabilities
    } else {
        graph.op("Mul", &[probabilities, graph.line(costs)])
    };
    graph.op_with("ArgMax", &[losses], &along)
}

/// In the type that all classes have, or else as text.
fn label(graph: &Graph, target: &Target, class: Wire) -> (Wire, Kind) {
    let pick = |table| graph.op("Gather", &[graph.constant(&[target.classes.len()], table), class]);
    let each =
        |of: fn(&Label) -> Option<i64>| target.classes.iter().map(of).collect::<Option<Vec<_>>>();
    let wholes = each(|own| if let Label::Int(own) = *own { Some(own) } else { None });
    let flags = each(|own| if let Label::Bool(own) = *own { Some(own.into()) } else { None });
    let numbers: Option<Vec<f64>> = target.classes.iter().map(|own| json!(own).as_f64()).collect();
    let texts: Vec<String> = target.classes.iter().map(ToString::to_string).collect();
    match (&wholes, &flags, &numbers) {
        (Some(all), ..) => (pick(Tensor::Wholes(all)), Kind::Whole),
        (_, Some(all), _) => (graph.cast(pick(Tensor::Wholes(all)), Kind::Flag), Kind::Flag),
        (.., Some(all)) => (pick(Tensor::Doubles(all)), Kind::Double),
        _ => (pick(Tensor::Texts(&texts)), Kind::Text),
    }
}
