//! Training.

use std::sync::Arc;

use pyo3::prelude::*;
use tabmill::internal::ShardInput;
use tabmill::{FitOptions, Input, Observer};

use crate::cluster::{PyCommunicator, PyExecutor};
use crate::data::{Source, with_inputs};
use crate::errors::{parse_json, to_exception};
use crate::model::Model;
use crate::signals::{Hooks, PyLoss, PyMetric, SavedException, interruptibly, interruptibly_with};

/// The engine's trainer, for one fit.
#[pyclass(frozen, module = "tabmill._native")]
pub struct Trainer {
    engine: tabmill::Trainer,
    /// Shared with a custom loss or metric, so that its exception is raised from the fit.
    exception: SavedException,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        options: &str,
        loss: Option<Py<PyAny>>,
        metric: Option<Py<PyAny>>,
        init_model: Option<&Model>,
    ) -> PyResult<Self> {
        let options = FitOptions::from_keywords(parse_json(options)?).map_err(to_exception)?;
        let exception = SavedException::default();
        let mut engine = match init_model {
            Some(model) => tabmill::Trainer::from_model(&options, model.0.clone()),
            None => tabmill::Trainer::new(&options),
        }
        .map_err(to_exception)?;
        if let Some(function) = loss {
            let loss = PyLoss { function, exception: exception.clone() };
            engine = engine.with_loss(Arc::new(loss)).map_err(to_exception)?;
        }
        if let Some(function) = metric {
            let metric = PyMetric { function, exception: exception.clone() };
            engine = engine.with_metric(Arc::new(metric)).map_err(to_exception)?;
        }
        Ok(Self { engine, exception })
    }

    /// Trains on the first of `tables`, and validates on the rest. With an `executor`, the trials
    /// run on other machines.
    #[pyo3(signature = (tables, hooks, executor = None))]
    fn fit(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        executor: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Model> {
        let executor = executor.map(PyExecutor::new).transpose()?;
        let fit = |inputs: &[Input<'_>], observer: &dyn Observer| match &executor {
            Some(executor) => {
                self.engine.fit_with_executor(inputs[0], &inputs[1..], executor, observer)
            }
            None => self.engine.fit(inputs[0], &inputs[1..], observer),
        };
        self.run(py, tables, hooks, fit).map(Model)
    }

    /// Runs one remote task of a search, given the results of the tasks that it depends on.
    fn run_task(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        task: &[u8],
        dependencies: Vec<Vec<u8>>,
    ) -> PyResult<Vec<u8>> {
        self.run(py, tables, hooks, |inputs, observer| {
            self.engine.run_task(inputs[0], &inputs[1..], task, &dependencies, observer)
        })
    }

    fn check_shardable(&self) -> PyResult<()> {
        self.engine.check_shardable().map_err(to_exception)
    }

    /// Runs one worker's part of a sharded fit. `tables` has a partition for each of
    /// `partition_numbers`, and then the validation tables. `trees` resumes an earlier attempt.
    fn fit_shard(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        partition_numbers: Vec<usize>,
        hooks: Hooks,
        communicator: Bound<'_, PyAny>,
        trees: Option<&[u8]>,
    ) -> PyResult<Model> {
        let communicator = Arc::new(PyCommunicator::new(communicator)?);
        let fit = |inputs: &[Input<'_>], observer: &dyn Observer| {
            let partition = |(&number, input)| {
                if let &Input::Table(table) = input { Some((number, table)) } else { None }
            };
            let partitions: Vec<_> =
                partition_numbers.iter().zip(inputs).filter_map(partition).collect();
            let shard = ShardInput {
                partitions: &partitions,
                communicator: communicator.clone(),
                saved: trees,
                save: &|trees| communicator.save_trees(&trees),
            };
            self.engine.fit_shard(&shard, &inputs[partition_numbers.len()..], observer)
        };
        self.run(py, tables, hooks, fit).map(Model)
    }
}

impl Trainer {
    /// Borrows the tables, and runs `work` on them without the GIL.
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        hooks: Hooks,
        work: impl FnOnce(&[Input<'_>], &dyn Observer) -> tabmill::Result<T> + Send,
    ) -> PyResult<T> {
        with_inputs(&tables, |inputs| {
            interruptibly_with(py, hooks, self.exception.clone(), |observer| work(inputs, observer))
        })
    }
}

/// What `tabmill check` finds, as JSON.
#[pyfunction]
pub fn check(py: Python<'_>, options: &str, table: Source<'_>) -> PyResult<String> {
    let options = FitOptions::from_keywords(parse_json(options)?).map_err(to_exception)?;
    let findings = table
        .with(|table| interruptibly(py, |observer| tabmill::check(table, &options, observer)))?;
    Ok(serde_json::json!(findings).to_string())
}
