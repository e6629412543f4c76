//! A wrapper of the system allocator that turns an allocation failure into an error message and
//! exit status 1. Rust's default is to abort, with no hint about `--memory`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tabmill::internal::memory;

const MESSAGE: &str = "error: the system ran out of memory. Set a memory budget, as in --memory \
                       500MB, under which the table goes to disk; or lower the one that is set\n";

/// Set when this process is the command. The Python package links this crate too, and must not exit
/// a program that merely imports it.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: ReportingAllocator = ReportingAllocator;

struct ReportingAllocator;

/// From now on, exits with an error message when an allocation fails.
pub fn exit_on_failure() {
    IS_COMMAND.store(true, Relaxed);
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_unless_handled();
    }
    block
}

/// Exits, unless the engine is handling the failure itself. It neither allocates nor unwinds.
#[cold]
fn exit_unless_handled() {
    // Any other thread whose allocation fails blocks here until the process has exited.
    static EXIT: Once = Once::new();
    if IS_COMMAND.load(Relaxed) && !memory::is_refusal_handled() {
        EXIT.call_once(|| {
            let _ = io::stderr().write_all(MESSAGE.as_bytes());
            std::process::exit(1)
        });
    }
}

#[allow(unsafe_code)]
// SAFETY: each method passes its arguments to `System` unchanged, and returns its result.
unsafe impl GlobalAlloc for ReportingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
