//! The grid, and how fine it must be.

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use tabmill_base::Simd;

use crate::covariance::Covariance;
use crate::inputs::{Inputs, Points};
use crate::linear::{times, upright};

/// The most nodes of a grid that is chosen from the kernel.
pub const MOST_CHOSEN_NODES: usize = 1 << 16;
/// The most nodes of any grid.
pub const MOST_NODES: usize = 1 << 20;
/// The nodes of an axis besides those that begin a cell.
const MARGIN: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub column: usize,
    /// Where the second node lies, at which the first cell begins.
    pub start: f64,
    pub spacing: f64,
    pub nodes: usize,
}

/// Nodes are numbered along the first axis first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grid {
    pub lines: Vec<Line>,
}

/// The weights of the cubic through four nodes, at `share` of the way from the second to the third.
fn cubic(share: f64) -> [f64; 4] {
    let [a, b, c, d] = [share + 1.0, share, share - 1.0, share - 2.0];
    [-b * c * d / 6.0, a * c * d / 2.0, -a * b * d / 2.0, a * b * c / 6.0]
}

impl Line {
    fn new(inputs: &Inputs, column: usize, cells: usize) -> Self {
        let [start, end] = inputs.all[column].range;
        // A constant column lies on a node, whatever the spacing.
        let spacing = if start < end { (end - start) / cells as f64 } else { 1.0 };
        Self { column, start, spacing, nodes: cells + MARGIN }
    }

    /// The prior variance of the interpolation's error within a cell. It is taken at two places,
    /// since at one a periodic kernel could seem flat.
    fn error(&self, covariance: &Covariance, inputs: &Inputs, simd: Simd) -> f64 {
        let at = |share: f64| {
            let points =
                Mat::from_fn(5, inputs.all.len(), |row, column| match column == self.column {
                    true => self.start + self.spacing * [-1.0, 0.0, 1.0, 2.0, share][row],
                    false => inputs.all[column].centre,
                });
            let points = covariance.embed::<f64>(points.as_ref());
            let weights = [&cubic(share)[..], &[-1.0]].concat();
            let half = times(covariance.between([&points; 2], simd).as_ref(), upright(&weights));
            times(upright(&weights).transpose(), half.as_ref())[(0, 0)]
        };
        let [start, end] = inputs.all[self.column].range;
        if start < end { at(0.5).max(at(std::f64::consts::FRAC_1_PI)) } else { 0.0 }
    }
}

impl Grid {
    /// With so many `nodes` along each of the `columns`.
    pub fn even(inputs: &Inputs, columns: &[usize], nodes: usize) -> Self {
        Self { lines: columns.iter().map(|&own| Line::new(inputs, own, nodes - MARGIN)).collect() }
    }

    /// The coarsest whose [`Self::error`] is `tolerable`, or else the finest of `most_nodes`.
    pub fn chosen(
        covariance: &Covariance,
        (inputs, columns): (&Inputs, &[usize]),
        (tolerable, most_nodes): (f64, usize),
        simd: Simd,
    ) -> Self {
        let mut grid = Self::even(inputs, columns, 4 + MARGIN);
        loop {
            let errors: Vec<f64> =
                grid.lines.iter().map(|own| own.error(covariance, inputs, simd)).collect();
            let worst =
                (0..errors.len()).max_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap_or(0);
            let cells = grid.lines[worst].nodes - MARGIN;
            let mut finer = grid.clone();
            finer.lines[worst] = Line::new(inputs, columns[worst], cells + cells.div_ceil(8));
            if errors.iter().sum::<f64>() <= tolerable || finer.nodes() > most_nodes {
                return grid;
            }
            grid = finer;
        }
    }

    /// About the variance by which a row differs from its interpolation, under the prior.
    pub fn error(&self, covariance: &Covariance, inputs: &Inputs, simd: Simd) -> f64 {
        self.lines.iter().map(|own| own.error(covariance, inputs, simd)).sum()
    }

    pub fn nodes(&self) -> usize {
        self.lines.iter().fold(1, |product, own| product.saturating_mul(own.nodes))
    }

    /// The nodes, as points of so many `columns`.
    pub fn points(&self, columns: usize) -> Points {
        let mut points = Mat::zeros(self.nodes(), columns);
        let mut stride = 1;
        for line in &self.lines {
            for (node, value) in points.col_as_slice_mut(line.column).iter_mut().enumerate() {
                *value = line.start + line.spacing * ((node / stride % line.nodes) as f64 - 1.0);
            }
            stride *= line.nodes;
        }
        points
    }

    /// How far the nodes that a point is mixed from lie beyond the first of them.
    pub fn offsets(&self) -> Vec<usize> {
        let mut offsets = vec![0];
        let mut stride = 1;
        for line in &self.lines {
            offsets = (0..4)
                .flat_map(|step| offsets.iter().map(move |own| own + step * stride))
                .collect();
            stride *= line.nodes;
        }
        offsets
    }

    /// The first node that a point is mixed from. The weights of all go to `weights`.
    #[inline]
    pub fn stencil(&self, points: MatRef<'_, f64>, row: usize, weights: &mut [f64]) -> usize {
        let mut first = 0;
        let mut stride = 1;
        let mut filled = 1;
        weights[0] = 1.0;
        for line in &self.lines {
            let place = (points[(row, line.column)] - line.start) / line.spacing;
            let cell = (place as usize).min(line.nodes - MARGIN - 1);
            for (step, share) in cubic(place - cell as f64).into_iter().enumerate().rev() {
                (0..filled).for_each(|own| weights[step * filled + own] = weights[own] * share);
            }
            (first, stride, filled) = (first + cell * stride, stride * line.nodes, filled * 4);
        }
        first
    }

    /// Whether it could have been made for points of so many `columns`.
    pub fn is_sound(&self, columns: usize) -> bool {
        let is_sound = |own: &Line| own.column < columns && own.nodes > MARGIN && own.spacing > 0.0;
        (1..=3).contains(&self.lines.len())
            && self.lines.iter().all(is_sound)
            && self.nodes() <= MOST_NODES
    }

    /// Whether observations with these `weights` and `firsts` lie on it.
    pub fn accepts(&self, weights: &[f64], firsts: &[u32]) -> bool {
        let offsets = self.offsets();
        weights.len() == firsts.len() * offsets.len()
            && firsts.iter().all(|&own| own as usize + offsets[offsets.len() - 1] < self.nodes())
    }
}
