//! Converts each kind of part that Python prepares to columns.

use std::cell::Cell;
use std::collections::HashSet;

use numpy::ndarray::{Axis, Ix1};
use numpy::{Element, PyReadonlyArray1, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tabmill::internal::parse::seconds_of_ticks;
use tabmill::internal::{Coded, Origin};
use tabmill::{Column, Number, Value};

use super::arrow::Arrow;
use super::part::Part;
use super::spooled::Spooled;
use super::{cells, sparse};
use crate::errors::to_exception;

/// A vector and its name, or a matrix and the name of each column.
struct Numbers<'py, T: Element> {
    names: Vec<String>,
    values: PyReadonlyArrayDyn<'py, T>,
    missing: Option<Vec<bool>>,
}

impl<T: Element + Number> Part for Numbers<'_, T> {
    fn columns(&self) -> PyResult<Vec<Column<'_>>> {
        let values = self.values.as_array();
        if let Some(cells) = values.to_slice().filter(|_| self.missing.is_none())
            && self.names.len() > 1
            && values.shape()[1..] == [self.names.len()]
        {
            return Ok(Column::of_row_major(&self.names, cells));
        }
        let matrix = if values.ndim() == 1 { values.insert_axis(Axis(1)) } else { values };
        let column = |(index, name): (usize, &String)| {
            let view = matrix.clone().index_axis_move(Axis(1), index).into_dimensionality::<Ix1>();
            Some(Column::strided(name, view.ok()?.into(), self.missing.clone()))
        };
        Ok(self.names.iter().enumerate().filter_map(column).collect())
    }
}

/// Reads a `tabmill._data.parts.Part`, whose docstring lists the kinds.
pub fn part<'py>(spec: &Bound<'py, PyAny>) -> PyResult<Box<dyn Part + 'py>> {
    let kind: String = spec.getattr("kind")?.extract()?;
    let values = spec.getattr("values")?;
    let names: Vec<String> = spec.getattr("names")?.extract()?;
    let extra = spec.getattr("extra")?;
    let column = match kind.as_str() {
        "numbers" | "sparse" => return numbers(names, &values, &extra),
        "arrow" => {
            let unread: HashSet<String> = extra.extract()?;
            let table = values.cast::<Arrow>()?.get().table(&names, &|name| !unread.contains(name));
            return Ok(Box::new(table.map_err(to_exception)?));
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
            cells::make_plain(&mut objects, &names[0])?;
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
            cells::make_plain(&mut objects, &names[0])?;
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
