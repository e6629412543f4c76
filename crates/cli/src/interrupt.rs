//! Ctrl-C: the engine stops at its next check. If it is blocked, as on a pipe, the process ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tabmill::{Error, Result};

pub const EXIT_STATUS: u8 = 130;
const GRACE: Duration = Duration::from_millis(600);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static WRITING: Mutex<()> = Mutex::new(());

pub fn listen() {
    // Without a handler Ctrl-C still ends the process, only less tidily.
    let _ = ctrlc::set_handler(|| {
        REQUESTED.store(true, Relaxed);
        std::thread::sleep(GRACE);
        let _no_file_is_half_written = WRITING.lock();
        std::process::exit(EXIT_STATUS.into());
    });
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Runs `write` unless Ctrl-C came first, and keeps the process alive until it has cleaned up.
pub fn while_writing(write: impl FnOnce() -> Result<()>) -> Result<()> {
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    if is_requested() { Err(Error::interrupted()) } else { write() }
}
