//! A named column of numbers, times or dictionary-encoded labels.

mod builder;
mod coded;
mod sparse;
mod sparse_rows;
mod zoned;

use std::borrow::Cow;
use std::fmt;

use ndarray::{Array1, ArrayView1, CowArray, Ix1};

use crate::numbers::{AllMissing, Strided, matrix_columns, page};
use crate::time::iso_time;
use crate::{Label, Number, Numbers, Rows, StorageKind, Value};

pub use builder::ColumnBuilder;
pub(crate) use coded::longer_order;
pub use coded::{Coded, Codes, Order, Origin, Tally};
pub use sparse::SparseMatrix;
pub use sparse_rows::SparseRows;

/// The cells of a column.
pub enum Data<'a> {
    /// Numbers or booleans.
    Numbers(Box<dyn Numbers + 'a>),
    /// Seconds since the start of 1970, in UTC.
    Times(Box<dyn Numbers + 'a>),
    /// Labels: text, categories, or cells of mixed types.
    Coded(Coded),
}

/// A named column of a [`Table`](crate::Table).
pub struct Column<'a> {
    pub(crate) name: String,
    pub(crate) data: Data<'a>,
}

impl<'a> Column<'a> {
    /// A column of numbers or booleans, from a `Vec` or a slice. NaN is missing.
    pub fn numbers<T: Number>(name: impl Into<String>, values: impl Into<Cow<'a, [T]>>) -> Self {
        match values.into() {
            Cow::Borrowed(values) => Self::strided(name, ArrayView1::from(values).into(), None),
            Cow::Owned(values) => Self::masked(name, values, None),
        }
    }

    /// A column of any cells, such as `&str` or `Option<i64>`.
    pub fn values<'v>(
        name: impl Into<String>,
        values: impl IntoIterator<Item = impl Into<Value<'v>>>,
    ) -> Self {
        let values: Vec<Value<'v>> = values.into_iter().map(Into::into).collect();
        let missing = || Some(values.iter().map(|value| *value == Value::Missing).collect());
        let as_integer = |value: &Value<'_>| match value {
            Value::Int(integer) => Some(*integer),
            other => (*other == Value::Missing).then_some(0),
        };
        let as_bool = |value: &Value<'_>| match value {
            Value::Bool(boolean) => Some(*boolean),
            other => (*other == Value::Missing).then_some(false),
        };
        if let Some(integers) = values.iter().map(as_integer).collect::<Option<Vec<_>>>() {
            Self::masked(name, integers, missing())
        } else if let Some(booleans) = values.iter().map(as_bool).collect::<Option<Vec<_>>>() {
            Self::masked(name, booleans, missing())
        } else if let Some(floats) =
            values.iter().map(|value| value.number()).collect::<Option<Vec<_>>>()
        {
            Self::masked(name, floats, None)
        } else {
            Self::coded(name, Coded::from_values(values.into_iter(), Origin::Typed))
        }
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        match &self.data {
            Data::Numbers(numbers) | Data::Times(numbers) => numbers.rows(),
            Data::Coded(coded) => coded.codes.len(),
        }
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One cell, or `None` beyond the last row. A time is given in seconds since 1970.
    pub fn get(&self, row: usize) -> Option<Value<'_>> {
        (row < self.len()).then(|| self.value(row))
    }
}

#[doc(hidden)]
impl<'a> Column<'a> {
    pub fn strided<T: Number>(
        name: impl Into<String>,
        values: CowArray<'a, T, Ix1>,
        missing: Option<Vec<bool>>,
    ) -> Self {
        let missing = missing.filter(|missing| missing.contains(&true));
        Self::from_numbers(name, Box::new(Strided { values, missing }))
    }

    /// A column for each of `names`, whose `values` are given row after row.
    pub fn of_row_major<T: Number>(names: &[String], values: &'a [T]) -> Vec<Self> {
        let columns = names.iter().zip(matrix_columns(values, names.len()));
        columns.map(|(name, numbers)| Self::from_numbers(name, Box::new(numbers))).collect()
    }

    pub fn from_numbers(name: impl Into<String>, numbers: Box<dyn Numbers + 'a>) -> Self {
        Self { name: name.into(), data: Data::Numbers(numbers) }
    }

    pub fn renamed(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn masked<T: Number>(
        name: impl Into<String>,
        values: Vec<T>,
        missing: Option<Vec<bool>>,
    ) -> Self {
        Self::strided(name, Array1::from(values).into(), missing)
    }

    /// A column of missing values, which also stands for one that was not read.
    pub fn all_missing(name: impl Into<String>, rows: usize) -> Self {
        Self::from_numbers(name, Box::new(AllMissing(rows)))
    }

    pub fn coded(name: impl Into<String>, coded: Coded) -> Self {
        Self { name: name.into(), data: Data::Coded(coded) }
    }

    /// Marks the numbers as seconds since 1970.
    pub fn into_times(self) -> Self {
        match self.data {
            Data::Numbers(seconds) => Self { name: self.name, data: Data::Times(seconds) },
            _ => self,
        }
    }

    /// Gives its categories an `order`, if they have one.
    pub fn with_order(mut self, order: Option<Order>) -> Self {
        if let Data::Coded(coded) = &mut self.data {
            coded.order = order;
        }
        self
    }

    /// Whether some cell is not missing. Otherwise the column's type means nothing.
    pub(crate) fn has_values(&self) -> bool {
        match &self.data {
            Data::Numbers(numbers) | Data::Times(numbers) => numbers.typical_value().is_some(),
            Data::Coded(coded) => coded.first_row(&Rows::Span(0..self.len()), |_| true) > 0,
        }
    }

    /// A column that borrows the numbers of this one.
    pub fn borrowed(&self) -> Column<'_> {
        let data = match &self.data {
            Data::Numbers(numbers) => Data::Numbers(Box::new(&**numbers as &dyn Numbers)),
            Data::Times(seconds) => Data::Times(Box::new(&**seconds as &dyn Numbers)),
            Data::Coded(coded) => Data::Coded(coded.clone()),
        };
        Column { name: self.name.clone(), data }
    }

    /// A copy that borrows nothing.
    pub fn to_owned(&self) -> Column<'static> {
        match &self.data {
            Data::Numbers(numbers) => copy(&self.name, &**numbers),
            Data::Times(seconds) => match seconds.zoned() {
                Some(zoned) => copy(&self.name, zoned)
                    .into_zoned(copy("", &*zoned.offsets), zoned.zone.as_deref()),
                None => copy(&self.name, &**seconds).into_times(),
            },
            Data::Coded(coded) => Column::coded(&self.name, coded.clone()),
        }
    }

    /// A copy of some `rows`, which may repeat. Times become ISO 8601 text.
    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Column<'static> {
        let Data::Numbers(numbers) = &self.data else {
            let coded = self.to_coded();
            let codes: Vec<u32> = rows.map(|row| coded.codes.at(row)).collect();
            return Column::coded(
                &self.name,
                Coded::new(codes, coded.labels.clone(), coded.origin),
            );
        };
        Column::values(&self.name, rows.map(|row| numbers.value(row)))
    }

    pub fn data(&self) -> &Data<'a> {
        &self.data
    }

    pub fn value(&self, row: usize) -> Value<'_> {
        match &self.data {
            Data::Numbers(numbers) | Data::Times(numbers) => numbers.value(row),
            Data::Coded(coded) => coded.value(row),
        }
    }

    /// The cells in dictionary encoding, whatever their type. Times become ISO 8601 text.
    pub fn to_coded(&self) -> Cow<'_, Coded> {
        match &self.data {
            Data::Coded(coded) => Cow::Borrowed(coded),
            data => {
                let values = (0..self.len()).map(|row| self.value(row));
                let mut coded = Coded::from_values(values, Origin::Typed);
                for label in coded.labels.iter_mut().filter(|_| matches!(data, Data::Times(_))) {
                    if let Some(time) = label.value().number().and_then(iso_time) {
                        *label = Label::Text(time.trim_end_matches("T00:00:00").to_owned());
                    }
                }
                Cow::Owned(coded)
            }
        }
    }
}

fn copy(name: &str, numbers: &dyn Numbers) -> Column<'static> {
    let copied = if let StorageKind::Sparse(stored) = numbers.storage_kind() {
        let mut rows = Vec::with_capacity(stored);
        let mut values = Vec::<f64>::with_capacity(stored);
        numbers.visit_stored(0..numbers.rows(), &mut |more_rows, more_values| {
            rows.extend(more_rows.iter().map(|&row| row as u32));
            values.extend(more_values);
        });
        SparseMatrix::from_columns(numbers.rows(), vec![0, stored], rows.into(), values.into())
            .map(|matrix| matrix.into_columns([name.to_owned()]).remove(0))
    } else {
        page::copy(numbers, None).map(|pages| Column::from_numbers(name, pages.into_numbers()))
    };
    copied.expect("a column's own entries are sound, and nothing is written to disk")
}

impl fmt::Debug for Column<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Column({:?}, {} rows)", self.name, self.len())
    }
}
