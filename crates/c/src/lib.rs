//! The C library, which loads a model and predicts with it.
//!
//! cbindgen makes `include/tabmill.h` from this crate, so its public items are documented for C.

// Every exported function takes raw pointers. `pointers.rs` checks and converts them.
#![allow(unsafe_code)]

mod arrow;
mod description;
mod model;
mod notes;
mod pointers;
mod predict;
mod status;
mod strings;
mod value;

use std::ffi::c_char;

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tabmill_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
