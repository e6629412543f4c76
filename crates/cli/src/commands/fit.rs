//! `tabmill fit`: trains a model and saves it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use tabmill::internal::USUAL_EMBEDDING;
use tabmill::internal::text::quoted;
use tabmill::internal::{Context, Format};
use tabmill::{ClassWeight, Cv, Error, FitOptions, Label, PredictOptions, Result, Trainer};
use tabmill::{Direction, Task};

use crate::flags::{Read, Roles, config, direction, setting};
use crate::output::console::Console;
use crate::output::text;
use crate::paths::{check_output, input, is_dash};
use crate::process::interrupt;

#[derive(Args)]
pub struct FitArgs {
    /// A CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM file, or - for standard input
    table: PathBuf,
    /// The column to predict; repeat it for several numbers, or several labels of 0 and 1
    #[arg(long, value_name = "COL", required_unless_present_any = ["config", "init_model"])]
    target: Vec<String>,
    /// Where to save the model [default: the table's name with .tabmill, in this folder]
    #[arg(short, long, value_name = "MODEL")]
    output: Option<PathBuf>,
    /// binary, multiclass, multilabel, regression, ranking or survival [default: inferred from the target]
    #[arg(long)]
    task: Option<Task>,
    /// log_loss, squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie, lambdamart,
    /// pairwise, cox or aft; it implies the task
    #[arg(long, value_name = "NAME")]
    loss: Option<String>,
    /// For --loss tweedie, between 1 and 2 [default: 1.5]
    #[arg(long, value_name = "P")]
    tweedie_power: Option<f64>,
    /// For --loss huber, the error from which it is linear [default: from the target's spread]
    #[arg(long, value_name = "X")]
    huber_delta: Option<f64>,
    /// The quantiles to predict, such as 0.1,0.5,0.9
    #[arg(long, value_name = "LEVELS", value_delimiter = ',')]
    quantiles: Vec<f64>,
    /// What early stopping follows and the score shows first [default: the loss's own]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Of two classes, the one that scores, reasons, --monotone, a threshold and f1 are about [default: the second]
    #[arg(long, value_name = "LABEL", allow_hyphen_values = true)]
    positive: Option<String>,
    /// The cost of missing a row of a class, where the others cost 1; may be repeated
    #[arg(long, value_name = "LABEL=X", allow_hyphen_values = true)]
    cost: Vec<String>,
    /// How much a class counts in training, or balanced; may be repeated
    #[arg(long, value_name = "LABEL=X")]
    class_weight: Vec<String>,
    /// For ranking, a column whose label the rows of one query share
    #[arg(long, value_name = "COL")]
    query: Option<String>,
    /// For survival, a column that is true where the duration ended with the event
    #[arg(long, value_name = "COL")]
    event: Option<String>,
    /// The only way that a column may move the prediction: up or down; may be repeated
    #[arg(long, value_name = "COL=WAY", value_parser = direction)]
    monotone: Vec<(String, Direction)>,
    /// A column that a count or an amount is proportional to, needed at predict too
    #[arg(long, value_name = "COL")]
    exposure: Option<String>,
    /// A column of row weights; rows of weight 0 are left out
    #[arg(long, value_name = "COL")]
    weight: Option<String>,
    /// A column of labels; rows that share one are held out together
    #[arg(long, value_name = "COL")]
    group: Option<String>,
    /// For gp, a column with the variance of each row's noise
    #[arg(long, value_name = "COL")]
    noise: Option<String>,
    /// A column of scores on the link scale for the model to add to, needed at predict too; repeat
    /// it for each of over two classes
    #[arg(long, value_name = "COL")]
    baseline: Vec<String>,
    /// A column not to use; may be repeated
    #[arg(long, value_name = "COL")]
    drop: Vec<String>,
    #[command(flatten)]
    roles: Roles,
    #[command(flatten)]
    read: Read,
    /// A table to stop and score on, in place of held-out rows; never trained on. Of several, the last
    /// decides when to stop
    #[arg(long, value_name = "TABLE")]
    valid: Vec<PathBuf>,
    /// A number of folds to stop and score on, or a column that has each row's fold
    #[arg(long, value_name = "N|COL")]
    cv: Option<String>,
    /// A column of times or numbers; rows are then scored by models of earlier rows alone
    #[arg(long, value_name = "COL")]
    order_by: Option<String>,
    /// A file as for predict, to get the out-of-fold prediction of each row
    #[arg(long, value_name = "FILE", conflicts_with = "valid")]
    oof: Option<PathBuf>,
    /// An HTML file to get the model's report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Save without what only further training needs: a Tsetlin machine's states
    #[arg(long)]
    prediction_only: bool,
    /// A saved booster or Tsetlin machine to go on from
    #[arg(long, value_name = "MODEL")]
    init_model: Option<PathBuf>,
    /// A folder for snapshots, from which the same command goes on if it is run again
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The families to try: boost, forest, gp, tsetlin, mlp, glm, scorecard, rulefit or additive, and the guests
    /// lightgbm, xgboost, catboost, ft_transformer or tabicl [default: all that suit the job, and no guest]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    models: Vec<String>,
    /// How much work to do: fast, balanced or best [default: balanced; with one family, fast]
    #[arg(long)]
    effort: Option<String>,
    /// The longest that the fit may take, such as 90s, 5m or 1h
    #[arg(long, value_name = "TIME")]
    time_limit: Option<String>,
    /// The most members of the ensemble, each refitted on all rows, for a small and quick model
    #[arg(long, value_name = "N")]
    max_models: Option<usize>,
    /// Also embed text, with a sentence-transformers model or folder [default: sentence-transformers/all-MiniLM-L6-v2]
    #[arg(long, value_name = "MODEL", num_args = 0..=1, default_missing_value = USUAL_EMBEDDING)]
    embed: Option<String>,
    /// Give one GLM, scorecard, set of rules or additive model, and say what that costs against a booster
    #[arg(long)]
    transparent: bool,
    /// Use only families and columns that export can write
    #[arg(long)]
    exportable: bool,
    /// A parameter, such as boost.max_depth=6; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, serde_json::Value)>,
    /// A TOML file of options and parameters; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// cpu, auto, gpu, cuda[:N], metal[:N] or vulkan[:N] [default: TABMILL_DEVICE, or cpu]
    #[arg(long)]
    device: Option<String>,
    /// How many threads to use [default: TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// A budget such as 2GB; cells and bins that exceed it go to disk [default: none]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// The folder for what exceeds --memory [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// The source of all random choices [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(arguments: FitArgs, console: &Console) -> Result<()> {
    let options = options(&arguments)?;
    let trainer = Trainer::new(&options)?;
    let FitArgs { table, valid, output, config, oof, report, .. } = arguments;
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
    console.finish(
        model.notes(),
        &json,
        &format!("{}Saved to {}{skipped}\n", text::model(&model), output.display()),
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
fn options(flags: &FitArgs) -> Result<FitOptions> {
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
    let cv = |text: &String| text.parse().map_or_else(|_| Cv::Column(text.clone()), Cv::Count);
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
