//! The same few launches many times over, with no wait and little work on the host between them.

use tabmill_base::{Error, Result};

use crate::cuda;
use crate::gpu::{Buffer, Inner, Kernel, Queue, words_of};

/// One run of a kernel.
pub struct Launch {
    /// What runs.
    pub kernel: &'static Kernel,
    /// What it works on.
    pub buffers: Vec<Buffer>,
    /// Its groups along two axes.
    pub groups: [usize; 2],
}

/// A *round* of launches with the same arguments. What differs between rounds must be in the buffers.
pub struct Replay {
    // The graph goes before the buffers that it names.
    graph: Option<cuda::Graph>,
    launches: Vec<Launch>,
    arguments: [u32; Kernel::ARGUMENTS],
    rounds_at_once: usize,
    may_use_graph: bool,
}

impl Replay {
    /// So many `rounds_at_once` are one submission: on CUDA one graph, unless `TABMILL_CUDA_GRAPHS`
    /// is `off`.
    pub fn new(launches: Vec<Launch>, arguments: &[usize], rounds_at_once: usize) -> Result<Self> {
        let may_use_graph = match std::env::var("TABMILL_CUDA_GRAPHS").unwrap_or_default().as_str()
        {
            "" | "on" => true,
            "off" => false,
            other => {
                return Err(Error::parameter(format!(
                    "TABMILL_CUDA_GRAPHS is {other:?}. Set it to on or off"
                )));
            }
        };
        Ok(Self {
            graph: None,
            launches,
            arguments: words_of(arguments),
            rounds_at_once,
            may_use_graph,
        })
    }
}

impl Queue {
    /// Runs so many `rounds`.
    pub fn replay(&mut self, replay: &mut Replay, rounds: usize) -> Result<()> {
        let Replay { graph, launches, arguments, rounds_at_once, may_use_graph } = replay;
        let at_once = *rounds_at_once;
        let plainly = |stream: &mut cuda::Stream, rounds: usize| {
            launches.iter().cycle().take(rounds * launches.len()).try_for_each(|own| {
                let buffers: Vec<&Buffer> = own.buffers.iter().collect();
                stream.run(own.kernel, *arguments, &buffers, own.groups.map(|count| count as u32))
            })
        };
        let mut submit = |rounds: usize| match &mut self.inner {
            Inner::WebGpu(stream) => stream.run_rounds(launches, *arguments, rounds),
            Inner::Cuda(stream) if *may_use_graph && rounds == at_once => {
                let graph = match &mut *graph {
                    Some(graph) => graph,
                    none => {
                        // Loading a module may not be captured.
                        launches.iter().try_for_each(|own| stream.load(own.kernel))?;
                        none.insert(cuda::Graph::capture(stream, |stream| plainly(stream, rounds))?)
                    }
                };
                graph.launch(stream)
            }
            Inner::Cuda(stream) => plainly(stream, rounds),
        };
        let outcome =
            (0..rounds).step_by(at_once).try_for_each(|done| submit((rounds - done).min(at_once)));
        self.told(outcome)
    }
}
