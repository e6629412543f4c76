//! Ctrl-C: the engine stops at its next check. If it is blocked, as on a pipe, the process ends.
//! A search that has a model gets the time to keep it, until Ctrl-C comes again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tabmill::{Error, Result};

pub const EXIT_STATUS: u8 = 130;
const GRACE: Duration = Duration::from_millis(600);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static MAY_SETTLE: AtomicBool = AtomicBool::new(false);
static HAS_SETTLED: AtomicBool = AtomicBool::new(false);
static WRITING: Mutex<()> = Mutex::new(());

pub fn listen() {
    // Without a handler Ctrl-C still ends the process, only less tidily.
    let mut is_first = true;
    let _ = ctrlc::set_handler(move || {
        REQUESTED.store(true, Relaxed);
        if std::mem::take(&mut is_first) && MAY_SETTLE.load(Relaxed) {
            return;
        }
        std::thread::sleep(GRACE);
        let _no_file_is_half_written = WRITING.lock();
        std::process::exit(EXIT_STATUS.into());
    });
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

pub fn allow_settling() {
    MAY_SETTLE.store(true, Relaxed);
}

/// Takes back the first Ctrl-C of a search.
pub fn settle() -> bool {
    let settles = MAY_SETTLE.load(Relaxed) && !HAS_SETTLED.swap(true, Relaxed);
    settles && REQUESTED.swap(false, Relaxed)
}

pub fn has_settled() -> bool {
    HAS_SETTLED.load(Relaxed)
}

/// Runs `write` unless Ctrl-C came first, and keeps the process alive until it has cleaned up.
pub fn while_writing(write: impl FnOnce() -> Result<()>) -> Result<()> {
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    if is_requested() { Err(Error::interrupted()) } else { write() }
}
