//! The subcommands. Each has a module with its arguments and a function `run`.

mod check;
mod completions;
mod devices;
mod distill;
mod evaluate;
mod examples;
mod explain;
mod export;
mod fit;
mod forecast;
mod import;
mod inspect;
mod predict;
mod report;
mod serve;

use clap::{Parser, Subcommand};
use clap_complete::Shell;
use tabmill::Result;

use crate::output::console::Console;

/// Turns a table into an accurate model.
#[derive(Parser)]
#[command(name = "tabmill", bin_name = "tabmill", version, after_help = examples::ALL)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 900)]
    pub json: bool,
    /// Print no progress and no notes
    #[arg(long, global = true, display_order = 900)]
    pub quiet: bool,
    /// Also print the plan, each learner's result, the leaderboard and every note
    #[arg(long, global = true, display_order = 900, conflicts_with = "quiet")]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train and ensemble models, print their held-out scores and save the result
    #[command(after_help = examples::FIT)]
    Fit(Box<fit::FitArgs>),
    /// Predict each row of a table
    #[command(after_help = examples::PREDICT)]
    Predict(predict::PredictArgs),
    /// Forecast the next steps of each series
    #[command(after_help = examples::FORECAST)]
    Forecast(forecast::ForecastArgs),
    /// Score a model on a table that has the target
    #[command(after_help = examples::EVALUATE)]
    Evaluate(evaluate::EvaluateArgs),
    /// Show feature importance, or with a table each feature's contribution to each row's score
    #[command(after_help = examples::EXPLAIN)]
    Explain(explain::ExplainArgs),
    /// Show what a model holds, or how a table would be read
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::InspectArgs),
    /// Look for signal and leaks in a table, or with a model for drift
    #[command(after_help = examples::CHECK)]
    Check(Box<check::CheckArgs>),
    /// Write a model's scores, curves and effects as one HTML page
    #[command(after_help = examples::REPORT)]
    Report(report::ReportArgs),
    /// Train one small, quick booster to give a model's predictions
    #[command(after_help = examples::DISTILL)]
    Distill(Box<distill::DistillArgs>),
    /// Write a model as ONNX or SQL, from raw columns to predictions
    #[command(after_help = examples::EXPORT)]
    Export(export::ExportArgs),
    /// Answer HTTP requests with a model's predictions
    #[command(after_help = examples::SERVE)]
    Serve(serve::ServeArgs),
    /// Turn a model of LightGBM, XGBoost or CatBoost into a tabmill model
    #[command(after_help = examples::IMPORT)]
    Import(import::ImportArgs),
    /// List the CPU and the GPUs, with any problem and how to fix it
    #[command(after_help = examples::DEVICES)]
    Devices(devices::DevicesArgs),
    /// Print a script with which a shell completes commands and flags
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
}

impl Command {
    /// Returns the exit status.
    pub fn run(self, console: &Console) -> Result<u8> {
        let done = match self {
            Self::Check(arguments) => return check::run(*arguments, console),
            Self::Fit(arguments) => fit::run(*arguments, console),
            Self::Predict(arguments) => predict::run(arguments, console),
            Self::Forecast(arguments) => forecast::run(arguments, console),
            Self::Evaluate(arguments) => evaluate::run(&arguments, console),
            Self::Explain(arguments) => explain::run(&arguments, console),
            Self::Inspect(arguments) => inspect::run(arguments, console),
            Self::Report(arguments) => report::run(&arguments, console),
            Self::Distill(arguments) => distill::run(*arguments, console),
            Self::Export(arguments) => export::run(&arguments, console),
            Self::Serve(arguments) => serve::run(arguments, console),
            Self::Import(arguments) => import::run(&arguments, console),
            Self::Devices(arguments) => devices::run(&arguments, console),
            Self::Completions { shell } => completions::run(shell, console),
        };
        done.map(|()| 0)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Arguments;

    /// Catches a declared option whose flag is a duplicate, or whose type no flag can have.
    #[test]
    fn the_flags_of_every_command_are_consistent() {
        Arguments::command().debug_assert();
    }
}
