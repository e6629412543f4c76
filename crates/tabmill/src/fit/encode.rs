//! The encode stage: from the training table to its labels, its schema and its features.

use std::borrow::Cow;
use std::collections::BTreeMap;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Result, Shard};
use tabmill_learn::{LabelledRows, Labels, Metric, Signature, Target, Task};
use tabmill_table::census::ShardRows;
use tabmill_table::parse::NotationResolver;
use tabmill_table::{Column, ColumnSchema, Encoder, Features, Role, Rows, Schema, Table};

use super::dataset::TrainSet;
use super::spec::FitSpec;
use super::{scheme, warm_start};
use crate::data::input::SourceTable;
use crate::data::labels;
use crate::data::read_plan::{ReadPlan, ReadSettings};
use crate::fit::classes;
use crate::fit::monotone::monotone_constraints;

/// What is to be predicted, and the rows that have it.
pub struct TrainLabels {
    pub target: Target,
    pub labelled: LabelledRows,
}

/// The features of the training table, and what encoding them showed.
struct Encoded<'t> {
    schema: Schema,
    features: Features<'t>,
    read: ReadSettings,
    notes: Vec<Note>,
}

/// Reads the targets and weights, and decides the task unless it is given.
pub fn labels(spec: &FitSpec, table: &SourceTable<'_>, shard: &Shard) -> Result<TrainLabels> {
    let loaded = &table.loaded;
    if let Some(model) = &spec.init_model {
        let (target, labelled) = warm_start::labels(spec, model, loaded)
            .map_err(|error| table.source.add_context(error))?;
        return Ok(TrainLabels { target, labelled });
    }
    let inferred = match shard.is_single_process() {
        true => labels::infer(loaded.table(), &spec.task, &loaded.resolver),
        false => labels::infer_sharded(loaded.table(), &spec.task, shard),
    };
    let (mut target, mut labelled) = inferred.map_err(|error| table.source.add_context(error))?;
    if let Some(max_rows) = spec.max_rows.filter(|&max_rows| max_rows < labelled.labels.rows()) {
        let sample = Rows::Span(0..labelled.labels.rows()).stratified_sample(max_rows);
        labelled.kept_rows = Some(sample.iter().map(|&row| labelled.rows().at(row)).collect());
        labelled.labels = labelled.labels.select(&sample);
    }
    target.estimate_loss_parameters(&labelled.labels);
    Ok(TrainLabels { target, labelled })
}

/// Encodes the features, and resolves the options that refer to columns and classes.
pub fn train_set<'t>(
    spec: &FitSpec,
    table: &'t SourceTable<'t>,
    TrainLabels { target, labelled }: &'t TrainLabels,
    shard: &Shard,
    context: &Context<'_>,
) -> Result<TrainSet<'t>> {
    let options = &spec.options;
    let loaded = &table.loaded;
    let in_file = |error| table.source.add_context(error);
    let scheme = scheme::read(options, loaded, labelled.rows(), context).map_err(in_file)?;
    let Encoded { schema, features, read, notes } = match &spec.init_model {
        Some(model) => {
            let (schema, features, notes) =
                warm_start::features(spec, model, loaded, labelled, context).map_err(in_file)?;
            Encoded { schema, features, read: warm_start::read_settings(spec, model), notes }
        }
        None => {
            let mut encoded =
                infer_features(spec, table, labelled, shard, context).map_err(in_file)?;
            encoded.read.target_deciles = target_deciles(target, &labelled.labels);
            encoded
        }
    };

    let mut target = target.clone();
    let sign_when_read = target.score_sign();
    target.decision = classes::decision_rule(options, &target)?;
    if let Some(model) = &spec.init_model {
        warm_start::inherit_decision(&mut target, model);
    }
    let mut labels = Cow::Borrowed(&labelled.labels);
    // The baseline was read before the positive class was known.
    if target.score_sign() != sign_when_read && !labels.baseline.is_absent() {
        labels =
            Cow::Owned(Labels { baseline: labels.baseline.negated(), ..labelled.labels.clone() });
    }
    target.custom_metric.clone_from(&spec.custom_metric);
    let metric = match (&spec.custom_metric, &options.metric) {
        (Some(custom), _) => custom.as_metric(&target, &labels)?,
        (None, Some(name)) => Metric::from_name(name, &target)?,
        (None, None) => Metric::defaults_for(&target)[0],
    };
    let special_columns = spec.task.columns.iter().map(|(name, _)| name.clone());
    let init_model = spec.init_model.as_ref();
    let signature = Signature { schema: &schema, target: &target };
    Ok(TrainSet {
        encoder: Encoder::for_model(&schema, read.notation, special_columns),
        directions: monotone_constraints(options, &schema, &target)?,
        class_weights: classes::class_weights(options, &target, &labels)?,
        init_model: init_model
            .map(|model| warm_start::arrays(spec, model, signature, &features, context))
            .transpose()?,
        table: loaded.table(),
        schema,
        read,
        target,
        features,
        labels,
        scheme,
        metric,
        notes,
    })
}

/// Infers the schema from the `labelled` rows: those of all shards, if the table is sharded.
fn infer_features<'t>(
    spec: &FitSpec,
    table: &'t SourceTable<'t>,
    labelled: &'t LabelledRows,
    shard: &Shard,
    context: &Context<'_>,
) -> Result<Encoded<'t>> {
    let loaded = &table.loaded;
    let rows = labelled.rows();
    let mut notes = [loaded.dialect.notes.clone(), labelled.notes.clone()].concat();
    if let Some(binned) = loaded.table().binned() {
        if let Some(name) = spec.declared.names().next() {
            return Err(Error::parameter(format!(
                "the binning fixes every column, so {} cannot be dropped or given a role, \
                 categories or metadata. Leave that out",
                quoted(name)
            )));
        }
        let schema = binned.schema.clone();
        let read = read_settings(spec, &schema, &loaded.resolver);
        return Ok(Encoded { schema, features: Features::from_bins(binned, rows), read, notes });
    }

    let options = &spec.options;
    let columns = feature_columns(spec, loaded.table())?;
    // A column that orders the rows or has a direction is no identifier.
    let is_needed = |name: &str| {
        options.order_by.as_deref() == Some(name) || options.monotone.contains_key(name)
    };
    let counted = ShardRows { rows: &rows, shard };
    let (declared, serial_notes) =
        spec.declared.with_serial_numbers(&columns, is_needed, counted, &labelled.labels.targets);
    notes.extend(serial_notes);
    let mut shared_resolver = None;
    let (schema, features, role_notes) = if shard.is_single_process() {
        Schema::infer(&columns, rows, &declared, &loaded.resolver, context)?
    } else {
        // The notation must be inferred from the cells of all shards, not from this one's.
        let plan = ReadPlan::for_training(&spec.task, &spec.declared.roles, &options.read);
        let reading = shared_resolver.insert(plan.resolver());
        Schema::infer_sharded(
            &columns,
            rows,
            shard,
            &declared,
            reading,
            &|name| plan.may_vote(name),
            context,
        )?
    };
    notes.extend(role_notes);
    let has_time = |column: &ColumnSchema| matches!(column.role, Role::Datetime | Role::Numeric);
    if options.horizon.is_some() && !schema.features().any(has_time) {
        return Err(Error::data(
            "a forecast needs a time, and no column has dates or years. Write the times as 2024-12-31, 2024-12 or 2024Q4. \
             If they are the index of a frame, call reset_index()",
        ));
    }
    if features.width() == 0 {
        return Err(Error::data(
            "there is no column to learn from, besides identifiers and dropped ones. Add one, or give \
             one a role (--role, or roles=)",
        ));
    }
    let read = read_settings(spec, &schema, shared_resolver.as_ref().unwrap_or(&loaded.resolver));
    Ok(Encoded { schema, features, read, notes })
}

/// The columns that are neither targets nor weights nor the like.
fn feature_columns<'t>(spec: &FitSpec, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    for absent in spec.declared.names().filter(|name| !table.contains(name)) {
        table.column(absent)?;
    }
    // A snapshot of the first release is of a model without the group.
    let group = spec.options.group_as_feature().filter(|_| spec.snapshot_origin.is_none());
    let is_special = |name: &str| {
        group.is_none_or(|group| group != name)
            && spec.task.columns.iter().any(|(special, _)| special == name)
    };
    // Looking a column up by its name refuses two features of one name.
    let unique = |column: &'t Column<'t>| match spec.declared.roles.get(column.name()) {
        Some(Role::Dropped) => Ok(column),
        _ => table.column(column.name()),
    };
    table.columns().iter().filter(|column| !is_special(column.name())).map(unique).collect()
}

/// For each target of a regression, the deciles of a sample of its values.
fn target_deciles(target: &Target, labels: &Labels) -> BTreeMap<String, Vec<f64>> {
    let sample = Rows::Span(0..labels.rows()).stratified_sample(1000);
    let deciles = |(output, name): (usize, &String)| {
        let values = sample.iter().map(|&row| labels.output_targets(output)[row]);
        let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some((name.clone(), (0..=10).map(|decile| values[last * decile / 10]).collect()))
    };
    let names = target.names.iter().enumerate().filter(|_| target.task == Task::Regression);
    names.filter_map(deciles).collect()
}

/// What the model must remember to read further tables as this one was read.
fn read_settings(spec: &FitSpec, schema: &Schema, resolver: &NotationResolver) -> ReadSettings {
    let unit = |column: &ColumnSchema| {
        Some((column.name.clone(), resolver.unit(&column.name)?.to_owned()))
    };
    ReadSettings {
        notation: resolver.notation(),
        missing: spec.options.read.missing().to_vec(),
        units: schema.features().filter_map(unit).collect(),
        ..ReadSettings::default()
    }
}
