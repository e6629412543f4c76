//! Launches that were captured once, and are replayed by one call.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL};

use super::device::{Device, Handle};
use super::stream::Stream;
use crate::gpu::Fault;

pub struct Graph {
    device: Arc<Device>,
    executable: Handle<sys::CUgraphExec_st>,
}

impl Graph {
    /// What `record` puts on the stream, which is not run. Other threads may go on using the driver.
    pub fn capture(
        stream: &mut Stream,
        record: impl FnOnce(&mut Stream) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let (mut graph, mut executable) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the stream is this library's own, and not a default one.
        stream.call(|own| unsafe {
            sys::cuStreamBeginCapture_v2(own, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        })?;
        let recorded = record(stream);
        // SAFETY: it ends the capture above, on the same thread, and writes one handle.
        let ended = stream.call(|own| unsafe { sys::cuStreamEndCapture(own, &raw mut graph) });
        let built = recorded.and(ended).and_then(|()| {
            // SAFETY: the graph is whole, and one handle is written.
            stream.call(|_| unsafe {
                sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0)
            })
        });
        if !graph.is_null() {
            // SAFETY: it is destroyed once, and an executable does not need it.
            let _ = stream.call(|_| unsafe { sys::cuGraphDestroy(graph) });
        }
        built.map(|()| Self { device: stream.device().clone(), executable: Handle(executable) })
    }

    pub fn launch(&self, stream: &mut Stream) -> Result<(), Fault> {
        // SAFETY: its owner keeps the buffers that it names.
        stream.call(|own| unsafe { sys::cuGraphLaunch(self.executable.0, own) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver frees one that is under way when it has ended.
        let _ =
            self.device.enter(|| unsafe { sys::cuGraphExecDestroy(self.executable.0) }.result());
    }
}
