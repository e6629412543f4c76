//! Runs all but the quickest predictions away from the threads that serve connections.
//!
//! Each request gets one thread, which is kept for the next. Small and large requests have
//! separate queues, so that one row never waits behind a batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::StatusCode;
use tabmill::Observer;
use tabmill_base::catch_panic;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error::{HttpError, HttpResult};

pub struct Workers {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    timeout: Duration,
}

/// Interrupts the model once nobody waits for its answer.
#[derive(Default)]
struct Cancellation(AtomicBool);

impl Observer for Cancellation {
    fn interrupted(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Is dropped when the time is up, or when the client disconnects.
struct CancelOnDrop(Arc<Cancellation>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Relaxed);
    }
}

impl Workers {
    pub const QUEUES: usize = 2;

    pub fn new(threads: usize, timeout: Duration) -> Self {
        let queue = || Arc::new(Semaphore::new(threads));
        Self { small: queue(), large: queue(), timeout }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        is_small: bool,
        work: impl FnOnce(&dyn Observer) -> HttpResult<T> + Send + 'static,
    ) -> HttpResult<T> {
        let queue = if is_small { &self.small } else { &self.large };
        let Ok(Ok(permit)) = timeout(self.timeout, queue.clone().acquire_owned()).await else {
            return Err(HttpError::busy(&format!("no thread was free for {:?}", self.timeout)));
        };
        let cancellation = Arc::<Cancellation>::default();
        let _cancel = CancelOnDrop(cancellation.clone());
        let task = spawn_blocking(move || {
            let _permit = permit;
            catch_panic(|| Ok(work(&*cancellation)))?
        });
        match timeout(self.timeout, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => {
                Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"))
            }
            Err(_) => Err(HttpError::too_large(format!(
                "predicting took over the limit of {:?}. Send fewer rows at a time, or raise \
                 --timeout",
                self.timeout
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn slow_work_is_interrupted_and_holds_up_only_its_own_queue() {
        let workers = Workers::new(1, Duration::from_millis(20));
        let (release, released) = mpsc::channel();
        let (report, reported) = mpsc::channel();
        let slow = workers.run(false, move |observer| {
            released.recv().unwrap();
            report.send(observer.interrupted()).unwrap();
            Ok(())
        });
        assert_eq!(slow.await.unwrap_err().status, StatusCode::PAYLOAD_TOO_LARGE);
        let waiting = workers.run(false, |_| Ok(()));
        assert_eq!(waiting.await.unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);

        let patient = Workers { timeout: Duration::from_secs(600), ..workers };
        assert_eq!(patient.run(true, |_| Ok(7)).await.unwrap(), 7);
        release.send(()).unwrap();
        assert!(reported.recv().unwrap());
        let panic = patient.run::<()>(false, |_| panic!("a bug")).await.unwrap_err();
        assert_eq!(panic.status, StatusCode::INTERNAL_SERVER_ERROR);
    }
}
