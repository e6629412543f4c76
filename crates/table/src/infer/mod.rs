//! Infers a schema from a training table.

mod century;
mod clock;
mod column;
mod declared;
mod identifier;
mod large_integers;
mod levels;
mod notation;
mod ordered;
mod profile;
mod serial;
mod sharded;
mod summary;
mod text;

use tabmill_base::text::listed;
use tabmill_base::{Context, Note, Result, Shard};

use self::column::infer_column;
use crate::parse::NotationResolver;
use crate::{Column, ColumnSchema, Encoder, Features, Role, Rows, Schema, Summary};

pub use declared::Declared;
pub use identifier::has_id_name;
pub use text::TextUse;

impl Schema {
    /// Infers the schema from all of `rows`, and returns it with the encoded features and the
    /// notes.
    #[doc(hidden)]
    pub fn infer<'t>(
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        declared: &Declared,
        resolver: &NotationResolver,
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let (schema, notes) = Self::infer_roles(columns, &rows, declared, context)?;
        schema.encode_and_summarise(columns, rows, Shard::default(), notes, resolver, context)
    }

    /// Replaces the summaries with those of `features`.
    #[doc(hidden)]
    pub fn summarise(&mut self, features: &Features<'_>, context: &Context<'_>) -> Result<()> {
        let columns = self.columns.iter_mut().filter(|column| column.role.is_feature());
        columns
            .zip(Summary::of_features(features, context)?)
            .for_each(|(column, summary)| column.summary = Some(summary));
        Ok(())
    }

    /// Infers the roles and levels, but no summaries.
    fn infer_roles(
        columns: &[&Column<'_>],
        rows: &Rows<'_>,
        declared: &Declared,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        let inferred = context.map(columns, |column, _| {
            let role = declared.roles.get(column.name()).copied();
            let (mut schema, mut note) = infer_column(column, rows, role)?;
            if role.is_none()
                && let Some(found) = declared.text.text_note(&schema, column, rows)
            {
                schema = infer_column(column, rows, Some(Role::Text))?.0;
                note = note.filter(|note| note.code == "unread_dates").or(Some(found));
            }
            declared.apply(&mut schema, column, rows).map(|()| (schema, note))
        })?;
        let (schemas, notes): (Vec<_>, Vec<_>) = inferred.into_iter().collect::<Result<_>>()?;
        Ok((Self { columns: schemas }, notes.into_iter().flatten().collect()))
    }

    /// Completes a schema that has its roles: resolves notations, encodes the features, and
    /// summarises them.
    fn encode_and_summarise<'t>(
        self,
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        shard: Shard,
        mut notes: Vec<Note>,
        resolver: &NotationResolver,
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let mut schema = self;
        for (column, column_schema) in columns.iter().zip(&mut schema.columns) {
            notes.extend(column_schema.infer_notation(column, &rows, &shard, resolver)?);
        }
        let used: Vec<_> = (columns.iter().zip(&schema.columns))
            .filter(|(_, column_schema)| column_schema.role.is_feature())
            .map(|(column, _)| *column)
            .collect();
        let (features, _) =
            Features::from_columns(&Encoder::new(&schema), &used, rows, resolver, false)?;
        let features = features.with_shard(shard);
        notes.extend(resolver.thousands_notes());
        notes.extend(resolver.time_of_day_notes());
        schema.summarise(&features, context)?;
        for ColumnSchema { clock, summary, .. } in &mut schema.columns {
            if let Some((clock, summary)) = clock.as_mut().zip(summary.as_ref()) {
                clock.first_year =
                    century::centered_first_year(summary).unwrap_or(clock.first_year);
            }
        }
        let empty: Vec<_> = schema
            .features()
            .filter(|column| column.was_empty())
            .map(|column| &column.name)
            .collect();
        let empty = (!empty.is_empty()).then(|| {
            let message = format!("there is no value at all in {}", listed(&empty));
            Note::new("empty_columns", message).with_count(empty.len())
        });
        Ok((schema, features, notes.into_iter().chain(empty).collect()))
    }
}
