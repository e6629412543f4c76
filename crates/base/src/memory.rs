//! Memory sizes, and allocations that fail with an error instead of aborting.

use std::cell::Cell;
use std::fs::read_to_string;
use std::sync::LazyLock;

use bytemuck::Zeroable;

use crate::text::quoted;
use crate::{Error, ErrorKind, Result, cgroup};

const MIN_BUDGET_BYTES: f64 = 1e6;

/// Parses a size such as `500MB` or `1.5GiB` into bytes.
pub fn parse_size(text: &str) -> Result<usize> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, step) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    match bytes.map(|(number, power)| number * f64::powi(step, power as i32)) {
        Some(bytes) if bytes >= MIN_BUDGET_BYTES => Ok(bytes as usize),
        _ => Err(Error::parameter(format!(
            "memory is {}. Give a size of at least 1MB, such as 500MB or 2GB",
            quoted(text)
        ))),
    }
}

/// Formats a number of bytes, as in "640 kB", "12 MB" or "1.5 GB".
pub fn format_size(bytes: usize) -> String {
    match bytes as f64 {
        bytes @ ..1e6 => format!("{:.0} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.0} MB", bytes / 1e6),
        bytes => format!("{:.1} GB", bytes / 1e9),
    }
}

/// The error for a failed allocation of `bytes` for `purpose`.
pub fn allocation_error(bytes: usize, purpose: &str) -> Error {
    let message = format!(
        "the system refused {} of memory for {purpose}. Use fewer rows or classes at a time, or \
         set a memory budget (--memory, or memory=)",
        format_size(bytes)
    );
    Error::new(ErrorKind::System, message)
}

/// The bytes that this process could still use before it is killed, ignoring other processes.
/// `None` off Linux, or where there is swap.
pub fn headroom() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let machine = read_to_string("/proc/meminfo").ok()?;
        let total = proc_bytes(&machine, "MemTotal:")?;
        let cgroup_limit = cgroup::memory_limit().and_then(|limit| usize::try_from(limit).ok());
        let has_swap = proc_bytes(&machine, "SwapTotal:") != Some(0);
        (!has_swap).then(|| total.min(cgroup_limit.unwrap_or(total)))
    });
    let limit = (*LIMIT)?;
    let used = proc_bytes(&read_to_string("/proc/self/status").ok()?, "RssAnon:")?;
    Some(limit.saturating_sub(used))
}

/// Reads the bytes from a line such as `MemTotal:  8000 kB`.
fn proc_bytes(text: &str, key: &str) -> Option<usize> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.strip_suffix("kB")?.trim().parse::<usize>().ok()?.saturating_mul(1024))
}

thread_local! {
    static IS_REFUSAL_HANDLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs an allocation whose failure the caller handles. The command exits on any other failure.
pub fn fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    let before = IS_REFUSAL_HANDLED.replace(true);
    let outcome = allocate();
    IS_REFUSAL_HANDLED.set(before);
    outcome
}

/// Whether this thread is inside [`fallibly`].
pub fn is_refusal_handled() -> bool {
    IS_REFUSAL_HANDLED.get()
}

/// A buffer of zeros. Use it where the length is a product, such as rows times classes: a refusal
/// is then an error, where `vec!` would abort the process.
pub fn zeros<T: Zeroable>(length: usize, purpose: &str) -> Result<Vec<T>> {
    fallibly(|| bytemuck::allocation::try_zeroed_vec(length))
        .map_err(|()| allocation_error(length.saturating_mul(size_of::<T>()), purpose))
}

/// Checks that `bytes` can be allocated, before work that allocates them in pieces and would abort
/// if one failed. The memory is reserved and never touched, which costs nothing.
pub fn check_allocatable(bytes: usize, purpose: &str) -> Result<()> {
    let mut reserved = Vec::<u8>::new();
    fallibly(|| reserved.try_reserve_exact(bytes)).map_err(|_| allocation_error(bytes, purpose))?;
    std::hint::black_box(reserved);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["1GB", " 1.5 gib", "200M", "3000000"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [1_000_000_000, 3 << 29, 200_000_000, 3_000_000]);
        assert!(["", "2", "-1GB", "GB", "1 parsec", "nan"].iter().all(|t| parse_size(t).is_err()));
    }

    #[test]
    fn a_size_is_found_among_the_lines_of_a_proc_file() {
        let text = "MemFree:  1 kB\nMemTotal:\t 8 kB\nThreads: 2\n";
        assert_eq!(["MemTotal:", "Threads:"].map(|key| proc_bytes(text, key)), [Some(8192), None]);
    }

    #[test]
    fn an_impossible_buffer_is_an_error() {
        assert_eq!(zeros::<f64>(1 << 58, "scores").unwrap_err().kind(), ErrorKind::System);
        assert_eq!(
            [1 << 20, 1 << 58].map(|bytes| check_allocatable(bytes, "scores").is_ok()),
            [true, false]
        );
    }
}
