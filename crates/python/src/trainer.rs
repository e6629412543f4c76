//! Training.

use std::sync::Arc;

use pyo3::prelude::*;
use tabmill::{FitOptions, Input};

use crate::model::{Model, parsed};
use crate::raise;
use crate::signals::{Hooks, Loss, Raised, interruptibly, watched};
use crate::tables::Source;

/// For one fit.
#[pyclass(frozen, module = "tabmill._native")]
pub struct Trainer(tabmill::Trainer, Raised);

#[pymethods]
impl Trainer {
    #[new]
    fn new(options: &str, loss: Option<Py<PyAny>>, earlier: Option<&Model>) -> PyResult<Self> {
        let (options, raised) = (FitOptions::from_keywords(parsed(options)?), Raised::default());
        let mut trainer =
            options.and_then(|options| tabmill::Trainer::new(&options)).map_err(raise)?;
        if let Some(loss) = loss {
            trainer = trainer.with_loss(Arc::new(Loss(loss, raised.clone()))).map_err(raise)?;
        }
        if let Some(model) = earlier {
            trainer = trainer.continuing(model.0.clone()).map_err(raise)?;
        }
        Ok(Self(trainer, raised))
    }

    /// The first of `tables` is learned from.
    fn fit(
        &self,
        py: Python<'_>,
        tables: Vec<Source<'_>>,
        notes: &str,
        hooks: Hooks,
    ) -> PyResult<Model> {
        let fit = |all: &[Input<'_>]| {
            watched(py, hooks, self.1.clone(), |signals| self.0.fit(all[0], &all[1..], signals))
        };
        let mut model = with_all(tables.into_iter(), &[], fit)?;
        model.add_notes(parsed(notes)?);
        Ok(Model(model))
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

/// Lends `work` the tables that are `open`, followed by the `rest`.
fn with_all<T>(
    mut rest: std::vec::IntoIter<Source<'_>>,
    open: &[Input<'_>],
    work: impl FnOnce(&[Input<'_>]) -> PyResult<T>,
) -> PyResult<T> {
    match rest.next() {
        Some(source) => source.with(|input| with_all(rest, &[open, &[input]].concat(), work)),
        None => work(open),
    }
}
