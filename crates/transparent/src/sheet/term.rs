//! One term: a product of numbers, times a cell of a table. Either may be absent.

use serde::{Deserialize, Serialize};
use tabmill_learn::{Examples, weighted_quantile};
use tabmill_table::{Features, Rows};

use super::Axis;

/// A greater number counts as an infinity, so that no product of three overflows.
pub const LARGEST: f64 = 1e100;
pub const DAY: f64 = 86_400.0;
const WINSORISED_SHARE: f64 = 0.025;

/// A feature as a factor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Number {
    pub feature: usize,
    /// What a gap counts as.
    pub fill: f64,
    /// What an infinity counts as, or if it `is_clipped`, any value beyond them.
    pub ends: [f64; 2],
    pub is_clipped: bool,
    /// A time is taken as the days since this one.
    pub origin: Option<f64>,
}

impl Number {
    pub fn fit(
        Examples { features, truth }: Examples<'_>,
        feature: usize,
        is_clipped: bool,
    ) -> Self {
        let values = features.values(feature, features.rows()).into_iter().enumerate();
        let usable = values.filter(|(_, value)| value.abs() <= LARGEST);
        let mut cells: Vec<[f64; 2]> =
            usable.map(|(row, value)| [value, truth.weight(row)]).collect();
        let Some(last) = cells.len().checked_sub(1) else {
            return Self { feature, fill: 0.0, ends: [0.0; 2], is_clipped, origin: None };
        };
        let mean = cells.iter().map(|[value, weight]| value * weight).sum::<f64>()
            / cells.iter().map(|cell| cell[1]).sum::<f64>();
        let ends = if is_clipped && cells.iter().any(|cell| cell[1] != cells[0][1]) {
            [WINSORISED_SHARE, 1.0 - WINSORISED_SHARE]
                .map(|level| weighted_quantile(&mut cells, level))
        } else {
            let cut = if is_clipped { (WINSORISED_SHARE * last as f64) as usize } else { 0 };
            [cut, last - cut]
                .map(|rank| cells.select_nth_unstable_by(rank, |a, b| a[0].total_cmp(&b[0])).1[0])
        };
        Self { feature, fill: mean.clamp(ends[0], ends[1]), ends, is_clipped, origin: None }
    }

    /// The same for times, counted from the first midnight before them.
    pub fn in_days(self) -> Self {
        Self { origin: Some((self.ends[0] / DAY).floor() * DAY), ..self }
    }

    #[inline]
    pub fn of(&self, value: f64) -> f64 {
        let value = match value {
            _ if value.is_nan() => self.fill,
            _ if self.is_clipped || value.abs() > LARGEST => {
                value.clamp(self.ends[0], self.ends[1])
            }
            _ => value,
        };
        self.origin.map_or(value, |origin| (value - origin) / DAY)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Term {
    pub numbers: Vec<Number>,
    /// The bins of the last are next to each other in the table.
    pub axes: Vec<Axis>,
    /// For each output, what it added to the mean training row.
    pub means: Vec<f64>,
    /// For each cell and output.
    #[serde(skip)]
    pub values: Vec<f64>,
    /// Their standard errors; NaN where none is known.
    #[serde(skip)]
    pub errors: Vec<f64>,
    /// The training rows of each cell.
    #[serde(skip)]
    pub rows: Vec<u32>,
}

impl Term {
    /// With all values 0.
    pub fn new(numbers: Vec<Number>, axes: Vec<Axis>, outputs: usize) -> Self {
        let cells: usize = axes.iter().map(|own| own.count).product();
        Self {
            numbers,
            axes,
            means: vec![0.0; outputs],
            values: vec![0.0; cells * outputs],
            errors: vec![f64::NAN; cells * outputs],
            rows: vec![0; cells],
        }
    }

    pub fn constant(values: &[f64]) -> Self {
        Self { values: values.to_vec(), ..Self::new(Vec::new(), Vec::new(), values.len()) }
    }

    pub fn features(&self) -> Vec<usize> {
        self.numbers
            .iter()
            .map(|own| own.feature)
            .chain(self.axes.iter().map(|own| own.feature))
            .collect()
    }

    pub fn is_zero(&self) -> bool {
        self.values.iter().all(|&own| own == 0.0)
    }

    /// A cell's bin on each axis.
    pub fn bins(&self, mut cell: usize) -> Vec<usize> {
        let mut bins = vec![0; self.axes.len()];
        for (bin, axis) in bins.iter_mut().zip(&self.axes).rev() {
            (*bin, cell) = (cell % axis.count, cell / axis.count);
        }
        bins
    }

    /// A row's cell, and what that is multiplied by.
    #[inline]
    pub fn locate_row(&self, row: &[f64]) -> (usize, f64) {
        let cell =
            self.axes.iter().fold(0, |cell, own| cell * own.count + own.bin(row[own.feature]));
        (cell, self.numbers.iter().fold(1.0, |product, own| product * own.of(row[own.feature])))
    }

    /// The same for many.
    pub fn locate(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<(usize, f64)> {
        let mut all = vec![(0, 1.0); rows.len()];
        for axis in &self.axes {
            let values = features.values(axis.feature, rows);
            all.iter_mut()
                .zip(values)
                .for_each(|(own, value)| own.0 = own.0 * axis.count + axis.bin(value));
        }
        for number in &self.numbers {
            all.iter_mut()
                .zip(features.values(number.feature, rows))
                .for_each(|(own, value)| own.1 *= number.of(value));
        }
        all
    }

    #[inline]
    pub fn add(&self, (cell, multiple): (usize, f64), scores: &mut [f64]) {
        let values = &self.values[cell * scores.len()..];
        scores.iter_mut().zip(values).for_each(|(score, value)| *score += multiple * value);
    }
}
