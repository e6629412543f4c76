//! CUDA graphs: a sequence of launches that one call replays.
//!
//! The graph is built node by node. Stream capture would take less code, but a capture is
//! invalidated by any thread that synchronises the whole device, as PyTorch and CuPy do.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{DriverError, sys};

use super::device::{Device, Handle};
use super::stream::{Stream, with_parameters};
use crate::driver::{Fault, Kernel, Launch};

pub struct Graph {
    device: Arc<Device>,
    executable: Handle<sys::CUgraphExec_st>,
}

impl Graph {
    /// Builds a chain, in which each launch depends on the one before.
    pub fn new<'a>(
        device: &Arc<Device>,
        launches: impl Iterator<Item = &'a Launch>,
        arguments: [u32; Kernel::ARGUMENTS],
    ) -> Result<Self, Fault> {
        let mut executable = null_mut();
        device.with_context(|| {
            let mut graph = null_mut();
            // SAFETY: it writes one handle.
            unsafe { sys::cuGraphCreate(&raw mut graph, 0) }.result()?;
            let built = add_in_order(graph, device, launches, arguments).and_then(|()| {
                // SAFETY: the graph is whole, and one handle is written.
                unsafe { sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0) }.result()
            });
            // SAFETY: it is destroyed once, and an executable does not need it.
            let _ = unsafe { sys::cuGraphDestroy(graph) };
            built
        })?;
        Ok(Self { device: device.clone(), executable: Handle(executable) })
    }

    pub fn launch(&self, stream: &mut Stream) -> Result<(), Fault> {
        // SAFETY: its owner keeps the buffers that it names.
        stream.call(|stream| unsafe { sys::cuGraphLaunch(self.executable.0, stream) })
    }
}

fn add_in_order<'a>(
    graph: sys::CUgraph,
    device: &Device,
    launches: impl Iterator<Item = &'a Launch>,
    arguments: [u32; Kernel::ARGUMENTS],
) -> Result<(), DriverError> {
    let mut previous: sys::CUgraphNode = null_mut();
    for Launch { kernel, buffers, groups } in launches {
        let func = device.function(kernel)?;
        let mut node = null_mut();
        with_parameters(kernel, arguments, buffers.iter(), |parameters| {
            let launch = sys::CUDA_KERNEL_NODE_PARAMS {
                func,
                gridDimX: groups[0] as u32,
                gridDimY: groups[1] as u32,
                gridDimZ: 1,
                blockDimX: Kernel::THREADS as u32,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                kernelParams: parameters.as_mut_ptr(),
                extra: null_mut(),
                kern: null_mut(),
                ctx: null_mut(),
            };
            let count = usize::from(!previous.is_null());
            // SAFETY: the driver copies the launch and its parameters' values, and writes one
            // handle.
            unsafe { sys::cuGraphAddKernelNode_v2(&raw mut node, graph, &previous, count, &launch) }
                .result()
        })?;
        previous = node;
    }
    Ok(())
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver frees one that is under way when it has ended.
        let _ = self
            .device
            .with_context(|| unsafe { sys::cuGraphExecDestroy(self.executable.0) }.result());
    }
}
