//! A cell of a row, as C gives it.

use std::ffi::c_char;

use crate::pointers;
use crate::status::{Failure, Result, Status};

/// Which field of a `TabmillValue` holds its value.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum ValueKind {
    /// None. A zeroed value is missing.
    Missing = 0,
    /// `number`. A NaN is missing.
    Number = 1,
    /// `integer`.
    Integer = 2,
    /// `integer`, of which 0 is false and any other is true.
    Boolean = 3,
    /// `text`: a level, free text, or a date or time in ISO 8601 form.
    Text = 4,
}

/// One cell of a row.
#[repr(C)]
pub struct Value {
    // An integer, since an enum with an unknown value would be undefined behaviour.
    /// A `TabmillValueKind`.
    pub kind: u32,
    /// The value of a number.
    pub number: f64,
    /// The value of an integer or a boolean.
    pub integer: i64,
    /// The value of text.
    pub text: *const c_char,
}

impl Value {
    /// # Safety
    /// If the value is text, that is null or a string.
    pub(crate) unsafe fn read(&self) -> Result<tabmill::Value<'_>> {
        use ValueKind::*;
        let kinds = [Missing, Number, Integer, Boolean, Text];
        let Some(kind) = kinds.into_iter().find(|&kind| kind as u32 == self.kind) else {
            let message = format!("kind is {}. Give a TabmillValueKind", self.kind);
            return Err(Failure::new(Status::InvalidArgument, message));
        };
        Ok(match kind {
            Missing => tabmill::Value::Missing,
            Number if self.number.is_nan() => tabmill::Value::Missing,
            Number => tabmill::Value::Float(self.number),
            Integer => tabmill::Value::Int(self.integer),
            Boolean => tabmill::Value::Bool(self.integer != 0),
            // SAFETY: as the caller promises.
            Text => tabmill::Value::Text(unsafe { pointers::text(self.text, "text") }?),
        })
    }
}
