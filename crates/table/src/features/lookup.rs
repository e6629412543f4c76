//! Matches the columns of a table to the names that a model knows.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use tabmill_base::text::{count, listed, quoted};
use tabmill_base::{Error, Result};

use crate::parse::{normalize, normalize_name};
use crate::{Column, Encoder, Table};

/// A table's columns under the names that a model has for them.
pub struct Lookup<'t, 'e> {
    table: &'t Table<'t>,
    encoder: &'e Encoder,
    inexact_matches: OnceCell<HashMap<&'e str, &'t str>>,
}

impl Encoder {
    /// Finds columns by their exact names, or else by names that differ in case or outer spaces,
    /// or as `x7` and `7` do.
    pub fn lookup<'t>(&self, table: &'t Table<'t>) -> Lookup<'t, '_> {
        Lookup { table, encoder: self, inexact_matches: OnceCell::new() }
    }

    /// Maps each known name that is not `present` to the present name that matches it inexactly.
    /// Each must be the only unmatched one of its normalized form, so no column is used twice.
    pub fn inexact_matches<'n>(
        &self,
        present: impl Iterator<Item = &'n str>,
    ) -> HashMap<&str, &'n str> {
        let present: Vec<&str> = present.collect();
        let exact: HashSet<&str> = present.iter().copied().collect();
        let known: HashSet<&str> = self.names.iter().map(String::as_str).collect();
        let mut candidates: HashMap<String, (Vec<&str>, Vec<&str>)> = HashMap::new();
        for &name in known.iter().filter(|name| !exact.contains(**name)) {
            candidates.entry(normalize_name(name)).or_default().0.push(name);
        }
        for name in present.into_iter().filter(|name| !known.contains(name)) {
            candidates.entry(normalize_name(name)).and_modify(|(_, found)| found.push(name));
        }
        let pairs = candidates
            .into_values()
            .filter(|(model_names, table_names)| model_names.len() == 1 && table_names.len() == 1);
        pairs.map(|(model_names, table_names)| (model_names[0], table_names[0])).collect()
    }
}

impl<'t> Lookup<'t, '_> {
    fn table_name<'n>(&'n self, name: &'n str) -> &'n str {
        if self.table.contains(name) {
            return name;
        }
        let present = self.table.columns().iter().map(Column::name);
        self.inexact_matches
            .get_or_init(|| self.encoder.inexact_matches(present))
            .get(name)
            .unwrap_or(&name)
    }

    /// Whether some column matches `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.table.contains(self.table_name(name))
    }

    /// The one column that matches `name`.
    pub fn column(&self, name: &str) -> Result<&'t Column<'t>> {
        self.table.column(self.table_name(name))
    }
}

/// The column of each feature: by name if the table has names, and otherwise by position.
pub(super) fn columns<'t>(encoder: &Encoder, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    match table.unnamed_columns() {
        Some(columns) => by_position(encoder, columns),
        None => by_name(encoder, table),
    }
}

fn by_name<'t>(encoder: &Encoder, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    let table = encoder.lookup(table);
    let names = encoder.features.iter().map(|feature| feature.name.as_str());
    let absent: Vec<&str> = names.clone().filter(|name| !table.contains(name)).collect();
    if let Some(first) = absent.first() {
        let present = table.table.columns().iter().map(Column::name);
        let similar: Vec<&str> =
            present.filter(|name| normalize(name) == normalize(first)).collect();
        if similar.len() > 1 {
            let first = quoted(first);
            let similar = listed(similar);
            return Err(Error::data(format!(
                "the model needs the column {first}, which may be any of {similar}. Rename one"
            )));
        }
        return Err(Error::data(format!(
            "the table lacks {} that the model needs: {}. Add or rename columns; an empty one \
             counts as missing values",
            count(absent.len(), "column"),
            listed(absent)
        )));
    }
    names.map(|name| table.column(name)).collect()
}

fn by_position<'t>(encoder: &Encoder, columns: &'t [Column<'t>]) -> Result<Vec<&'t Column<'t>>> {
    let columns = columns.iter();
    if columns.len() == encoder.width() {
        Ok(columns.collect())
    } else if columns.len() == encoder.is_feature.len() {
        Ok(columns
            .zip(&encoder.is_feature)
            .filter(|(_, used)| **used)
            .map(|(column, _)| column)
            .collect())
    } else {
        Err(Error::data(format!(
            "the array has {}, but the model needs {}. Give them in this order: {}",
            count(columns.len(), "column"),
            encoder.width(),
            listed(encoder.features.iter().map(|feature| &feature.name))
        )))
    }
}
