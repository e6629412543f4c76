//! Why a GPU or a whole back end cannot be used.

use std::fmt;

use tabmill_base::catch_panic;

#[derive(Clone, Debug)]
pub struct Problem {
    pub cause: String,
    pub hint: String,
    /// Whether it is worth trying again in this process.
    pub is_temporary: bool,
}

impl Problem {
    pub fn new(cause: impl Into<String>, hint: &str) -> Self {
        Self { cause: cause.into(), hint: hint.to_owned(), is_temporary: false }
    }

    pub fn out_of_memory() -> Self {
        Self { is_temporary: true, ..Self::new("its memory is full", "Free some on it") }
    }

    pub fn faulty(cause: String) -> Self {
        Self::new(cause, "Update its driver, or choose another device")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}. {}", self.cause, self.hint)
    }
}

/// Runs `work`, and turns a panic into a problem. The bindings panic when a driver lacks a
/// function.
pub fn catch_driver_panic<T>(work: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    let broken =
        |error| Problem::new(format!("its driver is broken: {error}"), "Update the driver");
    catch_panic(|| Ok(work())).map_err(broken)?
}
