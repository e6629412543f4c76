//! Training and voting on a GPU.

mod kernels;
mod train;
mod votes;

pub use train::TrainSession;
pub use votes::VoteSession;
