//! The types of the fit options that are more than a number, a string or a list.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The folds that a model is scored on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Cv {
    /// This many folds, or with [`order_by`](crate::FitOptions::order_by) this many periods.
    Count(usize),
    /// One fold for each label of this column, which is then not a feature.
    Column(String),
    /// Explicit splits, as a scikit-learn splitter gives them. A row is scored by the first split
    /// that tests it.
    Splits(Vec<Split>),
}

/// One train/test split. Rows are deserializer by their positions in the table, from 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// The rows to train on. The default is all rows that are not in `test`.
    pub train: Option<Vec<usize>>,
    /// The rows to score.
    pub test: Vec<usize>,
}

/// How much each class counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClassWeight {
    /// Each class gets the same total weight, however many rows it has.
    Balanced,
    /// Weights by label. Other classes get 1.
    #[serde(untagged)]
    Given(BTreeMap<String, f64>),
}

/// Reads a list, or a single value as a list of one.
pub(super) fn one_or_more<'d, D: Deserializer<'d>, T: Deserialize<'d>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Either<T> {
        One(T),
        More(Vec<T>),
    }
    Either::deserialize(deserializer).map(|either| match either {
        Either::One(value) => vec![value],
        Either::More(values) => values,
    })
}

/// Reads a string, or any other value, such as a number of seconds, as its JSON text.
pub(super) fn text_or_number<'d, D: Deserializer<'d>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(Option::<Value>::deserialize(deserializer)?.map(text))
}
