//! An epoch on the CPU.
//!
//! Clause banks are independent, so with enough of them each thread takes whole banks and never
//! waits. With too few, threads take parts of a bank and synchronise after each batch to add up its
//! votes.

use tabmill_base::{Context, Result};

use super::shard::ClauseShard;
use crate::automata::Automata;
use crate::bits::LANES;
use crate::epoch::{EpochRng, Steps, TrainJob};

/// The number of words that a task reads between two checks for an interruption.
const WORK_PER_TASK: usize = 1 << 27;
/// A batch must read at least this many words in each part to be worth a synchronisation.
const MIN_WORK_PER_SYNC: usize = 1 << 14;
const MAX_STEP_WORDS: usize = 1 << 18;

/// Into how many parts to split each bank.
pub fn parts(TrainJob { arch, hyper, .. }: TrainJob<'_>, threads: usize) -> usize {
    let work = arch.n_clauses * arch.clause_work() * hyper.batch_size;
    let busy_banks = (arch.updates_per_row() * hyper.batch_size).min(arch.banks());
    match arch.banks() >= threads {
        true => 1,
        false => threads.div_ceil(busy_banks).min(work / MIN_WORK_PER_SYNC).max(1),
    }
}

pub fn epoch(
    job: TrainJob<'_>,
    automata: &mut Automata,
    rng: &EpochRng,
    order: &[u32],
    parts: usize,
    context: &Context<'_>,
) -> Result<()> {
    let TrainJob { arch, hyper, .. } = job;
    let words = job.arch.words();
    let per_part = arch.n_clauses.div_ceil(parts).next_multiple_of(LANES);
    let pieces = automata.planes.chunks_mut(arch.n_clauses * words).enumerate().flat_map(
        |(bank, planes)| {
            planes
                .chunks_mut(per_part * words)
                .enumerate()
                .map(move |(part, planes)| (bank, part * per_part, planes))
        },
    );
    let shards = context.map(pieces, |(bank, first, planes), _| {
        ClauseShard::new(job, rng, bank, first, planes, &automata.weights)
    })?;
    let mut shards: Vec<ClauseShard<'_>> = shards.into_iter().collect::<Result<_>>()?;

    let width = job.step_width();
    let work = arch.n_clauses * arch.clause_work();
    let chunk_steps = (WORK_PER_TASK / work)
        .clamp(1, MAX_STEP_WORDS / width + 1)
        .next_multiple_of(hyper.batch_size);
    for first in (0..order.len()).step_by(chunk_steps) {
        let words = job.steps(order, first..order.len().min(first + chunk_steps), rng.stream);
        let steps = Steps { first, width, words: &words };
        match shards.len() > arch.banks() {
            true => train_in_lockstep(job, &mut shards, steps, context)?,
            false => train_independently(&mut shards, steps, hyper.batch_size, context)?,
        }
    }
    for shard in &shards {
        for (voter, weights) in arch.voters_of(shard.bank).zip(shard.weights.chunks(shard.count()))
        {
            automata.weights[voter * arch.n_clauses + shard.first..][..weights.len()]
                .copy_from_slice(weights);
        }
    }
    automata.epochs += 1;
    Ok(())
}

fn train_independently(
    shards: &mut [ClauseShard<'_>],
    steps: Steps<'_>,
    batch: usize,
    context: &Context<'_>,
) -> Result<()> {
    context.for_each(shards, |shard, _| {
        for batch in steps.batches(batch) {
            commit_and_evaluate(shard, None, Some(batch), context);
            commit_and_evaluate(shard, Some((batch, None)), None, context);
        }
    })
}

/// Between two synchronisations, each shard commits one batch and evaluates the next.
fn train_in_lockstep(
    job: TrainJob<'_>,
    shards: &mut [ClauseShard<'_>],
    steps: Steps<'_>,
    context: &Context<'_>,
) -> Result<()> {
    let mut votes = Vec::new();
    let mut last = None;
    for next in steps.batches(job.hyper.batch_size).map(Some).chain([None]) {
        let to_commit = last.map(|batch| (batch, Some(&votes[..])));
        context.for_each(&mut *shards, |shard, _| {
            commit_and_evaluate(shard, to_commit, next, context)
        })?;
        let updates = next.iter().flat_map(|batch| batch.iter()).flat_map(|step| step.updates);
        let shards_per_bank = shards.len() / job.arch.banks();
        votes.clear();
        votes.extend(updates.enumerate().map(|(update, &[voter, _])| {
            let bank_shards =
                &shards[job.arch.bank_of(voter as usize) * shards_per_bank..][..shards_per_bank];
            bank_shards.iter().map(|shard| shard.votes[update]).sum::<i32>()
        }));
        last = next;
    }
    Ok(())
}

/// The one place where the kernels are compiled for each level of SIMD.
fn commit_and_evaluate(
    shard: &mut ClauseShard<'_>,
    to_commit: Option<(Steps<'_>, Option<&[i32]>)>,
    next: Option<Steps<'_>>,
    context: &Context<'_>,
) {
    if let Some((batch, votes)) = to_commit {
        context.simd.run(
            #[inline(always)]
            || shard.commit(batch, votes),
        );
    }
    if let Some(batch) = next {
        context.simd.run(
            #[inline(always)]
            || shard.evaluate(batch),
        );
    }
}
