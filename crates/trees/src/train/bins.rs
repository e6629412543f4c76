//! Bins the training and validation tables, on the host, on a GPU or on both.

use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::Labels;
use tabmill_table::Features;
use tabmill_table::bins::{BinMatrix, Binning, Layout, MemoryBudget};

use crate::gpu::{CudaBins, GpuTable};
use crate::store::TableView;

/// The bins of one table.
pub struct TableBins {
    pub host: Option<BinMatrix>,
    gpu: Option<GpuTable>,
}

/// Bins all tables of one job with the same bin edges, for the same device.
#[derive(Clone, Copy)]
pub struct Binner<'a> {
    pub binning: &'a Binning,
    pub device: &'a DeviceHandle,
    pub context: &'a Context<'a>,
}

impl Binner<'_> {
    /// Bins a table, and subtracts the bytes that stay in memory from `room`. Only the training
    /// table needs a row-major copy on the host, since no histograms are built from the others.
    pub fn bin(
        self,
        features: &Features<'_>,
        layout: &Layout,
        is_training: bool,
        room: &mut MemoryBudget<'_>,
    ) -> Result<TableBins> {
        let Self { binning, device, context } = self;
        features.binned().map_or(Ok(()), |binned| binned.require(binning))?;
        if let Some(bins) = CudaBins::of(features) {
            let gpu = device.try_on_gpu(|gpu| {
                let mut queue = gpu.queue()?;
                let max_words = queue.max_words();
                bins.table(&mut queue, features.rows(), max_words)
            })?;
            return Ok(TableBins { host: None, gpu });
        }
        let is_row_major = is_training || device.gpu().is_some();
        let host = BinMatrix::new(binning, layout, features, is_row_major, *room, context)?;
        room.bytes = room.bytes.saturating_sub(host.resident_bytes());
        let gpu = device.try_on_gpu(|gpu| GpuTable::upload(&mut gpu.queue()?, &host, context))?;
        Ok(TableBins { host: device.may_use_cpu().then_some(host), gpu })
    }
}

impl TableBins {
    pub fn view<'a, 'h>(&'a self, labels: &'a Labels, held_out: &'h [usize]) -> TableView<'a, 'h> {
        TableView { host: self.host.as_ref(), gpu: self.gpu.as_ref(), labels, held_out }
    }
}
