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
        let in_order = |rounds: usize| launches.iter().cycle().take(rounds * launches.len());
        let mut submit = |inner: &mut Inner, rounds: usize| match inner {
            Inner::WebGpu(stream) => stream.run_rounds(launches, *arguments, rounds),
            Inner::Cuda(stream) if *may_use_graph && rounds == at_once => {
                let graph = match &mut *graph {
                    Some(graph) => graph,
                    none => none.insert(cuda::Graph::new(
                        stream.device(),
                        in_order(rounds),
                        *arguments,
                    )?),
                };
                graph.launch(stream)
            }
            Inner::Cuda(stream) => in_order(rounds).try_for_each(|launch| {
                let buffers: Vec<&Buffer> = launch.buffers.iter().collect();
                let groups = launch.groups.map(|count| count as u32);
                stream.run(launch.kernel, *arguments, &buffers, groups)
            }),
        };
        self.step("replay", |queue| {
            let mut starts = (0..rounds).step_by(at_once);
            starts.try_for_each(|done| submit(&mut queue.inner, (rounds - done).min(at_once)))
        })
    }
}
