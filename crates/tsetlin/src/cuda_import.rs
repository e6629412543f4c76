//! Accepts a matrix of bits that is already on a CUDA device, as a table that has no values on the host.

use tabmill_base::Result;
use tabmill_device::CudaArray;
use tabmill_table::Schema;
use tabmill_table::bins::{Binned, Binning, ColumnBins};

use crate::bits::PackedRows;
use crate::planning::KERNELS;

/// The kernels index the packed rows with 32 bits.
const MAX_WORDS: usize = 1 << 30;

/// Packs an `array` of so many `rows`, with a byte for each of the columns in `names`. `None` if it is
/// not on `device`, is too large, or has a byte that is not 0 or 1.
pub fn import_bits(
    (array, is_fortran): (CudaArray, bool),
    rows: usize,
    names: &[String],
    device: &str,
) -> Result<Option<Binned>> {
    let (gpu, source) = array.borrow(&KERNELS)?;
    if gpu.name() != device || rows.saturating_mul(names.len().div_ceil(32)) > MAX_WORDS {
        return Ok(None);
    }
    let Some(bits) =
        PackedRows::from_device_bytes((&gpu, &source), [rows, names.len()], is_fortran)?
    else {
        return Ok(None);
    };
    let binning =
        Binning { columns: vec![ColumnBins::from_runs(&[(0.0, 1), (1.0, 1)], 2); names.len()] };
    let cells = Box::new(bits);
    Ok(Schema::of_numbers(names).map(|schema| Binned {
        schema,
        binning,
        rows,
        cells,
        comparison: None,
    }))
}
