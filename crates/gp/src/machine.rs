//! Where the heavy steps run: on the job's GPU if it has one, and else on the host's threads.

use std::sync::Arc;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result};
use tabmill_device::{Gpu, Library, Seat};

use crate::covariance::{Covariance, Embedded};
use crate::gpu::{Program, libraries, suits};
use crate::linear::Triangle;
use crate::real::Real;

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub context: &'a Context<'a>,
    pub seat: &'a Seat,
}

impl Machine<'_> {
    pub fn has_gpu_for(self, covariance: &Covariance) -> bool {
        self.seat.gpu().is_some() && suits(covariance)
    }

    /// [`Covariance::fill`]. A task may call it. Only single precision is left to a GPU.
    pub fn fill<T: Real>(
        self,
        covariance: &Covariance,
        sides: [&Embedded<T>; 2],
        first: [usize; 2],
        mut out: MatMut<'_, T>,
    ) -> Result<()> {
        let on_gpu =
            |gpu: &Arc<Gpu>| Program::new(gpu, covariance)?.fill(sides, first, out.rb_mut());
        if T::GAP < f32::GAP
            || !self.has_gpu_for(covariance)
            || self.seat.attempt(on_gpu)?.is_none()
        {
            covariance.fill(sides, first, out, self.context.simd);
        }
        Ok(())
    }

    /// [`Covariance::product`] in single precision.
    pub fn product(
        self,
        covariance: &Covariance,
        sides: [&Embedded<f32>; 2],
        weights: MatRef<'_, f64>,
    ) -> Result<Mat<f64>> {
        let on_gpu =
            |gpu: &Arc<Gpu>| Program::new(gpu, covariance)?.product(sides, weights, self.context);
        let found = if self.has_gpu_for(covariance) { self.seat.attempt(on_gpu)? } else { None };
        found.map_or_else(|| covariance.product(sides, weights, self.context), Ok)
    }

    /// Runs `work` if the GPU has the library. `None` leaves it to the host.
    pub fn with<T>(
        self,
        library: Library,
        work: impl FnOnce(&Arc<Gpu>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.seat.gpu().is_some_and(|gpu| gpu.lack(library).is_none()) {
            self.seat.attempt(work)
        } else {
            Ok(None)
        }
    }

    /// [`Triangle::factorise`].
    pub fn factorise<T: Real>(self, matrix: Triangle<T>) -> Result<Option<Triangle<T>>> {
        let found =
            self.with(Library::Solver, |gpu| libraries::factorise(gpu, &matrix, self.context))?;
        found.map_or_else(|| matrix.factorise(self.context), Ok)
    }
}
