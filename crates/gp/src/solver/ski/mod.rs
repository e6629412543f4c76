//! Structured kernel interpolation (Wilson and Nickisch 2015): each row is a cubic mixture of the
//! nodes of a grid, among which the kernel is a convolution.

mod cells;
mod circulant;
mod grid;

use std::sync::Arc;

use faer::{Mat, MatRef};
pub use grid::{Grid, MOST_CHOSEN_NODES, MOST_NODES};
use tabmill_base::{Context, Result};

use super::estimated::Estimated;
use super::iterative::{Operator, System};
use super::{Kept, Solver};
use crate::covariance::Slopes;
use crate::inputs::Points;
use crate::linear::{column, column_mut, split_columns};
use crate::machine::Machine;
use circulant::Circulant;

pub struct Interpolated {
    /// Each observation's first node, and its weights on that and the nodes at `offsets` from it.
    observations: Kept,
    offsets: Vec<usize>,
    nodes: usize,
    kernel: Circulant,
}

pub fn restore(
    solver: &Solver,
    observations: &Kept,
    machine: Machine<'_>,
) -> Result<Option<System<Interpolated>>> {
    let grid = &solver.method.grid;
    let kernel = Circulant::new(&solver.covariance, grid, solver.sites.ncols(), machine.context);
    let operator = Interpolated {
        observations: observations.clone(),
        offsets: grid.offsets(),
        nodes: grid.nodes(),
        kernel,
    };
    System::new(solver, operator, machine.context)
}

pub fn factorise(
    solver: &Solver,
    points: &Arc<Points>,
    precisions: &[f64],
    machine: Machine<'_>,
) -> Result<Option<Estimated<Interpolated>>> {
    let (observations, compress) =
        cells::compress(&solver.method.grid, points, precisions, machine.context)?;
    let system = restore(solver, &observations, machine)?;
    Ok(system.map(|own| Estimated::new(own, compress)))
}

impl Interpolated {
    fn each(&self) -> impl Iterator<Item = (usize, &[f64])> {
        let Kept { numbers, counts } = &self.observations;
        counts.iter().map(|&own| own as usize).zip(numbers.chunks(self.offsets.len()))
    }

    /// A matrix of so many `rows`, each of whose columns `step` makes from that of `values`.
    fn by_column(
        &self,
        values: MatRef<'_, f64>,
        rows: usize,
        context: &Context<'_>,
        step: impl Fn(&[f64], &mut [f64]) + Sync,
    ) -> Result<Mat<f64>> {
        let mut out = Mat::zeros(rows, values.ncols());
        let context = context.for_work(self.observations.numbers.len() * values.ncols());
        context.for_each(split_columns(out.as_mut(), 1), |(place, own), _| {
            step(column(values, place), column_mut(own, 0));
        })?;
        Ok(out)
    }
}

/// The nodes of a stencil lie in runs of four, along the first axis.
const RUN: usize = 4;

impl Operator for Interpolated {
    fn observations(&self) -> usize {
        self.observations.counts.len()
    }

    fn observe(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
        self.by_column(values, self.observations(), context, |values, out| {
            for (out, (first, weights)) in out.iter_mut().zip(self.each()) {
                let mut sums = [0.0; RUN];
                for (weights, offset) in
                    weights.as_chunks::<RUN>().0.iter().zip(self.offsets.iter().step_by(RUN))
                {
                    let values = &values[first + offset..][..RUN];
                    (0..RUN).for_each(|own| sums[own] += weights[own] * values[own]);
                }
                *out = sums.iter().sum();
            }
        })
    }

    fn spread(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
        self.by_column(values, self.nodes, context, |values, out| {
            for (value, (first, weights)) in values.iter().zip(self.each()) {
                for (weights, offset) in
                    weights.as_chunks::<RUN>().0.iter().zip(self.offsets.iter().step_by(RUN))
                {
                    let out = &mut out[first + offset..][..RUN];
                    (0..RUN).for_each(|own| out[own] += weights[own] * value);
                }
            }
        })
    }

    fn importance(&self) -> Vec<f64> {
        let mut sums = vec![0.0; self.nodes];
        for (first, weights) in self.each() {
            self.offsets
                .iter()
                .zip(weights)
                .for_each(|(offset, own)| sums[first + offset] += own * own);
        }
        sums
    }

    fn is_rough(&self, _: Machine<'_>) -> bool {
        false
    }

    fn product(&self, values: MatRef<'_, f64>, _: bool, machine: Machine<'_>) -> Result<Mat<f64>> {
        self.kernel.product(values, machine)
    }

    fn slopes(&self, sides: [MatRef<'_, f64>; 2], context: &Context<'_>) -> Result<Slopes> {
        self.kernel.slopes(sides, context)
    }

    fn kept(&self) -> Kept {
        self.observations.clone()
    }
}
