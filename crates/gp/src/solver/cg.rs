//! The solver `cg`: matrix-free conjugate gradients, where each product rebuilds the kernel by
//! tiles.

use std::sync::Arc;

use faer::{Mat, MatRef};
use tabmill_base::{Context, Result};

use super::iterative::{Operator, System};
use super::stochastic::{CompressedRhs, StochasticFactor};
use super::{CacheState, Solver};
use crate::backend::Backend;
use crate::covariance::{Covariance, Embedded, KernelGradient, STRIP};
use crate::linalg::{chunk_ranges, multiply, scaled_rows};

/// The columns of one task of a gradient.
const TASK_WIDTH: usize = 1 << 15;

/// From this many rows on, steps in single precision save more than the exact residuals cost.
const MIN_ROWS_FOR_MIXED_PRECISION: usize = 4000;

/// The operator whose sites are the training rows, so that Φ is √P.
pub struct MatrixFree {
    covariance: Arc<Covariance>,
    is_float32: bool,
    sites_f64: Embedded<f64>,
    sites_f32: Embedded<f32>,
    precisions: Vec<f64>,
    sqrt_precisions: Vec<f64>,
}

pub fn system(
    solver: &Solver,
    precisions: Vec<f64>,
    backend: Backend<'_>,
) -> Result<Option<System<MatrixFree>>> {
    let covariance = solver.covariance.clone();
    let sites = (*solver.sites).as_ref();
    let operator = MatrixFree {
        is_float32: solver.config.is_float32 || sites.nrows() >= MIN_ROWS_FOR_MIXED_PRECISION,
        sites_f64: covariance.embed(sites),
        sites_f32: covariance.embed(sites),
        sqrt_precisions: precisions.iter().map(|precision| precision.sqrt()).collect(),
        precisions,
        covariance,
    };
    System::new(solver, operator, backend.context)
}

pub fn factorise(
    solver: &Solver,
    precisions: Vec<f64>,
    backend: Backend<'_>,
) -> Result<Option<StochasticFactor<MatrixFree>>> {
    let sqrt_precisions: Vec<f64> = precisions.iter().map(|precision| precision.sqrt()).collect();
    let compress = move |rhs: MatRef<'_, f64>, _: &Context<'_>| {
        Ok(CompressedRhs {
            observed: scaled_rows(rhs, &sqrt_precisions),
            residual_gram: Mat::zeros(rhs.ncols(), rhs.ncols()),
        })
    };
    let system = system(solver, precisions, backend)?;
    Ok(system.map(|system| StochasticFactor::new(system, Box::new(compress))))
}

impl Operator for MatrixFree {
    fn n_observations(&self) -> usize {
        self.sqrt_precisions.len()
    }

    fn to_observations(&self, values: MatRef<'_, f64>, _: &Context<'_>) -> Result<Mat<f64>> {
        Ok(scaled_rows(values, &self.sqrt_precisions))
    }

    fn to_sites(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
        self.to_observations(values, context)
    }

    fn site_precisions(&self) -> Vec<f64> {
        self.precisions.clone()
    }

    fn is_low_precision(&self, backend: Backend<'_>) -> bool {
        self.is_float32 || backend.has_gpu_for(&self.covariance)
    }

    fn product(
        &self,
        values: MatRef<'_, f64>,
        is_exact: bool,
        backend: Backend<'_>,
    ) -> Result<Mat<f64>> {
        match is_exact {
            true => self.covariance.symmetric_product(&self.sites_f64, values, backend.context),
            false if backend.has_gpu_for(&self.covariance) => {
                backend.product(&self.covariance, &self.sites_f32, &self.sites_f32, values)
            }
            false => self.covariance.symmetric_product(&self.sites_f32, values, backend.context),
        }
    }

    fn gradient(
        &self,
        left: MatRef<'_, f64>,
        right: MatRef<'_, f64>,
        context: &Context<'_>,
    ) -> Result<KernelGradient> {
        let count = self.sqrt_precisions.len();
        let simd = context.simd;
        let mut gradient = self.covariance.zero_gradient();
        for band in chunk_ranges(count, TASK_WIDTH) {
            let parts = context.map(chunk_ranges(count, STRIP), |rows, _| {
                let tiles = chunk_ranges(band.len(), STRIP / 2).map(|columns| {
                    let offsets = [rows.start, band.start + columns.start];
                    let weights = multiply(
                        left.subrows(offsets[0], rows.len()),
                        right.subrows(offsets[1], columns.len()).transpose(),
                    );
                    self.covariance.gradient(
                        &self.sites_f64,
                        &self.sites_f64,
                        offsets,
                        weights.as_ref(),
                        simd,
                    )
                });
                self.covariance.sum_gradients(tiles.collect())
            })?;
            gradient += self.covariance.sum_gradients(parts);
        }
        Ok(gradient)
    }

    fn state(&self) -> CacheState {
        CacheState { values: self.precisions.clone(), first_nodes: Vec::new() }
    }
}
