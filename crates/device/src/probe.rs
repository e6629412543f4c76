//! Finding GPUs and testing them. Nothing is loaded until it is asked for, and then only once.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tabmill_base::{Result, catch_panic};

use crate::gpu::{Driver, Gpu, Kind};
use crate::request::{BackEnd, Request};
use crate::{cuda, webgpu};

/// Runs every kernel on a tiny input, and fails unless each matches its twin on the CPU.
pub type SelfTest = fn(&Arc<Gpu>) -> Result<()>;

/// The process in which some driver was started.
static STARTED_IN: OnceLock<u32> = OnceLock::new();

/// Why a GPU or a whole back end cannot be used.
#[derive(Clone, Debug)]
pub struct Problem {
    pub cause: String,
    pub cure: String,
    /// Whether it is worth trying again in this process.
    may_pass: bool,
}

impl Problem {
    pub fn new(cause: impl Into<String>, cure: &str) -> Self {
        Self { cause: cause.into(), cure: cure.to_owned(), may_pass: false }
    }

    pub fn full() -> Self {
        Self { may_pass: true, ..Self::new("its memory is full", "Free some on it") }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}. {}", self.cause, self.cure)
    }
}

/// What a back end tells of a GPU before it is opened.
pub struct Found {
    pub model: String,
    pub kind: Kind,
    pub memory: Option<usize>,
    pub open: Box<dyn Fn() -> Result<Driver, Problem> + Send + Sync>,
}

pub struct Adapter {
    back_end: BackEnd,
    index: usize,
    pub found: Found,
    tested: Mutex<Option<Result<Arc<Gpu>, Problem>>>,
}

pub fn adapters(back_end: BackEnd) -> Result<&'static [Adapter], Problem> {
    static LISTS: [OnceLock<Result<Vec<Adapter>, Problem>>; 3] = [const { OnceLock::new() }; 3];
    if !back_end.suits_system() {
        let others = BackEnd::ALL.into_iter().filter(|other| other.suits_system());
        let others: Vec<_> = others.map(BackEnd::name).collect();
        let cure = format!("Choose {}", others.join(" or "));
        return Err(Problem::new("it does not exist on this kind of system", &cure));
    }
    after_fork().map_or(Ok(()), Err)?;
    let list = LISTS[back_end as usize].get_or_init(|| {
        let find = || if back_end == BackEnd::Cuda { cuda::find() } else { webgpu::find(back_end) };
        let adapter = |(index, found)| Adapter { back_end, index, found, tested: Mutex::default() };
        let found = without_panic(find)?;
        STARTED_IN.get_or_init(std::process::id);
        Ok(found.into_iter().enumerate().map(adapter).collect())
    });
    list.as_deref().map_err(Problem::clone)
}

/// The bindings panic when a driver lacks a function.
fn without_panic<T>(work: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    let broken =
        |error| Problem::new(format!("its driver is broken: {error}"), "Update the driver");
    catch_panic(|| Ok(work())).map_err(broken)?
}

fn after_fork() -> Option<Problem> {
    STARTED_IN.get().filter(|&&process| process != std::process::id()).map(|_| {
        let cause = "this process was forked from one that had started a GPU driver";
        Problem::new(cause, "Start workers with spawn or forkserver")
    })
}

/// Why a GPU that passed its test can no longer be used.
pub fn lapse(gpu: &Gpu) -> Option<Problem> {
    let failed =
        |cause| Problem::new(format!("it failed earlier ({cause})"), "Start a new process");
    after_fork().or_else(|| gpu.failure.get().map(failed))
}

impl Adapter {
    pub fn name(&self) -> String {
        Request::Gpu(self.back_end, Some(self.index)).to_string()
    }

    /// The GPU, if it is real, opens, and passes its test.
    pub fn usable(&self, self_test: SelfTest) -> Result<Arc<Gpu>, Problem> {
        let allows_software = std::env::var("TABMILL_SOFTWARE_GPU").is_ok_and(|value| value == "1");
        if self.found.kind == Kind::Software && !allows_software {
            return Err(Problem::new(
                "it is a program on the CPU, not a GPU",
                "Install your GPU's own driver, or for tests set TABMILL_SOFTWARE_GPU=1",
            ));
        }
        let mut tested = self.tested.lock().unwrap_or_else(PoisonError::into_inner);
        tested.take_if(|outcome| outcome.as_ref().is_err_and(|problem| problem.may_pass));
        let gpu = tested.get_or_insert_with(|| without_panic(|| self.test(self_test))).clone()?;
        lapse(&gpu).map_or(Ok(gpu), Err)
    }

    fn test(&self, self_test: SelfTest) -> Result<Arc<Gpu>, Problem> {
        let Self { back_end, index, found: Found { model, kind, open, .. }, .. } = self;
        let gpu = Arc::new(Gpu {
            back_end: *back_end,
            index: *index,
            model: model.clone(),
            kind: *kind,
            driver: open()?,
            failure: OnceLock::new(),
            has_run_out: false.into(),
            lacks: Default::default(),
        });
        let Err(error) = self_test(&gpu) else { return Ok(gpu) };
        if gpu.has_run_out.load(Relaxed) {
            return Err(Problem::full());
        }
        let cause = gpu.failure.get().cloned().unwrap_or_else(|| error.to_string());
        let cure = "Update its driver, or choose another device";
        Err(Problem::new(format!("it failed its self-test: {cause}"), cure))
    }
}

/// The first usable GPU that `request` allows, or what is wrong with each.
pub fn first(request: Request, self_test: SelfTest) -> Result<Arc<Gpu>, String> {
    let is_tried = |back_end: &BackEnd| match request {
        Request::Gpu(named, _) => named == *back_end,
        _ => back_end.suits_system(),
    };
    let mut problems = Vec::new();
    for back_end in BackEnd::ALL.into_iter().filter(is_tried) {
        let found = match adapters(back_end) {
            Ok(found) => found,
            Err(problem) => {
                problems.push((back_end.name().to_owned(), problem));
                continue;
            }
        };
        for adapter in found.iter().filter(|adapter| request.allows(back_end, adapter.index)) {
            match adapter.usable(self_test) {
                Ok(gpu) => return Ok(gpu),
                Err(problem) => problems.push((adapter.name(), problem)),
            }
        }
        if problems.is_empty() {
            let names: Vec<_> = found.iter().map(Adapter::name).collect();
            return Err(format!("there is no such GPU. Choose from {}", names.join(", ")));
        }
    }
    let told = problems.iter().map(|(name, problem)| match request {
        Request::Auto => format!("{name}: {}", problem.cause),
        _ if *name == request.to_string() => problem.to_string(),
        _ => format!("{name}: {problem}"),
    });
    Err(told.collect::<Vec<_>>().join("; "))
}
