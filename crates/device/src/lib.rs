//! Where work runs: the user's request, the GPUs that this host has, the plan that follows, and
//! buffers and dispatch on each back end. It knows no learner.

mod cost;
mod cuda;
mod gpu;
mod inventory;
mod libraries;
mod placement;
mod policy;
mod probe;
pub mod profile;
mod replay;
mod request;
mod webgpu;

pub use cost::{Cost, Crossover, Line, Timing, Work};
pub use cuda::CudaArray;
pub use gpu::{Buffer, Gpu, Kernel, Kind, Queue, Reused};
pub use inventory::{Device, Measure, devices};
pub use libraries::Library;
pub use placement::{Berth, Placement, Seat};
pub use policy::{Demand, Explain, Policy};
pub use probe::SelfTest;
pub use replay::{Launch, Replay};
