//! Notes, as C reads them.

use std::ffi::c_char;
use std::ptr;

use crate::strings::Strings;

/// Something that you should know, although it did not stop the work.
#[repr(C)]
pub struct Note {
    /// The kind of finding, such as "unseen_levels". It stays the same between versions.
    pub code: *const c_char,
    /// The finding in words.
    pub message: *const c_char,
    /// The column that it concerns, or NULL.
    pub column: *const c_char,
    /// How many rows, levels or classes it concerns, or -1.
    pub count: i64,
}

/// The notes of one prediction. Free them with `tabmill_notes_free`.
#[repr(C)]
pub struct Notes {
    /// The notes.
    pub items: *const Note,
    /// How many there are.
    pub count: usize,
}

/// `Notes` and the memory that it points to. It comes first, so both have one address.
#[repr(C)]
struct OwnedNotes {
    notes: Notes,
    items: Vec<Note>,
    strings: Strings,
}

pub(crate) fn convert(notes: &[tabmill::Note], strings: &mut Strings) -> Vec<Note> {
    let convert_note = |note: &tabmill::Note| Note {
        code: strings.add(&note.code),
        message: strings.add(&note.message),
        column: note.column.as_ref().map_or(ptr::null(), |column| strings.add(column)),
        count: note.count.map_or(-1, |count| count as i64),
    };
    notes.iter().map(convert_note).collect()
}

/// A copy for the caller to free, or null if there are no notes.
pub(crate) fn into_raw(notes: &[tabmill::Note]) -> *mut Notes {
    if notes.is_empty() {
        return ptr::null_mut();
    }
    let mut strings = Strings::default();
    let items = convert(notes, &mut strings);
    let notes = Notes { items: items.as_ptr(), count: items.len() };
    Box::into_raw(Box::new(OwnedNotes { notes, items, strings })).cast()
}

/// Frees the notes of a prediction.
///
/// # Safety
/// `notes` is NULL, or came from a prediction and has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_notes_free(notes: *mut Notes) {
    if !notes.is_null() {
        // SAFETY: `into_raw` made it from a box of this type.
        drop(unsafe { Box::from_raw(notes.cast::<OwnedNotes>()) });
    }
}
