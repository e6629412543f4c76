//! A trained model. Arrays cross to Python flat, and everything else as JSON, including the notes
//! that most methods return last.

use std::path::PathBuf;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde_json::json;
use tabmill::internal::file::write_atomically;
use tabmill::internal::{Answer, ExternalModelPolicy};
use tabmill::{
    Column, DistillOptions, Error, ExportOptions, Input, PredictOptions, Predictions, Spread,
    SqlOptions,
};

use crate::binning::{Binning, CudaArray};
use crate::data::{CudaBins, Source, cells};
use crate::errors::{parse_json, to_exception};
use crate::predict_options::{PyEvaluationOptions, PyPredictOptions};
use crate::signals::interruptibly;

type Numbers<'py> = Bound<'py, PyArray1<f64>>;
/// For each row, the index of each term that fired and how many times it counts.
type FiredRules = Vec<Vec<(usize, u32)>>;

#[pyclass(frozen, module = "tabmill._native")]
pub struct Model(pub tabmill::Model);

impl Model {
    /// Predicts with options that `configure` has added to, and returns the notes too.
    fn predictions(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        options: PyPredictOptions,
        configure: impl FnOnce(&mut PredictOptions),
    ) -> PyResult<(Predictions, String)> {
        let mut options = options.parse()?;
        configure(&mut options);
        let predictions = table.with(|table| {
            interruptibly(py, |observer| self.0.predict_with(table, &options, observer))
        })?;
        let notes = json!(predictions.notes()).to_string();
        Ok((predictions, notes))
    }

    /// Returns a Gaussian process's flat means, the requested `spread`, and the notes.
    fn posterior<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        spread: Spread,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, Numbers<'py>, String)> {
        let options = options.parse()?;
        let latent = table.with(|table| {
            interruptibly(py, |observer| self.0.latent(table, spread, &options, observer))
        })?;
        let notes = json!(latent.notes).to_string();
        Ok((PyArray1::from_vec(py, latent.means), PyArray1::from_vec(py, latent.spread), notes))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, trust: bool) -> PyResult<Self> {
        py.detach(|| tabmill::Model::load_with(path, ExternalModelPolicy::from_trust(trust)))
            .map(Self)
            .map_err(to_exception)
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8], trust: bool) -> PyResult<Self> {
        tabmill::Model::from_bytes_with(bytes, ExternalModelPolicy::from_trust(trust))
            .map(Self)
            .map_err(to_exception)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(to_exception)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.to_bytes().map_err(to_exception)?))
    }

    fn to(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        py.detach(|| self.0.to(device)).map(Self).map_err(to_exception)
    }

    /// Returns a copy with more notes, given as JSON, and any further reason for its plan.
    fn annotated(&self, notes: &str, reason: Option<&str>) -> PyResult<Self> {
        let mut model = self.0.clone();
        model.add_notes(parse_json(notes)?);
        if let Some(reason) = reason {
            model.add_reason(reason);
        }
        Ok(Self(model))
    }

    fn for_prediction(&self, py: Python<'_>) -> PyResult<Self> {
        py.detach(|| self.0.for_prediction()).map(Self).map_err(to_exception)
    }

    fn device(&self) -> String {
        self.0.device()
    }

    fn binning(&self) -> Option<Binning> {
        self.0.binning().map(Binning)
    }

    fn takes_bins(&self) -> bool {
        self.0.takes_bins()
    }

    fn takes_bits(&self) -> bool {
        self.0.takes_bits()
    }

    /// Fills `output` with the "raw" scores, "responses" or "class" of each row, if the GPU can.
    fn predict_on_device(
        &self,
        py: Python<'_>,
        bins: &CudaBins,
        answer: &str,
        threshold: Option<f64>,
        output: CudaArray,
    ) -> PyResult<bool> {
        let answer = match answer {
            "raw" => Answer::Raw,
            "class" => Answer::Class,
            _ => Answer::Responses,
        };
        interruptibly(py, |observer| {
            self.0.predict_on_device(&bins.binned, (answer, threshold), output.layout(), observer)
        })
    }

    fn describe(&self) -> String {
        self.0.python_metadata().to_string()
    }

    fn schema(&self) -> PyResult<String> {
        serde_json::to_string(self.0.schema())
            .map_err(|error| to_exception(Error::data(error.to_string())))
    }

    /// The names of all columns of the schema, or only of the features.
    fn names(&self, only_features: bool) -> Vec<&str> {
        let columns = self.0.schema().columns.iter();
        columns
            .filter(|column| !only_features || column.role.is_feature())
            .map(|column| &*column.name)
            .collect()
    }

    /// Returns the flat responses or raw scores, and the notes.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        raw: bool,
        rounds: Option<usize>,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.rounds = rounds)?;
        Ok((PyArray1::from_vec(py, predictions.into_numbers(raw)), notes))
    }

    fn survival<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        times: Vec<f64>,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.times = times)?;
        Ok((PyArray1::from_vec(py, predictions.survival()), notes))
    }

    fn intervals<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        level: f64,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.interval = Some(level))?;
        Ok((PyArray1::from_slice(py, predictions.intervals()), notes))
    }

    fn label_sets<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        level: f64,
        options: PyPredictOptions,
    ) -> PyResult<(Bound<'py, PyArray1<bool>>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.label_set = Some(level))?;
        Ok((PyArray1::from_slice(py, predictions.label_sets()), notes))
    }

    fn distill(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        max_latency: Option<String>,
        params: &str,
        seed: u64,
        options: PyPredictOptions,
    ) -> PyResult<Self> {
        let reading = options.parse()?;
        let mut options = DistillOptions::default();
        (options.max_latency, options.params) = (max_latency, parse_json(params)?);
        (options.read, options.threads, options.seed) = (reading.read, reading.threads, seed);
        table
            .with(|table| interruptibly(py, |observer| self.0.distill(table, &options, observer)))
            .map(Self)
    }

    /// The name and the cells of each column of a forecast, as JSON, and the notes.
    fn forecast(
        &self,
        py: Python<'_>,
        table: Option<Source<'_>>,
        level: f64,
        options: PyPredictOptions,
    ) -> PyResult<(String, String)> {
        let mut options = options.parse()?;
        options.interval = Some(level);
        let forecast = match table {
            Some(table) => table.with(|table| {
                interruptibly(py, |observer| self.0.forecast(Some(table), &options, observer))
            }),
            None => interruptibly(py, |observer| self.0.forecast(None, &options, observer)),
        }?;
        let cells = |column: &Column<'_>| {
            json!([
                column.name(),
                Vec::from_iter((0..column.len()).map(|row| column.value(row).label()))
            ])
        };
        let columns = Vec::from_iter(forecast.table.columns().iter().map(cells));
        Ok((json!(columns).to_string(), json!(forecast.notes).to_string()))
    }

    /// For each row its reasons, as JSON, and the notes.
    fn reasons(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        count: usize,
        options: PyPredictOptions,
    ) -> PyResult<(String, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.reasons = Some(count))?;
        Ok((
            json!(Vec::from_iter((0..predictions.rows()).map(|row| predictions.reasons(row))))
                .to_string(),
            notes,
        ))
    }

    fn points<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<(Bound<'py, PyArray1<i64>>, String)> {
        let (predictions, notes) = self.predictions(py, table, options, |_| {})?;
        let not_a_scorecard = || {
            to_exception(Error::parameter("only a scorecard has points. Fit the family scorecard"))
        };
        Ok((PyArray1::from_vec(py, predictions.points().ok_or_else(not_a_scorecard)?), notes))
    }

    /// Writes ONNX, or SQL for a dialect, a table, the columns to keep and whether to keep identifiers.
    fn export(
        &self,
        py: Python<'_>,
        path: PathBuf,
        interval: Option<f64>,
        sql: Option<(String, String, Vec<String>, bool)>,
    ) -> PyResult<()> {
        py.detach(|| {
            let bytes = if let Some((dialect, table, keep, ids)) = sql {
                let mut options = SqlOptions::new(dialect.parse()?, table);
                (options.keep, options.no_ids, options.interval) = (keep, !ids, interval);
                self.0.to_sql(&options)?.into_bytes()
            } else {
                let mut options = ExportOptions::default();
                options.interval = interval;
                self.0.to_onnx_with(&options)?
            };
            write_atomically(&path, |out| out.write_all(&bytes))
        })
        .map_err(to_exception)
    }

    fn out_of_fold<'py>(&self, py: Python<'py>) -> Option<Numbers<'py>> {
        self.0.oof().ok().map(|predictions| PyArray1::from_vec(py, predictions.into_numbers(false)))
    }

    fn drift(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<String> {
        let options = options.parse()?;
        let drift = table
            .with(|table| interruptibly(py, |observer| self.0.check(table, &options, observer)))?;
        Ok(json!(drift).to_string())
    }

    /// Returns the HTML report, and also writes it to `path` if there is one.
    fn report(
        &self,
        py: Python<'_>,
        table: Option<Source<'_>>,
        path: Option<PathBuf>,
        other: Option<&Self>,
        options: PyEvaluationOptions,
    ) -> PyResult<String> {
        let options = options.parse()?;
        let other = other.map(|other| &other.0);
        let render = |table: Option<Input<'_>>| {
            interruptibly(py, |observer| self.0.report_beside(other, table, &options, observer))
        };
        let page = match table {
            Some(table) => table.with(|table| render(Some(table))),
            None => render(None),
        }?;
        let written = path
            .map_or(Ok(()), |path| write_atomically(&path, |out| out.write_all(page.as_bytes())));
        written.map(|()| page).map_err(to_exception)
    }

    fn summary_html(&self) -> String {
        self.0.summary_html()
    }

    /// Returns the flat means, the variances or if `is_joint` the covariances, and the notes.
    fn latent<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        is_joint: bool,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, Numbers<'py>, String)> {
        let spread = if is_joint { Spread::Covariances } else { Spread::Variances };
        self.posterior(py, table, spread, options)
    }

    /// Returns `count` flat draws from the posterior, and the notes.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        count: usize,
        seed: u64,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (_, draws, notes) = self.posterior(py, table, Spread::draws(count, seed), options)?;
        Ok((draws, notes))
    }

    /// The flat nodes, the number of trees, and the notes.
    fn leaves<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<(Bound<'py, PyArray1<u32>>, usize, String)> {
        let (predictions, notes) =
            self.predictions(py, table, options, |options| options.leaves = true)?;
        let trees = predictions.leaves().len() / predictions.rows().max(1);
        Ok((PyArray1::from_slice(py, predictions.leaves()), trees, notes))
    }

    fn staged<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        rounds: Vec<usize>,
        options: PyPredictOptions,
    ) -> PyResult<(Numbers<'py>, String)> {
        let options = options.parse()?;
        let staged = table.with(|table| {
            interruptibly(py, |observer| self.0.staged(table, &rounds, &options, observer))
        })?;
        Ok((PyArray1::from_vec(py, staged.responses), json!(staged.notes).to_string()))
    }

    /// The flat votes, and the notes.
    fn votes<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<(Bound<'py, PyArray1<i32>>, String)> {
        let options = options.parse()?;
        let votes = table
            .with(|table| interruptibly(py, |observer| self.0.votes(table, &options, observer)))?;
        Ok((PyArray1::from_vec(py, votes.sums), json!(votes.notes).to_string()))
    }

    /// For each row its terms and how many times each counts, and the notes.
    fn fired_rules(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        options: PyPredictOptions,
    ) -> PyResult<(FiredRules, String)> {
        let options = options.parse()?;
        let rules = table
            .with(|table| interruptibly(py, |observer| self.0.rules(table, &options, observer)))?;
        Ok((rules.rows, json!(rules.notes).to_string()))
    }

    fn dump(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.dump()).map_err(to_exception)
    }

    fn permutation_importance(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        metric: Option<String>,
        repeats: usize,
        weight: Option<String>,
        options: PyPredictOptions,
    ) -> PyResult<String> {
        let mut options = options.parse()?;
        options.weight = weight;
        let importances = table.with(|table| {
            interruptibly(py, |observer| {
                self.0.permutation_importance(table, metric.as_deref(), repeats, &options, observer)
            })
        })?;
        Ok(json!(importances).to_string())
    }

    fn partial_dependence(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        column: &str,
        points: usize,
        options: PyPredictOptions,
    ) -> PyResult<String> {
        let options = options.parse()?;
        let dependence = table.with(|table| {
            interruptibly(py, |observer| {
                self.0.partial_dependence(table, column, points, &options, observer)
            })
        })?;
        Ok(json!(dependence).to_string())
    }

    /// Predicts one row without building a table. It returns `None` if the row would give a note or
    /// an error, which the caller then gets from `predict`.
    fn predict_row<'py>(&self, py: Python<'py>, row: Bound<'py, PyAny>) -> Option<Numbers<'py>> {
        let mut objects: Vec<Bound<'py, PyAny>>;
        let row: Vec<_> = if let Ok(numbers) = row.cast::<PyArray1<f64>>() {
            numbers.try_readonly().ok()?.as_array().iter().map(|&number| number.into()).collect()
        } else {
            objects = row.extract().ok()?;
            cells::make_plain(&mut objects, "").ok()?;
            objects.iter().map(cells::plain).collect::<Option<_>>()?
        };
        let mut responses = vec![0.0; self.0.response_count()];
        matches!(self.0.predict_row(&row, &mut responses), Ok(0))
            .then(|| PyArray1::from_slice(py, &responses))
    }

    fn summary(&self) -> String {
        self.0.summary().to_string()
    }

    fn terms(&self) -> String {
        json!(self.0.terms()).to_string()
    }

    /// The flat bases, values and interaction values, whether they are exact, and the notes.
    fn explain<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        interactions: bool,
        options: PyPredictOptions,
    ) -> PyResult<([Numbers<'py>; 3], bool, String)> {
        let mut options = options.parse()?;
        options.interactions = interactions;
        let explanation = table.with(|table| {
            interruptibly(py, |observer| self.0.explain_with(table, &options, observer))
        })?;
        let notes = json!(explanation.notes).to_string();
        let arrays = [explanation.base, explanation.values, explanation.interactions];
        Ok((arrays.map(|numbers| PyArray1::from_vec(py, numbers)), explanation.exact, notes))
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        metrics: Vec<String>,
        other: Option<&Self>,
        options: PyEvaluationOptions,
    ) -> PyResult<String> {
        let options = options.parse()?;
        let evaluation = table.with(|table| {
            interruptibly(py, |observer| match other {
                Some(other) => self.0.compare(&other.0, table, &metrics, &options, observer),
                None => self.0.evaluate_with(table, &metrics, &options, observer),
            })
        })?;
        Ok(json!(evaluation).to_string())
    }
}
