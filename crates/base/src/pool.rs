//! Helper threads for many short parallel steps.
//!
//! One tree is about a hundred steps of some microseconds each, with serial work between them.
//! Waking a sleeping thread takes longer than such a step, so helpers stay awake for a moment
//! after each one, and a step never waits for a helper that has not joined it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::affinity::{Destination, move_thread};

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// How long a waiting thread spins before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(500);
/// A helper that has not ended after this long is taken to be waiting for its core.
const TIME_TO_END: Duration = Duration::from_micros(20);

#[derive(Default)]
struct Shared {
    /// Helpers hold the read lock for as long as they run the job.
    job: RwLock<Option<Job<'static>>>,
    jobs_posted: AtomicUsize,
    closing: AtomicBool,
    /// The numbers of the helpers that have seen `closing`. No other ends while this is locked.
    ended: Mutex<Vec<usize>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Threads that end when the pool is dropped. No pool outlives a call, so `fork` finds none.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts up to `helpers` threads. If the system refuses some, the work only takes longer.
    pub fn start(helpers: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |number| {
            let shared = Arc::clone(&shared);
            let named = thread::Builder::new().name(format!("tabmill-{number}"));
            named
                .spawn(move || serve(&shared, number))
                .ok()
                .inspect(|helper| move_thread(helper, Destination::AnotherCore))
        };
        let helpers = (1..=helpers).map_while(spawn).collect();
        Self { shared, helpers }
    }

    /// Runs `job(0)` on this thread, and `job(n)` on each helper `n` that wakes before that
    /// returns.
    #[allow(unsafe_code)]
    pub fn broadcast(&mut self, job: Job<'_>) {
        // SAFETY: only the lifetime changes. Helpers use the job only under the read lock, and it
        // is withdrawn under the write lock before this function returns or unwinds.
        self.post(Some(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) }));
        self.wake_helpers();
        let outcome = catch_unwind(AssertUnwindSafe(|| job(0)));
        self.post(None);
        let helper_panic = self.shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = outcome.err().or(helper_panic) {
            resume_unwind(panic);
        }
    }

    fn post(&self, job: Option<Job<'static>>) {
        let slot = &self.shared.job;
        let unlocked = || match slot.try_write() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        };
        let blocking = || slot.write().unwrap_or_else(PoisonError::into_inner);
        *poll(unlocked).unwrap_or_else(blocking) = job;
    }

    fn wake_helpers(&self) {
        self.shared.jobs_posted.fetch_add(1, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        self.wake_helpers();
        let ended = || self.shared.ended.lock().unwrap_or_else(PoisonError::into_inner);
        let since = Instant::now();
        while ended().len() < self.helpers.len() && since.elapsed() < TIME_TO_END {
            std::hint::spin_loop();
        }
        // This core is about to be idle, and on a busy machine theirs are not.
        let ended = ended();
        for (_, helper) in (1..).zip(&self.helpers).filter(|(number, _)| !ended.contains(number)) {
            move_thread(helper, Destination::ThisCore);
        }
        drop(ended);
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

fn serve(shared: &Shared, number: usize) {
    let mut seen = 0;
    while !shared.closing.load(Acquire) {
        let Some(posted) = poll(|| Some(shared.jobs_posted.load(Acquire)).filter(|&n| n != seen))
        else {
            thread::park();
            continue;
        };
        seen = posted;
        if let Ok(slot) = shared.job.try_read()
            && let Some(job) = *slot
            && let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(number)))
        {
            *shared.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
    shared.ended.lock().unwrap_or_else(PoisonError::into_inner).push(number);
}

/// Spins until `attempt` succeeds or [`SPIN_TIME`] passes, yielding the core to other threads.
fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut since = None;
    loop {
        for _ in 0..32 {
            if let Some(found) = attempt() {
                return Some(found);
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return None;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::catch_panic;

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_pool_lives_on() {
        let mut pool = Pool::start(1);
        let both = Barrier::new(2);
        let outcome = catch_panic(|| {
            pool.broadcast(&|worker| {
                both.wait();
                assert_eq!(worker, 0, "in the helper");
            });
            Ok(())
        });
        assert!(outcome.unwrap_err().to_string().contains("in the helper"));

        thread::sleep(10 * SPIN_TIME);
        let finished = AtomicUsize::new(0);
        pool.broadcast(&|worker| {
            both.wait();
            thread::sleep(10 * SPIN_TIME * worker as u32);
            finished.fetch_add(1, Release);
        });
        assert_eq!(finished.into_inner(), 2);
    }
}
