//! A GPU of any back end: buffers of 32-bit words, and kernels that run on them in order.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytemuck::{Pod, cast_slice};
use tabmill_base::memory::size;
use tabmill_base::{Error, ErrorKind, Result};

use crate::adapter::Adapter;
use crate::request::BackEnd;
use crate::{cuda, profile, webgpu};

/// Kernels index with 32 bits, and smaller buffers are easier to find room for.
const MOST_BUFFER_BYTES: usize = 1 << 30;
const LEAST_BUFFER_BYTES: usize = 1 << 16;

/// A function that runs on the GPU, in groups of [`Kernel::THREADS`] threads.
pub struct Kernel {
    /// Its entry point in both sources.
    pub name: &'static str,
    /// The module for Vulkan and Metal. Binding 0 is the uniform that holds the arguments.
    pub wgsl: &'static str,
    /// The binding of each buffer.
    pub bindings: &'static [u32],
    /// The module for CUDA. A function takes the arguments as one struct, and then the buffers.
    pub ptx: &'static str,
}

impl Kernel {
    /// The threads in a group.
    pub const THREADS: usize = 256;
    /// The memory that a group may share, which every desktop GPU has.
    pub const SHARED_BYTES: usize = 32 << 10;
    /// The most groups along either axis of a dispatch.
    pub const MOST_GROUPS: usize = 65_535;
    /// The words of arguments; unused ones are zero.
    pub const ARGUMENTS: usize = 8;
}

/// What sort of hardware a GPU is, which decides how fast it is taken to be until it is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// With memory of its own.
    Discrete,
    /// Sharing the host's memory.
    Integrated,
    /// A program on the CPU.
    Software,
}

/// What went wrong in a back end.
pub(crate) enum Fault {
    OutOfMemory,
    Other(String),
}

#[derive(Clone)]
pub(crate) enum Driver {
    Cuda(Arc<cuda::Device>),
    WebGpu(Arc<webgpu::Device>),
}

/// A GPU that has been opened, and is closed when this and its buffers are dropped. Any number of
/// threads may use it, each through a [`Queue`].
pub struct Gpu {
    pub(crate) adapter: &'static Adapter,
    pub(crate) driver: Driver,
    /// Why it can no longer be trusted.
    pub(crate) failure: Arc<OnceLock<String>>,
    pub(crate) has_run_out: AtomicBool,
}

impl Gpu {
    pub(crate) fn new(
        adapter: &'static Adapter,
        driver: Driver,
        failure: Arc<OnceLock<String>>,
    ) -> Arc<Self> {
        Arc::new(Self { adapter, driver, failure, has_run_out: false.into() })
    }

    /// As the user names it, such as `cuda:0`.
    pub fn name(&self) -> String {
        self.adapter.name()
    }

    /// Whether it runs PTX rather than WGSL.
    pub fn is_cuda(&self) -> bool {
        self.adapter.back_end == BackEnd::Cuda
    }

    /// The bytes that are free now, if the back end tells.
    pub(crate) fn free_bytes(&self) -> Option<usize> {
        if let Driver::Cuda(device) = &self.driver { device.free_bytes().ok() } else { None }
    }

    /// Starts a sequence of work.
    pub fn queue(self: &Arc<Self>) -> Result<Queue> {
        if let Err(problem) = self.adapter.check_health() {
            return Err(Error::new(ErrorKind::Device, format!("{}: {problem}", self.name())));
        }
        let (inner, limit) = match &self.driver {
            Driver::Cuda(device) => (cuda::Stream::new(device).map(Inner::Cuda), usize::MAX),
            Driver::WebGpu(device) => {
                (Ok(Inner::WebGpu(webgpu::Stream::new(device))), device.most_buffer_bytes)
            }
        };
        let asked = std::env::var("TABMILL_GPU_BUFFER_BYTES").ok().and_then(|n| n.parse().ok());
        let bytes = asked.unwrap_or(usize::MAX).clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
        let inner = inner.map_err(|fault| self.error(fault, None))?;
        Ok(Queue { gpu: self.clone(), inner, most_words: bytes.min(limit) / 4 })
    }

    /// Anything but a lack of memory puts the GPU out of use for this process.
    pub(crate) fn error(&self, fault: Fault, wanted_bytes: Option<usize>) -> Error {
        let name = self.name();
        self.has_run_out.fetch_or(matches!(fault, Fault::OutOfMemory), Relaxed);
        let message = match fault {
            Fault::OutOfMemory => format!(
                "{name} ran out of memory{}. Free some on it, use fewer rows, or choose cpu",
                wanted_bytes.map(|bytes| format!(" for {} more", size(bytes))).unwrap_or_default()
            ),
            Fault::Other(cause) => {
                self.failure.get_or_init(|| cause.clone());
                format!("{name} failed: {cause}. Try again in a new process, or choose cpu")
            }
        };
        Error::new(ErrorKind::Device, message)
    }
}

/// Words in a GPU's memory. They start with any values.
#[derive(Clone)]
pub struct Buffer {
    words: usize,
    pub(crate) memory: Memory,
}

#[derive(Clone)]
pub(crate) enum Memory {
    Cuda(cuda::Span),
    WebGpu(wgpu::Buffer),
}

impl Buffer {
    pub(crate) fn new(words: usize, memory: Memory) -> Self {
        Self { words, memory }
    }

    pub(crate) fn of_cuda(span: cuda::Span, words: usize) -> Self {
        Self { words, memory: Memory::Cuda(span) }
    }

    /// Its length.
    pub fn words(&self) -> usize {
        self.words
    }

    /// Some words of a CUDA buffer, with no copy.
    pub fn part(&self, words: Range<usize>) -> Self {
        assert!(words.end <= self.words, "a part lies within its buffer");
        Self::of_cuda(self.cuda().skip(words.start * 4), words.len())
    }

    pub(crate) fn cuda(&self) -> &cuda::Span {
        let Memory::Cuda(span) = &self.memory else { unreachable!("a buffer stays on its GPU") };
        span
    }

    pub(crate) fn webgpu(&self) -> &wgpu::Buffer {
        let Memory::WebGpu(own) = &self.memory else { unreachable!("a buffer stays on its GPU") };
        own
    }
}

pub(crate) enum Inner {
    Cuda(cuda::Stream),
    WebGpu(webgpu::Stream),
}

/// Work on one GPU that is done in the order given. A failure may show only at the next wait or read.
pub struct Queue {
    gpu: Arc<Gpu>,
    pub(crate) inner: Inner,
    most_words: usize,
}

macro_rules! on_stream {
    ($queue:ident.$($call:tt)*) => {
        match &mut $queue.inner {
            Inner::Cuda(stream) => stream.$($call)*,
            Inner::WebGpu(stream) => stream.$($call)*,
        }
    };
}

impl Queue {
    /// The GPU that it feeds.
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// The size to cut work to, so that each buffer suits the adapter.
    pub fn most_words(&self) -> usize {
        self.most_words
    }

    /// The error for a result that cannot be right. Metal drops a failed command without a word, so
    /// callers check what they can.
    pub fn distrust(&self, cause: &str) -> Error {
        self.gpu.error(Fault::Other(cause.to_owned()), None)
    }

    pub(crate) fn cuda(&mut self) -> &mut cuda::Stream {
        let Inner::Cuda(stream) = &mut self.inner else { unreachable!("only CUDA has libraries") };
        stream
    }

    pub(crate) fn told<T>(&self, outcome: Result<T, Fault>) -> Result<T> {
        outcome.map_err(|fault| self.gpu.error(fault, None))
    }

    /// Runs one step of work, which a [`profile`] knows by `name`.
    pub(crate) fn step<T>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T> {
        let started = profile::is_recording().then(Instant::now);
        let value = work(self).map_err(|fault| self.gpu.error(fault, None))?;
        if let Some(started) = started {
            self.wait()?;
            profile::add(name, started.elapsed());
        }
        Ok(value)
    }

    /// Allocates at least one word.
    pub fn buffer(&mut self, words: usize) -> Result<Buffer> {
        // WGSL sizes a binding of pairs by whole pairs.
        let bytes = words.max(1).next_multiple_of(2) * 4;
        let memory = self.step("allocate", |queue| Ok(on_stream!(queue.allocate(bytes))))?;
        Ok(Buffer { words, memory: memory.map_err(|fault| self.gpu.error(fault, Some(bytes)))? })
    }

    /// A new buffer that holds `values`.
    pub fn filled(&mut self, values: &[u32]) -> Result<Buffer> {
        let buffer = self.buffer(values.len())?;
        self.write(&buffer, 0, values).map(|()| buffer)
    }

    /// Copies `values`, which must be whole words, to the word `at` and on.
    pub fn write<T: Pod>(&mut self, buffer: &Buffer, at: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = cast_slice(values);
        assert!(at * 4 + bytes.len() <= buffer.words * 4, "a write stays within its buffer");
        self.step("upload", |queue| on_stream!(queue.write(buffer, at * 4, bytes)))
    }

    /// Sets the first `words` to zero.
    pub fn clear(&mut self, buffer: &Buffer, words: usize) -> Result<()> {
        assert!(words <= buffer.words, "clearing stays within its buffer");
        self.step("clear", |queue| on_stream!(queue.clear(buffer, words * 4)))
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        assert!(from.words <= to.words, "a copy stays within its buffer");
        self.step("copy", |queue| on_stream!(queue.copy(from, to, from.words * 4)))
    }

    /// Runs so many `groups` of a kernel along two axes.
    pub fn run(
        &mut self,
        kernel: &Kernel,
        arguments: &[usize],
        buffers: &[&Buffer],
        groups: [usize; 2],
    ) -> Result<()> {
        assert!(groups.iter().all(|&count| count <= Kernel::MOST_GROUPS), "a dispatch is chunked");
        if groups.contains(&0) {
            return Ok(());
        }
        let arguments = words_of(arguments);
        let groups = groups.map(|count| count as u32);
        self.step(kernel.name, |queue| on_stream!(queue.run(kernel, arguments, buffers, groups)))
    }

    /// Waits for all work so far, and lends the bytes of the first `words` to `take`.
    pub fn read<T>(
        &mut self,
        buffer: &Buffer,
        words: usize,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        assert!(words <= buffer.words, "a read stays within its buffer");
        if words == 0 {
            return self.wait().map(|()| take(&[]));
        }
        self.step("download", |queue| on_stream!(queue.read(buffer, words * 4, take)))
    }

    /// Waits for all work so far.
    pub fn wait(&mut self) -> Result<()> {
        let outcome = on_stream!(self.wait());
        self.told(outcome)
    }
}

pub(crate) fn words_of(arguments: &[usize]) -> [u32; Kernel::ARGUMENTS] {
    let word = |at: usize| arguments.get(at).map_or(Ok(0), |&value| u32::try_from(value));
    std::array::from_fn(|at| word(at).expect("an argument fits a word"))
}

/// Scratch space that is allocated again only when more is needed.
#[derive(Default)]
pub struct Reused(Option<Buffer>);

impl Reused {
    /// A buffer of at least `words`.
    pub fn get(&mut self, queue: &mut Queue, words: usize) -> Result<Buffer> {
        if let Some(buffer) = self.0.as_ref().filter(|buffer| buffer.words >= words) {
            return Ok(buffer.clone());
        }
        // Earlier work may still use the old one.
        queue.wait()?;
        self.0 = None;
        let ample = words.next_power_of_two().min(queue.most_words).max(words);
        Ok(self.0.insert(queue.buffer(ample)?).clone())
    }

    /// A buffer that starts with `values`.
    pub fn holding(&mut self, queue: &mut Queue, values: &[u32]) -> Result<Buffer> {
        let buffer = self.get(queue, values.len())?;
        queue.write(&buffer, 0, values).map(|()| buffer)
    }
}
