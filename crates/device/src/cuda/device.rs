//! A GPU's primary context, which other libraries in the process share, and its memory.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{DriverError, result, sys};

use crate::gpu::Kernel;

/// A handle of the driver's. It is never dereferenced here.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub *mut T);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above, and the driver does its own locking.
unsafe impl<T> Sync for Handle<T> {}

/// A hold on the context. Once no library has one, the driver frees the context's memory.
pub struct Device {
    handle: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    /// By the address of their PTX.
    modules: Mutex<HashMap<usize, Handle<sys::CUmod_st>>>,
    process: u32,
}

impl Device {
    pub(super) fn open(handle: sys::CUdevice) -> Result<Self, DriverError> {
        // SAFETY: the handle is the driver's own.
        let context = Handle(unsafe { result::primary_ctx::retain(handle) }?);
        Ok(Self { handle, context, modules: Mutex::default(), process: std::process::id() })
    }

    /// Makes it this thread's GPU for `work` only, so that other libraries keep theirs.
    pub(super) fn enter<T>(
        &self,
        work: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        // A forked child may drop what it inherited, but must not call the driver.
        if std::process::id() != self.process {
            return Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_INITIALIZED));
        }
        // SAFETY: the context is retained until this is dropped.
        unsafe { sys::cuCtxPushCurrent_v2(self.context.0) }.result()?;
        let outcome = apart_from_captures(work);
        let mut popped = std::ptr::null_mut();
        // SAFETY: it undoes the push above, and writes one handle.
        let left = unsafe { sys::cuCtxPopCurrent_v2(&raw mut popped) }.result();
        outcome.and_then(|value| left.map(|()| value))
    }

    pub fn free_bytes(&self) -> Result<usize, DriverError> {
        self.enter(result::mem_get_info).map(|(free, _)| free)
    }

    /// The context must have been entered.
    pub(super) fn function(&self, kernel: &Kernel) -> Result<sys::CUfunction, DriverError> {
        let text = |text: &str| CString::new(text).expect("a kernel's text has no NUL");
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.get(&kernel.ptx.as_ptr().addr()) {
            Some(module) => module.0,
            // SAFETY: the text ends in NUL and outlives the call.
            None => unsafe { result::module::load_data(text(kernel.ptx).as_ptr().cast()) }?,
        };
        modules.insert(kernel.ptx.as_ptr().addr(), Handle(module));
        // SAFETY: modules are unloaded only when this is dropped.
        unsafe { result::module::get_function(module, text(kernel.name)) }
    }

    pub(super) fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Span, DriverError> {
        // SAFETY: the memory is only ever read as integers, of which any bits are valid.
        let address = self.enter(|| unsafe { result::malloc_sync(bytes) })?;
        Ok(Span { address, _owner: Some(Arc::new(Allocation { address, device: self.clone() })) })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if std::process::id() != self.process {
            return;
        }
        // Another library may keep the context, and the modules would stay with it.
        let modules = std::mem::take(&mut self.modules);
        for module in modules.into_inner().unwrap_or_else(PoisonError::into_inner).into_values() {
            // SAFETY: each stream and graph holds the device, so none is left to run its kernels.
            let _ = self.enter(|| unsafe { result::module::unload(module.0) });
        }
        // SAFETY: it undoes the one retain in `open`.
        let _ = unsafe { result::primary_ctx::release(self.handle) };
    }
}

/// While another library captures a graph, the driver by default refuses to allocate or wait in any
/// thread, and spoils that capture. Our work is on streams of our own, and no part of it.
fn apart_from_captures<T>(work: impl FnOnce() -> Result<T, DriverError>) -> Result<T, DriverError> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps one value with this thread's.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) }.result();
    swap()?;
    let outcome = work();
    let restored = swap();
    outcome.and_then(|value| restored.map(|()| value))
}

struct Allocation {
    address: u64,
    device: Arc<Device>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and the driver first waits for work that is under way.
        let _ = self.device.enter(|| unsafe { result::free_sync(self.address) });
    }
}

/// An address on the GPU. It keeps its allocation alive, unless that is another library's.
#[derive(Clone)]
pub struct Span {
    pub(super) address: u64,
    _owner: Option<Arc<Allocation>>,
}

impl Span {
    pub(super) fn borrowed(address: u64) -> Self {
        Self { address, _owner: None }
    }

    pub fn skip(&self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self.clone() }
    }
}
