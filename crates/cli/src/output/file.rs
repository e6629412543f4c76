//! Writes an output file atomically, while the input may still be being read.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use tabmill::internal::file::write_atomically;
use tabmill::{Error, Result};

use crate::process::interrupt;

const BLOCK_BYTES: usize = 1 << 18;
const BLOCKS_IN_FLIGHT: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

enum Message {
    Bytes(Vec<u8>),
    End(io::Result<()>),
}

struct ChannelWriter(SyncSender<Message>);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.send(Message::Bytes(bytes.to_vec()));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes `path` completely or not at all. A second thread owns the unfinished file, so that Ctrl-C
/// removes it even while `fill` is blocked on a pipe.
pub fn write(
    path: &Path,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let (sender, receiver) = sync_channel(BLOCKS_IN_FLIGHT);
    std::thread::scope(|scope| {
        let save =
            move || interrupt::while_writing(|| write_atomically(path, |out| copy(receiver, out)));
        let saver = scope.spawn(save);
        let mut out = BufWriter::with_capacity(BLOCK_BYTES, ChannelWriter(sender));
        let outcome = fill(&mut out).and_then(|()| out.flush());
        // If the saving thread has ended, the send fails and joining it returns its error.
        let _ = out.get_ref().0.send(Message::End(outcome));
        saver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn copy(messages: Receiver<Message>, out: &mut dyn Write) -> io::Result<()> {
    while !interrupt::is_requested() {
        match messages.recv_timeout(POLL_INTERVAL) {
            Ok(Message::Bytes(bytes)) => out.write_all(&bytes)?,
            Ok(Message::End(outcome)) => return outcome,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Err(io::Error::other(Error::interrupted()))
}
