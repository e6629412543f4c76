//! Training.

use std::sync::Arc;

use pyo3::prelude::*;
use tabmill::internal::Share;
use tabmill::{FitOptions, Input, Observer};

use crate::cluster::{Tasks, Workers};
use crate::model::{Model, parsed};
use crate::raise;
use crate::signals::{Hooks, Loss, Raised, interruptibly, watched};
use crate::tables::{Source, with_all};

/// For one fit.
#[pyclass(frozen, module = "tabmill._native")]
pub struct Trainer(tabmill::Trainer, Raised);

#[pymethods]
impl Trainer {
    #[new]
    fn new(options: &str, loss: Option<Py<PyAny>>, earlier: Option<&Model>) -> PyResult<Self> {
        let options = FitOptions::from_keywords(parsed(options)?);
        let raised = Raised::default();
        let options = options.map_err(raise)?;
        let mut trainer = match earlier {
            Some(model) => tabmill::Trainer::from_model(&options, model.0.clone()),
            None => tabmill::Trainer::new(&options),
        }
        .map_err(raise)?;
        if let Some(loss) = loss {
            trainer = trainer.with_loss(Arc::new(Loss(loss, raised.clone()))).map_err(raise)?;
        }
        Ok(Self(trainer, raised))
    }

    /// The first of `tables` is learned from. The `hands` come with their number.
    #[pyo3(signature = (tables, hooks, hands = None))]
    fn fit(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        hands: Option<(Py<PyAny>, usize)>,
    ) -> PyResult<Model> {
        let tasks = hands.map(|(own, count)| Tasks(own, count));
        let fit = |all: &[Input<'_>], signals: &dyn Observer| match &tasks {
            Some(tasks) => self.0.fit_with_hands((all[0], &all[1..]), tasks, signals),
            None => self.0.fit(all[0], &all[1..], signals),
        };
        self.on(py, tables, hooks, fit).map(Model)
    }

    fn perform(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        errand: &[u8],
        after: Vec<Vec<u8>>,
    ) -> PyResult<Vec<u8>> {
        self.on(py, tables, hooks, |all, signals| {
            self.0.perform((all[0], &all[1..]), (errand, &after), signals)
        })
    }

    fn check_shardable(&self) -> PyResult<()> {
        self.0.check_shardable().map_err(raise)
    }

    /// The first of `tables` are the partitions of those `numbers`, and the rest are to validate on.
    fn fit_share(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        numbers: Vec<usize>,
        hooks: Hooks,
        crew: (Py<PyAny>, [usize; 2]),
        trees: Option<&[u8]>,
    ) -> PyResult<Model> {
        let crew = Arc::new(Workers(crew.0, crew.1));
        let fit = |all: &[Input<'_>], signals: &dyn Observer| {
            let table = |(&number, input)| {
                if let &Input::Table(own) = input { Some((number, own)) } else { None }
            };
            let partitions: Vec<_> = numbers.iter().zip(all).filter_map(table).collect();
            let share = Share {
                partitions: &partitions,
                crew: crew.clone(),
                trees,
                keep: &|own| crew.keep(&own),
            };
            self.0.fit_share(&share, &all[numbers.len()..], signals)
        };
        self.on(py, tables, hooks, fit).map(Model)
    }
}

impl Trainer {
    fn on<T: Send>(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        work: impl FnOnce(&[Input<'_>], &dyn Observer) -> tabmill::Result<T> + Send,
    ) -> PyResult<T> {
        with_all(&tables, |all| watched(py, hooks, self.1.clone(), |signals| work(all, signals)))
    }
}

/// What `tabmill check` finds, as JSON.
#[pyfunction]
pub fn check(py: Python<'_>, options: &str, table: Source<'_>) -> PyResult<String> {
    let options = FitOptions::from_keywords(parsed(options)?).map_err(raise)?;
    let found = table
        .with(|table| interruptibly(py, |signals| tabmill::check(table, &options, signals)))?;
    Ok(serde_json::json!(found).to_string())
}
