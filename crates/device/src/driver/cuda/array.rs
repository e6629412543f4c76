//! Device memory that belongs to another library, such as PyTorch or CuPy.

use cudarc::driver::sys::CUpointer_attribute::{self, *};
use cudarc::driver::{DriverError, result, sys};
use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};

use super::{Device, DevicePointer, error_name};
use crate::driver::Buffer;

/// What may still be writing an array.
#[derive(Clone, Copy, Debug)]
pub enum Producer {
    /// Nothing: the array is ready.
    Finished,
    /// This stream. 1 and 2 are the driver's own default streams.
    Stream(usize),
    /// Any stream of its device. Version 2 of the CUDA Array Interface does not say.
    Unknown,
}

/// A range of device memory, as the CUDA Array Interface or DLPack declares it.
#[derive(Clone, Copy, Debug)]
pub struct CudaArray {
    /// The device pointer to its start.
    pub address: u64,
    /// Its length.
    pub bytes: usize,
    /// What to wait for before reading it.
    pub producer: Producer,
}

impl CudaArray {
    /// Returns the ordinal of the device that holds the array. The driver must be initialised.
    pub(crate) fn device_ordinal(self) -> Result<usize> {
        let memory_type = self.attribute::<u32>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        if memory_type.ok() != Some(sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32) {
            return Err(Error::data(
                "the array's data is not in the memory of a CUDA device. Copy it to one",
            ));
        }
        Ok(self.attribute::<u32>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL).map_err(unknown_pointer)?
            as usize)
    }

    /// Checks that the array lies within its allocation on `device`, and waits for its producer.
    pub(crate) fn to_buffer(self, device: &Device) -> Result<Buffer> {
        let start =
            device.with_context(|| self.attribute::<u64>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR));
        let length =
            device.with_context(|| self.attribute::<usize>(CU_POINTER_ATTRIBUTE_RANGE_SIZE));
        let end = start.map_err(unknown_pointer)? + length.map_err(unknown_pointer)? as u64;
        let available = end.saturating_sub(self.address) as usize;
        if self.bytes > available {
            return Err(Error::data(format!(
                "the array declares a span of {} bytes, but its allocation ends after {}. Correct \
                 its shape",
                grouped(self.bytes),
                grouped(available)
            )));
        }
        self.wait_for_producer(device)?;
        Ok(Buffer::from_cuda(DevicePointer::borrowed(self.address), self.bytes / 4))
    }

    fn wait_for_producer(self, device: &Device) -> Result<()> {
        match self.producer {
            Producer::Finished => Ok(()),
            Producer::Stream(stream) => {
                let handle = std::ptr::without_provenance_mut(stream);
                // SAFETY: by the interface, the producer keeps its stream alive as long as the
                // array.
                let waited =
                    device.with_context(|| unsafe { sys::cuStreamSynchronize(handle) }.result());
                waited.map_err(|error| {
                    Error::data(format!(
                        "the array's stream {stream:#x} cannot be waited for ({}). Give a live \
                         stream of its device",
                        error_name(error)
                    ))
                })
            }
            Producer::Unknown => device.with_context(result::ctx::synchronize).map_err(|error| {
                Error::data(format!(
                    "the array's device cannot be waited for ({}). Give the array once the work on \
                     it has ended, and while no graph is being captured",
                    error_name(error)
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

fn unknown_pointer(error: DriverError) -> Error {
    Error::data(format!("the array's data is unknown ({})", error_name(error)))
}
