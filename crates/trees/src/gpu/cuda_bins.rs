//! Bins that arrive on a CUDA device, and never leave it.

use std::sync::Arc;

use tabmill_base::{Error, ErrorKind, Result};
use tabmill_device::{Buffer, Gpu, Kernel, Producer, Queue};
use tabmill_table::{Features, Rows};

use super::GpuTable;
use super::kernels::PACK_BINS;

/// A matrix as the CUDA Array Interface or DLPack declares it.
#[derive(Clone, Copy, Debug)]
pub struct BinArray {
    /// The device address of the first element.
    pub address: u64,
    /// The numbers of rows and columns.
    pub shape: [usize; 2],
    /// The size of an element: 1 or 2 for bins, and 4 or 8 for floats. All are little-endian.
    pub item_bytes: usize,
    /// Whether the matrix is column-major.
    pub is_fortran: bool,
    /// The stream or producer that may still be writing the matrix.
    pub producer: Producer,
}

impl BinArray {
    /// The number of elements from one row to the next, and from one column to the next.
    pub(crate) fn steps(self) -> [usize; 2] {
        let [rows, columns] = self.shape;
        if self.is_fortran { [1, rows] } else { [columns, 1] }
    }
}

/// An owned row-major copy of such a matrix, with each row padded to whole words.
pub struct CudaBins {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) rows: Buffer,
    /// The number of bins of each column.
    pub(crate) counts: Vec<u32>,
}

/// The layout of a source matrix.
struct Strides {
    item_bytes: usize,
    /// The number of elements from one row to the next.
    row_step: usize,
    /// The number of elements from one column to the next.
    column_step: usize,
}

impl CudaBins {
    /// Copies `source` on its device. Also returns the row and column of the first bin that is out
    /// of range, if any.
    pub(crate) fn copy(
        gpu: &Arc<Gpu>,
        source: &Buffer,
        array: BinArray,
        counts: Vec<u32>,
    ) -> Result<(Self, Option<[usize; 2]>)> {
        let (rows, [row_step, column_step]) = (array.shape[0], array.steps());
        let strides = Strides { item_bytes: array.item_bytes, row_step, column_step };
        let (rows, fault) =
            pack(&mut gpu.queue()?, source, strides, &Rows::Span(0..rows), &counts)?;
        Ok((Self { gpu: gpu.clone(), rows, counts }, fault))
    }

    /// The device bins behind `features`, if it has no values on the host.
    pub(crate) fn of<'f>(features: &'f Features<'_>) -> Option<&'f Self> {
        features.binned()?.cells.downcast_ref()
    }

    /// A table of `rows`, in shards of at most `max_words`. A contiguous range is not copied.
    pub(crate) fn table(
        &self,
        queue: &mut Queue,
        rows: &Rows<'_>,
        max_words: usize,
    ) -> Result<GpuTable> {
        if !Arc::ptr_eq(&self.gpu, queue.gpu()) {
            let holder = self.gpu.name();
            let other = queue.gpu().name();
            let message =
                format!("some bins are on {holder}, but the work is on {other}. Put all on one");
            return Err(Error::new(ErrorKind::Device, message));
        }
        let columns = self.counts.len();
        if rows.span().len() == rows.len() {
            return Ok(GpuTable::of_rows(&self.rows, rows.span(), columns, max_words));
        }
        let strides =
            Strides { item_bytes: 1, row_step: columns.next_multiple_of(4), column_step: 1 };
        let (taken, _) = pack(queue, &self.rows, strides, rows, &self.counts)?;
        Ok(GpuTable::of_rows(&taken, 0..rows.len(), columns, max_words))
    }
}

/// Copies `rows` of `source` into padded row-major form, and finds the first bin that is out of
/// range. `rows` must be a list, or a range that starts at 0.
fn pack(
    queue: &mut Queue,
    source: &Buffer,
    Strides { item_bytes, row_step, column_step }: Strides,
    rows: &Rows<'_>,
    counts: &[u32],
) -> Result<(Buffer, Option<[usize; 2]>)> {
    let list: Vec<u32> = match rows {
        Rows::List(list) => list.iter().map(|&row| row as u32).collect(),
        Rows::Span(_) => Vec::new(),
    };
    let stride = counts.len().div_ceil(4);
    let is_listed = usize::from(!list.is_empty());
    let output = queue.buffer(rows.len() * stride)?;
    let fault = queue.buffer_from(&[0, 0])?;
    let list = queue.buffer_from(&list)?;
    let bin_counts = queue.buffer_from(counts)?;
    queue.run(
        &PACK_BINS,
        &[rows.len(), stride, counts.len(), item_bytes, row_step, column_step, is_listed],
        &[source, &list, &bin_counts, &output, &fault],
        [output.words().div_ceil(4 * Kernel::THREADS).min(Kernel::MAX_GROUPS), 1],
    )?;
    let fault: u64 = queue.read(&fault, 2, bytemuck::pod_read_unaligned)?;
    Ok((output, (fault != 0).then(|| [!fault >> 32, !fault & 0xffff_ffff].map(|n| n as usize))))
}
