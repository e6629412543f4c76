//! The load stage: reading the training table and the validation tables.

use tabmill_base::{Context, Error, Result};
use tabmill_table::Storage;
use tabmill_table::read::ReadAs;

use super::dataset::{EvalTable, TrainSet};
use super::spec::FitSpec;
use super::{names, warm_start};
use crate::data::input::SourceTable;
use crate::data::labelled_table::LabelledTable;
use crate::data::labels::LabelReader;
use crate::data::read_plan::ReadPlan;
use crate::{Input, Model};

/// Reads the training table: freely, or for a warm start as its model reads tables.
pub fn train_table<'a>(
    spec: &FitSpec,
    source: Input<'a>,
    valid: &[Input<'_>],
    storage: &Storage,
    context: &Context<'_>,
) -> Result<SourceTable<'a>> {
    check_tables(spec, valid)?;
    let options = &spec.options;
    let matcher = names::matcher(options);
    let mut plan = match &spec.init_model {
        Some(model) => {
            warm_start::check_options(spec, model)?;
            let read = warm_start::read_settings(spec, model);
            let labels =
                LabelReader { target: &model.manifest.target, columns: &spec.task.columns };
            ReadPlan::for_prediction(model.schema(), &model.encoder, &read, &options.read)
                .with_labels(labels)
        }
        None => {
            let roles = &spec.declared.roles;
            let mut plan = ReadPlan::for_training(&spec.task, roles, &options.read);
            let is_unused =
                |name: &&String| roles.get(*name).is_some_and(|role| !role.is_feature());
            plan.request(options.order_by.iter().filter(is_unused), ReadAs::Any);
            plan.match_names(&matcher);
            plan
        }
    };
    plan.memory_budget = spec.memory_budget;
    plan.request(options.fold_column(), ReadAs::Text);
    if let Some(names) = &spec.kept_columns {
        let identifiers = spec.init_model.iter().flat_map(Model::identifiers);
        names.iter().chain(identifiers).for_each(|name| plan.keep_if_unread(name));
    }
    let loaded = source.read(&plan, storage, context)?;
    for name in spec.kept_columns.iter().flatten() {
        loaded.table().column(name).map_err(|error| source.add_context(error))?;
    }
    Ok(SourceTable { source, loaded })
}

fn check_tables(spec: &FitSpec, valid: &[Input<'_>]) -> Result<()> {
    let options = &spec.options;
    if options.target.is_empty() {
        return Err(Error::parameter("no target is named. Give the column to predict"));
    }
    for (name, is_given) in [
        ("cv", options.cv.is_some()),
        ("order_by", options.order_by.is_some()),
        ("horizon", options.horizon.is_some()),
    ] {
        if is_given && !valid.is_empty() {
            return Err(Error::parameter(format!(
                "both {name} and a validation table are given. Choose one for early stopping and \
                 scoring"
            )));
        }
    }
    Ok(())
}

/// Reads the validation tables as a model of the training set would.
pub fn eval_tables<'a>(
    spec: &FitSpec,
    train: &'a TrainSet<'_>,
    valid: &[Input<'a>],
    storage: &Storage,
    context: &Context<'_>,
) -> Result<Vec<EvalTable<'a>>> {
    let mut columns = spec.task.columns.clone();
    // These only say how to train.
    columns.group = None;
    columns.noise = None;
    let labels = LabelReader { target: &train.target, columns: &columns };
    let read = |(position, &source): (usize, &Input<'a>)| {
        let name = match valid.len() {
            1 => "validation table".to_owned(),
            _ => format!("validation table {}", position + 1),
        };
        let mut plan = ReadPlan::for_prediction(
            &train.schema,
            &train.encoder,
            &train.read,
            &spec.options.read,
        );
        plan.memory_budget = spec.memory_budget;
        let table = LabelledTable::read(source, plan, &train.encoder, labels, storage, context)
            .map_err(|error| error.within(&name))?;
        Ok(EvalTable { name, table })
    };
    valid.iter().enumerate().map(read).collect()
}
