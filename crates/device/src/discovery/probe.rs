//! Finding GPUs. A driver is loaded only when it is asked for, and then only once.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::adapter::Adapter;
use crate::driver::{cuda, webgpu};
use crate::problem::{Problem, catch_driver_panic};
use crate::request::{BackEnd, Request};
use crate::{Gpu, KernelSet, fork};

/// Lists the GPUs of a back end, starting its driver on the first call.
pub fn adapters(back_end: BackEnd) -> Result<&'static [Adapter], Problem> {
    static LISTS: [OnceLock<Result<Vec<Adapter>, Problem>>; 3] = [const { OnceLock::new() }; 3];
    if !back_end.exists_on_this_system() {
        let others = BackEnd::ALL.into_iter().filter(|other| other.exists_on_this_system());
        let others: Vec<_> = others.map(BackEnd::name).collect();
        let hint = format!("Choose {}", others.join(" or "));
        return Err(Problem::new("it does not exist on this kind of system", &hint));
    }
    fork::check_not_forked()?;
    let list = LISTS[back_end as usize].get_or_init(|| {
        let started = Instant::now();
        let find = || {
            if back_end == BackEnd::Cuda { cuda::enumerate() } else { webgpu::enumerate(back_end) }
        };
        let gpus = catch_driver_panic(find)?;
        fork::record_driver_start();
        let adapter =
            |(index, properties)| Adapter::new(back_end, index, properties, started.elapsed());
        Ok(gpus.into_iter().enumerate().map(adapter).collect())
    });
    list.as_deref().map_err(Problem::clone)
}

/// Returns the adapter that opened `gpu`.
pub fn adapter_of(gpu: &Gpu) -> Result<&'static Adapter, Problem> {
    Ok(&adapters(gpu.physical.back_end)?[gpu.physical.index])
}

/// Opens the first GPU that `request` allows and that runs some of the `kernel_sets`. The error
/// says what is wrong with each GPU.
pub fn open_first(
    request: Request,
    kernel_sets: &[&'static KernelSet],
) -> Result<Arc<Gpu>, String> {
    find_first(request, |adapter| adapter.open_for(kernel_sets))
}

/// Returns the result of `accept` for the first GPU on which it succeeds. The error says what is
/// wrong with each GPU.
pub fn find_first<T>(
    request: Request,
    accept: impl Fn(&'static Adapter) -> Result<T, Problem>,
) -> Result<T, String> {
    let is_tried = |back_end: &BackEnd| match request {
        Request::Gpu(named, _) => named == *back_end,
        _ => back_end.exists_on_this_system(),
    };
    let mut problems = Vec::new();
    for back_end in BackEnd::ALL.into_iter().filter(is_tried) {
        let adapters = match adapters(back_end) {
            Ok(adapters) => adapters,
            Err(problem) => {
                problems.push((back_end.name().to_owned(), problem));
                continue;
            }
        };
        for adapter in
            adapters.iter().filter(|adapter| request.allows(back_end, adapter.physical.index))
        {
            match accept(adapter) {
                Ok(accepted) => return Ok(accepted),
                Err(problem) => problems.push((adapter.name(), problem)),
            }
        }
        if problems.is_empty() {
            let names: Vec<_> = adapters.iter().map(Adapter::name).collect();
            return Err(format!("there is no such GPU. Choose from {}", names.join(", ")));
        }
    }
    let messages = problems.iter().map(|(name, problem)| match request {
        Request::Auto => format!("{name}: {}", problem.cause),
        _ if *name == request.to_string() => problem.to_string(),
        _ => format!("{name}: {problem}"),
    });
    Err(messages.collect::<Vec<_>>().join(if request == Request::Auto { "; " } else { ". " }))
}
