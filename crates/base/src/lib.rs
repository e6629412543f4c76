//! Foundations of every tabmill crate: errors, notes, threads and reproducible arithmetic.

mod affinity;
pub mod cgroup;
pub mod clock;
mod context;
mod error;
pub mod file;
pub mod math;
pub mod memory;
mod note;
mod pool;
pub mod random;
mod shard;
mod simd;
mod sum;
pub mod text;
pub mod wire;

pub use context::{Context, Observer, PerWorker, Progress, Silent, Worker};
pub use error::{Error, ErrorKind, Result, catch_panic};
pub use note::Note;
pub use shard::{Communicator, PartitionSize, Shard};
pub use simd::{Simd, prefetch};
pub use sum::OrderFreeSum;
