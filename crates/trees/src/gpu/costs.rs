//! What boosting would ask of a device, from the shape of the job.
//!
//! The CPU's lines are rounded from profiles. The GPUs' are estimates from typical launch times and
//! bandwidths, and serve until the host is measured.

use tabmill_device::{Cost, Demand, Line, Work};
use tabmill_table::{Features, Keeping};

use super::CudaBins;
use super::histograms::{MOST_OUTPUT_WORDS, TILE_CELLS};

const fn cost(
    kernel: &'static str,
    unit: &'static str,
    [cpu, discrete, integrated]: [Line; 3],
) -> Cost {
    Cost { kernel, unit, cpu, discrete, integrated }
}

pub static ROOT: Cost = cost(
    "boost.root",
    "rows",
    [
        Line::of_microseconds(2., 2.),
        Line::of_microseconds(50., 1.5),
        Line::of_microseconds(200., 1.5),
    ],
);
pub static PARTITION: Cost = cost(
    "boost.partition",
    "rows",
    [
        Line::of_microseconds(2., 1.5),
        Line::of_microseconds(30., 0.03),
        Line::of_microseconds(150., 0.3),
    ],
);
pub static HISTOGRAM: Cost = cost(
    "boost.histogram",
    "cells",
    [
        Line::of_microseconds(10., 0.8),
        Line::of_microseconds(80., 0.01),
        Line::of_microseconds(400., 0.1),
    ],
);
pub static LEAVES: Cost = cost(
    "boost.leaves",
    "rows",
    [
        Line::of_microseconds(2., 3.),
        Line::of_microseconds(60., 1.5),
        Line::of_microseconds(400., 2.),
    ],
);
pub static TRANSFER: Cost = cost(
    "boost.transfer",
    "bytes",
    [
        Line::of_microseconds(0., 0.),
        Line::of_microseconds(20., 0.2),
        Line::of_microseconds(200., 0.2),
    ],
);
pub static PREDICT: Cost = cost(
    "boost.predict",
    "rows x trees",
    [
        Line::of_microseconds(10., 4.),
        Line::of_microseconds(5000., 1.5),
        Line::of_microseconds(5000., 3.),
    ],
);

/// The shape of a training job.
pub struct Job<'a> {
    pub features: &'a Features<'a>,
    pub valid: Vec<&'a Features<'a>>,
    /// Dense columns beyond the features.
    pub derived: usize,
    /// Of the bins.
    pub copies: usize,
    pub boosters: usize,
    pub trees: usize,
    pub leaves: usize,
    pub bins: usize,
    /// What the host keeps for the rows, wherever the bins are.
    pub state_bytes: usize,
    /// The most that the host's bins and histograms may take.
    pub room: usize,
}

/// A table's dense columns, and the entries of the others.
fn stored(features: &Features<'_>) -> (usize, usize) {
    let entries = (0..features.width()).filter_map(|column| match features.keeping(column) {
        Keeping::Sparse(stored) if !Keeping::Sparse(stored).is_binned_densely(features.len()) => {
            Some(stored)
        }
        _ => None,
    });
    entries.fold((features.width(), 0), |(dense, all), more| (dense - 1, all + more))
}

/// At most how many cells the sparse columns have. Counts take few values, and fractions many.
fn sparse_cells(features: &Features<'_>, bins: usize) -> usize {
    let of_column = |column: usize| {
        let mut stored = 0;
        let mut values = 0_f64;
        features.visit_stored(column, features.rows(), |_, value| {
            let is_count = value >= 0.0 && value == f64::from(value as u32);
            (stored, values) = (stored + 1, if is_count { values.max(value) } else { f64::MAX });
        });
        bins.min(stored).min(values as usize)
    };
    let is_sparse = |&column: &usize| !features.keeping(column).is_binned_densely(features.len());
    (0..features.width()).filter(is_sparse).map(of_column).sum()
}

impl Job<'_> {
    pub fn demand(&self) -> Demand {
        let rows = self.features.len();
        let (dense, entries) = stored(self.features);
        let leaves = self.leaves.min(rows).max(2);
        let dense = dense + self.derived;
        let sparse_cells = sparse_cells(self.features, self.bins);
        let cells = dense * self.bins.min(rows) + sparse_cells;
        let mut cpu_bins = 0;
        let mut gpu_bins = 0;
        for table in [&self.features].into_iter().chain(&self.valid) {
            let (dense, entries) = stored(table);
            let dense = dense + self.derived;
            cpu_bins += self.copies * (2 * table.len() * dense + 5 * entries);
            // Those that came on the device are there already.
            let own = table.len() * (dense + 4) + 4 * entries;
            gpu_bins += if table.binned().is_some() { 0 } else { self.copies * own };
        }
        let histograms = 24 * cells * leaves;
        // A split visits all its rows, and a histogram those of the smaller side.
        let trees = self.trees as f64;
        let depth = (leaves as f64).log2().ceil();
        let passes = 1.0 + 0.35 * depth;
        let summed = (rows * dense + entries) as f64 * passes;
        let searches = (rows * sparse_cells.div_ceil(TILE_CELLS)) as f64 * passes;
        let work = |cost, calls: f64, units: f64| Work {
            cost,
            calls: trees * calls,
            units: trees * units,
        };
        Demand {
            cpu_bytes: self.state_bytes + (cpu_bins + histograms).min(self.room),
            gpu_bytes: gpu_bins
                + self.boosters
                    * (18 * rows + histograms.next_power_of_two().min(4 * MOST_OUTPUT_WORDS)),
            works: vec![
                work(&ROOT, 1.0, rows as f64),
                work(&PARTITION, 1.5 * depth, rows as f64 * depth),
                work(&HISTOGRAM, 1.5 * depth, summed),
                work(&LEAVES, 1.0, rows as f64),
                // A search of a row's entries is the GPU's own cost too, and about that of a byte.
                work(
                    &TRANSFER,
                    0.0,
                    (histograms / 2) as f64 + searches + 4.0 * gpu_bins as f64 / trees,
                ),
            ],
            home: [self.features].into_iter().chain(self.valid.iter().copied()).find_map(home),
            kernels: vec![&super::KERNELS],
            ..Demand::default()
        }
    }
}

fn home(features: &Features<'_>) -> Option<std::sync::Arc<tabmill_device::Gpu>> {
    CudaBins::of(features).map(|bins| bins.gpu.clone())
}

pub fn of_prediction(features: &Features<'_>, trees: usize) -> Demand {
    let visits = features.len() * trees;
    Demand {
        cpu_bytes: 0,
        gpu_bytes: (2 * visits).min(4 * MOST_OUTPUT_WORDS),
        works: vec![Work { cost: &PREDICT, calls: 1.0, units: visits as f64 }],
        home: home(features),
        kernels: vec![&super::KERNELS],
        ..Demand::default()
    }
}
