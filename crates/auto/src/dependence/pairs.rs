//! The correlation within pairs of rows: those of one entity, or neighbours in time.

use tabmill_base::math::order_key;
use tabmill_base::random::{Purpose, Stream};

/// A vector for each row, such as its errors.
pub struct RowVectors {
    pub width: usize,
    pub values: Vec<f64>,
}

pub struct Correlation {
    pub value: f64,
    /// In standard errors.
    pub z_score: f64,
}

/// The positions whose `keys` are not missing, sorted by key. Ties are in random order, so that the
/// order of the table makes no pair alike.
pub fn order_by(keys: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter((0..keys.len()).filter(|&row| !keys[row].is_nan()));
    let stream = Stream::new(0, Purpose::Ties);
    order.sort_by_cached_key(|&row| (order_key(keys[row]), stream.bits(row as u64)));
    order
}

/// Each row of `order` with the next one that has the same key.
pub fn pairs_within<'a>(
    order: &'a [usize],
    keys: &'a [f64],
) -> impl Iterator<Item = [usize; 2]> + 'a {
    order.windows(2).map(|pair| [pair[0], pair[1]]).filter(|&[a, b]| keys[a] == keys[b])
}

impl RowVectors {
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    /// Centres each column. With `clips`, its extreme twentieths are first moved in, so that a few
    /// outliers decide nothing.
    pub fn centred(mut self, clips: bool) -> Self {
        let rows = self.rows();
        for column in 0..self.width {
            let mut sorted =
                Vec::from_iter(self.values[column..].iter().step_by(self.width).copied());
            sorted.sort_unstable_by(f64::total_cmp);
            let tail = if clips { rows / 20 } else { 0 };
            let clip = |value: f64| value.max(sorted[tail]).min(sorted[rows - 1 - tail]);
            let mean = sorted.iter().map(|&value| clip(value)).sum::<f64>() / rows as f64;
            self.values[column..]
                .iter_mut()
                .step_by(self.width)
                .for_each(|value| *value = clip(*value) - mean);
        }
        self
    }

    /// The correlation of centred vectors; NaN if there are no `pairs` or no variance.
    pub fn correlation(&self, pairs: impl Iterator<Item = [usize; 2]>) -> Correlation {
        let dot = |a: usize, b: usize| {
            self.row(a).iter().zip(self.row(b)).map(|(a, b)| a * b).sum::<f64>()
        };
        let mut products = 0.0;
        let mut squared_products = 0.0;
        let mut squares = 0.0;
        for [a, b] in pairs {
            let product = dot(a, b);
            products += product;
            squared_products += product * product;
            squares += dot(a, a).midpoint(dot(b, b));
        }
        Correlation { value: products / squares, z_score: products / squared_products.sqrt() }
    }
}
