//! Saving and loading the arrays of a model file, which docs/deployment/model-file.md describes.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Task, Tensor};
use tabmill_table::{Role, Schema};

use super::{NumericFactor, TermModel};

pub fn store(model: &TermModel) -> Stored {
    let terms = || model.terms.iter();
    Stored::from([
        ("sheet", Tensor::json(model)),
        ("values", Tensor::F64(terms().flat_map(|term| &term.values).copied().collect())),
        ("errors", Tensor::F64(terms().flat_map(|term| &term.errors).copied().collect())),
        ("rows", Tensor::U32(terms().flat_map(|term| &term.row_counts).copied().collect())),
    ])
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<TermModel> {
    let mut model: TermModel = stored.json("sheet")?;
    let outputs = target.outputs();
    let columns: Vec<_> = schema.features().collect();
    let mut values = stored.f64s("values")?;
    let mut errors = stored.f64s("errors")?;
    let mut rows = stored.u32s("rows")?;
    let is_number = |factor: &NumericFactor| {
        factor.bounds[0] <= factor.bounds[1]
            && columns
                .get(factor.feature)
                .is_some_and(|column| matches!(column.role, Role::Numeric | Role::Datetime))
    };
    let is_valid = values.iter().all(|value| value.is_finite())
        && !model.terms.is_empty()
        && (model.base_scores.len(), model.importance.len()) == (outputs, columns.len())
        && model.points.is_none_or(|points| target.task == Task::Binary && points.favoured < 2);
    let filled = model.terms.iter_mut().try_for_each(|term| {
        let cells =
            term.axes.iter().try_fold(1_usize, |cells, axis| cells.checked_mul(axis.bin_count))?;
        term.row_counts = rows.split_off(..cells)?.to_vec();
        term.values = values.split_off(..cells * outputs)?.to_vec();
        term.errors = errors.split_off(..cells * outputs)?.to_vec();
        (term.means.len() == outputs
            && term.factors.iter().all(is_number)
            && term.axes.iter().all(|axis| axis.is_valid(&columns)))
        .then_some(())
    });
    filled
        .filter(|()| is_valid)
        .map(|()| model)
        .ok_or_else(|| Error::model_file("its terms do not fit together"))
}
