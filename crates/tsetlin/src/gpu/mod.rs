//! Training and voting on a GPU.

mod costs;
mod kernels;
mod session;
mod trials;
mod votes;

pub use costs::{demand, demand_to_predict};
pub use session::Session;
pub use trials::KERNELS;
pub use votes::Voter;
