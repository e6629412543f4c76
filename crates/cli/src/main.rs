//! The standalone `tabmill` command.

fn main() -> std::process::ExitCode {
    tabmill_cli::run(std::env::args_os()).into()
}
