//! Describes how a table would be read, without training on it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};
use tabmill_base::{Context, Note, Observer, Result, Shard, catch_panic};
use tabmill_table::census::ShardRows;
use tabmill_table::{Declared, Role, Rows, Schema, Storage};

use crate::data::read_plan::ReadPlan;
use crate::{Input, ReadOptions};

/// How a table would be read for training.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// `csv`, `parquet`, `arrow`, `jsonl`, `xlsx`, `xlsb`, `xls`, `ods` or `libsvm`; `None` for a
    /// table in memory.
    pub format: Option<String>,
    /// What was detected or given, such as `encoding`, `delimiter` and `header_row`.
    pub dialect: Map<String, Value>,
    /// The number of rows.
    pub rows: usize,
    /// The role and summary of each column.
    pub schema: Schema,
    /// For each column in a special notation, such as a currency, how that is read, in words.
    pub read_as: BTreeMap<String, String>,
    /// The notes that a fit would give about the file and its columns.
    pub notes: Vec<Note>,
}

/// Reads a table as a fit would, with `roles` overriding the inferred roles.
///
/// # Errors
/// If training would refuse the file or one of its columns.
pub fn describe<'a>(
    input: impl Into<Input<'a>>,
    roles: &BTreeMap<String, Role>,
    read: &ReadOptions,
    observer: &dyn Observer,
) -> Result<Description> {
    catch_panic(|| {
        let input = input.into();
        let context = Context::new(None, observer)?;
        let loaded = input.read(&ReadPlan::for_roles(roles, read), &Storage::Memory, &context)?;
        let table = loaded.table();
        let resolver = &loaded.resolver;
        let dialect = loaded.dialect.clone();
        let columns: Vec<_> = table.columns().iter().collect();
        let declared = Declared { roles: roles.clone(), ..Declared::default() };
        let rows = Rows::Span(0..table.rows());
        let counted = ShardRows { rows: &rows, shard: &Shard::default() };
        let (declared, serial_notes) =
            declared.with_serial_numbers(&columns, |_| false, counted, &[]);
        let infer = || {
            roles.keys().try_for_each(|name| table.column(name).map(drop))?;
            Schema::infer(&columns, rows.clone(), &declared, resolver, &context)
        };
        let (schema, _, notes) = infer().map_err(|error| input.add_context(error))?;
        let names = schema.features().map(|column| &column.name);
        let read_as = names.filter_map(|name| Some((name.clone(), resolver.describe(name)?)));
        Ok(Description {
            format: (!dialect.format.is_empty()).then(|| dialect.format.to_owned()),
            dialect: dialect.details,
            rows: table.rows(),
            read_as: read_as.collect(),
            schema,
            notes: [dialect.notes, serial_notes, notes].concat(),
        })
    })
}
