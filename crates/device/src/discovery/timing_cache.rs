//! The timings that were measured on this host, kept in the user's cache folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tabmill_base::file::write_atomically;
use tabmill_base::{Error, ErrorKind, Result};

use crate::cost::{Forecast, Timing, Workload};
use crate::driver::GpuKind;
use crate::gpu::PhysicalDevice;

/// Whether a discrete GPU by estimate, or any GPU that was timed on this host, would beat the CPU.
pub fn any_gpu_could_win(workloads: &[Workload], threads: usize) -> bool {
    read_cache().into_values().chain([Vec::new()]).any(|timings| {
        let forecast = Forecast::new(workloads, GpuKind::Discrete, &timings, threads);
        forecast.gpu < forecast.cpu
    })
}

/// Timings by GPU. A cache that cannot be read counts as empty.
type Cache = BTreeMap<String, Vec<Timing>>;

/// The file is named after the version, since another version has other kernels.
fn cache_path() -> Option<PathBuf> {
    let name = concat!("timings-", env!("CARGO_PKG_VERSION"), ".json");
    let configured = std::env::var_os("TABMILL_CACHE_DIR").filter(|folder| !folder.is_empty());
    Some(
        configured
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("tabmill")))?
            .join(name),
    )
}

fn read_cache() -> Cache {
    let read = || serde_json::from_slice(&std::fs::read(cache_path()?).ok()?).ok();
    read().unwrap_or_default()
}

fn key(gpu: &PhysicalDevice) -> String {
    format!("{} {}", gpu.back_end.name(), gpu.properties.model)
}

pub fn load(gpu: &PhysicalDevice) -> Vec<Timing> {
    read_cache().remove(&key(gpu)).unwrap_or_default()
}

pub fn save(gpu: &PhysicalDevice, timings: Vec<Timing>) -> Result<()> {
    let to_error = |cause: String| {
        let message =
            format!("cannot keep the timings: {cause}. Set TABMILL_CACHE_DIR to a folder");
        Error::new(ErrorKind::System, message)
    };
    let path = cache_path().ok_or_else(|| to_error("there is no folder for caches".to_owned()))?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder).map_err(|e| to_error(format!("{}: {e}", folder.display())))?;
    let mut cache = read_cache();
    cache.insert(key(gpu), timings);
    write_atomically(&path, |out| Ok(serde_json::to_writer_pretty(out, &cache)?))
}
