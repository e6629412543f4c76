//! The system's allocator, except that the command ends with an error when memory is refused. Rust
//! would abort, with no word of what to do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tabmill::internal::memory;

const MESSAGE: &str = "error: the system ran out of memory. Set a memory budget, as in --memory \
                       500MB, under which the table goes to disk; or lower the one that is set\n";

/// The Python package holds the command too, and must not end the process of a program that imports it.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

struct Reporting;

pub fn report_refusals() {
    IS_COMMAND.store(true, Relaxed);
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_unless_handled();
    }
    block
}

/// Allocates nothing, and does not unwind.
#[cold]
fn exit_unless_handled() {
    // Any other thread that is refused waits here for the end.
    static EXIT: Once = Once::new();
    if IS_COMMAND.load(Relaxed) && !memory::is_refusal_handled() {
        EXIT.call_once(|| {
            let _ = io::stderr().write_all(MESSAGE.as_bytes());
            std::process::exit(1)
        });
    }
}

#[allow(unsafe_code)]
// SAFETY: each method passes its arguments to `System`, and gives back what that gave.
unsafe impl GlobalAlloc for Reporting {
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
