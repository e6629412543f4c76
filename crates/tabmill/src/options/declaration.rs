//! The macro that declares the fit options, and the description of each option that it generates.
//!
//! A field has these attributes, in this order:
//!
//! ```text
//! /// The documentation.
//! #[serde(...)]               optional
//! #[allowed("...")]           completes the error message "... is not allowed. Give ..."
//! #[python("...")]            optional: the keyword in Python, if it is not the field's name
//! #[flag(key = value, ...)]   optional: the fields of `Flag`
//! pub name: Type,
//! ```

use std::any::Any;

/// The description of one field of the options struct `O`.
#[derive(Clone, Debug)]
pub struct Declaration<O> {
    /// The field's name, which is also its key in a configuration file.
    pub name: &'static str,
    /// The option's keyword in Python.
    pub python_name: &'static str,
    /// The field's documentation.
    pub description: &'static str,
    /// The values that are allowed, in words, for error messages.
    pub allowed: &'static str,
    /// The option's command-line flag, if it has one.
    pub flag: Option<Flag>,
    /// Borrows the field. The command line parses a flag according to the field's type.
    pub field: fn(&mut O) -> &mut dyn Any,
}

/// How the command line presents an option.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flag {
    /// The flag without its leading `--`.
    pub long: &'static str,
    /// The placeholder for the value in the help, such as `COL`. A switch has none.
    pub value_name: &'static str,
    /// The group of flags that the help lists it in.
    pub heading: Heading,
    /// Its position in that group. Flags with the same position are listed alphabetically.
    pub position: usize,
    /// The text in `--help`.
    pub help: &'static str,
    /// Whether one argument may hold several values, as in `0.1,0.5,0.9`.
    pub is_comma_separated: bool,
    /// Whether the value may start with `-`, as the label `-1` does.
    pub allows_hyphen: bool,
    /// The value that the flag has when it is given without one. `None` makes the value required.
    pub implied_value: Option<&'static str>,
    /// For a list, whether the flag adds to a configuration file's list instead of replacing it.
    pub appends: bool,
}

impl Flag {
    /// The flag's place in the help of `tabmill fit`: by heading, and then by position.
    pub fn display_order(&self) -> usize {
        100 * self.heading as usize + self.position
    }
}

/// A group of related flags. The help lists the groups in this order, without titles.
#[derive(Clone, Copy, Debug, Default)]
pub enum Heading {
    #[default]
    Target,
    Classes,
    Columns,
    Validation,
    Resuming,
    Search,
    Resources,
}

/// Defines the options struct, and a function `declared` that describes its fields.
/// [`Declaration`] and [`Flag`] must be in scope where it is called.
macro_rules! fit_options {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $(#[serde($($serde:tt)*)])?
                #[allowed($allowed:literal)]
                $(#[python($python_name:literal)])?
                $(#[flag($($key:ident = $value:expr),+)])?
                pub $field:ident: $type:ty,
            )*
        }
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[doc = $doc])+ $(#[serde($($serde)*)])? pub $field: $type,)*
        }

        impl $name {
            /// The declaration of each option, in the order of the fields.
            #[doc(hidden)]
            pub fn declared() -> Vec<Declaration<Self>> {
                vec![$(Declaration {
                    name: stringify!($field),
                    python_name: [$($python_name,)? stringify!($field)][0],
                    description: concat!($($doc),+).trim(),
                    allowed: $allowed,
                    flag: [$(Some(Flag { $($key: $value,)+ ..Flag::default() }),)? None][0],
                    field: |options: &mut Self| &mut options.$field,
                }),*]
            }
        }
    };
}

pub(super) use fit_options;
