use std::borrow::Cow;
use std::fmt;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use ndarray::{Array1, ArrayView1, CowArray, Ix1};

use crate::{Label, Rows, Value};

/// A type that a numeric column can hold without conversion: `bool` and the primitive numbers.
pub trait Number: Copy + Send + Sync + 'static + sealed::Sealed {
    #[doc(hidden)]
    fn value(self) -> Value<'static>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! number {
    ($convert:expr; $($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Number for $type {
            #[inline(always)]
            fn value(self) -> Value<'static> {
                $convert(self)
            }
        }
    )*};
}
number!(Value::from; bool, i64, f32, f64);
number!(|n| Value::Int(i64::from(n)); i8, i16, i32, u8, u16, u32);
number!(|n| i64::try_from(n).map_or(Value::Float(n as f64), Value::Int); u64);

/// Numbers of any type and stride, owned or borrowed.
pub trait Numbers: Send + Sync {
    fn len(&self) -> usize;
    fn value(&self, row: usize) -> Value<'static>;
    /// Fills `out` with the values at `rows`, and NaN for those that are missing.
    fn read(&self, rows: &Rows<'_>, out: &mut [f64]);
}

struct Strided<'a, T> {
    values: CowArray<'a, T, Ix1>,
    missing: Option<Vec<bool>>,
}

impl<T: Number> Numbers for Strided<'_, T> {
    fn len(&self) -> usize {
        self.values.len()
    }

    fn value(&self, row: usize) -> Value<'static> {
        match self.values[row].value() {
            _ if self.missing.as_ref().is_some_and(|missing| missing[row]) => Value::Missing,
            Value::Float(number) if number.is_nan() => Value::Missing,
            value => value,
        }
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let values = self.values.view();
        let fill = |(slot, row): (&mut f64, usize)| {
            *slot = values[row].value().number().unwrap_or(f64::NAN);
        };
        match rows {
            Rows::Span(span) => out.iter_mut().zip(span.clone()).for_each(fill),
            Rows::List(list) => out.iter_mut().zip(list.iter().copied()).for_each(fill),
        }
        if let Some(missing) = &self.missing {
            let gaps = out.iter_mut().zip(rows.iter()).filter(|(_, row)| missing[*row]);
            gaps.for_each(|(slot, _)| *slot = f64::NAN);
        }
    }
}

struct Gaps(usize);

impl Numbers for Gaps {
    fn len(&self) -> usize {
        self.0
    }

    fn value(&self, _row: usize) -> Value<'static> {
        Value::Missing
    }

    fn read(&self, _rows: &Rows<'_>, out: &mut [f64]) {
        out.fill(f64::NAN);
    }
}

/// How much a coded column's source says about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The source calls it categorical.
    Declared,
    /// Each cell has a type, so the text "nan" or "12" is text.
    Typed,
    /// Cells of a text file, which may spell numbers, dates or gaps.
    File,
}

/// Cells stored as positions in a list of labels. The list may hold repeated and unused ones.
#[derive(Clone, Debug)]
pub struct Coded {
    /// For each row its position in `labels`; any position beyond them is a missing cell.
    pub codes: Vec<u32>,
    /// What the codes stand for.
    pub labels: Vec<Label>,
    /// Where the cells came from.
    pub origin: Origin,
}

impl Coded {
    /// The usual code of a missing cell.
    pub const MISSING: u32 = u32::MAX;

    /// Codes cells in the order in which they first appear.
    pub fn from_values<'v>(values: impl Iterator<Item = Value<'v>>, origin: Origin) -> Self {
        #[derive(Hash, PartialEq, Eq)]
        enum Key<'v> {
            Bool(bool),
            Int(i64),
            Float(u64),
            Text(&'v str),
        }
        let (mut keys, mut labels) = (IndexSet::<_, RandomState>::default(), Vec::new());
        let code = |value: Value<'v>| {
            let (code, is_new) = keys.insert_full(match value {
                Value::Bool(flag) => Key::Bool(flag),
                Value::Int(whole) => Key::Int(whole),
                Value::Float(number) if !number.is_nan() => Key::Float(number.to_bits()),
                Value::Text(text) => Key::Text(text),
                _ => return Self::MISSING,
            });
            if is_new {
                labels.extend(value.label());
            }
            code as u32
        };
        let codes = values.map(code).collect();
        Self { codes, labels, origin }
    }

    /// The cell of one row.
    pub fn value(&self, row: usize) -> Value<'_> {
        self.labels.get(self.codes[row] as usize).map_or(Value::Missing, Label::value)
    }

    /// The labels that occur in `rows`: each one's code, and how often it occurs.
    pub fn used(&self, rows: &Rows<'_>) -> Vec<(usize, usize)> {
        let mut counts = vec![0; self.labels.len()];
        for row in rows.iter() {
            if let Some(count) = counts.get_mut(self.codes[row] as usize) {
                *count += 1;
            }
        }
        counts.into_iter().enumerate().filter(|&(_, count)| count > 0).collect()
    }

    /// The first of `rows` whose code is `wanted`, counted from 1 as in messages.
    pub fn first_row(&self, rows: &Rows<'_>, wanted: impl Fn(usize) -> bool) -> usize {
        let is_wanted = |code: usize| code < self.labels.len() && wanted(code);
        rows.iter().find(|&row| is_wanted(self.codes[row] as usize)).map_or(0, |row| row + 1)
    }
}

/// The cells of a column.
pub enum Data<'a> {
    /// Numbers or truth values.
    Numbers(Box<dyn Numbers + 'a>),
    /// Seconds since the start of 1970, in UTC.
    Times(Box<dyn Numbers + 'a>),
    /// Anything else.
    Coded(Coded),
}

/// A named column of a [`Table`](crate::Table).
pub struct Column<'a> {
    pub(crate) name: String,
    pub(crate) data: Data<'a>,
}

impl<'a> Column<'a> {
    /// A column of numbers or truth values, from a `Vec` or a slice. NaN is missing.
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
        let whole = |value: &Value<'_>| match value {
            Value::Int(whole) => Some(*whole),
            other => (*other == Value::Missing).then_some(0),
        };
        let flag = |value: &Value<'_>| match value {
            Value::Bool(flag) => Some(*flag),
            other => (*other == Value::Missing).then_some(false),
        };
        if let Some(wholes) = values.iter().map(whole).collect::<Option<Vec<_>>>() {
            Self::masked(name, wholes, missing())
        } else if let Some(flags) = values.iter().map(flag).collect::<Option<Vec<_>>>() {
            Self::masked(name, flags, missing())
        } else if let Some(floats) = values.iter().map(|v| v.number()).collect::<Option<Vec<_>>>() {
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
            Data::Numbers(numbers) | Data::Times(numbers) => numbers.len(),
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
        Self { name: name.into(), data: Data::Numbers(Box::new(Strided { values, missing })) }
    }

    pub fn masked<T: Number>(
        name: impl Into<String>,
        values: Vec<T>,
        missing: Option<Vec<bool>>,
    ) -> Self {
        Self::strided(name, Array1::from(values).into(), missing)
    }

    /// A column that was not read.
    pub fn gaps(name: impl Into<String>, rows: usize) -> Self {
        Self { name: name.into(), data: Data::Numbers(Box::new(Gaps(rows))) }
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

    /// A copy that borrows nothing.
    pub fn to_owned(&self) -> Column<'static> {
        let cells = || Column::values(&self.name, (0..self.len()).map(|row| self.value(row)));
        match &self.data {
            Data::Numbers(_) => cells(),
            Data::Times(_) => cells().into_times(),
            Data::Coded(coded) => Column::coded(&self.name, coded.clone()),
        }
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

    /// The cells as codes, whatever their type.
    pub fn to_coded(&self) -> Cow<'_, Coded> {
        match &self.data {
            Data::Coded(coded) => Cow::Borrowed(coded),
            _ => {
                let values = (0..self.len()).map(|row| self.value(row));
                Cow::Owned(Coded::from_values(values, Origin::Typed))
            }
        }
    }
}

impl fmt::Debug for Column<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Column({:?}, {} rows)", self.name, self.len())
    }
}
