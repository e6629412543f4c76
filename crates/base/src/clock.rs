//! The clock that time limits are measured on. A test can set it, so that none depends on speed.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

static FAKE_CLOCK: Mutex<Option<FakeClock>> = Mutex::new(None);

/// A clock that moves only when it is set or read.
#[derive(Clone, Copy)]
pub struct FakeClock {
    /// The time of the next reading.
    pub now: Duration,
    /// How far each reading moves it on.
    pub tick: Duration,
}

/// Replaces the clock of the whole process, or with `None` restores the real one. Returns the
/// fake clock that it replaces.
pub fn set_clock(clock: Option<FakeClock>) -> Option<FakeClock> {
    std::mem::replace(&mut FAKE_CLOCK.lock().unwrap_or_else(PoisonError::into_inner), clock)
}

fn now() -> Duration {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    match &mut *FAKE_CLOCK.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(clock) => {
            let next = clock.now.saturating_add(clock.tick);
            std::mem::replace(&mut clock.now, next)
        }
        None => ORIGIN.elapsed(),
    }
}

/// Measures the time since it was started.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    started: Duration,
}

impl Stopwatch {
    /// Starts now.
    pub fn start() -> Self {
        Self { started: now() }
    }

    /// The seconds since the start.
    pub fn seconds(self) -> f64 {
        now().saturating_sub(self.started).as_secs_f64()
    }
}
