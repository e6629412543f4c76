//! Checking a fit against the memory budget.

use tabmill_base::memory::{check_allocatable, format_size};
use tabmill_base::{Error, Result};
use tabmill_device::ResourceEstimate;
use tabmill_learn::FitInput;

/// The resource estimate of a fit that needs `bytes` of memory. Fails if that exceeds the budget or
/// the system's memory, since these families cannot spill to disk.
pub fn check_budget(family: &str, input: FitInput<'_>, bytes: usize) -> Result<ResourceEstimate> {
    input.train.features.require_values(family)?;
    match input.storage.spill().map(|spill| spill.budget).filter(|&budget| budget < bytes) {
        Some(budget) => Err(Error::parameter(format!(
            "{family} needs {}, and the budget is {}. Raise memory, or choose boost",
            format_size(bytes),
            format_size(budget)
        ))),
        None => check_allocatable(bytes, family)
            .map(|()| ResourceEstimate { cpu_bytes: bytes, ..ResourceEstimate::default() }),
    }
}
