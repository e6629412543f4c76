use std::path::{Path, PathBuf};

use tabmill::internal::text::quoted;
use tabmill::{ClassWeight, Error, FitOptions, Result, Trainer};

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
    if valid.iter().chain([&table]).filter(|path| is_dash(path)).count() > 1 {
        return Err(Error::parameter("standard input holds one table. Give a file to --valid"));
    }
    check_output(&output, [&table].into_iter().chain(&valid).chain(&config))?;

    let model = trainer.fit(
        input(&table),
        &valid.iter().map(|path| input(path)).collect::<Vec<_>>(),
        console,
    )?;
    let model = if arguments.prediction_only { model.for_prediction()? } else { model };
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
    replace(&mut options.target, &flags.target);
    if options.target.is_empty() {
        return Err(Error::parameter(
            "no target is named. Give --target, or target in the configuration",
        ));
    }
    options.huber_delta = flags.huber_delta.or(options.huber_delta);
    options.metric = flags.metric.clone().or(options.metric);
    options.class_weight = class_weight(&flags.class_weight)?.or(options.class_weight);
    options.query = flags.query.clone().or(options.query);
    options.event = flags.event.clone().or(options.event);
    options.cv = flags.cv.or(options.cv);
    options.init_model = flags.init_model.clone().or(options.init_model);
    options.checkpoint = flags.checkpoint.clone().or(options.checkpoint);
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
    options.noise = flags.noise.clone().or(options.noise);
    options.group = flags.group.clone().or(options.group);
    options.memory = flags.memory.clone().or(options.memory);
    options.spill_dir = flags.spill_dir.clone().or(options.spill_dir);
    options.effort = flags.effort.clone().or(options.effort);
    options.device = flags.device.clone().or(options.device);
    options.threads = flags.threads.or(options.threads);
    options.seed = flags.seed.unwrap_or(options.seed);
    replace(&mut options.models, &flags.models);
    replace(&mut options.baseline, &flags.baseline);
    replace(&mut options.quantiles, &flags.quantiles);
    options.read = flags.read.over(options.read)?;
    options.drop.extend(flags.drop.iter().cloned());
    options.roles.extend(flags.roles.role.iter().cloned());
    options.params.extend(flags.set.iter().cloned());
    Ok(options)
}

fn replace<T: Clone>(list: &mut Vec<T>, flags: &[T]) {
    if !flags.is_empty() {
        *list = flags.to_vec();
    }
}

fn class_weight(flags: &[String]) -> Result<Option<ClassWeight>> {
    let pair = |flag: &String| {
        let pair = flag
            .rsplit_once('=')
            .and_then(|(label, weight)| Some((label.to_owned(), weight.trim().parse().ok()?)));
        pair.ok_or_else(|| {
            Error::parameter(format!(
                "--class-weight has {}. Write LABEL=X, such as yes=5, or only balanced",
                quoted(flag)
            ))
        })
    };
    Ok(match flags {
        [] => None,
        [only] if only == "balanced" => Some(ClassWeight::Balanced),
        _ => Some(ClassWeight::Given(flags.iter().map(pair).collect::<Result<_>>()?)),
    })
}
