//! `tabmill completions`: prints a shell completion script.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;
use tabmill::Result;

use super::Arguments;
use crate::output::console::Console;

pub fn run(shell: Shell, console: &Console) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tabmill", &mut script);
    let script = String::from_utf8_lossy(&script);
    console.finish(&[], &json!({ "script": script }), &script)
}
