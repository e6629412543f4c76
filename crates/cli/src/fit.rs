use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tabmill::internal::text::quoted;
use tabmill::internal::{Context, Format};
use tabmill::{ClassWeight, Cv, Error, FitOptions, Label, PredictOptions, Result, Trainer};

use crate::arguments::Fit;
use crate::console::Console;
use crate::paths::{check_output, input, is_dash};
use crate::{config, interrupt, layout};

pub fn run(arguments: Fit, console: &Console) -> Result<()> {
    let options = options(&arguments)?;
    let trainer = Trainer::new(&options)?;
    let Fit { table, valid, output, config, oof, report, .. } = arguments;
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
    for (number, own) in outputs.iter().enumerate() {
        if is_dash(own) || outputs[..number].contains(own) {
            return Err(Error::parameter(
                "the model, --oof and --report each need a file of their own. Give different names",
            ));
        }
        check_output(own, [&table].into_iter().chain(&valid).chain(&config))?;
    }
    let has_more = outputs.len() > 1;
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
    // A Ctrl-C that came after the last learner has nothing left to cut short.
    let is_partial = interrupt::has_settled();
    interrupt::settle();
    let output = if is_partial { output.with_extension("partial.tabmill") } else { output };
    interrupt::while_writing(|| model.save(&output))?;
    let saved =
        |error: Error| error.within(format!("the model is saved to {}, but", output.display()));
    if let Some(path) = report.filter(|_| !is_partial) {
        let mut scoring = PredictOptions::default();
        scoring.threads = options.threads;
        let page = model.report(None, &scoring, console).map_err(saved)?;
        crate::output::write(&path, |out| out.write_all(page.as_bytes())).map_err(saved)?;
    }
    if let Some((path, format)) = oof.filter(|_| !is_partial) {
        let predictions = model.oof().map_err(saved)?;
        let context = Context::new(options.threads, console)?;
        crate::output::write(path, |out| predictions.write(format, out, &context).map(drop))
            .map_err(saved)?;
    }

    let mut json = model.to_json();
    json["output"] = output.to_string_lossy().into();
    let skipped =
        if is_partial && has_more { ", with no report or held-out predictions" } else { "" };
    console.finish(
        model.notes(),
        &json,
        &format!("{}Saved to {}{skipped}\n", layout::model(&model), output.display()),
    )?;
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
fn options(flags: &Fit) -> Result<FitOptions> {
    let mut options = flags.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
    replace(&mut options.target, &flags.target);
    if options.target.is_empty() && flags.init_model.is_none() && options.init_model.is_none() {
        return Err(Error::parameter(
            "no target is named. Give --target, or target in the configuration",
        ));
    }
    options.huber_delta = flags.huber_delta.or(options.huber_delta);
    options.metric = flags.metric.clone().or(options.metric);
    options.class_weight = class_weight(&flags.class_weight)?.or(options.class_weight);
    options.query = flags.query.clone().or(options.query);
    options.event = flags.event.clone().or(options.event);
    let cv = |own: &String| own.parse().map_or_else(|_| Cv::Column(own.clone()), Cv::Count);
    options.cv = flags.cv.as_ref().map(cv).or(options.cv);
    options.order_by = flags.order_by.clone().or(options.order_by);
    options.positive = flags.positive.clone().map(Label::Text).or(options.positive);
    options.cost.extend(by_label(&flags.cost, "--cost", "")?);
    options.time_limit = flags.time_limit.clone().or(options.time_limit);
    options.max_models = flags.max_models.or(options.max_models);
    options.embed = flags.embed.clone().or(options.embed);
    options.transparent |= flags.transparent;
    options.exportable |= flags.exportable;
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

fn by_label(flags: &[String], name: &str, otherwise: &str) -> Result<BTreeMap<String, f64>> {
    let pair = |flag: &String| {
        let pair = flag
            .rsplit_once('=')
            .and_then(|(label, number)| Some((label.to_owned(), number.trim().parse().ok()?)));
        pair.ok_or_else(|| {
            Error::parameter(format!(
                "{name} has {}. Write LABEL=X, such as yes=5{otherwise}",
                quoted(flag)
            ))
        })
    };
    flags.iter().map(pair).collect()
}

fn class_weight(flags: &[String]) -> Result<Option<ClassWeight>> {
    Ok(match flags {
        [] => None,
        [only] if only == "balanced" => Some(ClassWeight::Balanced),
        _ => Some(ClassWeight::Given(by_label(flags, "--class-weight", ", or only balanced")?)),
    })
}
