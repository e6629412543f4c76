//! Detects a fork. GPU drivers do not survive one, so a child process must not call them.

use std::sync::OnceLock;

use crate::problem::Problem;

/// The process in which some driver was started.
static STARTED_IN: OnceLock<u32> = OnceLock::new();

pub fn record_driver_start() {
    STARTED_IN.get_or_init(std::process::id);
}

pub fn has_started_a_driver() -> bool {
    STARTED_IN.get().is_some()
}

pub fn check_not_forked() -> Result<(), Problem> {
    if STARTED_IN.get().is_none_or(|&process| process == std::process::id()) {
        return Ok(());
    }
    let cause = "this process was forked from one that had started a GPU driver";
    Err(Problem::new(cause, "Start workers with spawn or forkserver"))
}
