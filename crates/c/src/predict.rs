//! Predicts a row or an Arrow batch into the caller's buffers.

use std::mem::MaybeUninit;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use tabmill::internal::text::{count, quoted};
use tabmill::{Column, PredictOptions, Silent, Table};

use crate::arrow::borrow_table;
use crate::description::class_index;
use crate::model::Model;
use crate::notes::{self, Notes};
use crate::pointers;
use crate::status::{Failure, Result, Status, guard};
use crate::value::Value;

/// The caller's places for the results. Those that it did not ask for are empty.
struct Results<'a> {
    outputs: &'a mut [MaybeUninit<f64>],
    classes: &'a mut [MaybeUninit<i32>],
    notes: Option<&'a mut *mut Notes>,
}

impl Results<'_> {
    fn write(self, model: &Model, responses: &[f64], notes: &[tabmill::Note]) {
        self.outputs.write_copy_of_slice(responses);
        let rows = responses.chunks(model.engine.response_count());
        for (class, row) in self.classes.iter_mut().zip(rows) {
            class.write(class_index(model.engine.predicted_class(row)));
        }
        if let Some(place) = self.notes {
            *place = notes::into_raw(notes);
        }
    }

    fn predict_table(self, model: &Model, table: &Table<'_>, threads: usize) -> Result<()> {
        let mut options = PredictOptions::default();
        options.threads = (threads > 0).then_some(threads);
        let predictions = model.engine.predict_with(table.into(), &options, &Silent)?;
        self.write(model, predictions.responses(), predictions.notes());
        Ok(())
    }

    fn predict_row(self, model: &Model, row: &[tabmill::Value<'_>]) -> Result<()> {
        let mut responses = vec![0.0; self.outputs.len()];
        // Only a table words its notes, and resolves text such as `1,234.5`.
        let suspect_cells = model.engine.predict_row(row, &mut responses);
        if suspect_cells.is_ok_and(|cells| cells == 0 || self.notes.is_none()) {
            self.write(model, &responses, &[]);
            return Ok(());
        }
        let columns = model.input_names.iter().zip(row);
        let table = Table::new(columns.map(|(name, &cell)| Column::values(name, [cell])))?;
        self.predict_table(model, &table, 1)
    }
}

/// # Safety
/// `row` is null or has `length` values, whose text is null or a string.
unsafe fn read_row<'a>(
    model: &Model,
    row: *const Value,
    length: usize,
) -> Result<Vec<tabmill::Value<'a>>> {
    let names = &model.input_names;
    if length != names.len() {
        let message = format!(
            "row has {}. Give {}, one for each of the model's inputs",
            count(length, "cell"),
            names.len()
        );
        return Err(Failure::new(Status::InvalidArgument, message));
    }
    let read = |(cell, name): (&'a Value, &String)| {
        // SAFETY: as the caller promises.
        unsafe { cell.read() }
            .map_err(|failure| failure.within(format_args!("column {}", quoted(name))))
    };
    // SAFETY: as the caller promises.
    unsafe { pointers::slice(row, length, "row") }?.iter().zip(names).map(read).collect()
}

/// Predicts one row, on the calling thread.
///
/// - `row` has a cell for each of the description's `inputs`, in their order.
/// - `outputs` receives `output_count` numbers.
/// - `*predicted_class` receives the index of the class under the model's threshold or costs, or -1
///   if the model has no classes. It may be NULL.
/// - `*notes` receives any notes about the row, such as an unseen level, or else NULL. Free them
///   with `tabmill_notes_free`. `notes` may be NULL.
///
/// After an error `*notes` is NULL, and nothing else has been written.
///
/// # Safety
/// `model` is loaded, and each buffer is as long as you say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_predict_row(
    model: *const Model,
    row: *const Value,
    row_length: usize,
    outputs: *mut f64,
    outputs_length: usize,
    predicted_class: *mut i32,
    notes: *mut *mut Notes,
) -> Status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (model, row, results) = unsafe {
            let notes = pointers::cleared(notes, "notes").ok();
            let model = pointers::reference(model, "model")?;
            let width = model.engine.response_count();
            let outputs = pointers::buffer(outputs, outputs_length, width, "outputs")?;
            let classes = pointers::optional_buffer(predicted_class, 1, 1, "predicted_class")?;
            (model, read_row(model, row, row_length)?, Results { outputs, classes, notes })
        };
        results.predict_row(model, &row)
    })
}

/// Predicts a record batch: a struct array with a child for each column. Columns are matched by
/// name, and others are not read. The batch is only borrowed, so you still release it.
///
/// - `threads` is the number of threads to use, or 0 for all. They end before the call returns.
/// - `outputs` receives `output_count` numbers for each row, one row after another.
/// - `predicted_classes` receives an index for each row, as for `tabmill_predict_row`. It may be
///   NULL.
/// - `notes` is as for `tabmill_predict_row`.
///
/// After an error `*notes` is NULL, and nothing else has been written.
///
/// # Safety
/// `model` is loaded, `array` and `schema` follow the Arrow C data interface, and each buffer is as
/// long as you say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tabmill_predict_arrow(
    model: *const Model,
    array: *const FFI_ArrowArray,
    schema: *const FFI_ArrowSchema,
    threads: usize,
    outputs: *mut f64,
    outputs_length: usize,
    predicted_classes: *mut i32,
    classes_length: usize,
    notes: *mut *mut Notes,
) -> Status {
    guard(|| {
        // SAFETY: as the caller promises. The table is dropped before this call returns.
        let (model, table, results) = unsafe {
            let notes = pointers::cleared(notes, "notes").ok();
            let model = pointers::reference(model, "model")?;
            let array = pointers::reference(array, "array")?;
            let schema = pointers::reference(schema, "schema")?;
            let table = borrow_table(array, schema, &|name| model.may_read(name))?;
            let rows = array.len();
            let numbers = rows.saturating_mul(model.engine.response_count());
            let outputs = pointers::buffer(outputs, outputs_length, numbers, "outputs")?;
            let name = "predicted_classes";
            let classes = pointers::optional_buffer(predicted_classes, classes_length, rows, name)?;
            (model, table, Results { outputs, classes, notes })
        };
        results.predict_table(model, &table, threads)
    })
}
