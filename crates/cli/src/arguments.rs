use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::{Args, Parser, Subcommand};
use clap_complete::Shell;
use tabmill::internal::{Guests, USUAL_EMBEDDING};
use tabmill::{Direction, Error, Model, PredictOptions, ReadOptions, Result, Role, Task};

use crate::examples;

/// Turns a table into an accurate model.
#[derive(Parser)]
#[command(name = "tabmill", bin_name = "tabmill", version, after_help = examples::ALL)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Print no progress and no notes
    #[arg(long, global = true, display_order = 100)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train and ensemble models, print their held-out scores and save the result
    #[command(after_help = examples::FIT)]
    Fit(Box<Fit>),
    /// Predict each row of a table
    #[command(after_help = examples::PREDICT)]
    Predict(Predict),
    /// Score a model on a table that has the target
    #[command(after_help = examples::EVALUATE)]
    Evaluate(Evaluate),
    /// Show which columns matter, or with a table what each adds to each row's score
    #[command(after_help = examples::EXPLAIN)]
    Explain(Explain),
    /// Show what a model holds, or how a table would be read
    #[command(after_help = examples::INSPECT)]
    Inspect(Inspect),
    /// Look for signal and leaks in a table, or with a model for drift
    #[command(after_help = examples::CHECK)]
    Check(Box<Check>),
    /// Write a model's scores, curves and effects as one HTML page
    #[command(after_help = examples::REPORT)]
    Report(Report),
    /// Write a model as ONNX, from raw columns to predictions
    #[command(after_help = examples::EXPORT)]
    Export(Export),
    /// List the CPU and the GPUs, with what is wrong with any and the cure
    #[command(after_help = examples::DEVICES)]
    Devices(Devices),
    /// Print a script with which a shell completes commands and flags
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
}

#[derive(Args)]
pub struct Devices {
    /// Time each kernel on each GPU, and keep the timings for --device auto
    #[arg(long)]
    pub measure: bool,
}

#[derive(Args)]
pub struct Fit {
    /// A CSV, Parquet, Arrow, JSON Lines, Excel, ods or LIBSVM file, or - for standard input
    pub table: PathBuf,
    /// The column to predict; repeat it for several numbers, or several labels of 0 and 1
    #[arg(long, value_name = "COL", required_unless_present_any = ["config", "init_model"])]
    pub target: Vec<String>,
    /// Where to save the model [default: the table's name with .tabmill, in this folder]
    #[arg(short, long, value_name = "MODEL")]
    pub output: Option<PathBuf>,
    /// binary, multiclass, multilabel, regression, ranking or survival [default: inferred from the target]
    #[arg(long)]
    pub task: Option<Task>,
    /// log_loss, squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie, lambdamart,
    /// pairwise, cox or aft; it implies the task
    #[arg(long, value_name = "NAME")]
    pub loss: Option<String>,
    /// For --loss tweedie, between 1 and 2 [default: 1.5]
    #[arg(long, value_name = "P")]
    pub tweedie_power: Option<f64>,
    /// For --loss huber, the error from which it is linear [default: from the target's spread]
    #[arg(long, value_name = "X")]
    pub huber_delta: Option<f64>,
    /// The quantiles to predict, such as 0.1,0.5,0.9
    #[arg(long, value_name = "LEVELS", value_delimiter = ',')]
    pub quantiles: Vec<f64>,
    /// What early stopping follows and the score shows first [default: the loss's own]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,
    /// Of two classes, the one that scores, reasons, --monotone, a threshold and f1 are about [default: the second]
    #[arg(long, value_name = "LABEL", allow_hyphen_values = true)]
    pub positive: Option<String>,
    /// The cost of missing a row of a class, where the others cost 1; may be repeated
    #[arg(long, value_name = "LABEL=X", allow_hyphen_values = true)]
    pub cost: Vec<String>,
    /// How much a class counts in training, or balanced; may be repeated
    #[arg(long, value_name = "LABEL=X")]
    pub class_weight: Vec<String>,
    /// For ranking, a column whose label the rows of one query share
    #[arg(long, value_name = "COL")]
    pub query: Option<String>,
    /// For survival, a column that is true where the duration ended with the event
    #[arg(long, value_name = "COL")]
    pub event: Option<String>,
    /// The only way that a column may move the prediction: up or down; may be repeated
    #[arg(long, value_name = "COL=WAY", value_parser = direction)]
    pub monotone: Vec<(String, Direction)>,
    /// A column that a count or an amount is proportional to, needed at predict too
    #[arg(long, value_name = "COL")]
    pub exposure: Option<String>,
    /// A column of row weights; rows of weight 0 are left out
    #[arg(long, value_name = "COL")]
    pub weight: Option<String>,
    /// A column of labels; rows that share one are held out together
    #[arg(long, value_name = "COL")]
    pub group: Option<String>,
    /// For gp, a column with the variance of each row's noise
    #[arg(long, value_name = "COL")]
    pub noise: Option<String>,
    /// A column of scores on the link scale for the model to add to, needed at predict too; repeat
    /// it for each of over two classes
    #[arg(long, value_name = "COL")]
    pub baseline: Vec<String>,
    /// A column not to use; may be repeated
    #[arg(long, value_name = "COL")]
    pub drop: Vec<String>,
    #[command(flatten)]
    pub roles: Roles,
    #[command(flatten)]
    pub read: Read,
    /// A table to stop and score on, in place of held-out rows; never trained on. Of several, the last
    /// decides when to stop
    #[arg(long, value_name = "TABLE")]
    pub valid: Vec<PathBuf>,
    /// A number of folds to stop and score on, or a column that has each row's fold
    #[arg(long, value_name = "N|COL")]
    pub cv: Option<String>,
    /// A column of times or numbers; rows are then scored by models of earlier rows alone
    #[arg(long, value_name = "COL")]
    pub order_by: Option<String>,
    /// A file as for predict, to get the out-of-fold prediction of each row
    #[arg(long, value_name = "FILE", conflicts_with = "valid")]
    pub oof: Option<PathBuf>,
    /// An HTML file to get the model's report
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Save without what only further training needs: a Tsetlin machine's states
    #[arg(long)]
    pub prediction_only: bool,
    /// A saved booster or Tsetlin machine to go on from
    #[arg(long, value_name = "MODEL")]
    pub init_model: Option<PathBuf>,
    /// A folder for snapshots, from which the same command goes on if it is run again
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<PathBuf>,
    /// The families to try: boost, forest, gp, tsetlin, mlp, glm, scorecard, rulefit or additive, and the guests
    /// lightgbm, xgboost, catboost, ft_transformer or tabicl [default: all that suit the job, and no guest]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub models: Vec<String>,
    /// How much work to do: fast, balanced or best [default: balanced; with one family, fast]
    #[arg(long)]
    pub effort: Option<String>,
    /// The longest that the fit may take, such as 90s, 5m or 1h
    #[arg(long, value_name = "TIME")]
    pub time_limit: Option<String>,
    /// The most members of the ensemble, each refitted on all rows, for a small and quick model
    #[arg(long, value_name = "N")]
    pub max_models: Option<usize>,
    /// Also embed text, with a sentence-transformers model or folder [default: sentence-transformers/all-MiniLM-L6-v2]
    #[arg(long, value_name = "MODEL", num_args = 0..=1, default_missing_value = USUAL_EMBEDDING)]
    pub embed: Option<String>,
    /// Give one GLM, scorecard, set of rules or additive model, and say what that costs against a booster
    #[arg(long)]
    pub transparent: bool,
    /// Use only families and columns that export can write
    #[arg(long)]
    pub exportable: bool,
    /// A parameter, such as boost.max_depth=6; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub set: Vec<(String, serde_json::Value)>,
    /// A TOML file of options and parameters; flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// cpu, auto, gpu, cuda[:N], metal[:N] or vulkan[:N] [default: TABMILL_DEVICE, or cpu]
    #[arg(long)]
    pub device: Option<String>,
    /// How many threads to use [default: TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// A budget such as 2GB; cells and bins that exceed it go to disk [default: none]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<String>,
    /// The folder for what exceeds --memory [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// The source of all random choices [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Roles {
    /// A column's role: numeric, categorical, text, datetime or id; may be repeated
    #[arg(long, value_name = "COL=ROLE", value_parser = role)]
    pub role: Vec<(String, Role)>,
}

#[derive(Args)]
pub struct Read {
    /// What cannot be detected about a table: sheet, header_row, footer_rows, summary_rows,
    /// delimiter, escape, decimal, encoding, date_order or missing; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub read: Vec<String>,
}

impl Read {
    /// `options` with these keys set.
    pub fn over(&self, mut options: ReadOptions) -> Result<ReadOptions> {
        for pair in &self.read {
            let form = || Error::parameter("write KEY=VALUE, such as date_order=dmy");
            let set = |(key, value): (&str, &str)| options.set(key.trim(), value);
            pair.split_once('=')
                .ok_or_else(form)
                .and_then(set)
                .map_err(|error| error.within("--read"))?;
        }
        Ok(options)
    }
}

#[derive(Args)]
pub struct Scoring {
    /// A file saved by fit
    pub model: PathBuf,
    /// A file in any format that fit takes, or - for standard input
    pub table: PathBuf,
    /// Refuse a level or class that training did not have, and a number far outside its range in training
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    read: Read,
    /// A budget such as 200MB, which makes the batches of rows smaller [default: none]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// As for fit [default: TABMILL_DEVICE, or cpu]
    #[arg(long)]
    device: Option<String>,
    /// How many threads to use [default: TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    trust: Trust,
}

#[derive(Args)]
pub struct Trust {
    /// Open a model that holds a pickled estimator, which runs any code that is in it
    #[arg(long)]
    trust: bool,
}

impl Trust {
    pub fn load(&self, path: &Path) -> Result<Model> {
        Model::load_with(path, Guests::opened(self.trust))
    }
}

impl Scoring {
    pub fn model(&self) -> Result<Model> {
        self.trust.load(&self.model)?.to_chosen(self.device.as_deref())
    }

    pub fn options(&self) -> Result<PredictOptions> {
        let mut options = PredictOptions::default();
        (options.strict, options.threads) = (self.strict, self.threads);
        (options.read, options.memory) = (self.read.over(options.read)?, self.memory.clone());
        Ok(options)
    }
}

#[derive(Args)]
pub struct Predict {
    #[command(flatten)]
    pub scoring: Scoring,
    /// A .csv, .tsv, .parquet, .arrow or .jsonl file to write [default: CSV on standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// A column to repeat beside the predictions; may be repeated
    #[arg(long, value_name = "COL")]
    pub keep: Vec<String>,
    /// Add lower and upper, between which a new observation lies with this chance, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    pub interval: Option<f64>,
    /// Add in_<label> for each class: a set that holds the true one with this chance, such as 0.9
    #[arg(long, value_name = "LEVEL")]
    pub label_set: Option<f64>,
    /// Add the N columns that move each row's score the most, each with its effect
    #[arg(long, value_name = "N")]
    pub reasons: Option<usize>,
    /// Of two classes, give the positive one from this probability [default: the model's]
    #[arg(long, value_name = "P")]
    pub threshold: Option<f64>,
    /// For survival, times at which to add the chance of no event so far, such as 30,90
    #[arg(long, value_name = "TIMES", value_delimiter = ',')]
    pub times: Vec<f64>,
    /// Use only the first rounds of a booster
    #[arg(long, value_name = "N")]
    pub rounds: Option<usize>,
    /// Add the node that the row ends in, for each tree
    #[arg(long)]
    pub leaves: bool,
    /// Write CSV text as it is, even if a spreadsheet would run it as a formula
    #[arg(long)]
    pub no_escape: bool,
}

#[derive(Args)]
pub struct Evaluate {
    #[command(flatten)]
    pub scoring: Scoring,
    /// A metric to print; may be repeated [default: all that suit the task]
    #[arg(long, value_name = "NAME")]
    pub metric: Vec<String>,
    /// A column of row weights [default: the one that training had, if it is there]
    #[arg(long, value_name = "COL")]
    pub weight: Option<String>,
}

#[derive(Args)]
pub struct Explain {
    /// A file saved by fit
    pub model: PathBuf,
    /// The rows to explain
    pub table: Option<PathBuf>,
    /// A file as for predict. With no table, it gets the whole model
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    /// Print the trees as indented text
    #[arg(long, conflicts_with_all = ["table", "output"])]
    pub trees: bool,
    /// List the rules that vote on each row of the table
    #[arg(long, requires = "table", conflicts_with_all = ["permutation", "dependence"])]
    pub rules: bool,
    /// Show how much worse the score gets as each column of the table is shuffled
    #[arg(long, requires = "table")]
    pub permutation: bool,
    /// The metric for that [default: the leaderboard's]
    #[arg(long, value_name = "NAME", requires = "permutation")]
    pub metric: Option<String>,
    /// How often to shuffle each column
    #[arg(long, value_name = "N", default_value_t = 5, requires = "permutation")]
    pub repeats: usize,
    /// Show the mean prediction over the table as this column is set to each of some values
    #[arg(long, value_name = "COL", requires = "table", conflicts_with = "permutation")]
    pub dependence: Option<String>,
    /// The most values for that
    #[arg(long, value_name = "N", default_value_t = 20, requires = "dependence")]
    pub points: usize,
    /// As for predict
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub read: Read,
    /// As for predict
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

#[derive(Args)]
pub struct Inspect {
    /// A model, a table, or - for a table on standard input
    #[arg(value_name = "MODEL|TABLE")]
    pub file: PathBuf,
    #[command(flatten)]
    pub roles: Roles,
    #[command(flatten)]
    pub read: Read,
}

#[derive(Args)]
pub struct Check {
    /// A file in any format that fit takes, or - for standard input
    pub table: PathBuf,
    /// The column that a model would predict; may be repeated
    #[arg(long, value_name = "COL", required_unless_present = "model")]
    pub target: Vec<String>,
    /// A file saved by fit, to compare the table with its training rows
    #[arg(long, conflicts_with_all = ["target", "task", "weight", "group", "order_by", "query", "event", "drop", "role", "seed", "models", "set", "device"])]
    pub model: Option<PathBuf>,
    /// Families or guests to use in place of a small booster; tabicl needs no training
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub models: Vec<String>,
    /// As for fit
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub set: Vec<(String, serde_json::Value)>,
    /// As for fit
    #[arg(long)]
    pub device: Option<String>,
    /// As for fit
    #[arg(long)]
    pub task: Option<Task>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub weight: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub group: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub order_by: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub query: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub event: Option<String>,
    /// As for fit
    #[arg(long, value_name = "COL")]
    pub drop: Vec<String>,
    #[command(flatten)]
    pub roles: Roles,
    #[command(flatten)]
    pub read: Read,
    /// As for fit
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// As for fit
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Report {
    /// A file saved by fit
    pub model: PathBuf,
    /// Rows to take the effects over, and to score if they have the target
    pub table: Option<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    /// The page to write [default: the model's name with .html, in this folder]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub read: Read,
    /// As for predict
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

#[derive(Args)]
pub struct Export {
    /// A file saved by fit
    pub model: PathBuf,
    /// The file to write [default: the model's name with .onnx, in this folder]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

/// A value that is not JSON is a word. Python's spellings are taken too.
fn setting(text: &str) -> Result<(String, serde_json::Value), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("write NAME=VALUE, such as boost.max_depth=6")?;
    let value = value.trim();
    let number = || value.parse().ok().and_then(serde_json::Number::from_f64).map(Into::into);
    let parsed = match value.to_lowercase().as_str() {
        "none" => Some(serde_json::Value::Null),
        lower @ ("true" | "false") => Some((lower == "true").into()),
        _ => serde_json::from_str(value).ok().or_else(number),
    };
    Ok((name.trim().to_owned(), parsed.unwrap_or_else(|| value.into())))
}

fn role(text: &str) -> Result<(String, Role)> {
    of_column(text, "COL=ROLE, such as zip=categorical")
}

fn direction(text: &str) -> Result<(String, Direction)> {
    of_column(text, "COL=up or COL=down")
}

/// The last `=` divides, since a column's name may contain one.
fn of_column<T: FromStr<Err = Error>>(text: &str, form: &str) -> Result<(String, T)> {
    let (name, value) =
        text.rsplit_once('=').ok_or_else(|| Error::parameter(format!("write {form}")))?;
    Ok((name.to_owned(), value.parse()?))
}
