//! Borrowing an array that another library holds on a CUDA device.

use std::sync::Arc;

use tabmill_base::{Error, ErrorKind, Result};

use crate::discovery::probe;
use crate::driver::Driver;
use crate::request::{BackEnd, Request};
use crate::{Buffer, CudaArray, Gpu, KernelSet};

impl CudaArray {
    /// Checks the array, waits for its producer, and returns it as a buffer of the GPU that holds
    /// it. Its owner must keep it alive for as long as the buffer is used.
    pub fn borrow(self, kernels: &'static KernelSet) -> Result<(Arc<Gpu>, Buffer)> {
        let to_error =
            |reason: String| Error::new(ErrorKind::Device, format!("cannot use CUDA: {reason}"));
        probe::adapters(BackEnd::Cuda).map_err(|problem| to_error(problem.to_string()))?;
        let request = Request::Gpu(BackEnd::Cuda, Some(self.device_ordinal()?));
        let gpu = probe::open_first(request, &[kernels]).map_err(to_error)?;
        let Driver::Cuda(device) = &gpu.driver else { unreachable!("a CUDA device was asked for") };
        let buffer = self.to_buffer(device)?;
        Ok((gpu, buffer))
    }
}
