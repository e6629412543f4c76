//! The parts that `tabmill._tables` prepares, as a table that borrows NumPy's memory.

use std::path::PathBuf;

use numpy::ndarray::{Axis, Ix1};
use numpy::{Element, PyReadonlyArray1, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tabmill::internal::spelling::seconds_of_ticks;
use tabmill::internal::{Coded, Origin};
use tabmill::{Column, Input, Number, Table, Value};

use crate::{cells, raise};

#[derive(FromPyObject)]
pub enum Source<'py> {
    Path(PathBuf),
    Parts { parts: Vec<Bound<'py, PyAny>>, unnamed: Option<usize> },
}

/// One or more columns, which stay borrowed for as long as this lives.
trait Part {
    fn columns(&self) -> Vec<Column<'_>>;
}

/// A vector and its name, or a matrix and the name of each column.
struct Numbers<'py, T: Element> {
    names: Vec<String>,
    values: PyReadonlyArrayDyn<'py, T>,
    missing: Option<Vec<bool>>,
}

impl<T: Element + Number> Part for Numbers<'_, T> {
    fn columns(&self) -> Vec<Column<'_>> {
        let values = self.values.as_array();
        let matrix = if values.ndim() == 1 { values.insert_axis(Axis(1)) } else { values };
        let column = |(index, name): (usize, &String)| {
            let view = matrix.clone().index_axis_move(Axis(1), index).into_dimensionality::<Ix1>();
            Some(Column::strided(name, view.ok()?.into(), self.missing.clone()))
        };
        self.names.iter().enumerate().filter_map(column).collect()
    }
}

/// A column that was converted, and is handed over once.
impl Part for std::cell::Cell<Option<Column<'static>>> {
    fn columns(&self) -> Vec<Column<'_>> {
        self.take().into_iter().collect()
    }
}

fn part<'py>(spec: &Bound<'py, PyAny>) -> PyResult<Box<dyn Part + 'py>> {
    let (kind, values): (String, _) = (spec.getattr("kind")?.extract()?, spec.getattr("values")?);
    let (names, extra): (Vec<String>, _) =
        (spec.getattr("names")?.extract()?, spec.getattr("extra")?);
    let column = match kind.as_str() {
        "numbers" => return numbers(names, &values, &extra),
        "times" | "durations" => {
            let (ticks, per_second) =
                (values.extract::<PyReadonlyArray1<'_, i64>>()?, extra.extract()?);
            let seconds = |&ticks: &i64| match ticks {
                i64::MIN => f64::NAN,
                _ => seconds_of_ticks(ticks.into(), per_second),
            };
            let column = Column::numbers(
                &names[0],
                ticks.as_array().iter().map(seconds).collect::<Vec<_>>(),
            );
            if kind == "times" { column.into_times() } else { column }
        }
        "categories" | "strings" => {
            let mut objects: Vec<_> = extra.extract()?;
            cells::simplify(&mut objects, &names[0])?;
            let origin = if kind == "strings" { Origin::Typed } else { Origin::Declared };
            let mut coded = Coded::from_values(plain_cells(&objects), origin);
            let recode = |&code: &i64| {
                if (code as usize) < objects.len() {
                    coded.codes.at(code as usize)
                } else {
                    Coded::MISSING
                }
            };
            let codes: Vec<u32> = values
                .extract::<PyReadonlyArray1<'_, i64>>()?
                .as_array()
                .iter()
                .map(recode)
                .collect();
            coded.codes = codes.into();
            Column::coded(&names[0], coded)
        }
        _ => {
            let mut objects: Vec<_> = values.extract()?;
            cells::simplify(&mut objects, &names[0])?;
            Column::values(&names[0], plain_cells(&objects))
        }
    };
    Ok(Box::new(std::cell::Cell::new(Some(column))))
}

fn plain_cells<'a>(objects: &'a [Bound<'_, PyAny>]) -> impl Iterator<Item = Value<'a>> {
    objects.iter().map(|object| cells::plain(object).unwrap_or(Value::Missing))
}

fn numbers<'py>(
    names: Vec<String>,
    values: &Bound<'py, PyAny>,
    missing: &Bound<'py, PyAny>,
) -> PyResult<Box<dyn Part + 'py>> {
    let missing = missing
        .extract::<Option<PyReadonlyArray1<'_, bool>>>()?
        .map(|mask| mask.as_array().to_vec());
    macro_rules! first_that_fits {
        ($($type:ty),*) => {$(
            if let Ok(values) = values.extract::<PyReadonlyArrayDyn<'py, $type>>() {
                return Ok(Box::new(Numbers { names, values, missing }));
            }
        )*};
    }
    first_that_fits!(f64, f32, i64, i32, u8, bool, i8, i16, u16, u32, u64);
    Err(PyTypeError::new_err("expected an array of native numbers"))
}

impl Source<'_> {
    /// Lends the table to `work`.
    pub fn with<T>(&self, work: impl FnOnce(Input<'_>) -> PyResult<T>) -> PyResult<T> {
        let (specs, unnamed) = match self {
            Self::Path(path) => return work(Input::File(path)),
            Self::Parts { parts, unnamed } => (parts, *unnamed),
        };
        let parts = specs.iter().map(part).collect::<PyResult<Vec<_>>>()?;
        let mut columns = parts.iter().flat_map(|part| part.columns());
        let mut table = Table::new(columns.by_ref().take(unnamed.unwrap_or(0))).map_err(raise)?;
        if unnamed.is_some() {
            table = table.unnamed();
        }
        columns.try_for_each(|column| table.push(column)).map_err(raise)?;
        work(Input::Table(&table))
    }
}
