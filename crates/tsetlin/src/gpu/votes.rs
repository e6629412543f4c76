//! The votes of a trained machine, on a GPU.

use std::sync::Arc;

use bytemuck::cast_slice;
use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Gpu, Queue};

use super::kernels::{EVALUATE, HEAD, STRETCH_AT, Settings, arguments, checked, groups};
use crate::bits::Packed;
use crate::model::Machine;

/// Of one dispatch, since GPUs have watchdogs.
const MOST_WORK: usize = 1 << 30;
const MOST_ROWS: usize = 1 << 14;

/// A machine that has been sent to a GPU.
pub struct Voter<'a> {
    machine: &'a Machine,
    queue: Queue,
    buffers: [Buffer; 7],
    batch: usize,
}

impl<'a> Voter<'a> {
    /// For about so many `rows` at a time.
    pub fn new(gpu: &Arc<Gpu>, machine: &'a Machine, rows: usize) -> Result<Self> {
        let Machine { design, weights, live, .. } = machine;
        let mut queue = gpu.queue()?;
        let row_words = design.row_bits.div_ceil(32).max(1);
        let batch = (MOST_WORK / design.clauses() / design.clause_work())
            .min(queue.most_words() / row_words.max(design.voters))
            .min(rows)
            .clamp(1, MOST_ROWS);
        let buffers = [
            queue.filled(&Settings { design, learning: None, live }.plan())?,
            queue.buffer(batch * row_words)?,
            queue.buffer(1)?,
            queue.filled(cast_slice(&machine.masks()))?,
            queue.filled(cast_slice(weights))?,
            queue.buffer(1)?,
            queue.buffer(HEAD + batch * design.voters)?,
        ];
        Ok(Self { machine, queue, buffers, batch })
    }

    /// For each row and voter.
    pub fn votes(&mut self, rows: &Packed, context: &Context<'_>) -> Result<Vec<i32>> {
        let Self { queue, buffers, batch, machine: Machine { design, .. } } = self;
        let [plan, bits, .., votes] = &*buffers;
        let mut all = Vec::new();
        for words in rows.words.chunks(*batch * rows.row_words) {
            context.check()?;
            let count = words.len() / rows.row_words;
            queue.write(bits, 0, words)?;
            queue.write(plan, STRETCH_AT, &[0, count as u32])?;
            queue.clear(votes, votes.words())?;
            let arguments = arguments(design, design.voters, *batch);
            let groups = groups(count * design.clauses())?;
            queue.run(&EVALUATE, &arguments, &buffers.each_ref(), groups)?;
            all.extend(checked(queue, votes, count * design.voters, [0, 1])?);
        }
        Ok(all)
    }
}
