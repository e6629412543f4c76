//! Ctrl-C handling. The engine stops at its next check, and if it is blocked, as on a pipe, the
//! process exits after a grace period. In a search that already has a model, the first Ctrl-C only
//! stops the search early and keeps that model.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tabmill::{Error, Result};

pub const EXIT_STATUS: u8 = 130;
const GRACE_PERIOD: Duration = Duration::from_millis(600);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static CAN_STOP_EARLY: AtomicBool = AtomicBool::new(false);
static HAS_STOPPED_EARLY: AtomicBool = AtomicBool::new(false);
static WRITING: Mutex<()> = Mutex::new(());

pub fn listen() {
    // Without a handler Ctrl-C still ends the process, only less tidily.
    let mut is_first = true;
    let _ = ctrlc::set_handler(move || {
        REQUESTED.store(true, Relaxed);
        if std::mem::take(&mut is_first) && CAN_STOP_EARLY.load(Relaxed) {
            return;
        }
        std::thread::sleep(GRACE_PERIOD);
        let _no_file_is_half_written = WRITING.lock();
        std::process::exit(EXIT_STATUS.into());
    });
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Called once a search has a model to keep, or a server has requests to finish.
pub fn allow_early_stop() {
    CAN_STOP_EARLY.store(true, Relaxed);
}

/// Turns the first Ctrl-C of a search into an early stop, by clearing it. Returns whether it did.
pub fn take_as_early_stop() -> bool {
    let is_allowed = CAN_STOP_EARLY.load(Relaxed) && !HAS_STOPPED_EARLY.swap(true, Relaxed);
    is_allowed && REQUESTED.swap(false, Relaxed)
}

pub fn has_stopped_early() -> bool {
    HAS_STOPPED_EARLY.load(Relaxed)
}

/// Runs `write` unless Ctrl-C came first, and keeps the process alive until it has cleaned up.
pub fn while_writing(write: impl FnOnce() -> Result<()>) -> Result<()> {
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    if is_requested() { Err(Error::interrupted()) } else { write() }
}
