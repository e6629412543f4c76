//! The arrays of a model file. docs/model-file.md describes them.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Task, Tensor};
use tabmill_table::{Role, Schema};

use super::{Number, Sheet};

pub fn store(sheet: &Sheet) -> Stored {
    let terms = || sheet.terms.iter();
    Stored::from([
        ("sheet", Tensor::json(sheet)),
        ("values", Tensor::F64(terms().flat_map(|own| &own.values).copied().collect())),
        ("errors", Tensor::F64(terms().flat_map(|own| &own.errors).copied().collect())),
        ("rows", Tensor::U32(terms().flat_map(|own| &own.rows).copied().collect())),
    ])
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Sheet> {
    let mut sheet: Sheet = stored.json("sheet")?;
    let outputs = target.outputs();
    let columns: Vec<_> = schema.features().collect();
    let mut values = stored.numbers("values")?;
    let mut errors = stored.numbers("errors")?;
    let mut rows = stored.counts("rows")?;
    let is_number = |own: &Number| {
        own.ends[0] <= own.ends[1]
            && columns
                .get(own.feature)
                .is_some_and(|own| matches!(own.role, Role::Numeric | Role::Datetime))
    };
    let is_sound = values.iter().all(|own| own.is_finite())
        && !sheet.terms.is_empty()
        && (sheet.start.len(), sheet.importance.len()) == (outputs, columns.len())
        && sheet.points.is_none_or(|own| target.task == Task::Binary && own.favoured < 2);
    let filled = sheet.terms.iter_mut().try_for_each(|term| {
        let cells =
            term.axes.iter().try_fold(1_usize, |cells, own| cells.checked_mul(own.count))?;
        term.rows = rows.split_off(..cells)?.to_vec();
        (term.values, term.errors) = (
            values.split_off(..cells * outputs)?.to_vec(),
            errors.split_off(..cells * outputs)?.to_vec(),
        );
        (term.means.len() == outputs
            && term.numbers.iter().all(is_number)
            && term.axes.iter().all(|own| own.is_sound(&columns)))
        .then_some(())
    });
    filled
        .filter(|()| is_sound)
        .map(|()| sheet)
        .ok_or_else(|| Error::model_file("its terms do not fit together"))
}
