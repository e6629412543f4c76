//! Epochs of learning, wherever they run.

pub mod course;
pub mod dice;
#[cfg(test)]
pub mod naive;
mod shard;
mod threads;

use tabmill_base::{Context, Result};
use tabmill_device::Seat;

use self::course::Course;
use self::dice::Dice;
use crate::automata::Automata;
use crate::gpu::Session;

/// A machine that is learning from some rows.
pub struct Run<'a> {
    course: Course<'a>,
    members: Vec<u32>,
    /// While a GPU trains, this lags behind. If the GPU is lost, the CPU goes on from here.
    automata: Automata,
    session: Option<Session<'a>>,
    epochs: usize,
}

impl<'a> Run<'a> {
    pub fn new(course: Course<'a>, members: Vec<u32>, automata: Automata) -> Self {
        Self { course, members, epochs: automata.epochs, automata, session: None }
    }

    fn plan(&self, epoch: usize) -> (Dice, Vec<u32>) {
        let Course { design, tuning, seed, .. } = self.course;
        let dice = Dice::new(design, tuning, seed, epoch);
        let order = self.course.order(&self.members, dice.stream.branch(1));
        (dice, order)
    }

    /// Learns for one more epoch.
    pub fn advance(&mut self, seat: &Seat, context: &Context<'_>) -> Result<()> {
        self.epochs += 1;
        let done = seat.attempt(|gpu| {
            let (dice, order) = self.plan(self.epochs - 1);
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(Session::new(gpu, self.course, &self.automata)?),
            };
            session.epoch(&dice, &order, context)
        })?;
        done.map_or_else(|| self.catch_up(context), Ok)
    }

    fn catch_up(&mut self, context: &Context<'_>) -> Result<()> {
        self.session = None;
        while self.automata.epochs < self.epochs {
            let (dice, order) = self.plan(self.automata.epochs);
            let parts = threads::parts(self.course, context.threads());
            threads::epoch(self.course, &mut self.automata, (&dice, &order), parts, context)?;
        }
        Ok(())
    }

    /// The machine as it is now.
    pub fn automata(&mut self, seat: &Seat, context: &Context<'_>) -> Result<&Automata> {
        if let Some(session) = self.session.as_mut().filter(|_| self.automata.epochs < self.epochs)
        {
            match seat.attempt(|_| session.fetch(&mut self.automata))? {
                Some(()) => self.automata.epochs = self.epochs,
                None => self.catch_up(context)?,
            }
        }
        Ok(&self.automata)
    }

    pub fn finish(mut self, seat: &Seat, context: &Context<'_>) -> Result<Automata> {
        self.automata(seat, context)?;
        Ok(self.automata)
    }
}
