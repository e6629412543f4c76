//! The interpolation grid, and the choice of its resolution.

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use tabmill_base::Simd;

use crate::covariance::Covariance;
use crate::inputs::{Inputs, Points};
use crate::linalg::{as_column, multiply};

/// The maximum number of nodes when the grid's size is chosen from the kernel.
pub const MAX_AUTO_NODES: usize = 1 << 16;
/// The maximum number of nodes of any grid.
pub const MAX_NODES: usize = 1 << 20;
/// An axis has this many more nodes than cells, since cubic interpolation needs four for each.
const MARGIN: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GridAxis {
    pub column: usize,
    /// Where the second node lies, at which the first cell begins.
    pub start: f64,
    pub spacing: f64,
    pub nodes: usize,
}

/// A regular grid. Nodes are numbered with the first axis varying fastest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grid {
    #[serde(rename = "lines")]
    pub(crate) axes: Vec<GridAxis>,
}

/// Returns the Lagrange weights of four nodes, at `fraction` of the way from the second to the
/// third.
fn cubic_weights(fraction: f64) -> [f64; 4] {
    let [a, b, c, d] = [fraction + 1.0, fraction, fraction - 1.0, fraction - 2.0];
    [-b * c * d / 6.0, a * c * d / 2.0, -a * b * d / 2.0, a * b * c / 6.0]
}

impl GridAxis {
    fn new(inputs: &Inputs, column: usize, cells: usize) -> Self {
        let [start, end] = inputs.features[column].range;
        // A constant column lies on a node, whatever the spacing.
        let spacing = if start < end { (end - start) / cells as f64 } else { 1.0 };
        Self { column, start, spacing, nodes: cells + MARGIN }
    }

    /// Returns the prior variance of the interpolation error within a cell. It is taken at two
    /// positions, since at one a periodic kernel could seem flat.
    fn error(&self, covariance: &Covariance, inputs: &Inputs, simd: Simd) -> f64 {
        let error_at = |fraction: f64| {
            let points =
                Mat::from_fn(5, inputs.features.len(), |row, column| match column == self.column {
                    true => self.start + self.spacing * [-1.0, 0.0, 1.0, 2.0, fraction][row],
                    false => inputs.features[column].mean,
                });
            let points = covariance.embed::<f64>(points.as_ref());
            let weights = [&cubic_weights(fraction)[..], &[-1.0]].concat();
            let product = multiply(
                covariance.serial_matrix(&points, &points, simd).as_ref(),
                as_column(&weights),
            );
            multiply(as_column(&weights).transpose(), product.as_ref())[(0, 0)]
        };
        let [start, end] = inputs.features[self.column].range;
        if start < end { error_at(0.5).max(error_at(std::f64::consts::FRAC_1_PI)) } else { 0.0 }
    }
}

impl Grid {
    /// Returns a grid with the same number of `nodes` along each of the `columns`.
    pub fn uniform(inputs: &Inputs, columns: &[usize], nodes: usize) -> Self {
        Self {
            axes: columns
                .iter()
                .map(|&column| GridAxis::new(inputs, column, nodes - MARGIN))
                .collect(),
        }
    }

    /// Returns the coarsest grid whose [`Self::error`] is within `tolerance`, or else the finest
    /// one with at most `max_nodes`.
    pub fn for_tolerance(
        covariance: &Covariance,
        inputs: &Inputs,
        columns: &[usize],
        tolerance: f64,
        max_nodes: usize,
        simd: Simd,
    ) -> Self {
        let mut grid = Self::uniform(inputs, columns, 4 + MARGIN);
        loop {
            let errors: Vec<f64> =
                grid.axes.iter().map(|axis| axis.error(covariance, inputs, simd)).collect();
            let worst =
                (0..errors.len()).max_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap_or(0);
            let cells = grid.axes[worst].nodes - MARGIN;
            let mut finer = grid.clone();
            finer.axes[worst] = GridAxis::new(inputs, columns[worst], cells + cells.div_ceil(8));
            if errors.iter().sum::<f64>() <= tolerance || finer.nodes() > max_nodes {
                return grid;
            }
            grid = finer;
        }
    }

    /// Estimates the prior variance of the difference between a row and its interpolation.
    pub fn error(&self, covariance: &Covariance, inputs: &Inputs, simd: Simd) -> f64 {
        self.axes.iter().map(|axis| axis.error(covariance, inputs, simd)).sum()
    }

    pub fn nodes(&self) -> usize {
        self.axes.iter().fold(1, |product, axis| product.saturating_mul(axis.nodes))
    }

    /// Returns the nodes as points with `columns` features.
    pub fn points(&self, columns: usize) -> Points {
        let mut points = Mat::zeros(self.nodes(), columns);
        let mut stride = 1;
        for axis in &self.axes {
            for (node, value) in points.col_as_slice_mut(axis.column).iter_mut().enumerate() {
                *value = axis.start + axis.spacing * ((node / stride % axis.nodes) as f64 - 1.0);
            }
            stride *= axis.nodes;
        }
        points
    }

    /// Returns the offsets of a stencil's nodes from its first node.
    pub fn offsets(&self) -> Vec<usize> {
        let mut offsets = vec![0];
        let mut stride = 1;
        for axis in &self.axes {
            offsets = (0..4)
                .flat_map(|step| offsets.iter().map(move |offset| offset + step * stride))
                .collect();
            stride *= axis.nodes;
        }
        offsets
    }

    /// Writes a point's interpolation weights to `weights`, and returns its stencil's first node.
    #[inline]
    pub fn stencil(&self, points: MatRef<'_, f64>, row: usize, weights: &mut [f64]) -> usize {
        let mut first = 0;
        let mut stride = 1;
        let mut filled = 1;
        weights[0] = 1.0;
        for axis in &self.axes {
            let position = (points[(row, axis.column)] - axis.start) / axis.spacing;
            let cell = (position as usize).min(axis.nodes - MARGIN - 1);
            for (step, weight) in
                cubic_weights(position - cell as f64).into_iter().enumerate().rev()
            {
                (0..filled).for_each(|node| weights[step * filled + node] = weights[node] * weight);
            }
            first += cell * stride;
            stride *= axis.nodes;
            filled *= 4;
        }
        first
    }

    /// Whether a loaded grid is valid for points with `columns` features.
    pub fn is_valid(&self, columns: usize) -> bool {
        let is_valid =
            |axis: &GridAxis| axis.column < columns && axis.nodes > MARGIN && axis.spacing > 0.0;
        (1..=3).contains(&self.axes.len())
            && self.axes.iter().all(is_valid)
            && self.nodes() <= MAX_NODES
    }

    /// Whether loaded observations with these `weights` and `first_nodes` lie on the grid.
    pub fn accepts(&self, weights: &[f64], first_nodes: &[u32]) -> bool {
        let offsets = self.offsets();
        weights.len() == first_nodes.len() * offsets.len()
            && first_nodes
                .iter()
                .all(|&first| first as usize + offsets[offsets.len() - 1] < self.nodes())
    }
}
