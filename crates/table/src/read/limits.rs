//! Sizes beyond which a file is refused rather than left to exhaust the machine.

use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};

/// Enough for sparse features that are hashed to 21 bits.
pub const COLUMNS: usize = 1 << 21;
pub(super) const LINE_BYTES: usize = 64 << 20;
/// Real tables shrink about tenfold, and gzip can reach a thousandfold.
pub(super) const GZIP_RATIO: u64 = 500;
/// The ratio is not judged below this size.
pub(super) const GZIP_FREE_BYTES: u64 = 64 << 20;
pub(super) const WORKBOOK_BYTES: u64 = 4 << 30;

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
