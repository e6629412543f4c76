//! The parts that `tabmill._tables` prepares, as a table that borrows NumPy's memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;

use numpy::ndarray::{Axis, Ix1};
use numpy::{Element, PyReadonlyArray1, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tabmill::internal::spelling::seconds_of_ticks;
use tabmill::internal::text::quoted;
use tabmill::internal::{Coded, Origin};
use tabmill::{Column, Error, Input, Number, Table, Value};

use crate::arrow::Arrow;
use crate::binning::CudaBins;
use crate::spool::Spooled;
use crate::{cells, raise, sparse};

#[derive(FromPyObject)]
pub enum Source<'py> {
    Path(PathBuf),
    /// `tabmill._tables.Parts`.
    Parts {
        parts: Vec<Bound<'py, PyAny>>,
        unnamed: Option<usize>,
        replacing: usize,
        aliases: Vec<(String, String)>,
        bins: Option<Bound<'py, CudaBins>>,
    },
}

/// One or more columns, which stay borrowed for as long as this lives.
pub trait Part {
    fn columns(&self) -> PyResult<Vec<Column<'_>>>;
}

/// A vector and its name, or a matrix and the name of each column.
struct Numbers<'py, T: Element> {
    names: Vec<String>,
    values: PyReadonlyArrayDyn<'py, T>,
    missing: Option<Vec<bool>>,
}

impl<T: Element + Number> Part for Numbers<'_, T> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        let values = self.values.as_array();
        let matrix = if values.ndim() == 1 { values.insert_axis(Axis(1)) } else { values };
        let column = |(index, name): (usize, &String)| {
            let view = matrix.clone().index_axis_move(Axis(1), index).into_dimensionality::<Ix1>();
            Some(Column::strided(name, view.ok()?.into(), self.missing.clone()))
        };
        Ok(self.names.iter().enumerate().filter_map(column).collect())
    }
}

/// Columns that were converted, and are handed over once.
impl Part for Cell<Vec<Column<'static>>> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Ok(self.take())
    }
}

impl Part for Table<'static> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Ok(self.columns().iter().map(Column::borrowed).collect())
    }
}

impl Part for Bound<'_, Spooled> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        Part::columns(&self.get().0)
    }
}

fn part<'py>(spec: &Bound<'py, PyAny>) -> PyResult<Box<dyn Part + 'py>> {
    let kind: String = spec.getattr("kind")?.extract()?;
    let values = spec.getattr("values")?;
    let names: Vec<String> = spec.getattr("names")?.extract()?;
    let extra = spec.getattr("extra")?;
    let column = match kind.as_str() {
        "numbers" | "sparse" => return numbers(names, &values, &extra),
        "arrow" => {
            let unread: HashSet<String> = extra.extract()?;
            let table = values.cast::<Arrow>()?.get().table(&names, &|name| !unread.contains(name));
            return Ok(Box::new(table.map_err(raise)?));
        }
        "spooled" => return Ok(Box::new(values.cast_into::<Spooled>()?)),
        "times" | "durations" => {
            let ticks = values.extract::<PyReadonlyArray1<'_, i64>>()?;
            let per_second = extra.extract()?;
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
        "zoned" => {
            let (offsets, zone): (Bound<'py, PyAny>, Option<String>) = extra.extract()?;
            let owned = |spec: &Bound<'py, PyAny>| -> PyResult<Column<'static>> {
                Ok(part(spec)?.columns()?.remove(0).to_owned())
            };
            owned(&values)?.into_zoned(owned(&offsets)?, zone.as_deref())
        }
        "categories" | "ordered" | "strings" => {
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
            coded.order = (kind == "ordered").then(|| coded.labels.clone().into());
            Column::coded(&names[0], coded)
        }
        _ => {
            let mut objects: Vec<_> = values.extract()?;
            cells::simplify(&mut objects, &names[0])?;
            Column::values(&names[0], plain_cells(&objects))
        }
    };
    Ok(Box::new(Cell::new(vec![column])))
}

fn plain_cells<'a>(objects: &'a [Bound<'_, PyAny>]) -> impl Iterator<Item = Value<'a>> {
    objects.iter().map(|object| cells::plain(object).unwrap_or(Value::Missing))
}

fn numbers<'py>(
    names: Vec<String>,
    values: &Bound<'py, PyAny>,
    extra: &Bound<'py, PyAny>,
) -> PyResult<Box<dyn Part + 'py>> {
    let indices = extra.extract::<sparse::Indices<'py>>().ok();
    macro_rules! first_that_fits {
        ($($type:ty),*) => {$(
            if let Ok(array) = values.extract::<PyReadonlyArrayDyn<'py, $type>>() {
                if let Some(indices) = indices {
                    return sparse::part::<$type>(names, values.extract()?, indices);
                }
                let missing = extra.extract::<Option<PyReadonlyArray1<'_, bool>>>()?;
                let missing = missing.map(|mask| mask.as_array().to_vec());
                return Ok(Box::new(Numbers { names, values: array, missing }));
            }
        )*};
    }
    first_that_fits!(f64, f32, i64, i32, u8, bool, i8, i16, u16, u32, u64, half::f16);
    Err(PyTypeError::new_err("expected an array of native numbers"))
}

/// Lends `work` all the tables.
pub fn with_all<T>(
    sources: &[Source<'_>],
    work: impl FnOnce(&[Input<'_>]) -> PyResult<T>,
) -> PyResult<T> {
    let parts = sources.iter().map(Source::parts).collect::<PyResult<Vec<_>>>()?;
    let tables = sources
        .iter()
        .zip(&parts)
        .map(|(own, parts)| own.table(parts))
        .collect::<PyResult<Vec<_>>>()?;
    let inputs = sources.iter().zip(&tables).map(|(own, table)| match own {
        Source::Path(path) => Input::File(path),
        Source::Parts { .. } => Input::Table(table),
    });
    work(&inputs.collect::<Vec<_>>())
}

impl<'py> Source<'py> {
    /// Lends the table to `work`.
    pub fn with<T>(&self, work: impl FnOnce(Input<'_>) -> PyResult<T>) -> PyResult<T> {
        with_all(std::slice::from_ref(self), |all| work(all[0]))
    }

    fn parts(&self) -> PyResult<Vec<Box<dyn Part + 'py>>> {
        if let Self::Parts { parts, .. } = self {
            parts.iter().map(part).collect()
        } else {
            Ok(Vec::new())
        }
    }

    /// That of a path is empty.
    fn table<'a>(&self, parts: &'a [Box<dyn Part + 'py>]) -> PyResult<Table<'a>> {
        let Self::Parts { unnamed, replacing, aliases, bins, .. } = self else {
            return Ok(Table::of_length(0));
        };
        let columns = parts.iter().map(|part| part.columns()).collect::<PyResult<Vec<_>>>()?;
        let mut columns: Vec<Column<'_>> = columns.into_iter().flatten().collect();
        let mut added = columns.split_off(columns.len() - replacing);
        for (alias, name) in aliases {
            let original = columns.iter().find(|column| column.name() == name);
            let absent = || raise(Error::data(format!("there is no column {}", quoted(name))));
            added.push(original.ok_or_else(absent)?.to_owned().renamed(alias));
        }
        let replaced: HashSet<String> = added.iter().map(|own| own.name().to_owned()).collect();
        let mut columns = columns.into_iter();
        let mut table = Table::new(columns.by_ref().take(unnamed.unwrap_or(0))).map_err(raise)?;
        if let Some(bins) = bins {
            table = Table::of_bins(bins.get().0.clone());
        } else if unnamed.is_some() {
            table = table.unnamed();
        }
        let mut named = columns.filter(|column| !replaced.contains(column.name())).chain(added);
        named.try_for_each(|column| table.push(column)).map_err(raise)?;
        Ok(table)
    }
}
