//! `tabmill serve`: answers HTTP requests with a model's predictions.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tabmill::internal::memory::parse_size;
use tabmill::{Error, Result};
use tabmill_serve::{Authentication, Limits, Options, Server};

use crate::flags::{ReadFlag, TrustFlag};
use crate::output::console::Console;
use crate::process::interrupt;

/// No flag takes the token itself, since other users of a machine can see a command's arguments.
const TOKEN_VARIABLE: &str = "TABMILL_TOKEN";
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

#[derive(Args)]
pub struct ServeArgs {
    /// A file saved by fit. It is loaded again whenever it changes
    model: PathBuf,
    /// The address to listen on. Any but a loopback address needs a token or --no-auth
    #[arg(long, value_name = "H", default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on, or 0 for any free one
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// A file with the bearer token that requests must send [default: TABMILL_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Answer anyone who reaches the address, with no token
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// The model's name in the Open Inference Protocol [default: the file's, without its extension]
    #[arg(long)]
    name: Option<String>,
    /// The largest body of a request
    #[arg(long, value_name = "SIZE", default_value = "16MB", value_parser = size)]
    max_body: usize,
    /// The most rows in a request
    #[arg(long, value_name = "N", default_value = "100000")]
    max_rows: NonZeroUsize,
    /// The most open connections. Further ones wait
    #[arg(long, value_name = "N", default_value = "1000")]
    max_connections: NonZeroUsize,
    /// The time for each of receiving a body, waiting for a thread, and predicting
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
    /// The time after which a connection that sends no request, or reads no answer, is closed
    #[arg(long, value_name = "SECONDS", default_value = "75", value_parser = seconds)]
    idle_timeout: Duration,
    #[command(flatten)]
    read: ReadFlag,
    /// How many small requests, and how many large ones, to predict at once [default:
    /// TABMILL_THREADS, or all cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    #[command(flatten)]
    trust: TrustFlag,
}

pub fn run(arguments: ServeArgs, console: &Console) -> Result<()> {
    let path = arguments.model;
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let name = arguments.name.unwrap_or_else(stem);
    let server = Server::bind(Options {
        path: path.clone(),
        trust: arguments.trust.trust,
        name: name.clone(),
        host: arguments.host,
        port: arguments.port,
        authentication: authentication(arguments.token_file.as_deref(), arguments.no_auth)?,
        limits: Limits {
            body_bytes: arguments.max_body,
            rows: arguments.max_rows.get(),
            timeout: arguments.timeout,
            idle_timeout: arguments.idle_timeout,
            connections: arguments.max_connections.get(),
        },
        read: arguments.read.read_options()?,
        threads: arguments.threads,
    })?;
    interrupt::allow_early_stop();
    let url = format!("http://{}", server.address());
    let json = json!({ "url": url, "name": name, "fingerprint": server.fingerprint() });
    console.finish(&[], &json, &format!("Serving {} at {url}\n", path.display()))?;
    server.run(&|line| console.log(line));
    Ok(())
}

fn authentication(token_file: Option<&Path>, no_auth: bool) -> Result<Authentication> {
    if let Some(path) = token_file {
        return std::fs::read_to_string(path).map(Authentication::Token).map_err(|error| {
            Error::parameter(format!(
                "cannot read {}: {error}. Give a text file that holds the token",
                path.display()
            ))
        });
    }
    match (std::env::var_os(TOKEN_VARIABLE), no_auth) {
        (Some(_), true) => Err(Error::parameter(format!(
            "{TOKEN_VARIABLE} is set, but --no-auth asks for no token. Remove one of them"
        ))),
        (Some(token), false) => Ok(Authentication::Token(token.to_string_lossy().into_owned())),
        (None, true) => Ok(Authentication::Disabled),
        (None, false) => Ok(Authentication::Default),
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    parse_size(text).map_err(|_| "give a size of at least 1MB, such as 64MB")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok();
    seconds
        .filter(|&seconds| seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS)
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds above 0 and up to a day, such as 2.5")
}
