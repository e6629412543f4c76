//! The `tabmill` command, as a function so that the Python wheel can install it too.

mod allocator;
mod arguments;
mod check;
mod completions;
mod config;
mod console;
mod devices;
mod evaluate;
mod examples;
mod explain;
mod export;
mod fit;
mod inspect;
mod interrupt;
mod layout;
mod output;
mod paths;
mod predict;
mod report;

use std::ffi::OsString;

use clap::Parser;
use tabmill::ErrorKind;
use tabmill::internal::catch_panic;

use crate::arguments::{Arguments, Command};
pub use crate::config::read as read_config;
use crate::console::Console;

/// Runs the command and returns its exit status. It takes over Ctrl-C and the panic hook, and ends
/// the process if memory runs out.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, json, quiet } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    // A panic is reported once, as an internal error.
    std::panic::set_hook(Box::new(|_| {}));
    interrupt::listen();
    allocator::report_refusals();
    let console = Console::new(json, quiet);
    let outcome = catch_panic(|| match command {
        Command::Fit(arguments) => fit::run(*arguments, &console),
        Command::Predict(arguments) => predict::run(arguments, &console),
        Command::Evaluate(arguments) => evaluate::run(&arguments, &console),
        Command::Explain(arguments) => explain::run(arguments, &console),
        Command::Inspect(arguments) => inspect::run(arguments, &console),
        Command::Check(arguments) => check::run(*arguments, &console),
        Command::Report(arguments) => report::run(&arguments, &console),
        Command::Export(arguments) => export::run(&arguments, &console),
        Command::Devices(arguments) => devices::run(&arguments, &console),
        Command::Completions { shell } => completions::run(shell, &console),
    });
    let Err(error) = outcome else { return 0 };
    console.fail(&error);
    match error.kind() {
        ErrorKind::Data | ErrorKind::Parameter | ErrorKind::ModelFile => 2,
        ErrorKind::Device => 3,
        ErrorKind::Interrupted => interrupt::EXIT_STATUS,
        _ => 1,
    }
}
