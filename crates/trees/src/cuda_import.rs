//! Accepts a matrix of bins or values that is already on a CUDA device, as a pre-binned table.

use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, Result};
use tabmill_device::CudaArray;
use tabmill_table::bins::{Binned, Binning, ColumnBins};
use tabmill_table::{ColumnSchema, Role, Schema};

use crate::gpu::{BinArray, CudaBins, CudaValues};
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
        let comparison = Some(Box::new(CudaValues::of_bins(&bins, rows)) as _);
        Ok(Binned { schema, binning, rows, cells: Box::new(bins), comparison })
    }
}

impl CudaValues {
    /// Checks `array` against its allocation, and waits for its producer.
    pub fn borrow(array: BinArray) -> Result<Self> {
        let BinArray { address, shape: [rows, columns], item_bytes, producer, .. } = array;
        let bytes = rows.saturating_mul(columns).saturating_mul(item_bytes);
        let (gpu, source) = CudaArray { address, bytes, producer }.borrow(&KERNELS)?;
        Ok(Self::new(gpu, source, array))
    }

    /// The name of the GPU that holds the values.
    pub fn device(&self) -> String {
        self.gpu.name()
    }

    /// The bins that the host would choose. `None` if a column may be an identifier, which only the
    /// host can tell.
    pub fn fit_binning(
        &self,
        names: &[String],
        max_bins: usize,
    ) -> Result<Option<(Schema, Binning)>> {
        let schema = Schema::of_numbers(names).filter(|_| self.shape[0] <= u32::MAX as usize);
        let Some(schema) = schema else { return Ok(None) };
        let chosen = self.choose_bins(max_bins)?;
        let has_identifier = chosen.iter().any(|column| column.has_distinct_integers);
        let columns = chosen.into_iter().map(|column| column.bins).collect();
        Ok((!has_identifier).then_some((schema, Binning { columns })))
    }

    /// Bins the values on their device. `None` unless the `binning` has edges for each column.
    pub fn bin(&self, schema: Schema, binning: Binning) -> Result<Option<Binned>> {
        let [rows, columns] = self.shape;
        let is_numeric = |(column, rule): (&ColumnSchema, &ColumnBins)| {
            column.role == Role::Numeric && matches!(rule, ColumnBins::Edges(_))
        };
        if [schema.columns.len(), binning.columns.len()] != [columns; 2]
            || rows > u32::MAX as usize
            || !schema.columns.iter().zip(&binning.columns).all(is_numeric)
        {
            return Ok(None);
        }
        let cells = Box::new(self.bins(&binning)?);
        Ok(Some(Binned { schema, binning, rows, cells, comparison: Some(Box::new(self.clone())) }))
    }
}
