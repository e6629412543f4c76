use std::path::{Path, PathBuf};

use tabmill::internal::text::quoted;
use tabmill::{Error, FitOptions, Result, Trainer};

use crate::arguments::{Fit, check_output, input, is_dash};
use crate::console::Console;
use crate::{config, interrupt, layout};

pub fn run(arguments: Fit, console: &Console) -> Result<()> {
    let trainer = Trainer::new(&options(&arguments)?)?;
    let Fit { table, valid, output, config, .. } = arguments;
    let output = output.unwrap_or_else(|| default_output(&table));
    if is_dash(&output) {
        return Err(Error::parameter(
            "a model cannot go to standard output. Give a file name to -o",
        ));
    }
    if is_dash(&table) && valid.as_deref().is_some_and(is_dash) {
        return Err(Error::parameter("standard input holds one table. Give a file to --valid"));
    }
    check_output(&output, [&table].into_iter().chain(&valid).chain(&config))?;

    let model = trainer.fit(input(&table), valid.as_deref().map(input), console)?;
    interrupt::while_writing(|| model.save(&output))?;

    let mut json = model.to_json();
    json["output"] = output.to_string_lossy().into();
    console.finish(
        model.notes(),
        &json,
        &format!("{}Saved to {}\n", layout::model(&model), output.display()),
    )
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
fn options(flags: &Fit) -> Result<FitOptions> {
    let mut options = flags.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
    match &flags.target {
        Some(target) => options.target.clone_from(target),
        None if options.target.is_empty() => {
            return Err(Error::parameter(
                "no target is named. Give --target, or target in the configuration",
            ));
        }
        None => {}
    }
    options.task = flags.task.or(options.task);
    options.loss = flags.loss.clone().or(options.loss);
    options.tweedie_power = flags.tweedie_power.or(options.tweedie_power);
    options.exposure = flags.exposure.clone().or(options.exposure);
    options.monotone.extend(flags.monotone.iter().cloned());
    if let Some((name, _)) =
        flags.monotone.iter().find(|(name, way)| options.monotone[name] != *way)
    {
        let name = quoted(name);
        return Err(Error::parameter(format!(
            "--monotone has {name} both up and down. Choose one"
        )));
    }
    options.weight = flags.weight.clone().or(options.weight);
    options.group = flags.group.clone().or(options.group);
    options.memory = flags.memory.clone().or(options.memory);
    options.spill_dir = flags.spill_dir.clone().or(options.spill_dir);
    options.effort = flags.effort.clone().or(options.effort);
    options.device = flags.device.clone().or(options.device);
    options.threads = flags.threads.or(options.threads);
    options.seed = flags.seed.unwrap_or(options.seed);
    if !flags.models.is_empty() {
        options.models.clone_from(&flags.models);
    }
    if !flags.baseline.is_empty() {
        options.baseline.clone_from(&flags.baseline);
    }
    options.read = flags.read.over(options.read)?;
    options.drop.extend(flags.drop.iter().cloned());
    options.roles.extend(flags.roles.role.iter().cloned());
    options.params.extend(flags.set.iter().cloned());
    Ok(options)
}
