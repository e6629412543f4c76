//! Parameters, declared once with their default, range and description.

use std::fmt;

use serde::de::DeserializeOwned;
pub use serde_json::{Value as Setting, json};
use tabmill_base::text::{grouped, listed, quoted, suggestion};
use tabmill_base::{Error, Result};

/// Values of parameters by name.
pub type Settings = serde_json::Map<String, Setting>;

/// Builds [`Settings`] from keys and values, as in a JSON object.
#[macro_export]
macro_rules! settings {
    ($($entries:tt)*) => {
        match $crate::parameters::json!({$($entries)*}) {
            $crate::parameters::Setting::Object(settings) => settings,
            _ => unreachable!("braces make an object"),
        }
    };
}

/// The setting `name`, if it is a number.
pub fn number(settings: &Settings, name: &str) -> Option<f64> {
    settings.get(name).and_then(Setting::as_f64)
}

/// The values that a parameter may take.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    /// Whole numbers from the first bound to the second, inclusive.
    Integer(usize, usize),
    /// Numbers in (0, 1].
    Fraction,
    /// A number in (0, 1], or a list of them.
    Fractions,
    /// Numbers in [0, 1).
    BelowOne,
    /// Numbers in [0, 1].
    UnitInterval,
    /// Finite numbers from 0 up.
    NonNegative,
    /// Finite numbers from this minimum up.
    AtLeast(f64),
    /// Any finite number.
    Number,
    /// A whole number above 0, or a list of up to four.
    Sizes,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// True or false.
    Boolean,
    /// Lists of columns, each given by name or by index.
    ColumnLists,
    /// A mapping from column names to one level of each.
    LevelOfColumn,
    /// Text, which the family parses itself.
    Expression,
}

impl Domain {
    fn contains(self, value: &Setting) -> bool {
        match self {
            Self::Integer(low, high) => {
                value.as_u64().is_some_and(|number| (low as u64..=high as u64).contains(&number))
            }
            Self::Fraction => value.as_f64().is_some_and(|number| number > 0.0 && number <= 1.0),
            Self::Fractions => match value.as_array() {
                Some(list) => {
                    !list.is_empty() && list.iter().all(|element| Self::Fraction.contains(element))
                }
                None => Self::Fraction.contains(value),
            },
            Self::BelowOne => value.as_f64().is_some_and(|number| (0.0..1.0).contains(&number)),
            Self::UnitInterval => {
                value.as_f64().is_some_and(|number| (0.0..=1.0).contains(&number))
            }
            Self::NonNegative => value.as_f64().is_some_and(|number| number >= 0.0),
            Self::AtLeast(min) => value.as_f64().is_some_and(|number| number >= min),
            Self::Number => value.is_number(),
            Self::Sizes => {
                let sizes = value.as_array().map_or(std::slice::from_ref(value), |list| list);
                (1..=4).contains(&sizes.len())
                    && sizes.iter().all(|size| Self::Integer(1, 1 << 30).contains(size))
            }
            Self::Choice(words) => value.as_str().is_some_and(|word| words.contains(&word)),
            Self::Boolean => value.is_boolean(),
            Self::Expression => value.is_string(),
            Self::LevelOfColumn => value.as_object().is_some_and(|levels| {
                levels
                    .values()
                    .all(|level| level.is_string() || level.is_number() || level.is_boolean())
            }),
            Self::ColumnLists => {
                let is_column = |column: &Setting| column.is_string() || column.is_u64();
                let is_list = |list: &Setting| {
                    list.as_array().is_some_and(|columns| columns.iter().all(is_column))
                };
                value.as_array().is_some_and(|lists| lists.iter().all(is_list))
            }
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&match *self {
            Self::Integer(low, high) => format!("a whole number from {low} to {}", grouped(high)),
            Self::Fraction => "a number above 0 and at most 1".to_owned(),
            Self::Fractions => format!("{}, or a list of them", Self::Fraction),
            Self::BelowOne => "a number from 0 and below 1".to_owned(),
            Self::UnitInterval => "a number from 0 to 1".to_owned(),
            Self::NonNegative => "a finite number, 0 or more".to_owned(),
            Self::AtLeast(min) => format!("a finite number, {min} or more"),
            Self::Number => "a finite number".to_owned(),
            Self::Sizes => "a whole number above 0, or a list of up to four".to_owned(),
            Self::Choice(words) => format!("one of {}", listed(words)),
            Self::Boolean => "true or false".to_owned(),
            Self::Expression => "an expression".to_owned(),
            Self::LevelOfColumn => {
                r#"a mapping from columns to levels, such as {"zone": "north"}"#.to_owned()
            }
            Self::ColumnLists => "a list of lists of columns".to_owned(),
        })
    }
}

/// The declaration of one parameter.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its name.
    pub name: &'static str,
    /// Its default. Null means that it is chosen from the data or from other parameters.
    pub default: Setting,
    /// Its range.
    pub domain: Domain,
    /// What it does.
    pub description: &'static str,
}

/// Checks `given` against the declarations, adds the defaults, and fills the family's struct.
pub fn parse<T: DeserializeOwned>(
    family: &str,
    declared: &[Parameter],
    given: &Settings,
) -> Result<T> {
    let mut settings: Settings = declared
        .iter()
        .map(|parameter| (parameter.name.to_owned(), parameter.default.clone()))
        .collect();
    for (name, value) in given {
        let Some(parameter) = declared.iter().find(|parameter| parameter.name == name) else {
            let hint = suggestion(name, declared.iter().map(|parameter| parameter.name));
            return Err(Error::parameter(format!(
                "{family} has no parameter {}. {hint}",
                quoted(name)
            )));
        };
        if *value != parameter.default && !parameter.domain.contains(value) {
            let domain = parameter.domain;
            let value: String = value.to_string().chars().take(80).collect();
            return Err(Error::parameter(format!(
                "{family}.{name} is {value}, but must be {domain}"
            )));
        }
        settings.insert(name.clone(), value.clone());
    }
    serde_json::from_value(settings.into())
        .map_err(|error| Error::parameter(format!("{family}: {error}")))
}

/// Declares a struct of parameters: `/// description`, then `name: type = default, domain;`.
#[macro_export]
macro_rules! parameters {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $default:tt, $domain:expr;)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)*
        }

        impl $name {
            /// The name, default, range and description of each field.
            pub fn declared() -> Vec<$crate::parameters::Parameter> {
                vec![$($crate::parameters::Parameter {
                    name: stringify!($field),
                    default: $crate::parameters::json!($default),
                    domain: $domain,
                    description: concat!($($doc),+).trim(),
                }),*]
            }
        }
    };
}
