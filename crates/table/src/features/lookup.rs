//! Which column of a table serves each feature.

use tabmill_base::text::{count, listed};
use tabmill_base::{Error, Result};

use crate::{Column, Encoder, Table};

/// By name if the table has names, and else by position.
pub(super) fn columns<'t>(encoder: &Encoder, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    match table.unnamed_columns() {
        Some(columns) => by_position(encoder, columns),
        None => by_name(encoder, table),
    }
}

fn by_name<'t>(encoder: &Encoder, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
    let names = encoder.features.iter().map(|feature| feature.name.as_str());
    let absent: Vec<&str> = names.clone().filter(|name| !table.contains(name)).collect();
    if !absent.is_empty() {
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
        Ok(columns.zip(&encoder.is_feature).filter(|(_, used)| **used).map(|(c, _)| c).collect())
    } else {
        Err(Error::data(format!(
            "the array has {}, but the model needs {}. Give them in this order: {}",
            count(columns.len(), "column"),
            encoder.width(),
            listed(encoder.features.iter().map(|feature| &feature.name))
        )))
    }
}
