//! Builds flags from the declarations of the fit options, and applies them to [`FitOptions`].

use std::any::Any;
use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use tabmill::{FitOptions, Result};

use super::values::{Given, ValueType};

/// The flag of one fit option.
pub struct OptionFlag {
    /// The option's name, which is also the id of `arg`.
    pub name: &'static str,
    pub arg: Arg,
    long: &'static str,
    appends: bool,
    field: fn(&mut FitOptions) -> &mut dyn Any,
    value_type: ValueType,
}

impl OptionFlag {
    /// The flags of all options that have one, each with its place in the help of `fit`.
    pub fn all() -> Vec<Self> {
        let mut defaults = FitOptions::default();
        let mut flags = Vec::new();
        for option in FitOptions::declared() {
            let Some(flag) = option.flag else { continue };
            let value_type = ValueType::of((option.field)(&mut defaults))
                .expect("the type of an option with a flag is listed in `ValueType::of`");
            let mut arg = Arg::new(option.name)
                .long(flag.long)
                .help(flag.help)
                .display_order(flag.display_order())
                .value_delimiter(flag.is_comma_separated.then_some(','))
                .allow_hyphen_values(flag.allows_hyphen);
            if !flag.value_name.is_empty() {
                arg = arg.value_name(flag.value_name);
            }
            if let Some(value) = flag.implied_value {
                arg = arg.num_args(0..=1).default_missing_value(value);
            }
            flags.push(Self {
                name: option.name,
                arg: (value_type.configure)(arg),
                long: flag.long,
                appends: flag.appends,
                field: option.field,
                value_type,
            });
        }
        flags
    }

    /// The flag of one option, for a command other than `fit`. The help lists it where it is added.
    pub fn named(name: &str) -> Self {
        let flag = Self::all().into_iter().find(|flag| flag.name == name);
        let flag = flag.expect("a command names only options that have a flag");
        Self { arg: flag.arg.display_order(None), ..flag }
    }
}

/// The fit options that a command takes.
pub trait OptionSet {
    fn flags() -> Vec<OptionFlag>;
}

/// The values that were given for the flags of `S`. A command flattens it into its arguments.
pub struct OptionFlags<S> {
    matches: ArgMatches,
    set: PhantomData<S>,
}

impl<S: OptionSet> OptionFlags<S> {
    /// Returns `options`, overridden by each flag that was given.
    pub fn apply(&self, mut options: FitOptions) -> Result<FitOptions> {
        for flag in S::flags() {
            let given = self.given(&flag);
            if given.is_present() {
                (flag.value_type.apply)((flag.field)(&mut options), &given)?;
            }
        }
        Ok(options)
    }

    pub fn is_any_given(&self) -> bool {
        S::flags().iter().any(|flag| self.given(flag).is_present())
    }

    fn given(&self, flag: &OptionFlag) -> Given<'_> {
        Given { matches: &self.matches, id: flag.name, long: flag.long, appends: flag.appends }
    }
}

impl<S: OptionSet> Args for OptionFlags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::flags().into_iter().map(|flag| flag.arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S> FromArgMatches for OptionFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { matches: matches.clone(), set: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.matches.clone_from(matches);
        Ok(())
    }
}
