//! Vulkan and Metal, through wgpu.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use pollster::block_on;
use tabmill_base::catch_panic;
use wgpu::{BufferUsages, DeviceType, ErrorFilter};

use super::{Buffer, Driver, Fault, GpuKind, Kernel, Launch, Memory, Properties};
use crate::fork;
use crate::problem::Problem;
use crate::request::BackEnd;

/// The largest number of storage buffers that any kernel binds.
const STORAGE_BUFFERS: u32 = 7;
/// Writes are staged in the host's memory until the GPU has taken them.
const MAX_STAGED_BYTES: usize = 64 << 20;

pub fn enumerate(back_end: BackEnd) -> Result<Vec<Properties>, Problem> {
    let (backends, hint) = match back_end {
        BackEnd::Metal => (wgpu::Backends::METAL, "Use a Mac that supports Metal"),
        _ => (wgpu::Backends::VULKAN, "Install the Vulkan loader and your GPU's Vulkan driver"),
    };
    let adapters = instance().map(|instance| block_on(instance.enumerate_adapters(backends)));
    let mut gpus: Vec<Properties> = adapters.into_iter().flatten().map(describe).collect();
    gpus.sort_by_key(|adapter| adapter.kind);
    if gpus.is_empty() { Err(Problem::new("no adapter was found", hint)) } else { Ok(gpus) }
}

#[cfg(target_vendor = "apple")]
fn instance() -> Option<wgpu::Instance> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = wgpu::Backends::METAL;
    descriptor.flags = wgpu::InstanceFlags::empty();
    Some(wgpu::Instance::new(descriptor))
}

/// Creates an instance without the window-system extensions. With them, Mesa tries to reach a
/// display, and prints that it cannot.
#[cfg(not(target_vendor = "apple"))]
#[allow(unsafe_code)]
fn instance() -> Option<wgpu::Instance> {
    use wgpu::hal::vulkan;
    const SURFACE_EXTENSIONS: [&std::ffi::CStr; 3] =
        [c"VK_KHR_wayland_surface", c"VK_KHR_xcb_surface", c"VK_KHR_xlib_surface"];
    let descriptor = wgpu::hal::InstanceDescriptor {
        name: "tabmill",
        flags: wgpu::InstanceFlags::empty(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    let headless = |arguments: vulkan::CreateInstanceCallbackArgs<'_, '_, '_>| {
        arguments.extensions.retain(|name| !SURFACE_EXTENSIONS.contains(name));
    };
    // SAFETY: wgpu asks that no extension be removed, since it might rely on one. These three it
    // drops itself where a driver lacks them, and uses only to make a surface, which is never done.
    unsafe {
        let hal_instance =
            vulkan::Instance::init_with_callback(&descriptor, Some(Box::new(headless))).ok()?;
        Some(wgpu::Instance::from_hal::<vulkan::Api>(hal_instance))
    }
}

fn describe(adapter: wgpu::Adapter) -> Properties {
    let info = adapter.get_info();
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => GpuKind::Discrete,
        DeviceType::Cpu => GpuKind::Software,
        _ => GpuKind::Integrated,
    };
    Properties { model: info.name, kind, memory: None, open: Box::new(move || open(&adapter)) }
}

fn open(adapter: &wgpu::Adapter) -> Result<Driver, Problem> {
    let limits = adapter.limits();
    let threads =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    if (limits.max_compute_workgroup_storage_size as usize) < Kernel::SHARED_BYTES
        || (threads as usize) < Kernel::THREADS
        || limits.max_storage_buffers_per_shader_stage < STORAGE_BUFFERS
    {
        let cause = "it has too little shared memory, or too few threads or bindings in a group";
        return Err(Problem::new(cause, "Use a desktop or server GPU"));
    }
    let max_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    let descriptor = wgpu::DeviceDescriptor { required_limits: limits, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor))
        .map_err(|error| Problem::new(format!("it did not open ({error})"), "Update its driver"))?;
    // Without these callbacks, wgpu panics.
    let failure = Arc::new(OnceLock::new());
    let lost = failure.clone();
    let uncaught = failure.clone();
    device.set_device_lost_callback(move |_, cause| {
        lost.get_or_init(|| format!("the device was lost ({cause})"));
    });
    device.on_uncaptured_error(Arc::new(move |error| {
        uncaught.get_or_init(|| on_one_line(&error));
    }));
    let max_buffer_bytes = max_bytes.try_into().unwrap_or(usize::MAX);
    let pipelines = Mutex::default();
    Ok(Driver::WebGpu(Arc::new(Device { device, queue, max_buffer_bytes, pipelines, failure })))
}

fn on_one_line(error: &dyn std::fmt::Display) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

pub struct Device {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pub max_buffer_bytes: usize,
    pipelines: Mutex<HashMap<&'static str, wgpu::ComputePipeline>>,
    failure: Arc<OnceLock<String>>,
}

impl Drop for Device {
    fn drop(&mut self) {
        // A forked child may drop what it inherited, but must not call the driver.
        if fork::check_not_forked().is_err() {
            let pipelines = std::mem::take(&mut self.pipelines);
            std::mem::forget((self.device.clone(), self.queue.clone(), pipelines));
        }
    }
}

impl Device {
    /// Runs `work` inside error scopes. wgpu otherwise reports errors out of band, and continues
    /// with invalid objects.
    fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T, Fault> {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = catch_panic(|| Ok(work()));
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|s| block_on(s.pop())).collect();
        match (self.failure.get(), errors.first()) {
            (Some(cause), _) => Err(Fault::Other(cause.clone())),
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(Fault::OutOfMemory),
            (_, Some(error)) => Err(Fault::Other(on_one_line(error))),
            _ => outcome.map_err(|panic| Fault::Other(on_one_line(&panic))),
        }
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, Fault> {
        if bytes > self.max_buffer_bytes {
            return Err(Fault::OutOfMemory);
        }
        let size = bytes as u64;
        let usage = usage | BufferUsages::COPY_DST;
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.checked(|| self.device.create_buffer(&descriptor))
    }

    fn pipeline(&self, kernel: &Kernel) -> Result<wgpu::ComputePipeline, Fault> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines.get(kernel.name) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.checked(|| {
            let label = Some(kernel.name);
            let source = wgpu::ShaderSource::Wgsl(kernel.wgsl.into());
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &self
                    .device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        })?;
        Ok(pipelines.entry(kernel.name).or_insert(pipeline).clone())
    }

    /// Each command is submitted alone, which keeps it in order with writes and short for
    /// watchdogs.
    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<(), Fault> {
        self.checked(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            self.queue.submit([encoder.finish()]);
        })
    }
}

/// One kernel's part of a submission.
struct Dispatch<'a> {
    kernel: &'a Kernel,
    buffers: Vec<&'a Buffer>,
    groups: [u32; 2],
}

/// The equivalent of a CUDA stream, on the device's single queue.
pub struct Stream {
    device: Arc<Device>,
    arguments: Option<wgpu::Buffer>,
    readback: Option<wgpu::Buffer>,
    staged_bytes: usize,
}

impl Stream {
    pub fn new(device: &Arc<Device>) -> Self {
        Self { device: device.clone(), arguments: None, readback: None, staged_bytes: 0 }
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Memory, Fault> {
        self.device
            .buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
            .map(Memory::WebGpu)
    }

    pub fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        let device = &self.device;
        device.checked(|| device.queue.write_buffer(buffer.webgpu(), offset as u64, bytes))?;
        self.staged_bytes += bytes.len();
        if self.staged_bytes > MAX_STAGED_BYTES { self.wait() } else { Ok(()) }
    }

    pub fn clear(&mut self, buffer: &Buffer, bytes: usize) -> Result<(), Fault> {
        self.device.submit(|encoder| encoder.clear_buffer(buffer.webgpu(), 0, Some(bytes as u64)))
    }

    pub fn copy(&mut self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<(), Fault> {
        let from = from.webgpu();
        let to = to.webgpu();
        self.device.submit(|encoder| encoder.copy_buffer_to_buffer(from, 0, to, 0, bytes as u64))
    }

    pub fn run(
        &mut self,
        kernel: &Kernel,
        arguments: [u32; Kernel::ARGUMENTS],
        buffers: &[&Buffer],
        groups: [u32; 2],
    ) -> Result<(), Fault> {
        self.dispatch(&[Dispatch { kernel, buffers: buffers.to_vec(), groups }], arguments, 1)
    }

    pub fn run_rounds(
        &mut self,
        launches: &[Launch],
        arguments: [u32; Kernel::ARGUMENTS],
        rounds: usize,
    ) -> Result<(), Fault> {
        let dispatches = launches.iter().map(|launch| Dispatch {
            kernel: launch.kernel,
            buffers: launch.buffers.iter().collect(),
            groups: launch.groups.map(|count| count as u32),
        });
        self.dispatch(&dispatches.collect::<Vec<_>>(), arguments, rounds)
    }

    /// Submits `rounds` rounds together. wgpu puts a barrier between dispatches that share a
    /// buffer.
    fn dispatch(
        &mut self,
        dispatches: &[Dispatch<'_>],
        arguments: [u32; Kernel::ARGUMENTS],
        rounds: usize,
    ) -> Result<(), Fault> {
        let device = &self.device;
        let pipelines: Vec<_> = dispatches
            .iter()
            .map(|dispatch| device.pipeline(dispatch.kernel))
            .collect::<Result<_, _>>()?;
        let uniform = match &self.arguments {
            Some(uniform) => uniform,
            None => self
                .arguments
                .insert(device.buffer(size_of_val(&arguments), BufferUsages::UNIFORM)?),
        };
        device.submit(|encoder| {
            device.queue.write_buffer(uniform, 0, bytemuck::cast_slice(&arguments));
            let bound = dispatches.iter().zip(&pipelines).map(
                |(Dispatch { kernel, buffers, groups }, pipeline)| {
                    let storage = kernel
                        .bindings
                        .iter()
                        .copied()
                        .zip(buffers.iter().map(|buffer| buffer.webgpu()));
                    let entries: Vec<_> = (storage.chain([(0, uniform)]))
                        .map(|(binding, buffer)| wgpu::BindGroupEntry {
                            binding,
                            resource: buffer.as_entire_binding(),
                        })
                        .collect();
                    let layout = &pipeline.get_bind_group_layout(0);
                    let descriptor =
                        wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
                    (pipeline, device.device.create_bind_group(&descriptor), *groups)
                },
            );
            let bound = bound.collect::<Vec<_>>();
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, group, [x, y]) in bound.iter().cycle().take(rounds * bound.len()) {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[]);
                pass.dispatch_workgroups(*x, *y, 1);
            }
        })
    }

    pub fn read<T>(
        &mut self,
        buffer: &Buffer,
        bytes: usize,
        consume: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, Fault> {
        let span = ..bytes as u64;
        let capacity = bytes.next_power_of_two();
        let readback = match self.readback.take().filter(|buffer| buffer.size() >= span.end) {
            Some(readback) => readback,
            None => {
                let bytes = capacity.min(self.device.max_buffer_bytes);
                self.device.buffer(bytes, BufferUsages::MAP_READ)?
            }
        };
        let from = buffer.webgpu();
        self.device
            .submit(|encoder| encoder.copy_buffer_to_buffer(from, 0, &readback, 0, span.end))?;
        let (sender, mapped) = mpsc::channel();
        let notify = move |outcome| drop(sender.send(outcome));
        self.device.checked(|| readback.map_async(wgpu::MapMode::Read, span, notify))?;
        self.wait()?;
        // Another thread's wait may be the one that calls back.
        let unmapped = |cause: &dyn std::fmt::Display| Fault::Other(on_one_line(cause));
        mapped.recv().map_err(|error| unmapped(&error))?.map_err(|error| unmapped(&error))?;
        let result = consume(&readback.get_mapped_range(span).map_err(|error| unmapped(&error))?);
        self.device.checked(|| readback.unmap())?;
        self.readback = Some(readback);
        Ok(result)
    }

    pub fn wait(&mut self) -> Result<(), Fault> {
        self.staged_bytes = 0;
        let Device { device, queue, .. } = &*self.device;
        let polled = self.device.checked(|| {
            let submission_index = queue.submit([]);
            device.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        })?;
        polled.map(drop).map_err(|error| Fault::Other(on_one_line(&error)))
    }
}
