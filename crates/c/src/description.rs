//! What a model takes and gives, as C reads it.

use std::ffi::c_char;

use tabmill::{ColumnSchema, Role};

use crate::notes::{self, Note};
use crate::strings::Strings;

/// What a model takes in a column. Any cell may also be missing.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum InputKind {
    /// Numbers.
    Numeric = 0,
    /// True and false.
    Boolean = 1,
    /// One of the input's `levels`, as text or as the number that it spells.
    Categorical = 2,
    /// Free text.
    Text = 3,
    /// Dates and times. In a row they are ISO 8601 text, such as "2024-12-31T23:59:00+01:00".
    Datetime = 4,
}

/// A column that a model needs.
#[repr(C)]
pub struct Input {
    /// Its name.
    pub name: *const c_char,
    /// What it takes.
    pub kind: InputKind,
    /// The levels that training had, if it is categorical. Any other counts as missing.
    pub levels: *const *const c_char,
    /// The number of levels.
    pub level_count: usize,
}

/// What a model takes and gives. It belongs to the model, and is freed with it.
#[repr(C)]
pub struct Description {
    /// "binary", "multiclass", "multilabel", "regression", "ranking" or "survival".
    pub task: *const c_char,
    /// A hash of what was learned.
    pub fingerprint: *const c_char,
    /// The cells of a row, in order: the features, and then any exposure or baseline.
    pub inputs: *const Input,
    /// The number of inputs.
    pub input_count: usize,
    /// The name of each number that is predicted for a row, as `tabmill predict` calls it: the
    /// probability of each class or label, or the value of each target or quantile.
    pub outputs: *const *const c_char,
    /// The number of outputs.
    pub output_count: usize,
    /// The label of each class, in the order of the outputs.
    pub classes: *const *const c_char,
    /// The number of classes. It is 0 unless the task is binary or multiclass.
    pub class_count: usize,
    /// The index of the positive class of a binary model, or else -1.
    pub positive_class: i32,
    /// The probability from which a binary model predicts the positive class, or else NaN.
    pub threshold: f64,
    /// The notes of training.
    pub notes: *const Note,
    /// The number of notes.
    pub note_count: usize,
}

/// A `Description` and the memory that it points to.
pub(crate) struct OwnedDescription {
    pub description: Description,
    _memory: (Vec<Input>, Vec<Note>, Strings),
}

/// The schema of each cell of a row, in the order of [`tabmill::Model::predict_row`].
pub(crate) fn input_columns(model: &tabmill::Model) -> Vec<ColumnSchema> {
    let offsets = model.baseline().iter().cloned().chain(model.exposure().map(String::from));
    model.schema().features().cloned().chain(offsets.map(ColumnSchema::numeric)).collect()
}

fn input_kind(column: &ColumnSchema) -> InputKind {
    match column.role {
        _ if column.has_labels() => InputKind::Categorical,
        Role::Text => InputKind::Text,
        Role::Datetime => InputKind::Datetime,
        _ if column.is_boolean => InputKind::Boolean,
        _ => InputKind::Numeric,
    }
}

impl OwnedDescription {
    pub fn new(model: &tabmill::Model, columns: &[ColumnSchema]) -> Self {
        let mut strings = Strings::default();
        let input = |column: &ColumnSchema| Input {
            name: strings.add(&column.name),
            kind: input_kind(column),
            levels: strings.add_list(column.labels()),
            level_count: column.labels().len(),
        };
        let inputs: Vec<_> = columns.iter().map(input).collect();
        let notes = notes::convert(model.notes(), &mut strings);
        let classes: Vec<_> = model.classes().iter().map(ToString::to_string).collect();
        let positive = model.classes().iter().position(|class| Some(class) == model.positive());
        let description = Description {
            task: strings.add(&model.task().to_string()),
            fingerprint: strings.add(model.fingerprint()),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: strings.add_list(&model.response_names()),
            output_count: model.response_count(),
            classes: strings.add_list(&classes),
            class_count: classes.len(),
            positive_class: class_index(positive),
            threshold: model.threshold().unwrap_or(f64::NAN),
            notes: notes.as_ptr(),
            note_count: notes.len(),
        };
        Self { description, _memory: (inputs, notes, strings) }
    }
}

/// The index of a class as the header gives it: -1 for none.
pub(crate) fn class_index(class: Option<usize>) -> i32 {
    class.map_or(-1, |class| class as i32)
}
