//! Finding this host's GPUs, and opening, testing and timing them.

pub mod adapter;
pub mod inventory;
pub mod probe;
pub mod timing_cache;
