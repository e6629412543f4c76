//! Memory that another library holds on a CUDA device.

use std::sync::Arc;

use cudarc::driver::sys::CUpointer_attribute::{self, *};
use cudarc::driver::{DriverError, result, sys};
use tabmill_base::text::grouped;
use tabmill_base::{Error, ErrorKind, Result};

use super::{Device, Span, name_of};
use crate::gpu::{Buffer, Driver, Gpu};
use crate::request::{BackEnd, Request};
use crate::{KernelSet, probe};

/// What may still be writing an array.
#[derive(Clone, Copy, Debug)]
pub enum Producer {
    /// Nothing.
    Finished,
    /// This stream. 1 and 2 are the driver's own default streams.
    Stream(usize),
    /// Any stream of its device. Version 2 of the CUDA Array Interface does not say.
    Unknown,
}

/// Bytes as the CUDA Array Interface or DLPack declares them.
#[derive(Clone, Copy, Debug)]
pub struct CudaArray {
    /// Where they start.
    pub address: u64,
    /// How many there are.
    pub bytes: usize,
    /// What to wait for.
    pub producer: Producer,
}

impl CudaArray {
    /// Checks the span, waits for its producer, and lends it as a buffer of the GPU that has it.
    /// Its owner must keep it alive for as long as that is used.
    pub fn borrow(self, kernels: &'static KernelSet) -> Result<(Arc<Gpu>, Buffer)> {
        let refuse = |why: String| Error::new(ErrorKind::Device, format!("cannot use CUDA: {why}"));
        probe::adapters(BackEnd::Cuda).map_err(|problem| refuse(problem.to_string()))?;
        let place = self.attribute::<u32>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        if place.ok() != Some(sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32) {
            return Err(Error::data(
                "the array's data is not in the memory of a CUDA device. Copy it to one",
            ));
        }
        let unknown =
            |error| Error::data(format!("the array's data is unknown ({})", name_of(error)));
        let ordinal =
            self.attribute::<u32>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL).map_err(unknown)?;
        let gpu =
            probe::open_first(Request::Gpu(BackEnd::Cuda, Some(ordinal as usize)), &[kernels])
                .map_err(refuse)?;
        let Driver::Cuda(device) = &gpu.driver else { unreachable!("a CUDA device was asked for") };

        let start = device.enter(|| self.attribute::<u64>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR));
        let length = device.enter(|| self.attribute::<usize>(CU_POINTER_ATTRIBUTE_RANGE_SIZE));
        let end = start.map_err(unknown)? + length.map_err(unknown)? as u64;
        let room = end.saturating_sub(self.address) as usize;
        if self.bytes > room {
            return Err(Error::data(format!(
                "the array declares a span of {} bytes, but its allocation ends after {}. Correct \
                 its shape",
                grouped(self.bytes),
                grouped(room)
            )));
        }
        self.wait_for_producer(device)?;
        Ok((gpu.clone(), Buffer::of_cuda(Span::borrowed(self.address), self.bytes / 4)))
    }

    fn wait_for_producer(self, device: &Device) -> Result<()> {
        match self.producer {
            Producer::Finished => Ok(()),
            Producer::Stream(stream) => {
                let handle = std::ptr::without_provenance_mut(stream);
                // SAFETY: by the interface, the producer keeps its stream alive as long as the array.
                let waited = device.enter(|| unsafe { sys::cuStreamSynchronize(handle) }.result());
                waited.map_err(|error| {
                    Error::data(format!(
                        "the array's stream {stream:#x} cannot be waited for ({}). Give a live \
                         stream of its device",
                        name_of(error)
                    ))
                })
            }
            Producer::Unknown => device.enter(result::ctx::synchronize).map_err(|error| {
                Error::data(format!(
                    "the array's device cannot be waited for ({}). Give the array once the work on \
                     it has ended, and while no graph is being captured",
                    name_of(error)
                ))
            }),
        }
    }

    /// `T` must be the type that the driver's manual gives for `attribute`.
    fn attribute<T: Default>(self, attribute: CUpointer_attribute) -> Result<T, DriverError> {
        let mut value = T::default();
        // SAFETY: it writes one `T`, and does not follow the address.
        unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), attribute, self.address) }
            .result()
            .map(|()| value)
    }
}
