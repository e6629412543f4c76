//! Training a machine epoch by epoch, on the CPU or a GPU.

#[cfg(test)]
pub mod naive;
mod shard;
mod threads;

use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;

use crate::automata::Automata;
use crate::epoch::{EpochRng, TrainJob};
use crate::gpu::TrainSession;

/// One machine in training.
pub struct TrainingRun<'a> {
    job: TrainJob<'a>,
    train_rows: Vec<u32>,
    /// While a GPU trains, this copy lags behind. If the GPU is lost, the CPU continues from it.
    automata: Automata,
    session: Option<TrainSession<'a>>,
    epochs: usize,
}

impl<'a> TrainingRun<'a> {
    pub fn new(job: TrainJob<'a>, train_rows: Vec<u32>, automata: Automata) -> Self {
        Self { job, train_rows, epochs: automata.epochs, automata, session: None }
    }

    fn prepare_epoch(&self, epoch: usize) -> (EpochRng, Vec<u32>) {
        let TrainJob { arch, hyper, seed, .. } = self.job;
        let rng = EpochRng::new(arch, hyper, seed, epoch);
        let order = self.job.epoch_order(&self.train_rows, rng.stream.branch(1));
        (rng, order)
    }

    /// Trains for one more epoch.
    pub fn train_epoch(&mut self, device: &DeviceHandle, context: &Context<'_>) -> Result<()> {
        self.epochs += 1;
        let done = device.try_on_gpu(|gpu| {
            let (rng, order) = self.prepare_epoch(self.epochs - 1);
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(TrainSession::new(gpu, self.job, &self.automata)?),
            };
            session.epoch(&rng, &order, context)
        })?;
        done.map_or_else(|| self.catch_up_on_cpu(context), Ok)
    }

    fn catch_up_on_cpu(&mut self, context: &Context<'_>) -> Result<()> {
        self.session = None;
        while self.automata.epochs < self.epochs {
            let (rng, order) = self.prepare_epoch(self.automata.epochs);
            let parts = threads::parts(self.job, context.threads());
            threads::epoch(self.job, &mut self.automata, &rng, &order, parts, context)?;
        }
        Ok(())
    }

    /// The current automata, which are first fetched from the GPU if necessary.
    pub fn automata(&mut self, device: &DeviceHandle, context: &Context<'_>) -> Result<&Automata> {
        if let Some(session) = self.session.as_mut().filter(|_| self.automata.epochs < self.epochs)
        {
            match device.try_on_gpu(|_| session.fetch(&mut self.automata))? {
                Some(()) => self.automata.epochs = self.epochs,
                None => self.catch_up_on_cpu(context)?,
            }
        }
        Ok(&self.automata)
    }

    pub fn finish(mut self, device: &DeviceHandle, context: &Context<'_>) -> Result<Automata> {
        self.automata(device, context)?;
        Ok(self.automata)
    }
}
