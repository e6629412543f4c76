//! One GPU of this host. It is open only while something uses it, and what was learned of it
//! outlasts that.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use tabmill_base::Result;

use crate::KernelSet;
use crate::cost::StartTimes;
use crate::gpu::{Driver, Gpu, Kind};
use crate::probe::{self, Found};
use crate::problem::{Problem, without_panic};
use crate::request::{BackEnd, Request};

pub struct Adapter {
    pub back_end: BackEnd,
    pub index: usize,
    pub found: Found,
    /// What its back end took to start.
    driver_start: Duration,
    /// Why it can no longer be trusted with any work.
    failure: Arc<OnceLock<String>>,
    /// For each [`Library`](crate::Library), once it is wanted, why it cannot be used.
    pub library_problems: [OnceLock<Option<String>>; 2],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Weak<Gpu>,
    /// Why it will never open.
    problem: Option<Problem>,
    /// By the name of the kernel set.
    self_tests: BTreeMap<&'static str, Result<(), Problem>>,
}

/// The kernel sets that failed their self-tests on a GPU.
pub type FailedSelfTests = Vec<(&'static KernelSet, Problem)>;

impl Adapter {
    pub fn new(back_end: BackEnd, index: usize, found: Found, driver_start: Duration) -> Self {
        Self {
            back_end,
            index,
            found,
            driver_start,
            failure: Arc::default(),
            library_problems: Default::default(),
            state: Mutex::default(),
        }
    }

    pub fn name(&self) -> String {
        Request::Gpu(self.back_end, Some(self.index)).to_string()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_open(&self) -> bool {
        self.state().open.strong_count() > 0
    }

    pub fn has_tested(&self, kernels: &KernelSet) -> bool {
        self.state().self_tests.contains_key(kernels.name)
    }

    /// Fails if it can no longer be used, although it may be open.
    pub fn check_health(&self) -> Result<(), Problem> {
        probe::check_not_forked()?;
        let failed =
            |cause| Problem::new(format!("it failed earlier ({cause})"), "Start a new process");
        self.failure.get().map(failed).map_or(Ok(()), Err)
    }

    /// Fails if anything rules it out, as far as is known without opening it.
    pub fn check(&self) -> Result<(), Problem> {
        self.check_health()?;
        let allows_software = std::env::var("TABMILL_SOFTWARE_GPU").is_ok_and(|value| value == "1");
        if self.found.kind == Kind::Software && !allows_software {
            return Err(Problem::new(
                "it is a program on the CPU, not a GPU",
                "Install your GPU's own driver, or for tests set TABMILL_SOFTWARE_GPU=1",
            ));
        }
        self.state().problem.clone().map_or(Ok(()), Err)
    }

    /// The GPU, unless all the `wanted` kernels fail there. Those after the first to pass are not
    /// tested yet.
    pub fn open_for(&'static self, wanted: &[&'static KernelSet]) -> Result<Arc<Gpu>, Problem> {
        let gpu = self.open()?;
        let mut causes = Vec::new();
        for &kernels in wanted {
            match self.failed_self_tests(&gpu, &[kernels])?.pop() {
                Some((_, problem)) => causes.push(problem.cause),
                None => return Ok(gpu),
            }
        }
        if causes.is_empty() { Ok(gpu) } else { Err(Problem::faulty(causes.join("; "))) }
    }

    fn open(&'static self) -> Result<Arc<Gpu>, Problem> {
        self.check()?;
        let mut state = self.state();
        if let Some(gpu) = state.open.upgrade() {
            return Ok(gpu);
        }
        let driver = self.connect().inspect_err(|problem| {
            state.problem = Some(problem.clone()).filter(|problem| !problem.is_temporary);
        })?;
        let gpu = Gpu::new(self, driver, self.failure.clone());
        state.open = Arc::downgrade(&gpu);
        Ok(gpu)
    }

    fn connect(&'static self) -> Result<Driver, Problem> {
        let driver = without_panic(&self.found.open)?;
        self.run_test(&driver, "it failed its self-test", test_copies)?;
        Ok(driver)
    }

    /// Tests each of the `wanted` kernels, once in a process. An error rules out the whole GPU.
    pub fn failed_self_tests(
        &'static self,
        gpu: &Gpu,
        wanted: &[&'static KernelSet],
    ) -> Result<FailedSelfTests, Problem> {
        self.check_health()?;
        let mut state = self.state();
        let mut failed = Vec::new();
        for &kernels in wanted {
            let outcome = match state.self_tests.get(kernels.name) {
                Some(outcome) => outcome.clone(),
                None => self.self_test(&gpu.driver, kernels)?,
            };
            state.self_tests.insert(kernels.name, outcome.clone());
            failed.extend(outcome.err().map(|problem| (kernels, problem)));
        }
        Ok(failed)
    }

    /// The outer error is the GPU's, and the inner one the kernels'.
    fn self_test(
        &'static self,
        driver: &Driver,
        kernels: &KernelSet,
    ) -> Result<Result<(), Problem>, Problem> {
        let what = format!("its kernels for {} failed their self-test", kernels.name);
        let Err(problem) = self.run_test(driver, &what, kernels.self_test) else {
            return Ok(Ok(()));
        };
        if problem.is_temporary {
            return Err(problem);
        }
        // Some faults, such as an illegal address, spoil a whole CUDA context.
        match self.run_test(driver, &what, test_copies) {
            Ok(()) => Ok(Err(problem)),
            Err(second) if second.is_temporary => Err(second),
            Err(_) => {
                self.failure.get_or_init(|| problem.cause.clone());
                Err(problem)
            }
        }
    }

    /// The test gets a handle of its own, so that its failure is not held against the GPU.
    fn run_test(
        &'static self,
        driver: &Driver,
        what: &str,
        test: fn(&Arc<Gpu>) -> Result<()>,
    ) -> Result<(), Problem> {
        let gpu = Gpu::new(self, driver.clone(), Arc::default());
        let Err(error) = without_panic(|| Ok(test(&gpu)))? else { return Ok(()) };
        if gpu.has_run_out.load(Relaxed) {
            return Err(Problem::full());
        }
        let cause = gpu.failure.get().cloned().unwrap_or_else(|| error.to_string());
        Err(Problem::faulty(format!("{what}: {cause}")))
    }

    /// Opens, tests and closes it once more. By now the driver has cached what it compiled, as it
    /// will have for later processes.
    pub fn time_start(&'static self, sets: &[&KernelSet]) -> Result<StartTimes, Problem> {
        let started = Instant::now();
        let driver = self.connect()?;
        let opened = Instant::now();
        for kernels in sets {
            self.self_test(&driver, kernels)??;
        }
        let self_tests = opened.elapsed();
        drop(driver);
        Ok(StartTimes {
            driver: self.driver_start,
            open_and_close: started.elapsed() - self_tests,
            self_test: self_tests / sets.len().max(1) as u32,
        })
    }
}

/// What all kernels rely on: that words reach the GPU and come back.
fn test_copies(gpu: &Arc<Gpu>) -> Result<()> {
    const WORDS: [u32; 2] = [0x0123_4567, 0x89ab_cdef];
    let mut queue = gpu.queue()?;
    let buffer = queue.filled(&WORDS)?;
    let is_same = queue.read(&buffer, WORDS.len(), |bytes| bytes == bytemuck::bytes_of(&WORDS))?;
    if is_same { Ok(()) } else { Err(queue.distrust("a copy to it came back changed")) }
}
