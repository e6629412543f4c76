//! What the user declares about the columns.

use std::collections::BTreeMap;

use tabmill_base::text::{listed, quoted};
use tabmill_base::{Error, Result};

use crate::{Column, ColumnSchema, Encoded, Label, Levels, Role, Rows, TextUse};

/// Facts about columns, by name, that replace or add to what would be inferred.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    /// Their roles. A column that has `categories` must be categorical here.
    pub roles: BTreeMap<String, Role>,
    /// All the levels that a column may have.
    pub categories: BTreeMap<String, Vec<Label>>,
    /// Free-form data, which is only stored in the schema.
    pub metadata: BTreeMap<String, serde_json::Value>,
    /// Which columns without a declared role are used as text.
    pub text: TextUse,
}

impl Declared {
    /// The names of the columns that have a declaration.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.roles.keys().chain(self.metadata.keys())
    }

    /// Adds the categories and metadata. A cell that is not among the categories is an error.
    pub(super) fn apply(
        &self,
        schema: &mut ColumnSchema,
        column: &Column<'_>,
        rows: &Rows<'_>,
    ) -> Result<()> {
        schema.metadata = self.metadata.get(column.name()).cloned();
        let categories = self.categories.get(column.name());
        let Some(categories) = categories.filter(|_| schema.role == Role::Categorical) else {
            return Ok(());
        };
        schema.levels = categories.iter().map(Label::level).collect();
        schema.levels.sort_unstable();
        schema.levels.dedup();
        let levels = Levels::new(&schema.levels);
        let coded = column.to_coded();
        let is_unknown =
            |label: &Label| levels.encode(label.value(), coded.origin) == Encoded::Unseen;
        let unknown: Vec<bool> = coded.labels.iter().map(is_unknown).collect();
        match coded.first_row(rows, |code| unknown[code]) {
            0 => Ok(()),
            row => Err(Error::data(format!(
                "column {}, row {row}: {} is not among its categories ({}). Correct the cell, or \
                 add it to them",
                quoted(column.name()),
                coded.value(row - 1).label().map(quoted).unwrap_or_default(),
                listed(&schema.levels)
            ))),
        }
    }
}
