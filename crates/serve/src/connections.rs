//! Accepts connections, and drains them when the process is told to stop.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use crate::routes;
use crate::state::State;

const BACKLOG: u32 = 1024;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The wait after a failure to accept, which usually means that file descriptors ran out.
const ACCEPT_RETRY_TIME: Duration = Duration::from_millis(50);
/// After a stop signal an idle connection stays open this long, since a request may be on its way.
const IDLE_DRAIN_TIME: Duration = Duration::from_millis(500);
/// How long the rest of a refused body is discarded, and the silence that ends that earlier.
const LINGER_TIME: Duration = Duration::from_secs(5);
const LINGER_SILENCE: Duration = Duration::from_secs(1);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // A restart needs this on Unix. On Windows it would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// SIGTERM and Ctrl-C. They are registered before the address is printed, so none is missed.
pub struct StopSignals {
    #[cfg(unix)]
    streams: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    streams: (tokio::signal::windows::CtrlBreak, tokio::signal::windows::CtrlC),
}

impl StopSignals {
    #[cfg(unix)]
    pub fn register() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { streams: (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?) })
    }

    #[cfg(windows)]
    pub fn register() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self { streams: (ctrl_break()?, ctrl_c()?) })
    }

    async fn next(&mut self) {
        let (terminate, interrupt) = &mut self.streams;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Returns when a stop signal has come and every connection has closed.
pub async fn serve(
    listener: TcpListener,
    mut signals: StopSignals,
    state: &Arc<State>,
    log: &dyn Fn(&str),
) {
    let (drain, _) = watch::channel(false);
    let slots = Arc::new(Semaphore::new(state.limits.connections.min(Semaphore::MAX_PERMITS)));
    let start = |stream, slot| {
        let connection = serve_connection(stream, state.clone(), drain.subscribe());
        tokio::spawn(async move {
            connection.await;
            drop(slot);
        });
    };
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => start(stream, Some(slot)),
                Err(_) => sleep(ACCEPT_RETRY_TIME).await,
            }
        }
    };
    tokio::select! {
        () = accept => {}
        () = signals.next() => {}
    }
    drain.send_replace(true);
    // Closing the socket would reset the connections that the system has already accepted.
    if let Ok(listener) = listener.into_std() {
        for stream in listener.incoming().map_while(Result::ok).take(BACKLOG as usize) {
            if let Ok(stream) =
                stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
            {
                start(stream, None);
            }
        }
    }
    log("stopping: finishing the requests that have begun");
    // A request gets the timeout to arrive, to wait and to be predicted.
    let longest_request = state.limits.timeout.saturating_mul(3) + IDLE_DRAIN_TIME;
    tokio::select! {
        () = drain.closed() => {}
        () = sleep(longest_request) => log("closed the connections that were still open"),
        () = signals.next() => log("closed the connections that were still open"),
    }
}

/// Holds `is_draining` to the end, by which the server knows when all connections have closed.
async fn serve_connection(
    mut stream: TcpStream,
    state: Arc<State>,
    is_draining: watch::Receiver<bool>,
) {
    let _ = stream.set_nodelay(true);
    {
        let mut writer = TimeoutWriter::new(&mut stream);
        writer.set_timeout(Some(state.limits.idle_timeout));
        let service = service_fn(|request| async {
            let mut response = routes::respond(request, &state).await;
            if *is_draining.borrow() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(state.limits.idle_timeout)
                .max_header_size(MAX_HEADER_BYTES)
                .max_buf_size(2 * MAX_HEADER_BYTES)
                .serve_connection(TokioIo::new(Box::pin(writer)), service)
        );
        let drain_has_begun = async {
            let _ = is_draining.clone().wait_for(|&is_draining| is_draining).await;
            sleep(IDLE_DRAIN_TIME).await;
        };
        // A connection's error is its client's doing, and concerns no other.
        tokio::select! {
            _ = connection.as_mut() => {}
            () = drain_has_begun => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
    let _ = timeout(LINGER_TIME, discard_input(&stream)).await;
}

/// Closing a socket with unread input resets it, and a client that is still sending a refused body
/// would then lose the answer.
async fn discard_input(stream: &TcpStream) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(Ok(())) = timeout(LINGER_SILENCE, stream.readable()).await {
        match stream.try_read(&mut buffer) {
            Ok(1..) => tokio::task::yield_now().await,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return,
        }
    }
}
