//! How a flag is parsed and applied, for each type that a fit option can have.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use serde_json::Value;
use tabmill::internal::text::quoted;
use tabmill::{ClassWeight, Cv, Direction, Error, Label, ReadOptions, Result, Role, Task};

/// What the command line holds for one flag.
pub struct Given<'a> {
    pub matches: &'a ArgMatches,
    pub id: &'static str,
    /// The flag without its leading `--`, for error messages.
    pub long: &'static str,
    /// Whether a list is added to instead of replaced.
    pub appends: bool,
}

impl Given<'_> {
    pub fn is_present(&self) -> bool {
        self.matches.value_source(self.id) == Some(ValueSource::CommandLine)
    }

    fn one<T: Any + Clone + Send + Sync>(&self) -> Option<T> {
        self.matches.get_one(self.id).cloned()
    }

    fn many<T: Any + Clone + Send + Sync>(&self) -> Vec<T> {
        self.matches.get_many(self.id).into_iter().flatten().cloned().collect()
    }
}

/// The type of an option that has a flag.
trait FlagValue: Any {
    /// Sets the flag's parser, and whether it may be repeated. The default takes one string.
    fn configure(arg: Arg) -> Arg {
        arg
    }

    /// Overrides the option's current value, which may be from a configuration file.
    fn apply(&mut self, given: &Given<'_>) -> Result<()>;
}

/// The methods of a [`FlagValue`], for a field whose type is known only at run time.
pub struct ValueType {
    pub configure: fn(Arg) -> Arg,
    pub apply: fn(&mut dyn Any, &Given<'_>) -> Result<()>,
}

impl ValueType {
    /// Returns `None` if no flag can have the type of `field`.
    pub fn of(field: &dyn Any) -> Option<Self> {
        let candidates = [
            Self::matching::<bool>,
            Self::matching::<u64>,
            Self::matching::<Option<usize>>,
            Self::matching::<Option<f64>>,
            Self::matching::<Option<String>>,
            Self::matching::<Option<PathBuf>>,
            Self::matching::<Option<Task>>,
            Self::matching::<Option<Label>>,
            Self::matching::<Option<Cv>>,
            Self::matching::<Option<ClassWeight>>,
            Self::matching::<Vec<f64>>,
            Self::matching::<Vec<String>>,
            Self::matching::<BTreeMap<String, f64>>,
            Self::matching::<BTreeMap<String, Direction>>,
            Self::matching::<BTreeMap<String, Role>>,
            Self::matching::<BTreeMap<String, Value>>,
            Self::matching::<ReadOptions>,
        ];
        candidates.into_iter().find_map(|matching| matching(field))
    }

    fn matching<T: FlagValue>(field: &dyn Any) -> Option<Self> {
        field.is::<T>().then_some(Self {
            configure: T::configure,
            apply: |field, given| field.downcast_mut::<T>().expect("the type matched").apply(given),
        })
    }
}

fn repeatable(arg: Arg) -> Arg {
    arg.action(ArgAction::Append)
}

/// Implements [`FlagValue`] for an optional value of each type that clap can parse by itself.
macro_rules! optional_values {
    ($($type:ty),*) => {$(
        impl FlagValue for Option<$type> {
            fn configure(arg: Arg) -> Arg {
                arg.value_parser(value_parser!($type))
            }

            fn apply(&mut self, given: &Given<'_>) -> Result<()> {
                *self = given.one();
                Ok(())
            }
        }
    )*};
}

optional_values!(usize, f64, String, PathBuf, Task);

/// Implements [`FlagValue`] for a list of each type that clap can parse by itself.
macro_rules! list_values {
    ($($type:ty),*) => {$(
        impl FlagValue for Vec<$type> {
            fn configure(arg: Arg) -> Arg {
                repeatable(arg).value_parser(value_parser!($type))
            }

            fn apply(&mut self, given: &Given<'_>) -> Result<()> {
                if !given.appends {
                    self.clear();
                }
                self.extend(given.many::<$type>());
                Ok(())
            }
        }
    )*};
}

list_values!(f64, String);

impl FlagValue for bool {
    fn configure(arg: Arg) -> Arg {
        arg.action(ArgAction::SetTrue)
    }

    fn apply(&mut self, _: &Given<'_>) -> Result<()> {
        *self = true;
        Ok(())
    }
}

impl FlagValue for u64 {
    fn configure(arg: Arg) -> Arg {
        arg.value_parser(value_parser!(u64))
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        *self = given.one().unwrap_or(*self);
        Ok(())
    }
}

impl FlagValue for Option<Label> {
    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        *self = given.one().map(Label::Text);
        Ok(())
    }
}

/// A number of folds, or else the name of a column.
impl FlagValue for Option<Cv> {
    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        *self = given.one().map(|text: String| text.parse().map_or(Cv::Column(text), Cv::Count));
        Ok(())
    }
}

/// `balanced`, or `LABEL=X` repeated.
impl FlagValue for Option<ClassWeight> {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg)
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        *self = Some(if given.many::<String>() == ["balanced"] {
            ClassWeight::Balanced
        } else {
            ClassWeight::Given(numbers_by_label(given, ", or only balanced")?)
        });
        Ok(())
    }
}

/// `LABEL=X`, repeated.
impl FlagValue for BTreeMap<String, f64> {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg)
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        self.extend(numbers_by_label(given, "")?);
        Ok(())
    }
}

/// `COL=up` or `COL=down`, repeated.
impl FlagValue for BTreeMap<String, Direction> {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg)
            .value_parser(|text: &str| column_setting::<Direction>(text, "COL=up or COL=down"))
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        let constraints = given.many::<(String, Direction)>();
        self.extend(constraints.iter().cloned());
        match constraints.iter().find(|(column, direction)| self[column] != *direction) {
            Some((column, _)) => Err(Error::parameter(format!(
                "--{} has {} both up and down. Choose one",
                given.long,
                quoted(column)
            ))),
            None => Ok(()),
        }
    }
}

/// `COL=ROLE`, repeated.
impl FlagValue for BTreeMap<String, Role> {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg).value_parser(|text: &str| {
            column_setting::<Role>(text, "COL=ROLE, such as zip=categorical")
        })
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        self.extend(given.many::<(String, Role)>());
        Ok(())
    }
}

/// `NAME=VALUE`, repeated.
impl FlagValue for BTreeMap<String, Value> {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg).value_parser(parameter_setting)
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        let mut settings = Self::new();
        for (name, value) in given.many::<(String, Value)>() {
            match (settings.get_mut(&name), value) {
                (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                (_, value) => drop(settings.insert(name, value)),
            }
        }
        self.extend(settings);
        Ok(())
    }
}

/// `KEY=VALUE`, repeated.
impl FlagValue for ReadOptions {
    fn configure(arg: Arg) -> Arg {
        repeatable(arg)
    }

    fn apply(&mut self, given: &Given<'_>) -> Result<()> {
        for pair in given.many::<String>() {
            pair.split_once('=')
                .ok_or_else(|| Error::parameter("write KEY=VALUE, such as date_order=dmy"))
                .and_then(|(key, value)| self.set(key.trim(), value))
                .map_err(|error| error.within(format!("--{}", given.long)))?;
        }
        Ok(())
    }
}

/// Parses each `LABEL=X`. `alternative` ends the error message.
fn numbers_by_label(given: &Given<'_>, alternative: &str) -> Result<BTreeMap<String, f64>> {
    let parse = |text: &String| {
        text.rsplit_once('=')
            .and_then(|(label, number)| Some((label.to_owned(), number.trim().parse().ok()?)))
            .ok_or_else(|| {
                Error::parameter(format!(
                    "--{} has {}. Write LABEL=X, such as yes=5{alternative}",
                    given.long,
                    quoted(text)
                ))
            })
    };
    given.many().iter().map(parse).collect()
}

/// Parses `COL=VALUE`, splitting at the last `=` because a column's name may contain one.
fn column_setting<T: FromStr<Err = Error>>(text: &str, form: &str) -> Result<(String, T)> {
    let (name, value) =
        text.rsplit_once('=').ok_or_else(|| Error::parameter(format!("write {form}")))?;
    Ok((name.to_owned(), value.parse()?))
}

/// Parses `NAME=VALUE`. A value that is not JSON is a string, except that Python's `None`, `True`
/// and `False` are accepted too.
fn parameter_setting(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("write NAME=VALUE, such as boost.max_depth=6")?;
    let value = value.trim();
    let number = || value.parse().ok().and_then(serde_json::Number::from_f64).map(Into::into);
    let parsed = match value.to_lowercase().as_str() {
        "none" => Some(Value::Null),
        lower @ ("true" | "false") => Some((lower == "true").into()),
        _ => serde_json::from_str(value).ok().or_else(number),
    };
    Ok((name.trim().to_owned(), parsed.unwrap_or_else(|| value.into())))
}
