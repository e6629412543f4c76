//! Accepts a matrix of bins that is already on a CUDA device, as a pre-binned table.

use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, Result};
use tabmill_device::CudaArray;
use tabmill_table::Schema;
use tabmill_table::bins::{Binned, Binning};

use crate::gpu::{BinArray, CudaBins};
use crate::gpu_check::KERNELS;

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
            let max_rows = grouped(u32::MAX as usize);
            return Err(Error::data(format!("the array has {rows}. Give from 1 to {max_rows}")));
        }
        let bytes = rows * columns * item_bytes;
        let (gpu, source) = CudaArray { address, bytes, producer }.borrow(&KERNELS)?;
        let counts: Vec<u32> = binning.columns.iter().map(|column| column.count() as u32).collect();
        let (bins, fault) = Self::copy(&gpu, &source, array, counts)?;
        if let Some([row, column]) = fault {
            let name = schema.features().nth(column).map_or("", |feature| &feature.name);
            return Err(Error::data(format!(
                "column {}, row {}: the bin is above {}, the last that the binning has there. Bin \
                 the data with this binning",
                quoted(name),
                row + 1,
                bins.counts[column] - 1
            )));
        }
        Ok(Binned { schema, binning, rows, cells: Box::new(bins) })
    }
}
