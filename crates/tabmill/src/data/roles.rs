//! Collects the column roles that the options declare, and checks them for conflicts.

use std::collections::HashMap;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};
use tabmill_learn::SpecialColumns;
use tabmill_table::{Declared, Role, TextUse};

use crate::FitOptions;

/// What the options declare about the feature columns. Fails if a column is given two uses, such
/// as both a weight and a feature role.
pub(crate) fn declared_columns(
    options: &FitOptions,
    special_columns: &SpecialColumns<String>,
    text: TextUse,
) -> Result<Declared> {
    let conflict = |name: &str, one: &str, other: &str| {
        let name = quoted(name);
        Err(Error::parameter(format!("column {name} is given both {one} and {other}. Choose one")))
    };
    let mut roles = options.roles.clone();
    for name in options.drop.iter().chain(options.fold_column()) {
        if roles.insert(name.clone(), Role::Dropped).is_some_and(|role| role != Role::Dropped) {
            return conflict(name, "to drop", "with a role");
        }
    }
    for name in options.categories.keys() {
        let role = roles.entry(name.clone()).or_insert(Role::Categorical);
        if !matches!(role, Role::Categorical | Role::Dropped) {
            return conflict(name, "with categories", &format!("with the role {role}"));
        }
    }
    let mut purposes = HashMap::new();
    for (name, purpose) in special_columns.iter() {
        let other = match roles.get(name) {
            Some(_) if options.order_by.is_some() && options.group.as_ref() == Some(name) => None,
            Some(Role::Dropped) => Some("to drop"),
            Some(_) if options.target.contains(name) => Some("with a role, which the task sets"),
            Some(_) => Some("with a role"),
            None if options.metadata.contains_key(name) => Some("with metadata for the schema"),
            None => purposes.insert(name, purpose),
        };
        if let Some(other) = other {
            return conflict(name, purpose, other);
        }
    }
    for name in options.series.iter().chain(options.group_as_feature()) {
        let role = *roles.entry(name.clone()).or_insert(Role::Categorical);
        if let Some(purpose) = purposes.get(name).filter(|_| options.series.contains(name)) {
            return conflict(name, purpose, "as a series");
        } else if options.series.contains(name) && role != Role::Categorical {
            return conflict(name, "as a series", &format!("with the role {role}"));
        }
    }
    Ok(Declared {
        roles,
        categories: options.categories.clone(),
        metadata: options.metadata.clone(),
        text,
    })
}
