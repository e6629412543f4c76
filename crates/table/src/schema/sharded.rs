//! The schema of a table whose rows are on several machines: the one that the whole table would have.

use tabmill_base::{Context, Note, Result};

use super::{Declared, Role, Schema, identifier, infer, large};
use crate::census::{self, Counted, MOST_LABELS};
use crate::spelling::Reading;
use crate::{Column, Data, Encoder, Features, Rows, Table};

/// The note for a column whose cells are too many to share, if they show it to be an identifier.
fn identifier(column: &Column<'_>, counted @ Counted { rows, shard }: Counted<'_>) -> Option<Note> {
    (counted.all().len() > MOST_LABELS).then_some(())?;
    let found = infer::column(column, rows, None).ok().filter(|own| own.0.role == Role::Id);
    let objects = found.is_none() && rows.len() >= identifier::MIN_ROWS;
    let note =
        shard.merged(found.and_then(|own| own.1), Option::or).filter(|_| !shard.any(objects))?;
    let key = |row| column.value(row).label().map(|own| census::hash(infer::level(&own)));
    let keys: Vec<u64> = rows.iter().filter_map(key).collect();
    (!shard.any(keys.len() < rows.len()) && shard.are_distinct(keys)).then_some(note)
}

impl Schema {
    /// [`Self::infer`] for the rows of all shards. The `reading` must know nothing of this one's cells.
    #[doc(hidden)]
    pub fn infer_sharded<'t>(
        columns: &[&'t Column<'t>],
        (rows, shard): (Rows<'t>, &tabmill_base::Shard),
        declared: &Declared,
        (reading, may_vote): (&mut Reading, &dyn Fn(&str) -> bool),
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let counted = Counted { rows: &rows, shard };
        let all = counted.all();
        let mut declared = declared.clone();
        let mut notes = Vec::new();
        let mut stand_ins = Vec::new();
        for &column in columns {
            let name = column.name();
            if !declared.roles.contains_key(name)
                && let Some(note) = identifier(column, counted)
            {
                declared.roles.insert(name.to_owned(), Role::Id);
                notes.push(note);
            }
            stand_ins.push(match declared.roles.get(name) {
                Some(role) if !role.is_feature() => Column::gaps(name, all.len()),
                Some(role) => counted.stand_in(column, *role == Role::Categorical)?,
                None => {
                    let is_large = matches!(column.data(), Data::Numbers(numbers) if large::occur(&**numbers, &rows));
                    let needs_cells = shard.any(is_large) || identifier::is_named_so(name);
                    let own = counted.stand_in(column, false)?;
                    if needs_cells && all.len() <= MOST_LABELS && matches!(own.data(), Data::Numbers(_)) {
                        counted.stand_in(column, true)?
                    } else {
                        own
                    }
                }
            });
        }
        let census = Table::new(stand_ins)?;
        reading.consult(&census, may_vote);
        let (schema, of_roles) =
            Self::of_roles(&Vec::from_iter(census.columns()), &all, &declared, context)?;
        let used =
            census.columns().iter().zip(&schema.columns).filter(|own| own.1.role.is_feature());
        for ((column, _), encoder) in used.zip(&Encoder::new(&schema).features) {
            if let (Data::Coded(coded), Some(kind)) = (column.data(), encoder.kind()) {
                reading.settle(column.name(), kind, coded, &all)?;
            }
        }
        let shard = shard.among(rows.iter());
        schema.with_features(columns, (rows, shard), [notes, of_roles].concat(), reading, context)
    }
}
