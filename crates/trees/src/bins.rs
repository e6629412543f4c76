//! The bins of a table that boosting learns from or scores, wherever the job's seat needs them.

use tabmill_base::{Context, Result};
use tabmill_device::Seat;
use tabmill_learn::Truth;
use tabmill_table::Features;
use tabmill_table::bins::{BinMatrix, Binning, Layout, Room};

use crate::gpu::{CudaBins, GpuTable};
use crate::store::Part;

pub struct Bins {
    pub host: Option<BinMatrix>,
    gpu: Option<GpuTable>,
}

/// What all tables of one job share.
#[derive(Clone, Copy)]
pub struct Binner<'a> {
    pub binning: &'a Binning,
    pub seat: &'a Seat,
    pub context: &'a Context<'a>,
}

impl Binner<'_> {
    /// A table that is only scored need not be kept by row on the host. What stays in
    /// memory is taken out of the `room`.
    pub fn bin(
        self,
        features: &Features<'_>,
        layout: &Layout,
        is_learned: bool,
        room: &mut Room<'_>,
    ) -> Result<Bins> {
        let Self { binning, seat, context } = self;
        features.binned().map_or(Ok(()), |binned| binned.require(binning))?;
        if let Some(bins) = CudaBins::of(features) {
            let gpu = seat.attempt(|gpu| {
                let mut queue = gpu.queue()?;
                let most_words = queue.most_words();
                bins.table(&mut queue, features.rows(), most_words)
            })?;
            return Ok(Bins { host: None, gpu });
        }
        let is_by_row = is_learned || seat.gpu().is_some();
        let host = BinMatrix::new(binning, layout, features, is_by_row, *room, context)?;
        room.bytes = room.bytes.saturating_sub(host.bytes()[0]);
        let gpu = seat.attempt(|gpu| GpuTable::upload(&mut gpu.queue()?, &host, context))?;
        Ok(Bins { host: seat.may_use_cpu().then_some(host), gpu })
    }
}

impl Bins {
    pub fn part<'a, 'h>(&'a self, truth: &'a Truth, held_out: &'h [usize]) -> Part<'a, 'h> {
        Part { host: self.host.as_ref(), gpu: self.gpu.as_ref(), truth, held_out }
    }
}
