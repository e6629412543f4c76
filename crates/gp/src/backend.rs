//! Dispatches the heavy steps to the job's GPU if it has one, and otherwise to the host's threads.

use std::sync::Arc;

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef};
use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, Gpu, Library};

use crate::covariance::{Covariance, Embedded};
use crate::gpu::{Program, is_supported, libraries};
use crate::linalg::LowerTriangular;
use crate::real::Real;

#[derive(Clone, Copy)]
pub struct Backend<'a> {
    pub context: &'a Context<'a>,
    pub device: &'a DeviceHandle,
}

impl Backend<'_> {
    pub fn has_gpu_for(self, covariance: &Covariance) -> bool {
        self.device.gpu().is_some() && is_supported(covariance)
    }

    /// Runs [`Covariance::fill`], on the GPU only in single precision. A parallel task may call it.
    pub fn fill<T: Real>(
        self,
        covariance: &Covariance,
        points: &Embedded<T>,
        others: &Embedded<T>,
        offsets: [usize; 2],
        mut out: MatMut<'_, T>,
    ) -> Result<()> {
        let on_gpu = |gpu: &Arc<Gpu>| {
            Program::new(gpu, covariance)?.fill(points, others, offsets, out.rb_mut())
        };
        if T::MACHINE_EPSILON < f32::MACHINE_EPSILON
            || !self.has_gpu_for(covariance)
            || self.device.try_on_gpu(on_gpu)?.is_none()
        {
            covariance.fill(points, others, offsets, out, self.context.simd);
        }
        Ok(())
    }

    /// Runs [`Covariance::product`] in single precision.
    pub fn product(
        self,
        covariance: &Covariance,
        points: &Embedded<f32>,
        others: &Embedded<f32>,
        weights: MatRef<'_, f64>,
    ) -> Result<Mat<f64>> {
        let on_gpu = |gpu: &Arc<Gpu>| {
            Program::new(gpu, covariance)?.product(points, others, weights, self.context)
        };
        let result =
            if self.has_gpu_for(covariance) { self.device.try_on_gpu(on_gpu)? } else { None };
        result.map_or_else(|| covariance.product(points, others, weights, self.context), Ok)
    }

    /// Runs `work` if the GPU has the library. `None` means that the host must do it.
    pub fn with_library<T>(
        self,
        library: Library,
        work: impl FnOnce(&Arc<Gpu>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.device.gpu().is_some_and(|gpu| gpu.library_problem(library).is_none()) {
            self.device.try_on_gpu(work)
        } else {
            Ok(None)
        }
    }

    /// Runs [`LowerTriangular::factorise`], by cuSOLVER if it is there.
    pub fn factorise<T: Real>(
        self,
        matrix: LowerTriangular<T>,
    ) -> Result<Option<LowerTriangular<T>>> {
        let result = self.with_library(Library::CuSolver, |gpu| {
            libraries::factorise(gpu, &matrix, self.context)
        })?;
        result.map_or_else(|| matrix.factorise(self.context), Ok)
    }
}
