//! The calls into cuSOLVER and cuFFT.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUstream;

use super::{Stream, loaded};
use crate::driver::{Buffer, Fault, Library};

/// Both libraries' status for a lack of memory.
const ALLOC_FAILED: c_int = 2;
const FILL_MODE_LOWER: c_int = 0;
const REAL_DOUBLE: c_int = 1;
const COMPLEX_DOUBLE: c_int = 0x69;

type Handle = *mut c_void;

/// Calls a function of a library within the stream's context, with arguments of the stated types.
macro_rules! call {
    ($stream:expr, $library:expr, $name:literal($($value:expr => $type:ty),*)) => {{
        let missing = || Fault::Other(format!("{} was not found", $name));
        let library = loaded($library).ok_or_else(missing)?;
        // SAFETY: the types are those of the library's header.
        let function = unsafe { library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes()) };
        let function = function.map_err(|_| missing())?;
        // SAFETY: each caller's pointers are to its own live values, or to buffers that the queue
        // has checked the sizes of.
        match $stream.with_context(|| unsafe { function($($value),*) })? {
            0 => Ok(()),
            ALLOC_FAILED => Err(Fault::OutOfMemory),
            status => Err(Fault::Other(format!("{} gave the status {status}", $name))),
        }
    }};
}

fn address(buffer: &Buffer) -> *mut c_void {
    std::ptr::without_provenance_mut(buffer.cuda().address as usize)
}

impl Stream {
    /// Factorises a matrix of doubles in place. `info` receives 0, or the row at which it failed.
    ///
    /// This is the 64-bit interface. Above 46,340 rows, a matrix has more values than an `int`
    /// counts.
    pub fn cholesky(&mut self, matrix: &Buffer, size: i64, info: &Buffer) -> Result<(), Fault> {
        let mut handle: Handle = null_mut();
        call!(self, Library::CuSolver, "cusolverDnCreate"(&raw mut handle => *mut Handle))?;
        let mut work = || {
            let default_options: Handle = null_mut();
            let mut device_bytes: usize = 0;
            let mut host_bytes: usize = 0;
            call!(self, Library::CuSolver, "cusolverDnSetStream"(handle => Handle, self.raw() => CUstream))?;
            call!(self, Library::CuSolver, "cusolverDnXpotrf_bufferSize"(
                handle => Handle, default_options => Handle, FILL_MODE_LOWER => c_int, size => i64,
                REAL_DOUBLE => c_int, address(matrix) => *mut c_void, size => i64, REAL_DOUBLE => c_int,
                &raw mut device_bytes => *mut usize, &raw mut host_bytes => *mut usize
            ))?;
            let words = 2 * device_bytes.div_ceil(8).max(1);
            let on_device = Buffer::new(words, self.allocate(4 * words)?);
            let mut on_host = vec![0_u64; host_bytes.div_ceil(8)];
            let started = call!(self, Library::CuSolver, "cusolverDnXpotrf"(
                handle => Handle, default_options => Handle, FILL_MODE_LOWER => c_int, size => i64,
                REAL_DOUBLE => c_int, address(matrix) => *mut c_void, size => i64, REAL_DOUBLE => c_int,
                address(&on_device) => *mut c_void, device_bytes => usize,
                on_host.as_mut_ptr() => *mut u64, host_bytes => usize, address(info) => *mut c_void
            ));
            // Both workspaces must outlast the work.
            started.and(self.wait())
        };
        let done = work();
        done.and(call!(self, Library::CuSolver, "cusolverDnDestroy"(handle => Handle)))
    }

    /// Plans `count` complex transforms that lie one after another. The last axis varies fastest.
    pub fn plan_fft(&mut self, lengths: &mut [c_int], count: c_int) -> Result<c_int, Fault> {
        let mut plan: c_int = 0;
        call!(self, Library::CuFft, "cufftPlanMany"(
            &raw mut plan => *mut c_int, lengths.len() as c_int => c_int, lengths.as_mut_ptr() => *mut c_int,
            null_mut() => *mut c_int, 1 => c_int, 0 => c_int, null_mut() => *mut c_int, 1 => c_int, 0 => c_int,
            COMPLEX_DOUBLE => c_int, count => c_int
        ))?;
        Ok(plan)
    }

    /// Transforms in place, with this `sign` in the exponent and no scaling.
    pub fn execute_fft(&mut self, plan: c_int, values: &Buffer, sign: c_int) -> Result<(), Fault> {
        call!(self, Library::CuFft, "cufftSetStream"(plan => c_int, self.raw() => CUstream))?;
        call!(self, Library::CuFft, "cufftExecZ2Z"(
            plan => c_int, address(values) => *mut c_void, address(values) => *mut c_void, sign => c_int
        ))
    }

    pub fn destroy_plan(&mut self, plan: c_int) -> Result<(), Fault> {
        self.wait().and(call!(self, Library::CuFft, "cufftDestroy"(plan => c_int)))
    }
}
