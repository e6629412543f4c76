//! Checks of a table: for signal and leaks before a fit, and for drift after it.

pub(crate) mod drift;
pub(crate) mod signal;
