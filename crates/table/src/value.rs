//! Single cells, borrowed and owned.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One cell of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// No value. A NaN means the same.
    Missing,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// A level, or a date in ISO 8601 form.
    Text(&'a str),
}

impl Value<'_> {
    /// The cell as a number: NaN if it is missing, `None` if it is text.
    #[doc(hidden)]
    #[inline]
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Missing => Some(f64::NAN),
            Self::Bool(boolean) => Some(f64::from(boolean)),
            Self::Int(integer) => Some(integer as f64),
            Self::Float(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    /// An owned copy, unless the cell is missing.
    #[doc(hidden)]
    pub fn label(self) -> Option<Label> {
        match self {
            Self::Missing => None,
            Self::Bool(boolean) => Some(Label::Bool(boolean)),
            Self::Int(integer) => Some(Label::Int(integer)),
            Self::Float(number) => (!number.is_nan()).then_some(Label::Float(number)),
            Self::Text(text) => Some(Label::Text(text.to_owned())),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float, &'a str => Text);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

/// A class, in the type that it had in the training table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Label {
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// A word.
    Text(String),
}

impl Label {
    /// The label as a cell.
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Bool(boolean) => Value::Bool(*boolean),
            Self::Int(integer) => Value::Int(*integer),
            Self::Float(number) => Value::Float(*number),
            Self::Text(text) => Value::Text(text),
        }
    }

    #[doc(hidden)]
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The label as a level, which is the same for `1` and `1.0`.
    #[doc(hidden)]
    pub fn level(&self) -> String {
        match self {
            Self::Float(number) => (number + 0.0).to_string(),
            other => other.to_string(),
        }
    }

    /// A key that also distinguishes labels of different types, such as `1` and `"1"`.
    pub(crate) fn typed_key(&self) -> String {
        format!("{self:?}")
    }

    /// Sorts numbers by value, and after them text by code point.
    #[doc(hidden)]
    pub fn order(&self, other: &Self) -> Ordering {
        match (self, other, self.value().number(), other.value().number()) {
            (Self::Int(a), Self::Int(b), ..) => a.cmp(b),
            (Self::Text(a), Self::Text(b), ..) => a.cmp(b),
            (.., Some(a), Some(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
            (.., a, b) => b.is_some().cmp(&a.is_some()),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(boolean) => boolean.fmt(formatter),
            Self::Int(integer) => integer.fmt(formatter),
            Self::Float(number) => write!(formatter, "{number:?}"),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}
