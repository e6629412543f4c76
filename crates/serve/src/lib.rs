//! The HTTP server of `tabmill serve`.
//!
//! | Stage of a request | Modules |
//! |---|---|
//! | Accepting and draining connections | `connections` |
//! | Routing, and who may ask | `routes`, `access` |
//! | Receiving the body and waiting for a thread | `body`, `workers` |
//! | Decoding rows within the limits | `decode`, `limits`, `query` |
//! | Predicting | `predict`, `inference` |
//!
//! Rows become a [`Payload`](tabmill_table::read::Payload), which the model reads as it reads a
//! file. So a request of any size or format takes the path of `tabmill predict`.

mod access;
mod body;
mod connections;
mod decode;
mod error;
mod inference;
mod limits;
mod metrics;
mod model;
mod openapi;
mod predict;
mod query;
mod reload;
mod response;
mod routes;
mod state;
mod workers;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tabmill::internal::ExternalModelPolicy;
use tabmill::{Error, ErrorKind, ReadOptions, Result, Silent};
use tabmill_base::Context;
use tabmill_base::text::quoted;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::access::Access;
pub use crate::access::Authentication;
use crate::connections::StopSignals;
pub use crate::limits::Limits;
use crate::reload::ModelFile;
use crate::state::State;
use crate::workers::Workers;

/// The time that abandoned predictions get to notice it, before the process ends.
const SHUTDOWN_TIME: Duration = Duration::from_secs(2);

/// What to serve, and how.
pub struct Options {
    /// The model file, which is loaded again whenever it changes.
    pub path: PathBuf,
    /// Whether the file, and any that replaces it, may hold a pickle.
    pub trust: bool,
    /// The model's name in the Open Inference Protocol.
    pub name: String,
    /// An address or the name of one.
    pub host: String,
    /// With 0 the system chooses a free port.
    pub port: u16,
    /// Who may send requests.
    pub authentication: Authentication,
    /// What a request may cost.
    pub limits: Limits,
    /// How to read rows, unless a request says otherwise.
    pub read: ReadOptions,
    /// The default is `TABMILL_THREADS`, or all cores.
    pub threads: Option<usize>,
}

/// A server that has its model and its socket.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    signals: StopSignals,
    file: ModelFile,
    state: Arc<State>,
    runtime: Runtime,
}

impl Server {
    /// Loads the model and listens. Connections wait until [`Self::run`] is called.
    ///
    /// # Errors
    /// If the model cannot be loaded, or the address is in use or needs authentication.
    pub fn bind(options: Options) -> Result<Self> {
        let Options { path, trust, name, host, port, authentication, limits, read, threads } =
            options;
        let address = resolve(&host, port)?;
        let access = Access::new(authentication, address.ip())?;
        let threads = Context::new(threads, &Silent)?.threads();
        let mut file = ModelFile::new(path, ExternalModelPolicy::from_trust(trust));
        let state = Arc::new(State::new(file.load()?, name, access, limits, read, threads));

        let refused = |error| {
            Error::new(ErrorKind::System, format!("the server cannot start its threads: {error}"))
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(Workers::QUEUES * threads)
            .thread_name("tabmill-serve")
            .enable_all()
            .build()
            .map_err(refused)?;
        let _entered = runtime.enter();
        let cannot_listen = |error| {
            Error::parameter(format!(
                "cannot listen on {address}: {error}. Give another --host or --port, or --port 0 \
                 for any free port"
            ))
        };
        let listener = connections::listen(address).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let signals = StopSignals::register().map_err(refused)?;
        Ok(Self { listener, address, signals, file, state, runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The fingerprint of the model in use.
    pub fn fingerprint(&self) -> String {
        self.state.model().model.fingerprint().to_owned()
    }

    /// Answers requests until SIGTERM or Ctrl-C, and then finishes those that have begun. `log`
    /// receives a line for each reload and for the stop, and never anything from a request.
    pub fn run(self, log: &(dyn Fn(&str) + Sync)) {
        let Self { listener, signals, file, state, runtime, .. } = self;
        std::thread::scope(|scope| {
            let (_keeps_watching, stopped) = mpsc::channel();
            let state = &state;
            scope.spawn(move || file.watch(state, &stopped, log));
            runtime.block_on(connections::serve(listener, signals, state, log));
        });
        runtime.shutdown_timeout(SHUTDOWN_TIME);
    }
}

/// Prefers IPv4, since `localhost` names both and more clients try 127.0.0.1.
fn resolve(host: &str, port: u16) -> Result<SocketAddr> {
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs();
    found.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        Error::parameter(format!(
            "the host {} is not an address or a known name. Give one such as 127.0.0.1, with the \
             port in --port",
            quoted(host)
        ))
    })
}
