//! Bins that arrive on a CUDA device, and never leave it.

use std::sync::Arc;

use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, ErrorKind, Result};
use tabmill_device::{Buffer, CudaArray, Gpu, Kernel, Producer, Queue};
use tabmill_table::bins::{Binned, Binning};
use tabmill_table::{Features, Rows, Schema};

use super::kernels::PACK_BINS;
use super::{GpuTable, KERNELS};

/// A matrix of bins as the CUDA Array Interface or DLPack declares it.
#[derive(Clone, Copy, Debug)]
pub struct BinArray {
    /// Where it starts on the device.
    pub address: u64,
    /// Its rows and columns.
    pub shape: [usize; 2],
    /// 1, or 2 for little-endian pairs.
    pub item_bytes: usize,
    /// Whether it lies column after column.
    pub is_fortran: bool,
    /// What may still be writing it.
    pub producer: Producer,
}

/// An owned copy, row after row, with each row filled up to whole words.
pub struct CudaBins {
    pub(crate) gpu: Arc<Gpu>,
    pub(super) rows: Buffer,
    /// The bins of each column.
    counts: Vec<u32>,
}

impl CudaBins {
    /// Checks `array` against its allocation and `binning`, and copies it on its device.
    pub fn import(array: BinArray, schema: Schema, binning: Binning) -> Result<Binned> {
        let BinArray { address, shape: [rows, columns], item_bytes, producer, .. } = array;
        if columns != binning.columns.len() {
            return Err(Error::data(format!(
                "the array has {}, but the binning has {}. Give one for each of its features",
                count(columns, "column"),
                binning.columns.len()
            )));
        }
        if rows == 0 || rows > u32::MAX as usize {
            let rows = count(rows, "row");
            let most = grouped(u32::MAX as usize);
            return Err(Error::data(format!("the array has {rows}. Give from 1 to {most}")));
        }
        let bytes = rows * columns * item_bytes;
        let (gpu, source) = CudaArray { address, bytes, producer }.borrow(&KERNELS)?;
        let counts: Vec<u32> = binning.columns.iter().map(|own| own.count() as u32).collect();
        let (own, fault) = Self::copy(&gpu, &source, array, counts)?;
        if let Some([row, column]) = fault {
            let name = schema.features().nth(column).map_or("", |feature| &feature.name);
            return Err(Error::data(format!(
                "column {}, row {}: the bin is above {}, the last that the binning has there. Bin \
                 the data with this binning",
                quoted(name),
                row + 1,
                own.counts[column] - 1
            )));
        }
        Ok(Binned { schema, binning, rows, cells: Box::new(own) })
    }

    /// The copy, and the first cell that is out of range.
    pub(super) fn copy(
        gpu: &Arc<Gpu>,
        source: &Buffer,
        array: BinArray,
        counts: Vec<u32>,
    ) -> Result<(Self, Option<[usize; 2]>)> {
        let [rows, columns] = array.shape;
        let [row_step, column_step] = if array.is_fortran { [1, rows] } else { [columns, 1] };
        let steps = [array.item_bytes, row_step, column_step];
        let (rows, fault) = pack(&mut gpu.queue()?, source, steps, &Rows::Span(0..rows), &counts)?;
        Ok((Self { gpu: gpu.clone(), rows, counts }, fault))
    }

    /// Those of `features`, if it has no cells on the host.
    pub(crate) fn of<'f>(features: &'f Features<'_>) -> Option<&'f Self> {
        features.binned()?.cells.downcast_ref()
    }

    /// Some rows, in shards of at most `most_words`. Only scattered rows are copied.
    pub(crate) fn table(
        &self,
        queue: &mut Queue,
        rows: &Rows<'_>,
        most_words: usize,
    ) -> Result<GpuTable> {
        if !Arc::ptr_eq(&self.gpu, queue.gpu()) {
            let own = self.gpu.name();
            let other = queue.gpu().name();
            let message =
                format!("some bins are on {own}, but the work is on {other}. Put all on one");
            return Err(Error::new(ErrorKind::Device, message));
        }
        let columns = self.counts.len();
        if rows.span().len() == rows.len() {
            return Ok(GpuTable::of_rows(&self.rows, rows.span(), columns, most_words));
        }
        let steps = [1, columns.next_multiple_of(4), 1];
        let (taken, _) = pack(queue, &self.rows, steps, rows, &self.counts)?;
        Ok(GpuTable::of_rows(&taken, 0..rows.len(), columns, most_words))
    }
}

/// `steps` are the bytes of an item, and the items to the next row and to the next column.
/// `rows` are a list, or start at 0.
fn pack(
    queue: &mut Queue,
    source: &Buffer,
    [item_bytes, row_step, column_step]: [usize; 3],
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
    let fault = queue.filled(&[0, 0])?;
    let list = queue.filled(&list)?;
    let limits = queue.filled(counts)?;
    queue.run(
        &PACK_BINS,
        &[rows.len(), stride, counts.len(), item_bytes, row_step, column_step, is_listed],
        &[source, &list, &limits, &output, &fault],
        [output.words().div_ceil(4 * Kernel::THREADS).min(Kernel::MOST_GROUPS), 1],
    )?;
    let fault: u64 = queue.read(&fault, 2, bytemuck::pod_read_unaligned)?;
    Ok((output, (fault != 0).then(|| [!fault >> 32, !fault & 0xffff_ffff].map(|n| n as usize))))
}
