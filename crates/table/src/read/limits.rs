//! Sizes beyond which a file is refused rather than left to exhaust the machine.

use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};

/// Enough for sparse features that are hashed to 21 bits.
pub const COLUMNS: usize = 1 << 21;
pub(super) const LINE_BYTES: usize = 64 << 20;
/// Real tables shrink about tenfold, and gzip can reach a thousandfold.
const MAX_GROWTH: u64 = 500;
/// The ratio is not judged below this size.
const MIN_JUDGED_BYTES: u64 = 64 << 20;
pub(super) const WORKBOOK_BYTES: u64 = 4 << 30;

pub(super) fn check_growth(format: &str, packed: u64, unpacked: u64) -> Result<()> {
    if unpacked <= MIN_JUDGED_BYTES.max(packed.saturating_mul(MAX_GROWTH)) {
        return Ok(());
    }
    Err(Error::data(format!(
        "the {format} file grows beyond the limit of {MAX_GROWTH} times its size. If it is a real \
         table, decompress it first"
    )))
}

pub(super) fn check_columns(columns: usize) -> Result<()> {
    if columns <= COLUMNS {
        return Ok(());
    }
    Err(Error::data(format!(
        "the table has at least {} columns, and the limit is {}. Remove some",
        grouped(columns),
        grouped(COLUMNS)
    )))
}
