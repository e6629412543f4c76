//! The file of `--config`: fit options as top-level keys, and a table of parameters for each
//! family.

use std::path::Path;

use serde_json::{Map, Value};
use tabmill::internal::nameable;
use tabmill::{Error, FitOptions, Result};

/// Reads fit options from a TOML file.
pub fn read(path: &Path) -> Result<FitOptions> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Error::parameter(format!("{}: {}", path.display(), cause.to_string().trim_end()))
    };
    let text = std::fs::read_to_string(path)
        .map_err(|error| invalid(&format!("{error}. Give a TOML file")))?;
    let mut keys: Map<String, Value> = toml::from_str(&text).map_err(|error| invalid(&error))?;
    let mut params = Vec::new();
    for family in nameable() {
        if let Some(Value::Object(table)) = keys.get(family.name()) {
            params.extend(
                table
                    .iter()
                    .map(|(name, value)| (format!("{}.{name}", family.name()), value.clone())),
            );
            keys.remove(family.name());
        }
    }
    let mut options = FitOptions::from_keys(keys).map_err(|error| invalid(&error))?;
    options.params.extend(params);
    Ok(options)
}
