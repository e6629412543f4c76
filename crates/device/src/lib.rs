//! Where work runs: the user's request, the GPUs that this host has, the plan that follows, and
//! buffers and dispatch on each back end. It knows no learner.

mod adapter;
mod auto;
mod cost;
mod cuda;
mod gpu;
mod inventory;
mod kernel_set;
mod libraries;
mod placement;
mod policy;
mod probe;
mod problem;
pub mod profile;
mod replay;
mod request;
mod webgpu;

pub use cost::{Cost, Crossover, Line, Timing, Work};
pub use cuda::{CudaArray, Producer, set_python_path};
pub use gpu::{Buffer, Gpu, Kernel, Kind, Queue, Reused};
pub use inventory::{Device, devices};
pub use kernel_set::KernelSet;
pub use libraries::Library;
pub use placement::{Berth, Placement, Seat};
pub use policy::{Demand, Explain, Policy};
pub use replay::{Launch, Replay};
