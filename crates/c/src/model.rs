//! Loads, describes and frees a model.

use std::collections::HashSet;
use std::ffi::{c_char, c_void};

use tabmill::internal::parse::normalize_name;

use crate::description::{Description, OwnedDescription, input_columns};
use crate::pointers;
use crate::status::{Status, guard};

/// A loaded model. It never changes, so threads may share it with no lock.
pub struct Model {
    pub(crate) engine: tabmill::Model,
    pub(crate) input_names: Vec<String>,
    normalized_names: HashSet<String>,
    described: OwnedDescription,
}

impl Model {
    fn into_raw(engine: tabmill::Model) -> *mut Self {
        let columns = input_columns(&engine);
        let described = OwnedDescription::new(&engine, &columns);
        let input_names: Vec<_> = columns.into_iter().map(|column| column.name).collect();
        let normalized_names = input_names.iter().map(|name| normalize_name(name)).collect();
        Box::into_raw(Box::new(Self { engine, input_names, normalized_names, described }))
    }

    /// Whether the engine could match a column of this name to an input.
    pub(crate) fn may_read(&self, name: &str) -> bool {
        self.normalized_names.contains(&normalize_name(name))
    }
}

/// Reads a model file into `*model`, which is NULL after an error. No code in the file is run.
///
/// # Safety
/// `path` is a string, and `model` can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_model_load(path: *const c_char, model: *mut *mut Model) -> Status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (model, path) =
            unsafe { (pointers::cleared(model, "model")?, pointers::text(path, "path")?) };
        *model = Model::into_raw(tabmill::Model::load(path)?);
        Ok(())
    })
}

/// The same for the content of a model file, which you may free afterwards.
///
/// # Safety
/// `bytes` has `length` bytes, and `model` can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_model_load_bytes(
    bytes: *const c_void,
    length: usize,
    model: *mut *mut Model,
) -> Status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (model, bytes) = unsafe {
            (pointers::cleared(model, "model")?, pointers::slice(bytes.cast(), length, "bytes")?)
        };
        *model = Model::into_raw(tabmill::Model::from_bytes(bytes)?);
        Ok(())
    })
}

/// Points `*description` at the inputs, outputs, classes and notes of a model.
///
/// # Safety
/// `model` is loaded, and `description` can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_model_describe(
    model: *const Model,
    description: *mut *const Description,
) -> Status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (description, model) = unsafe {
            let description = pointers::cleared(description.cast(), "description")?;
            (description, pointers::reference(model, "model")?)
        };
        *description = (&raw const model.described.description).cast_mut();
        Ok(())
    })
}

/// Frees a model and its description.
///
/// # Safety
/// `model` is NULL, or is loaded and no thread uses it any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_model_free(model: *mut Model) {
    guard(|| {
        // SAFETY: `Model::into_raw` made it from a box.
        drop((!model.is_null()).then(|| unsafe { Box::from_raw(model) }));
        Ok(())
    });
}
