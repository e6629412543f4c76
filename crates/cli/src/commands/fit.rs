//! `tabmill fit`: trains a model and saves it.

use std::path::{Path, PathBuf};

use clap::Args;
use tabmill::internal::{Context, Format};
use tabmill::{Error, FitOptions, PredictOptions, Result, Trainer};

use crate::flags::{OptionFlag, OptionFlags, OptionSet, config};
use crate::output::console::Console;
use crate::output::{summary, text};
use crate::paths::{check_output, input, is_dash};
use crate::process::interrupt;

#[derive(Args)]
pub struct FitArgs {
    /// A CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM file, or - for standard input
    table: PathBuf,
    #[command(flatten)]
    options: OptionFlags<FitArgs>,
    // The flags below are about files, so they are not fit options. Their `display_order` puts them
    // among the options' flags, where it is 100 times the heading's index plus the position.
    /// Where to save the model [default: the table's name with .tabmill, in this folder]
    #[arg(short, long, value_name = "MODEL", display_order = 1)]
    output: Option<PathBuf>,
    /// A validation table for early stopping and scoring; never trained on. Of several, the last is
    /// used for early stopping
    #[arg(long, value_name = "TABLE", display_order = 300)]
    valid: Vec<PathBuf>,
    /// Write each row's out-of-fold prediction to this file, in any format that predict writes
    #[arg(long, value_name = "FILE", conflicts_with = "valid", display_order = 303)]
    oof: Option<PathBuf>,
    /// A column to copy to the --oof file, in addition to identifiers; may be repeated
    #[arg(long, value_name = "COL", requires = "oof", display_order = 303)]
    keep: Vec<String>,
    /// Write the model's report to this HTML file
    #[arg(long, value_name = "FILE", display_order = 304)]
    report: Option<PathBuf>,
    /// Save without what only further training needs: a Tsetlin machine's states
    #[arg(long, display_order = 400)]
    prediction_only: bool,
    /// A TOML file of options and parameters; flags override it
    #[arg(long, value_name = "FILE", display_order = 508)]
    config: Option<PathBuf>,
}

impl OptionSet for FitArgs {
    fn flags() -> Vec<OptionFlag> {
        let mut flags = OptionFlag::all();
        for flag in flags.iter_mut().filter(|flag| flag.name == "target") {
            flag.arg = flag.arg.clone().required_unless_present_any(["config", "init_model"]);
        }
        flags
    }
}

pub fn run(arguments: FitArgs, console: &Console) -> Result<()> {
    let options = options(&arguments)?;
    let mut trainer = Trainer::new(&options)?;
    let FitArgs { table, valid, output, config, oof, keep, report, .. } = arguments;
    if oof.is_some() {
        if options.max_latency.is_some() {
            return Err(Error::parameter(
                "--max-latency may replace the model by one that has no out-of-fold predictions. \
                 Fit with --oof alone, and then use tabmill distill",
            ));
        }
        trainer = trainer.keeping(keep);
    }
    let output = output.unwrap_or_else(|| default_output(&table));
    if is_dash(&output) {
        return Err(Error::parameter(
            "a model cannot go to standard output. Give a file name to -o",
        ));
    }
    if valid.iter().chain([&table]).filter(|path| is_dash(path)).count() > 1 {
        return Err(Error::parameter("standard input holds one table. Give a file to --valid"));
    }
    let outputs: Vec<_> = [&output].into_iter().chain(&oof).chain(&report).collect();
    for (index, path) in outputs.iter().enumerate() {
        if is_dash(path) || outputs[..index].contains(path) {
            return Err(Error::parameter(
                "the model, --oof and --report each need a file of their own. Give different names",
            ));
        }
        check_output(path, [&table].into_iter().chain(&valid).chain(&config))?;
    }
    let has_other_outputs = outputs.len() > 1;
    let oof = oof
        .as_deref()
        .map(|path| Format::of(path, false).map(|format| (path, format)))
        .transpose()?;

    let model = trainer.fit(
        input(&table),
        &valid.iter().map(|path| input(path)).collect::<Vec<_>>(),
        console,
    )?;
    let model = if arguments.prediction_only { model.for_prediction()? } else { model };
    // A Ctrl-C that came after the last learner has nothing left to stop, so it is cleared.
    let is_partial = interrupt::has_stopped_early();
    interrupt::take_as_early_stop();
    let output = if is_partial { output.with_extension("partial.tabmill") } else { output };
    interrupt::while_writing(|| model.save(&output))?;
    let after_saving =
        |error: Error| error.within(format!("the model is saved to {}, but", output.display()));
    if let Some(path) = report.filter(|_| !is_partial) {
        let mut scoring = PredictOptions::default();
        scoring.threads = options.threads;
        let page = model.report(None, &scoring, console).map_err(after_saving)?;
        crate::output::file::write(&path, |out| out.write_all(page.as_bytes()))
            .map_err(after_saving)?;
    }
    if let Some((path, format)) = oof.filter(|_| !is_partial) {
        let predictions = model.oof().map_err(after_saving)?;
        let context = Context::new(options.threads, console)?;
        crate::output::file::write(path, |out| predictions.write(format, out, &context).map(drop))
            .map_err(after_saving)?;
    }

    let mut json = model.to_json();
    json["output"] = output.to_string_lossy().into();
    let skipped = if is_partial && has_other_outputs {
        ", with no report or held-out predictions"
    } else {
        ""
    };
    let (notes, text) = match console.verbose {
        true => (model.notes().to_vec(), text::model(&model)),
        false => (summary::warnings(&model), summary::text(&model, &table)),
    };
    console.finish(&notes, &json, &format!("{text}Saved to {}{skipped}\n", output.display()))?;
    if is_partial { Err(Error::interrupted()) } else { Ok(()) }
}

fn default_output(table: &Path) -> PathBuf {
    let is_gzipped =
        table.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let table = if is_gzipped { &table.with_extension("") } else { table };
    let mut name =
        table.file_stem().filter(|_| !is_dash(table)).unwrap_or("model".as_ref()).to_owned();
    name.push(".tabmill");
    name.into()
}

/// The configuration file's options, overridden by the flags.
fn options(arguments: &FitArgs) -> Result<FitOptions> {
    let configured = arguments.config.as_deref().map(config::read).transpose()?;
    let options = arguments.options.apply(configured.unwrap_or_default())?;
    if options.target.is_empty() && options.init_model.is_none() {
        return Err(Error::parameter(
            "no target is named. Give --target, or target in the configuration",
        ));
    }
    Ok(options)
}
