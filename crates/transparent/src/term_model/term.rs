//! One term: a product of numeric factors, times a cell of a lookup table. Either may be absent.

use serde::{Deserialize, Serialize};
use tabmill_learn::{LabelledData, weighted_quantile};
use tabmill_table::{Features, Rows};

use super::Axis;

/// A larger value is treated as infinite, so that a product of three does not overflow.
pub const MAX_FACTOR: f64 = 1e100;
pub const SECONDS_PER_DAY: f64 = 86_400.0;
/// The fraction of each tail that winsorising clips.
const WINSORISED_FRACTION: f64 = 0.025;

/// A numeric feature as a factor of a term.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NumericFactor {
    pub feature: usize,
    /// The value that replaces a missing one: the training mean.
    pub fill: f64,
    /// The bounds that infinite values are clipped to, or all values if it `is_clipped`.
    #[serde(rename = "ends")]
    pub bounds: [f64; 2],
    pub is_clipped: bool,
    /// For a datetime, the time from which it is counted in days.
    pub origin: Option<f64>,
}

impl NumericFactor {
    /// Takes the mean and the bounds from training rows. If it `is_clipped`, the bounds winsorise.
    pub fn fit(data: LabelledData<'_>, feature: usize, is_clipped: bool) -> Self {
        let LabelledData { features, labels } = data;
        let values = features.values(feature, features.rows()).into_iter().enumerate();
        let usable = values.filter(|(_, value)| value.abs() <= MAX_FACTOR);
        let mut weighted_values: Vec<[f64; 2]> =
            usable.map(|(row, value)| [value, labels.weight(row)]).collect();
        let Some(last) = weighted_values.len().checked_sub(1) else {
            return Self { feature, fill: 0.0, bounds: [0.0; 2], is_clipped, origin: None };
        };
        let mean = weighted_values.iter().map(|[value, weight]| value * weight).sum::<f64>()
            / weighted_values.iter().map(|pair| pair[1]).sum::<f64>();
        let bounds =
            if is_clipped && weighted_values.iter().any(|pair| pair[1] != weighted_values[0][1]) {
                [WINSORISED_FRACTION, 1.0 - WINSORISED_FRACTION]
                    .map(|level| weighted_quantile(&mut weighted_values, level))
            } else {
                let cut = if is_clipped { (WINSORISED_FRACTION * last as f64) as usize } else { 0 };
                [cut, last - cut].map(|rank| {
                    weighted_values.select_nth_unstable_by(rank, |a, b| a[0].total_cmp(&b[0])).1[0]
                })
            };
        Self { feature, fill: mean.clamp(bounds[0], bounds[1]), bounds, is_clipped, origin: None }
    }

    /// The same factor for a datetime, in days since the midnight before its earliest value.
    pub fn in_days(self) -> Self {
        Self { origin: Some((self.bounds[0] / SECONDS_PER_DAY).floor() * SECONDS_PER_DAY), ..self }
    }

    /// The factor's value for a feature value.
    #[inline]
    pub fn value(&self, value: f64) -> f64 {
        let value = match value {
            _ if value.is_nan() => self.fill,
            _ if self.is_clipped || value.abs() > MAX_FACTOR => {
                value.clamp(self.bounds[0], self.bounds[1])
            }
            _ => value,
        };
        self.origin.map_or(value, |origin| (value - origin) / SECONDS_PER_DAY)
    }
}

/// Where a row falls in a term.
#[derive(Clone, Copy)]
pub struct Location {
    pub cell: usize,
    /// The product of the numeric factors, which multiplies the cell's value.
    pub multiplier: f64,
}

/// A coefficient, a rule, a shape function or an interaction. With no axes, it has one cell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Term {
    #[serde(rename = "numbers")]
    pub factors: Vec<NumericFactor>,
    /// The axes of the table, which is stored in row-major order.
    pub axes: Vec<Axis>,
    /// For each output, the term's mean over the training rows.
    pub means: Vec<f64>,
    /// The table, indexed by cell and then output.
    #[serde(skip)]
    pub values: Vec<f64>,
    /// The standard error of each value, or NaN if it is not known.
    #[serde(skip)]
    pub errors: Vec<f64>,
    /// The number of training rows in each cell.
    #[serde(skip)]
    pub row_counts: Vec<u32>,
}

impl Term {
    /// A term whose values are all 0.
    pub fn new(numbers: Vec<NumericFactor>, axes: Vec<Axis>, outputs: usize) -> Self {
        let cells: usize = axes.iter().map(|axis| axis.bin_count).product();
        Self {
            factors: numbers,
            axes,
            means: vec![0.0; outputs],
            values: vec![0.0; cells * outputs],
            errors: vec![f64::NAN; cells * outputs],
            row_counts: vec![0; cells],
        }
    }

    pub fn intercept(values: &[f64]) -> Self {
        Self { values: values.to_vec(), ..Self::new(Vec::new(), Vec::new(), values.len()) }
    }

    pub fn features(&self) -> Vec<usize> {
        self.factors
            .iter()
            .map(|factor| factor.feature)
            .chain(self.axes.iter().map(|axis| axis.feature))
            .collect()
    }

    pub fn is_zero(&self) -> bool {
        self.values.iter().all(|&value| value == 0.0)
    }

    /// A cell's bin on each axis.
    pub fn bins(&self, mut cell: usize) -> Vec<usize> {
        let mut bins = vec![0; self.axes.len()];
        for (bin, axis) in bins.iter_mut().zip(&self.axes).rev() {
            *bin = cell % axis.bin_count;
            cell /= axis.bin_count;
        }
        bins
    }

    /// The location of one encoded row.
    #[inline]
    pub fn locate_row(&self, row: &[f64]) -> Location {
        Location {
            cell: self
                .axes
                .iter()
                .fold(0, |cell, axis| cell * axis.bin_count + axis.bin(row[axis.feature])),
            multiplier: self
                .factors
                .iter()
                .fold(1.0, |product, factor| product * factor.value(row[factor.feature])),
        }
    }

    /// The location of each of `rows`.
    pub fn locate(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<Location> {
        let mut locations = vec![Location { cell: 0, multiplier: 1.0 }; rows.len()];
        for axis in &self.axes {
            for (location, value) in locations.iter_mut().zip(features.values(axis.feature, rows)) {
                location.cell = location.cell * axis.bin_count + axis.bin(value);
            }
        }
        for factor in &self.factors {
            for (location, value) in locations.iter_mut().zip(features.values(factor.feature, rows))
            {
                location.multiplier *= factor.value(value);
            }
        }
        locations
    }

    /// Adds the term's value at a `location` to one row's `scores`.
    #[inline]
    pub fn add(&self, location: Location, scores: &mut [f64]) {
        let values = &self.values[location.cell * scores.len()..];
        scores
            .iter_mut()
            .zip(values)
            .for_each(|(score, value)| *score += location.multiplier * value);
    }
}
