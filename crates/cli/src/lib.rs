//! The `tabmill` command, as a function so that the Python wheel can install it too.

mod commands;
mod flags;
mod output;
mod paths;
mod process;

use std::ffi::OsString;

use clap::Parser;
use tabmill::ErrorKind;
use tabmill::internal::catch_panic;

use crate::commands::Arguments;
pub use crate::flags::config::read as read_config;
use crate::output::console::Console;
use crate::process::{allocator, interrupt};

/// Runs the command and returns its exit status. It takes over Ctrl-C and the panic hook, and ends
/// the process if memory runs out.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, json, quiet, verbose } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    // A panic is reported once, as an internal error.
    std::panic::set_hook(Box::new(|_| {}));
    interrupt::listen();
    allocator::exit_on_failure();
    let console = Console::new(json, quiet, verbose);
    let error = match catch_panic(|| command.run(&console)) {
        Ok(status) => return status,
        Err(error) => error,
    };
    console.fail(&error);
    match error.kind() {
        ErrorKind::Data | ErrorKind::Parameter | ErrorKind::ModelFile => 2,
        ErrorKind::Device => 3,
        ErrorKind::Interrupted => interrupt::EXIT_STATUS,
        _ => 1,
    }
}
