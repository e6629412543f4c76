//! A trained model. Anything that is not an array crosses as JSON.

use std::path::PathBuf;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tabmill::internal::Guests;
use tabmill::internal::file::write_atomically;
use tabmill::{Error, PredictOptions, Predictions, ReadOptions, Spread};

use crate::binning::Binning;
use crate::signals::interruptibly;
use crate::tables::Source;
use crate::{cells, raise};

type Numbers<'py> = Bound<'py, PyArray1<f64>>;
type Fired = Vec<Vec<(usize, u32)>>;

#[pyclass(frozen, module = "tabmill._native")]
pub struct Model(pub tabmill::Model);

/// `tabmill._options.Scoring`.
#[derive(FromPyObject)]
pub struct Scoring {
    strict: bool,
    threads: Option<usize>,
    read: String,
}

impl Scoring {
    pub fn options(self) -> PyResult<PredictOptions> {
        let mut options = PredictOptions::default();
        (options.strict, options.threads) = (self.strict, self.threads);
        let read = ReadOptions::try_from(parsed::<Value>(&self.read)?);
        options.read = read.map_err(|error| raise(error.within("read")))?;
        Ok(options)
    }
}

pub fn parsed<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| raise(Error::parameter(error.to_string())))
}

impl Model {
    /// The predictions under options that `ask` has added to, and their notes.
    fn predictions(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        scoring: Scoring,
        ask: impl FnOnce(&mut PredictOptions),
    ) -> PyResult<(Predictions, String)> {
        let mut options = scoring.options()?;
        ask(&mut options);
        let predictions = table.with(|table| {
            interruptibly(py, |signals| self.0.predict_with(table, &options, signals))
        })?;
        let notes = json!(predictions.notes()).to_string();
        Ok((predictions, notes))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, trust: bool) -> PyResult<Self> {
        py.detach(|| tabmill::Model::load_with(path, Guests::opened(trust)))
            .map(Self)
            .map_err(raise)
    }

    /// For pickles, which can run any code as it is.
    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        tabmill::Model::from_bytes_with(bytes, Guests::Trusted).map(Self).map_err(raise)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(raise)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.to_bytes().map_err(raise)?))
    }

    fn to(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        py.detach(|| self.0.to(device)).map(Self).map_err(raise)
    }

    /// With what a front found before training: notes as JSON, and any reason for the plan.
    fn annotated(&self, notes: &str, reason: Option<&str>) -> PyResult<Self> {
        let mut model = self.0.clone();
        model.add_notes(parsed(notes)?);
        reason.into_iter().for_each(|own| model.add_reason(own));
        Ok(Self(model))
    }

    fn for_prediction(&self, py: Python<'_>) -> PyResult<Self> {
        py.detach(|| self.0.for_prediction()).map(Self).map_err(raise)
    }

    fn device(&self) -> String {
        self.0.device()
    }

    fn binning(&self) -> Option<Binning> {
        self.0.binning().map(Binning)
    }

    fn describe(&self) -> String {
        self.0.facts().to_string()
    }

    fn schema(&self) -> PyResult<String> {
        serde_json::to_string(self.0.schema())
            .map_err(|error| raise(Error::data(error.to_string())))
    }

    /// The names of all columns of the schema, or only of the features.
    fn names(&self, only_features: bool) -> Vec<&str> {
        let columns = self.0.schema().columns.iter();
        columns
            .filter(|own| !only_features || own.role.is_feature())
            .map(|own| &*own.name)
            .collect()
    }

    /// The flat responses or raw scores, and the notes.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        raw: bool,
        rounds: Option<usize>,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.rounds = rounds)?;
        Ok((PyArray1::from_vec(py, predictions.into_numbers(raw)), notes))
    }

    fn survival<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        times: Vec<f64>,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.times = times)?;
        Ok((PyArray1::from_vec(py, predictions.survival()), notes))
    }

    fn intervals<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        level: f64,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.interval = Some(level))?;
        Ok((PyArray1::from_slice(py, predictions.intervals()), notes))
    }

    fn label_sets<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        level: f64,
        scoring: Scoring,
    ) -> PyResult<(Bound<'py, PyArray1<bool>>, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.label_set = Some(level))?;
        Ok((PyArray1::from_slice(py, predictions.label_sets()), notes))
    }

    /// For each row its reasons, as JSON, and the notes.
    fn reasons(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        count: usize,
        scoring: Scoring,
    ) -> PyResult<(String, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.reasons = Some(count))?;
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
        scoring: Scoring,
    ) -> PyResult<(Bound<'py, PyArray1<i64>>, String)> {
        let (predictions, notes) = self.predictions(py, table, scoring, |_| {})?;
        let lack =
            || raise(Error::parameter("only a scorecard has points. Fit the family scorecard"));
        Ok((PyArray1::from_vec(py, predictions.points().ok_or_else(lack)?), notes))
    }

    fn export(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.export(path)).map_err(raise)
    }

    fn out_of_fold<'py>(&self, py: Python<'py>) -> Option<Numbers<'py>> {
        self.0.oof().ok().map(|own| PyArray1::from_vec(py, own.into_numbers(false)))
    }

    fn drift(&self, py: Python<'_>, table: Source<'_>, scoring: Scoring) -> PyResult<String> {
        let options = scoring.options()?;
        let found = table
            .with(|table| interruptibly(py, |signals| self.0.check(table, &options, signals)))?;
        Ok(json!(found).to_string())
    }

    /// The page, which also goes to a file if there is a `path`.
    fn report(
        &self,
        py: Python<'_>,
        table: Option<Source<'_>>,
        path: Option<PathBuf>,
        scoring: Scoring,
    ) -> PyResult<String> {
        let options = scoring.options()?;
        let page = match table {
            Some(table) => table.with(|table| {
                interruptibly(py, |signals| self.0.report(Some(table), &options, signals))
            }),
            None => interruptibly(py, |signals| self.0.report(None, &options, signals)),
        }?;
        let written = path
            .map_or(Ok(()), |path| write_atomically(&path, |out| out.write_all(page.as_bytes())));
        written.map(|()| page).map_err(raise)
    }

    fn summary_html(&self) -> String {
        self.0.summary_html()
    }

    /// The flat means; the variances, the covariances, or so many `draws` of a seed; and the notes.
    fn latent<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        is_joint: bool,
        draws: Option<(usize, u64)>,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, Numbers<'py>, String)> {
        let spread = match draws {
            Some((count, seed)) => Spread::draws(count, seed),
            None if is_joint => Spread::Covariances,
            None => Spread::Variances,
        };
        let options = scoring.options()?;
        let found = table.with(|table| {
            interruptibly(py, |signals| self.0.latent(table, spread, &options, signals))
        })?;
        let notes = json!(found.notes).to_string();
        Ok((PyArray1::from_vec(py, found.means), PyArray1::from_vec(py, found.spread), notes))
    }

    /// The flat nodes, the number of trees, and the notes.
    fn leaves<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        scoring: Scoring,
    ) -> PyResult<(Bound<'py, PyArray1<u32>>, usize, String)> {
        let (predictions, notes) =
            self.predictions(py, table, scoring, |options| options.leaves = true)?;
        let trees = predictions.leaves().len() / predictions.rows().max(1);
        Ok((PyArray1::from_slice(py, predictions.leaves()), trees, notes))
    }

    fn staged<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        rounds: Vec<usize>,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, String)> {
        let options = scoring.options()?;
        let staged = table.with(|table| {
            interruptibly(py, |signals| self.0.staged(table, &rounds, &options, signals))
        })?;
        Ok((PyArray1::from_vec(py, staged.responses), json!(staged.notes).to_string()))
    }

    /// The flat votes, and the notes.
    fn votes<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        scoring: Scoring,
    ) -> PyResult<(Bound<'py, PyArray1<i32>>, String)> {
        let options = scoring.options()?;
        let found = table
            .with(|table| interruptibly(py, |signals| self.0.votes(table, &options, signals)))?;
        Ok((PyArray1::from_vec(py, found.sums), json!(found.notes).to_string()))
    }

    /// For each row its terms and how many times each counts, and the notes.
    fn fired_rules(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        scoring: Scoring,
    ) -> PyResult<(Fired, String)> {
        let options = scoring.options()?;
        let found = table
            .with(|table| interruptibly(py, |signals| self.0.rules(table, &options, signals)))?;
        Ok((found.rows, json!(found.notes).to_string()))
    }

    fn dump(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.dump()).map_err(raise)
    }

    fn permutation_importance(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        how: (Option<String>, usize),
        weight: Option<String>,
        scoring: Scoring,
    ) -> PyResult<String> {
        let (metric, repeats) = how;
        let mut options = scoring.options()?;
        options.weight = weight;
        let found = table.with(|table| {
            interruptibly(py, |signals| {
                self.0.permutation_importance(table, metric.as_deref(), repeats, &options, signals)
            })
        })?;
        Ok(json!(found).to_string())
    }

    fn partial_dependence(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        column: &str,
        points: usize,
        scoring: Scoring,
    ) -> PyResult<String> {
        let options = scoring.options()?;
        let found = table.with(|table| {
            interruptibly(py, |signals| {
                self.0.partial_dependence(table, column, points, &options, signals)
            })
        })?;
        Ok(json!(found).to_string())
    }

    /// The responses of one row, or `None` if there is anything to tell: `predict` will tell it.
    fn predict_row<'py>(&self, py: Python<'py>, row: Bound<'py, PyAny>) -> Option<Numbers<'py>> {
        let mut objects: Vec<Bound<'py, PyAny>>;
        let row: Vec<_> = if let Ok(numbers) = row.cast::<PyArray1<f64>>() {
            numbers.try_readonly().ok()?.as_array().iter().map(|&number| number.into()).collect()
        } else {
            objects = row.extract().ok()?;
            cells::simplify(&mut objects, "").ok()?;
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

    /// The flat bases and values, whether they are exact, and the notes.
    fn explain<'py>(
        &self,
        py: Python<'py>,
        table: Source<'_>,
        scoring: Scoring,
    ) -> PyResult<(Numbers<'py>, Numbers<'py>, bool, String)> {
        let options = scoring.options()?;
        let made = table.with(|table| {
            interruptibly(py, |signals| self.0.explain_with(table, &options, signals))
        })?;
        let notes = json!(made.notes).to_string();
        Ok((
            PyArray1::from_vec(py, made.base),
            PyArray1::from_vec(py, made.values),
            made.exact,
            notes,
        ))
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        table: Source<'_>,
        metrics: Vec<String>,
        weight: Option<String>,
        scoring: Scoring,
    ) -> PyResult<String> {
        let mut options = scoring.options()?;
        options.weight = weight;
        let evaluation = table.with(|table| {
            interruptibly(py, |signals| self.0.evaluate_with(table, &metrics, &options, signals))
        })?;
        Ok(json!(evaluation).to_string())
    }
}
