//! The features as a kernel sees them: numbers in the user's units, dates in days, and categories
//! as codes.

use faer::{Mat, MatRef};
use tabmill_base::text::{count, quoted, suggestion};
use tabmill_base::{Context, Error, Result};
use tabmill_table::{Features, Role, Rows, Schema};

use crate::linalg;

pub const SECONDS_PER_DAY: f64 = 86_400.0;
const ROWS_PER_READ: usize = 1 << 14;

/// One row for each point and one column for each feature. A missing value is NaN.
pub type Points = Mat<f64>;

/// How a kernel expression refers to a column of the table.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnRef {
    Name(String),
    Index(usize),
}

/// One feature, with its statistics over the training rows.
#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    /// Its index among all the columns of the table, features or not.
    pub table_index: usize,
    pub role: Role,
    pub has_missing: bool,
    /// Whether all training rows have the same value.
    pub is_constant: bool,
    pub mean: f64,
    /// The standard deviation, or 1 for a constant or categorical feature.
    pub std_dev: f64,
    /// The minimum and maximum of the finite values. They replace infinities.
    pub range: [f64; 2],
}

impl Input {
    pub fn is_categorical(&self) -> bool {
        self.role == Role::Categorical
    }

    /// Converts a raw value of the feature to what the kernel sees.
    #[inline]
    pub fn convert(&self, raw: f64) -> f64 {
        match raw {
            f64::INFINITY => self.range[1],
            f64::NEG_INFINITY => self.range[0],
            // Training rows are stored, so NaN and zero must each have one bit pattern.
            _ if raw.is_nan() => f64::NAN,
            _ if self.role == Role::Datetime => raw / SECONDS_PER_DAY + 0.0,
            _ => raw + 0.0,
        }
    }

    /// Returns the z-score of a value, or 0 if it is missing.
    #[inline]
    pub fn standardise(&self, value: f64) -> f64 {
        if value.is_nan() { 0.0 } else { (value - self.mean) / self.std_dev }
    }

    fn compute_statistics(&mut self, values: &[f64], weights: &[f64]) {
        let finite = || values.iter().zip(weights).filter(|(value, _)| value.is_finite());
        let total: f64 = finite().map(|(_, weight)| weight).sum();
        self.has_missing = values.iter().any(|value| value.is_nan());
        let is_first = |value: &f64| *value == values[0] || (value.is_nan() && values[0].is_nan());
        self.is_constant = values.iter().all(is_first);
        if total == 0.0 || self.is_categorical() {
            return;
        }
        let widen = |[low, high]: [f64; 2], (&value, _)| [low.min(value), high.max(value)];
        let [low, high] = finite().fold([f64::MAX, f64::MIN], widen);
        self.range = [low, high];
        self.mean = low;
        if low < high {
            // In units of the largest value, so that no square overflows.
            let scale = low.abs().max(high.abs());
            let weighted_mean = |transform: &dyn Fn(f64) -> f64| -> f64 {
                finite().map(|(value, weight)| weight / total * transform(value / scale)).sum()
            };
            let mean = weighted_mean(&|value| value);
            let std_dev = weighted_mean(&|value| (value - mean).powi(2)).sqrt();
            self.mean = mean * scale;
            self.std_dev = (std_dev * scale).clamp(1e-290, 1e290);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inputs {
    pub features: Vec<Input>,
    /// The number of the table's columns, features or not.
    pub n_table_columns: usize,
}

impl Inputs {
    /// Lists the features of `schema`, without their statistics.
    pub fn new(schema: &Schema) -> Self {
        let features =
            schema.columns.iter().enumerate().filter(|(_, column)| column.role.is_feature());
        let inputs = features.map(|(table_index, column)| Input {
            name: column.name.clone(),
            table_index,
            role: column.role,
            has_missing: column.has_missing(),
            is_constant: false,
            mean: 0.0,
            std_dev: 1.0,
            range: [0.0; 2],
        });
        Self { features: inputs.collect(), n_table_columns: schema.columns.len() }
    }

    /// Reads the training rows, and computes each feature's statistics from them.
    pub fn fit_and_read(
        &mut self,
        features: &Features<'_>,
        weights: &[f64],
        context: &Context<'_>,
    ) -> Result<Points> {
        // Infinities stay until the range is known.
        self.features.iter_mut().for_each(|input| input.range = [f64::NEG_INFINITY, f64::INFINITY]);
        let mut points = self.read(features, features.rows(), context)?;
        for (column, input) in self.features.iter_mut().enumerate() {
            let values = points.col_as_slice_mut(column);
            input.range = [0.0; 2];
            input.compute_statistics(values, weights);
            values
                .iter_mut()
                .filter(|value| value.is_infinite())
                .for_each(|value| *value = input.convert(*value));
        }
        Ok(points)
    }

    pub fn read(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Points> {
        let mut points = linalg::zeros(rows.len(), self.features.len(), "the features")?;
        for (column, input) in self.features.iter().enumerate() {
            let parts = points.col_as_slice_mut(column).chunks_mut(ROWS_PER_READ);
            for (start, part) in (0..).step_by(ROWS_PER_READ).zip(parts) {
                context.check()?;
                features.read(column, &rows.slice(start..start + part.len()), part);
                part.iter_mut().for_each(|value| *value = input.convert(*value));
            }
        }
        Ok(points)
    }

    /// Returns the indices of the features that a kernel's `columns` refer to; all for `None`.
    pub fn resolve(&self, columns: Option<&[ColumnRef]>) -> Result<Vec<usize>> {
        let Some(columns) = columns else { return Ok((0..self.features.len()).collect()) };
        let find = |column: &ColumnRef| match column {
            ColumnRef::Name(name) => {
                self.features.iter().position(|feature| feature.name == *name).ok_or_else(|| {
                    let hint = suggestion(name, self.features.iter().map(|feature| &*feature.name));
                    format!(
                        "the kernel uses the column {}, which is not a feature. {hint}",
                        quoted(name)
                    )
                })
            }
            ColumnRef::Index(table_index) => self
                .features
                .iter()
                .position(|feature| feature.table_index == *table_index)
                .ok_or_else(|| {
                    let n_columns = count(self.n_table_columns, "column");
                    format!(
                        "the kernel uses column {table_index}, which is not a feature. Give a \
                    position among the {n_columns}, counted from 0"
                    )
                }),
        };
        columns.iter().map(|column| find(column).map_err(Error::parameter)).collect()
    }
}

/// Copies the given rows of a matrix.
pub fn select_rows(points: MatRef<'_, f64>, rows: &[usize]) -> Mat<f64> {
    Mat::from_fn(rows.len(), points.ncols(), |row, column| points[(rows[row], column)])
}
