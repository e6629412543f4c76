//! Whether there is memory for the next step of reading.
//!
//! A step makes many allocations, some inside libraries, and Rust aborts if one is refused. So the
//! most that a step can need is asked for beforehand, and never touched.

use memmap2::MmapMut;
use tabmill_base::memory::headroom;
use tabmill_base::{Error, ErrorKind, Result};

/// For what does not grow with the step.
const SPARE_BYTES: usize = 16 << 20;
/// A byte of text needs the most when every cell is a short label that no other cell has.
const BYTES_PER_TEXT_BYTE: usize = 32;
/// A column's codes and its set of labels grow by doubling.
const BYTES_PER_HELD_ROW: usize = 48;
const MIN_BATCH_BYTES: usize = 1 << 18;
/// Linux refuses one piece that exceeds all memory, which a cautious estimate may.
const MAX_PIECE_BYTES: usize = 1 << 30;
/// A damaged file can claim any size.
const MAX_CHECKED_BYTES: usize = MAX_PIECE_BYTES.saturating_mul(256);

pub(super) fn exhausted() -> Error {
    Error::new(
        ErrorKind::System,
        "the system ran out of memory while the table was read. Set a memory budget, as in \
         --memory 500MB (or memory=), under which its cells go to disk; or lower the one that is set",
    )
}

/// Fails unless `bytes` more can be had, beside `held_rows` rows that are still growing.
pub(super) fn check(bytes: usize, held_rows: usize) -> Result<()> {
    let growth = held_rows.saturating_mul(BYTES_PER_HELD_ROW);
    let needed = bytes.saturating_add(growth).saturating_add(SPARE_BYTES).min(MAX_CHECKED_BYTES);
    // Memory that was promised but is not there gets the process killed. A quarter of the most
    // that a step can need is about what it does need.
    if headroom().is_some_and(|headroom| headroom < bytes / 4 + SPARE_BYTES) {
        return Err(exhausted());
    }
    let piece = |start: usize| MmapMut::map_anon((needed - start).min(MAX_PIECE_BYTES));
    let pieces: Result<Vec<_>, _> = (0..needed).step_by(MAX_PIECE_BYTES).map(piece).collect();
    pieces.map(drop).map_err(|_| exhausted())
}

/// How many bytes of text to parse at once: `wanted`, or fewer if memory is short.
pub(super) fn batch_bytes(wanted: usize, held_rows: usize) -> Result<usize> {
    let mut bytes = wanted;
    loop {
        match check(bytes * BYTES_PER_TEXT_BYTE, held_rows) {
            Err(_) if bytes > MIN_BATCH_BYTES => bytes /= 2,
            outcome => return outcome.map(|()| bytes),
        }
    }
}
