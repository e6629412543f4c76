//! Builds fit options from keys and values, as a configuration file or Python gives them.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::Task;
use tabmill_table::Role;
use tabmill_table::read::ReadOptions;

use super::declaration::Declaration;
use super::fit::FitOptions;

impl FitOptions {
    /// Builds options from the keys of a configuration file. An error names the key at fault.
    #[doc(hidden)]
    pub fn from_keys(keys: Map<String, Value>) -> Result<Self> {
        parse(keys, |option| option.name)
    }

    /// Like [`Self::from_keys`], but an error calls each option by its keyword in Python.
    #[doc(hidden)]
    pub fn from_keywords(keys: Map<String, Value>) -> Result<Self> {
        parse(keys, |option| option.python_name)
    }
}

fn parse(
    keys: Map<String, Value>,
    display_name: fn(&Declaration<FitOptions>) -> &'static str,
) -> Result<FitOptions> {
    if let Ok(options) = FitOptions::deserialize(&keys) {
        return Ok(options);
    }
    // Serde's error does not name the key at fault, so the keys are set again one at a time.
    let declared = FitOptions::declared();
    let mut options = FitOptions::default();
    let mut accepted = json!(options);
    for (name, value) in keys {
        let Some(option) = declared.iter().find(|option| option.name == name) else {
            let hint = suggestion(&name, declared.iter().map(display_name));
            return Err(Error::parameter(format!("there is no option {}. {hint}", quoted(name))));
        };
        accepted[option.name] = value.clone();
        options = FitOptions::deserialize(&accepted)
            .map_err(|_| invalid_value(option, &value).within(display_name(option)))?;
    }
    Ok(options)
}

/// The error for a `value` that does not suit `option`.
fn invalid_value(option: &Declaration<FitOptions>, value: &Value) -> Error {
    // These types have parsers whose errors say more than the declaration can.
    let specific = match (option.name, value) {
        ("task", Value::String(task)) => task.parse::<Task>().err(),
        ("roles", Value::Object(roles)) => {
            roles.values().find_map(|role| role.as_str()?.parse::<Role>().err())
        }
        ("read", _) => ReadOptions::try_from(value.clone()).err(),
        _ => None,
    };
    specific.unwrap_or_else(|| {
        let shown: String = value.to_string().chars().take(80).collect();
        Error::parameter(format!("{shown} is not allowed. Give {}", option.allowed))
    })
}
