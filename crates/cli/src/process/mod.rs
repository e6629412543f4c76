//! Process-wide handling of Ctrl-C and of running out of memory.

pub mod allocator;
pub mod interrupt;
