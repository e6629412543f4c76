//! Infers the schema of a table whose rows are on several machines, as if it were on one.

use tabmill_base::{Context, Note, Result, Shard};

use super::column::infer_column;
use super::levels::level;
use super::{identifier, large_integers};
use crate::census::{MAX_SHARED_LABELS, ShardRows};
use crate::parse::NotationResolver;
use crate::{Column, Data, Declared, Encoder, Features, Role, Rows, Schema, Table, census};

/// The note for an identifier that has too many distinct cells to send to every worker.
fn identifier_note(
    column: &Column<'_>,
    shard_rows @ ShardRows { rows, shard }: ShardRows<'_>,
) -> Option<Note> {
    (shard_rows.all_rows().len() > MAX_SHARED_LABELS).then_some(())?;
    let found = infer_column(column, rows, None).ok().filter(|(schema, _)| schema.role == Role::Id);
    let disagrees = found.is_none() && rows.len() >= identifier::MIN_ROWS;
    let note = shard
        .all_reduce(found.and_then(|(_, note)| note), Option::or)
        .filter(|_| !shard.any(disagrees))?;
    let key = |row| column.value(row).label().map(|label| census::hash(level(&label)));
    let keys: Vec<u64> = rows.iter().filter_map(key).collect();
    (!shard.any(keys.len() < rows.len()) && shard.are_distinct(keys)).then_some(note)
}

impl Schema {
    /// [`Self::infer`] for the rows of all shards. The resolver must not have seen any cells.
    #[doc(hidden)]
    pub fn infer_sharded<'t>(
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        shard: &Shard,
        declared: &Declared,
        resolver: &mut NotationResolver,
        may_vote: &dyn Fn(&str) -> bool,
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let shard_rows = ShardRows { rows: &rows, shard };
        let all = shard_rows.all_rows();
        let mut declared = declared.clone();
        let mut notes = Vec::new();
        let mut proxies = Vec::new();
        for &column in columns {
            let name = column.name();
            if !declared.roles.contains_key(name)
                && let Some(note) = identifier_note(column, shard_rows)
            {
                declared.roles.insert(name.to_owned(), Role::Id);
                notes.push(note);
            }
            proxies.push(match declared.roles.get(name) {
                Some(role) if !role.is_feature() => Column::all_missing(name, all.len()),
                Some(role) => shard_rows.proxy_column(column, *role == Role::Categorical)?,
                None => {
                    let is_large = match column.data() {
                        Data::Numbers(numbers) => large_integers::occur_in(&**numbers, &rows),
                        _ => false,
                    };
                    let needs_cells = shard.any(is_large) || identifier::has_id_name(name);
                    let proxy = shard_rows.proxy_column(column, false)?;
                    if needs_cells
                        && all.len() <= MAX_SHARED_LABELS
                        && matches!(proxy.data(), Data::Numbers(_))
                    {
                        shard_rows.proxy_column(column, true)?
                    } else {
                        proxy
                    }
                }
            });
        }
        let census = Table::new(proxies)?;
        resolver.collect_votes(&census, may_vote);
        let (schema, role_notes) =
            Self::infer_roles(&Vec::from_iter(census.columns()), &all, &declared, context)?;
        let used = census
            .columns()
            .iter()
            .zip(&schema.columns)
            .filter(|(_, column)| column.role.is_feature());
        for ((column, _), encoder) in used.zip(&Encoder::new(&schema).features) {
            if let (Data::Coded(coded), Some(kind)) = (column.data(), encoder.kind()) {
                resolver.resolve(column.name(), kind, coded, &all)?;
            }
        }
        let shard = shard.among(rows.iter());
        schema.encode_and_summarise(
            columns,
            rows,
            shard,
            [notes, role_notes].concat(),
            resolver,
            context,
        )
    }
}
