//! The features as a kernel sees them: numbers in the user's units, dates in days, levels by code.

use faer::{Mat, MatRef};
use tabmill_base::text::{count, quoted, suggestion};
use tabmill_base::{Context, Error, Result};
use tabmill_table::{Features, Role, Rows, Schema};

use crate::kernel::Column;
use crate::linear;

const SECONDS_A_DAY: f64 = 86_400.0;
const ROWS_PER_READ: usize = 1 << 14;

/// One row for each point and one column for each feature. A gap is NaN.
pub type Points = Mat<f64>;

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    /// Its place among all the columns of the table, features or not.
    pub place: usize,
    pub role: Role,
    pub has_gaps: bool,
    /// Whether all training rows were alike in it.
    pub is_constant: bool,
    pub centre: f64,
    /// The standard deviation, or 1 if that is 0 or means nothing.
    pub spread: f64,
    /// The least and greatest finite values, which stand in for infinities.
    pub range: [f64; 2],
}

impl Input {
    pub fn has_levels(&self) -> bool {
        self.role == Role::Categorical
    }

    #[inline]
    pub fn value(&self, feature: f64) -> f64 {
        match feature {
            f64::INFINITY => self.range[1],
            f64::NEG_INFINITY => self.range[0],
            // Training rows are stored, so a gap and a zero must each have one pattern of bits.
            _ if feature.is_nan() => f64::NAN,
            _ if self.role == Role::Datetime => feature / SECONDS_A_DAY + 0.0,
            _ => feature + 0.0,
        }
    }

    /// The value in standard deviations from the mean, which a gap is taken to be at.
    #[inline]
    pub fn standard(&self, value: f64) -> f64 {
        if value.is_nan() { 0.0 } else { (value - self.centre) / self.spread }
    }

    fn measure(&mut self, values: &[f64], weights: &[f64]) {
        let finite = || values.iter().zip(weights).filter(|own| own.0.is_finite());
        let total: f64 = finite().map(|own| own.1).sum();
        self.has_gaps = values.iter().any(|value| value.is_nan());
        let is_first = |own: &f64| *own == values[0] || (own.is_nan() && values[0].is_nan());
        self.is_constant = values.iter().all(is_first);
        if total == 0.0 || self.has_levels() {
            return;
        }
        let widen = |[low, high]: [f64; 2], (&own, _)| [low.min(own), high.max(own)];
        let [low, high] = finite().fold([f64::MAX, f64::MIN], widen);
        (self.range, self.centre) = ([low, high], low);
        if low < high {
            // In units of the largest value, so that no square overflows.
            let unit = low.abs().max(high.abs());
            let mean = |of: &dyn Fn(f64) -> f64| -> f64 {
                finite().map(|(value, weight)| weight / total * of(value / unit)).sum()
            };
            let centre = mean(&|value| value);
            let spread = mean(&|value| (value - centre).powi(2)).sqrt();
            (self.centre, self.spread) = (centre * unit, (spread * unit).clamp(1e-290, 1e290));
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inputs {
    pub all: Vec<Input>,
    /// The number of the table's columns, features or not.
    pub columns: usize,
}

impl Inputs {
    /// The features of `schema`, not yet measured.
    pub fn new(schema: &Schema) -> Self {
        let features = schema.columns.iter().enumerate().filter(|own| own.1.role.is_feature());
        let all = features.map(|(place, column)| Input {
            name: column.name.clone(),
            place,
            role: column.role,
            has_gaps: column.has_gaps(),
            is_constant: false,
            centre: 0.0,
            spread: 1.0,
            range: [0.0; 2],
        });
        Self { all: all.collect(), columns: schema.columns.len() }
    }

    /// Reads the training rows, and learns each feature's centre and spread from them.
    pub fn learn(
        &mut self,
        features: &Features<'_>,
        weights: &[f64],
        context: &Context<'_>,
    ) -> Result<Points> {
        // Infinities stay until the range is known.
        self.all.iter_mut().for_each(|input| input.range = [f64::NEG_INFINITY, f64::INFINITY]);
        let mut points = self.read(features, features.rows(), context)?;
        for (column, input) in self.all.iter_mut().enumerate() {
            let values = points.col_as_slice_mut(column);
            input.range = [0.0; 2];
            input.measure(values, weights);
            values
                .iter_mut()
                .filter(|own| own.is_infinite())
                .for_each(|own| *own = input.value(*own));
        }
        Ok(points)
    }

    pub fn read(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Points> {
        let mut points = linear::zeros(rows.len(), self.all.len(), "the features")?;
        for (column, input) in self.all.iter().enumerate() {
            let parts = points.col_as_slice_mut(column).chunks_mut(ROWS_PER_READ);
            for (start, part) in (0..).step_by(ROWS_PER_READ).zip(parts) {
                context.check()?;
                features.read(column, &rows.slice(start..start + part.len()), part);
                part.iter_mut().for_each(|own| *own = input.value(*own));
            }
        }
        Ok(points)
    }

    /// The features that a kernel's `columns` stand for.
    pub fn find(&self, columns: Option<&[Column]>) -> Result<Vec<usize>> {
        let Some(columns) = columns else { return Ok((0..self.all.len()).collect()) };
        let find = |column: &Column| {
            match column {
            Column::Name(name) => self.all.iter().position(|own| own.name == *name).ok_or_else(|| {
                let cure = suggestion(name, self.all.iter().map(|own| &*own.name));
                format!("the kernel uses the column {}, which is no feature. {cure}", quoted(name))
            }),
            Column::Place(place) => self.all.iter().position(|own| own.place == *place).ok_or_else(|| {
                let all = count(self.columns, "column");
                format!("the kernel uses column {place}, which is no feature. Count the {all} from 0")
            }),
        }
        };
        columns.iter().map(|own| find(own).map_err(Error::parameter)).collect()
    }
}

/// A copy of some rows.
pub fn select(points: MatRef<'_, f64>, rows: &[usize]) -> Mat<f64> {
    Mat::from_fn(rows.len(), points.ncols(), |row, column| points[(rows[row], column)])
}
