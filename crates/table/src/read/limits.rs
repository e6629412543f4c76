//! Sizes beyond which a file is refused rather than left to exhaust the machine.

use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};

/// The maximum number of columns, which is enough for sparse features hashed to 21 bits.
pub const MAX_COLUMNS: usize = 1 << 21;
pub(super) const MAX_LINE_BYTES: usize = 64 << 20;
/// The maximum compression ratio. Real tables reach about 10, and a gzip bomb about 1,000.
const MAX_COMPRESSION_RATIO: u64 = 500;
/// The ratio is not checked below this decompressed size.
const MIN_CHECKED_BYTES: u64 = 64 << 20;
pub(super) const MAX_WORKBOOK_BYTES: u64 = 4 << 30;

pub(super) fn check_compression_ratio(format: &str, packed: u64, unpacked: u64) -> Result<()> {
    if unpacked <= MIN_CHECKED_BYTES.max(packed.saturating_mul(MAX_COMPRESSION_RATIO)) {
        return Ok(());
    }
    Err(Error::data(format!(
        "the {format} file grows beyond the limit of {MAX_COMPRESSION_RATIO} times its size. If \
         it is a real table, decompress it first"
    )))
}

pub(super) fn check_columns(columns: usize) -> Result<()> {
    if columns <= MAX_COLUMNS {
        return Ok(());
    }
    Err(Error::data(format!(
        "the table has at least {} columns, and the limit is {}. Remove some",
        grouped(columns),
        grouped(MAX_COLUMNS)
    )))
}
