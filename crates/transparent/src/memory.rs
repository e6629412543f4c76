//! Checking a fit against the memory budget.

use tabmill_base::memory::{check_room, size};
use tabmill_base::{Error, Result};
use tabmill_device::Demand;
use tabmill_learn::Training;

/// The resource estimate of a fit that needs `bytes` of memory. Fails if that exceeds the budget or
/// the system's memory, since these families cannot spill to disk.
pub fn check_budget(family: &str, input: Training<'_>, bytes: usize) -> Result<Demand> {
    input.examples.features.require_values(family)?;
    match input.storage.spill().map(|spill| spill.budget).filter(|&budget| budget < bytes) {
        Some(budget) => Err(Error::parameter(format!(
            "{family} needs {}, and the budget is {}. Raise memory, or choose boost",
            size(bytes),
            size(budget)
        ))),
        None => {
            check_room(bytes, family).map(|()| Demand { cpu_bytes: bytes, ..Demand::default() })
        }
    }
}
