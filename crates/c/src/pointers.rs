//! Checks the caller's pointers, and converts them to references.
//!
//! Each function requires its pointer to be null, or valid for the result's type and lifetime.
//! `name` is the argument's name in the header.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Failure, Result, Status};

fn null_error(name: &str) -> Failure {
    Failure::new(Status::NullPointer, format!("{name} is NULL. Give a valid pointer"))
}

pub(crate) unsafe fn reference<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: as the module requires.
    unsafe { pointer.as_ref() }.ok_or_else(|| null_error(name))
}

/// An empty slice may be null.
pub(crate) unsafe fn slice<'a, T>(pointer: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    if pointer.is_null() {
        return Err(null_error(name));
    }
    if length > isize::MAX as usize / size_of::<T>() {
        let message = format!("{name} cannot have the length {length}. Give its real length");
        return Err(Failure::new(Status::InvalidArgument, message));
    }
    // SAFETY: it is not null, and is otherwise as the module requires.
    Ok(unsafe { std::slice::from_raw_parts(pointer, length) })
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null_error(name));
    }
    // SAFETY: it is not null, and the header requires a string to end with a zero byte.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|error| {
        Failure::new(Status::InvalidUtf8, format!("{name} is not UTF-8 ({error}). Convert it"))
    })
}

/// The first `needed` items of a buffer for results, which may be uninitialised.
pub(crate) unsafe fn buffer<'a, T>(
    pointer: *mut T,
    capacity: usize,
    needed: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    if needed == 0 {
        return Ok(&mut []);
    }
    if pointer.is_null() {
        return Err(null_error(name));
    }
    if capacity < needed {
        let message = format!("{name} has room for {capacity}. Give room for {needed}");
        return Err(Failure::new(Status::ShortBuffer, message));
    }
    // SAFETY: it is not null, and has room for `capacity` items.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer.cast(), needed) })
}

/// The same, but empty if the pointer is null.
pub(crate) unsafe fn optional_buffer<'a, T>(
    pointer: *mut T,
    capacity: usize,
    needed: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    // SAFETY: as the module requires.
    unsafe { buffer(pointer, capacity, if pointer.is_null() { 0 } else { needed }, name) }
}

/// The place for a pointer that is returned. It is set to null, and so stays null on a failure.
pub(crate) unsafe fn cleared<'a, T>(pointer: *mut *mut T, name: &str) -> Result<&'a mut *mut T> {
    // SAFETY: as the module requires.
    Ok(unsafe { buffer(pointer, 1, 1, name) }?[0].write(std::ptr::null_mut()))
}
