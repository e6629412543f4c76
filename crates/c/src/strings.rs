//! Strings that the library lends to C.

use std::ffi::{CString, c_char};

/// A C string cannot hold a zero byte, so each becomes the replacement character.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Owns strings and lists of them. Their addresses stay valid until it is dropped, even if it moves.
#[derive(Default)]
pub(crate) struct Strings {
    strings: Vec<CString>,
    lists: Vec<Vec<*const c_char>>,
}

impl Strings {
    pub fn add(&mut self, text: &str) -> *const c_char {
        self.strings.push_mut(c_string(text)).as_ptr()
    }

    pub fn add_list(&mut self, texts: &[String]) -> *const *const c_char {
        let list = texts.iter().map(|text| self.add(text)).collect();
        self.lists.push_mut(list).as_ptr()
    }
}
