//! Exports a model as an ONNX graph from raw columns to predictions. See docs/deployment/export.md.

mod inputs;
mod outputs;

use std::path::Path;

use serde_json::{Value, json};
use tabmill_base::file::write_atomically;
use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::onnx::{self, Graph, messages};
use tabmill_table::{ColumnSchema, Role};

use self::inputs::EncodedInputs;
use crate::{Model, PredictOptions, families};

/// What an exported model gives besides its predictions.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// For regression, the level of prediction intervals, such as 0.9. Their ends are the outputs
    /// `lower` and `upper`.
    pub interval: Option<f64>,
    /// Whether every column that had offsets from UTC gets an input for them, even if its zone is
    /// known.
    pub(crate) with_utc_offsets: bool,
}

fn unsuitable_members() -> Error {
    Error::model_file("its members do not suit its columns")
}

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
    /// If the model is a forecast, or contains embeddings, a Gaussian process that stores its rows,
    /// a Tsetlin machine or an external model. The error names each such part. Also if the file
    /// would exceed ONNX's limit of 2 GB.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        self.to_onnx_with(&ExportOptions::default())
    }

    /// [`Self::to_onnx`] with options.
    ///
    /// # Errors
    /// Also if [`Self::predict_with`] would refuse the interval.
    pub fn to_onnx_with(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        catch_panic(|| {
            onnx::to_bytes(self.to_graph(options)?, &self.onnx_metadata(options)).ok_or_else(|| {
                Error::parameter(
                    "the model needs more than the 2 GB that an ONNX file holds. Fit it with \
                     max_models 1",
                )
            })
        })
    }

    /// The nodes and constants from raw columns to predictions, of any size.
    pub(crate) fn to_graph(&self, options: &ExportOptions) -> Result<messages::Graph> {
        if self.dependence().is_some_and(|dependence| dependence.horizon.is_some()) {
            return Err(Error::parameter(
                "cannot export the history of a forecast. Use tabmill forecast, or train without \
                 a horizon",
            ));
        }
        let interval = options.interval;
        self.check_uncertainty_options(&PredictOptions { interval, ..Default::default() })?;
        let target = &self.manifest.target;
        let EncodedInputs { graph, features, offsets } = self.encoded_inputs(options);
        let raw = self.predictor.export(&graph, &features);
        self.check_parts(&graph)?;
        let mut raw = raw.ok_or_else(unsuitable_members)?;
        if !offsets.is_empty() {
            let given = graph.concat(&offsets);
            let baseline = match target.has_exposure() {
                true => graph.op("Log", &[given]),
                false => graph.op_scalar("Mul", given, target.score_sign()),
            };
            raw = graph.op("Add", &[raw, baseline]);
        }
        let responses = target.export_inverse_link(&graph, raw);
        outputs::add_outputs(&graph, target, raw, responses);
        if let Some(level) = interval {
            self.add_intervals(&graph, &features, responses, level)?;
        }
        Ok(graph.finish())
    }

    fn onnx_metadata(&self, options: &ExportOptions) -> Vec<(&'static str, String)> {
        let by_column = |describe: fn(&ColumnSchema) -> Option<Value>| {
            let columns = self.schema().features();
            let entries = columns.filter_map(|column| Some((&*column.name, describe(column)?)));
            Value::from_iter(entries).to_string()
        };
        let has_zone = |column: &ColumnSchema| {
            let has_zone = column.clock.as_ref().is_some_and(|clock| clock.has_zone());
            (column.role == Role::Datetime).then(|| json!(if has_zone { "utc" } else { "local" }))
        };
        let mut metadata = vec![
            ("fingerprint", self.fingerprint().to_owned()),
            ("task", self.task().to_string()),
            ("classes", json!(self.manifest.target.classes).to_string()),
            ("levels", by_column(|column| column.has_labels().then(|| json!(column.labels())))),
            ("dates", by_column(has_zone)),
            ("outputs", json!(self.outputs()).to_string()),
        ];
        metadata.extend(options.interval.map(|level| ("interval", level.to_string())));
        metadata
    }

    /// Fails if the model has a family that cannot be exported, or the `graph` was refused a part.
    fn check_parts(&self, graph: &Graph) -> Result<()> {
        let members = self.predictor.member_families();
        let unexportable = families::nameable()
            .chain([&tabmill_external::ESTIMATOR as _])
            .filter(|family| !family.capabilities().export);
        let present = unexportable.filter(|family| {
            family.name() == self.manifest.family || members.contains(&family.name())
        });
        let mut parts =
            Vec::from_iter(present.map(|family| format!("the family {}", family.name())));
        parts.extend(graph.refused().into_iter().map(str::to_owned));
        if parts.is_empty() {
            return Ok(());
        }
        Err(Error::parameter(format!(
            "cannot export {}. Fit again with --exportable, or exportable=True, or serve this \
             model with tabmill serve",
            parts.join(", or ")
        )))
    }
}
