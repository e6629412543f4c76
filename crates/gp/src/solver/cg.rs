//! The matrix-free solver: every product builds the kernel anew, a tile at a time.

use std::sync::Arc;

use faer::{Mat, MatRef};
use tabmill_base::{Context, Result};

use super::estimated::Estimated;
use super::iterative::{Operator, System};
use super::{Kept, Solver};
use crate::covariance::{Covariance, Embedded, STRIP, Slopes};
use crate::linear::{scaled_rows, spans, times};
use crate::machine::Machine;

/// The columns of one task of a gradient.
const TASK_WIDTH: usize = 1 << 15;

/// From here on, steps in single precision save more than the exact residuals cost.
const FEWEST_ROUGH_ROWS: usize = 4000;

/// The sites are the rows, and Φ is √P.
pub struct MatrixFree {
    covariance: Arc<Covariance>,
    is_single: bool,
    exact: Embedded<f64>,
    rough: Embedded<f32>,
    precisions: Vec<f64>,
    roots: Vec<f64>,
}

pub fn system(
    solver: &Solver,
    precisions: Vec<f64>,
    machine: Machine<'_>,
) -> Result<Option<System<MatrixFree>>> {
    let covariance = solver.covariance.clone();
    let sites = (*solver.sites).as_ref();
    let operator = MatrixFree {
        is_single: solver.method.is_single || sites.nrows() >= FEWEST_ROUGH_ROWS,
        exact: covariance.embed(sites),
        rough: covariance.embed(sites),
        roots: precisions.iter().map(|own| own.sqrt()).collect(),
        precisions,
        covariance,
    };
    System::new(solver, operator, machine.context)
}

pub fn factorise(
    solver: &Solver,
    precisions: Vec<f64>,
    machine: Machine<'_>,
) -> Result<Option<Estimated<MatrixFree>>> {
    let roots: Vec<f64> = precisions.iter().map(|own| own.sqrt()).collect();
    let compress = move |sides: MatRef<'_, f64>, _: &Context<'_>| {
        Ok([scaled_rows(sides, &roots), Mat::zeros(sides.ncols(), sides.ncols())])
    };
    let system = system(solver, precisions, machine)?;
    Ok(system.map(|own| Estimated::new(own, Box::new(compress))))
}

impl Operator for MatrixFree {
    fn observations(&self) -> usize {
        self.roots.len()
    }

    fn observe(&self, values: MatRef<'_, f64>, _: &Context<'_>) -> Result<Mat<f64>> {
        Ok(scaled_rows(values, &self.roots))
    }

    fn spread(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
        self.observe(values, context)
    }

    fn importance(&self) -> Vec<f64> {
        self.precisions.clone()
    }

    fn is_rough(&self, machine: Machine<'_>) -> bool {
        self.is_single || machine.has_gpu_for(&self.covariance)
    }

    fn product(
        &self,
        values: MatRef<'_, f64>,
        is_exact: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        match is_exact {
            true => self.covariance.own_product(&self.exact, values, machine.context),
            false if machine.has_gpu_for(&self.covariance) => {
                machine.product(&self.covariance, [&self.rough; 2], values)
            }
            false => self.covariance.own_product(&self.rough, values, machine.context),
        }
    }

    fn slopes(&self, [left, right]: [MatRef<'_, f64>; 2], context: &Context<'_>) -> Result<Slopes> {
        let count = self.roots.len();
        let simd = context.simd;
        let mut slopes = self.covariance.no_slopes();
        for band in spans(count, TASK_WIDTH) {
            let parts = context.map(spans(count, STRIP), |rows, _| {
                let tiles = spans(band.len(), STRIP / 2).map(|own| {
                    let first = [rows.start, band.start + own.start];
                    let weights = times(
                        left.subrows(first[0], rows.len()),
                        right.subrows(first[1], own.len()).transpose(),
                    );
                    self.covariance.slopes([&self.exact; 2], first, weights.as_ref(), simd)
                });
                self.covariance.sum_slopes(tiles.collect())
            })?;
            slopes += self.covariance.sum_slopes(parts);
        }
        Ok(slopes)
    }

    fn kept(&self) -> Kept {
        Kept { numbers: self.precisions.clone(), counts: Vec::new() }
    }
}
