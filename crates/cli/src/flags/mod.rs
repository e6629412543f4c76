//! The flags that several commands share.

pub mod config;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use tabmill::internal::Guests;
use tabmill::{Direction, Error, Model, PredictOptions, ReadOptions, Result, Role};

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
    /// Returns `options` with the keys of `--read` set.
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
pub struct TrustFlag {
    /// Open a model that holds a pickled estimator, which runs any code that is in it
    #[arg(long)]
    trust: bool,
}

impl TrustFlag {
    pub fn load(&self, path: &Path) -> Result<Model> {
        Model::load_with(path, Guests::opened(self.trust))
    }
}

#[derive(Args)]
pub struct ScoringFlags {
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
    trust: TrustFlag,
}

impl ScoringFlags {
    pub fn model(&self) -> Result<Model> {
        self.trust.load(&self.model)?.to_device_or_default(self.device.as_deref())
    }

    pub fn options(&self) -> Result<PredictOptions> {
        let mut options = PredictOptions::default();
        options.strict = self.strict;
        options.threads = self.threads;
        options.read = self.read.over(options.read)?;
        options.memory.clone_from(&self.memory);
        Ok(options)
    }
}

/// Parses `NAME=VALUE`. A value that is not JSON is a string, except that Python's `None`, `True`
/// and `False` are accepted too.
pub fn setting(text: &str) -> Result<(String, serde_json::Value), &'static str> {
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

pub fn direction(text: &str) -> Result<(String, Direction)> {
    of_column(text, "COL=up or COL=down")
}

/// Parses `COL=VALUE`, splitting at the last `=` because a column's name may contain one.
fn of_column<T: FromStr<Err = Error>>(text: &str, form: &str) -> Result<(String, T)> {
    let (name, value) =
        text.rsplit_once('=').ok_or_else(|| Error::parameter(format!("write {form}")))?;
    Ok((name.to_owned(), value.parse()?))
}
