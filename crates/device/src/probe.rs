//! Finding GPUs. A driver is loaded only when it is asked for, and then only once.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::adapter::Adapter;
use crate::gpu::{Driver, Gpu, Kind};
use crate::problem::{Problem, without_panic};
use crate::request::{BackEnd, Request};
use crate::{KernelSet, cuda, webgpu};

/// The process in which some driver was started.
static STARTED_IN: OnceLock<u32> = OnceLock::new();

/// What a back end tells of a GPU before it is opened.
pub struct Found {
    pub model: String,
    pub kind: Kind,
    pub memory: Option<usize>,
    pub open: Box<dyn Fn() -> Result<Driver, Problem> + Send + Sync>,
}

pub fn adapters(back_end: BackEnd) -> Result<&'static [Adapter], Problem> {
    static LISTS: [OnceLock<Result<Vec<Adapter>, Problem>>; 3] = [const { OnceLock::new() }; 3];
    if !back_end.suits_system() {
        let others = BackEnd::ALL.into_iter().filter(|other| other.suits_system());
        let others: Vec<_> = others.map(BackEnd::name).collect();
        let cure = format!("Choose {}", others.join(" or "));
        return Err(Problem::new("it does not exist on this kind of system", &cure));
    }
    check_not_forked()?;
    let list = LISTS[back_end as usize].get_or_init(|| {
        let started = Instant::now();
        let find = || if back_end == BackEnd::Cuda { cuda::find() } else { webgpu::find(back_end) };
        let found = without_panic(find)?;
        STARTED_IN.get_or_init(std::process::id);
        let adapter = |(index, found)| Adapter::new(back_end, index, found, started.elapsed());
        Ok(found.into_iter().enumerate().map(adapter).collect())
    });
    list.as_deref().map_err(Problem::clone)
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

/// The first GPU that `request` allows and that runs some of the `wanted` kernels, or what is wrong
/// with each.
pub fn open_first(request: Request, wanted: &[&'static KernelSet]) -> Result<Arc<Gpu>, String> {
    first(request, |adapter| adapter.open_for(wanted))
}

/// What `accept` makes of the first GPU with which it has no problem, or what is wrong with each.
pub fn first<T>(
    request: Request,
    accept: impl Fn(&'static Adapter) -> Result<T, Problem>,
) -> Result<T, String> {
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
            match accept(adapter) {
                Ok(accepted) => return Ok(accepted),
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
    Err(told.collect::<Vec<_>>().join(if request == Request::Auto { "; " } else { ". " }))
}
