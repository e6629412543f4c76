//! Checks that there is memory for the next step of reading.
//!
//! A step makes many allocations, some inside libraries, and Rust aborts if one is refused. So an
//! upper bound on the step's memory is mapped beforehand, and released without being touched.

use memmap2::MmapMut;
use tabmill_base::memory::headroom;
use tabmill_base::{Error, ErrorKind, Result};

/// A margin for allocations that do not grow with the size of the step.
const SPARE_BYTES: usize = 16 << 20;
/// The worst case, in which every cell is a short and distinct label.
const BYTES_PER_TEXT_BYTE: usize = 32;
/// A column's codes and its set of labels grow by doubling.
const BYTES_PER_HELD_ROW: usize = 48;
const MIN_BATCH_BYTES: usize = 1 << 18;
/// Linux refuses a single mapping that exceeds all memory, as an upper bound may.
const MAX_MAPPING_BYTES: usize = 1 << 30;
/// Caps the check, since a damaged file can claim any size.
const MAX_CHECKED_BYTES: usize = MAX_MAPPING_BYTES.saturating_mul(256);

pub(super) fn exhausted() -> Error {
    Error::new(
        ErrorKind::System,
        "the system ran out of memory while the table was read. Set a memory budget, as in \
         --memory 500MB (or memory=), under which its cells go to disk; or lower the one that is set",
    )
}

/// Fails unless `bytes` more can be allocated, and the `held_rows` rows read so far can still grow.
pub(super) fn check(bytes: usize, held_rows: usize) -> Result<()> {
    let growth = held_rows.saturating_mul(BYTES_PER_HELD_ROW);
    let needed = bytes.saturating_add(growth).saturating_add(SPARE_BYTES).min(MAX_CHECKED_BYTES);
    // With overcommit the mapping succeeds and the process is killed later, so the free memory is
    // checked too. A step typically needs a quarter of its upper bound.
    if headroom().is_some_and(|headroom| headroom < bytes / 4 + SPARE_BYTES) {
        return Err(exhausted());
    }
    let map = |start: usize| MmapMut::map_anon((needed - start).min(MAX_MAPPING_BYTES));
    let mappings: Result<Vec<_>, _> = (0..needed).step_by(MAX_MAPPING_BYTES).map(map).collect();
    mappings.map(drop).map_err(|_| exhausted())
}

/// How many bytes of text to parse at once: `preferred`, or fewer if memory is short.
pub(super) fn batch_bytes(preferred: usize, held_rows: usize) -> Result<usize> {
    let mut bytes = preferred;
    loop {
        match check(bytes * BYTES_PER_TEXT_BYTE, held_rows) {
            Err(_) if bytes > MIN_BATCH_BYTES => bytes /= 2,
            outcome => return outcome.map(|()| bytes),
        }
    }
}
