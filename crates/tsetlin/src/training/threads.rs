//! An epoch on the CPU.
//!
//! Pools are independent, so with enough of them each thread owns some and never waits. With too few,
//! threads own parts of a pool and meet after each batch to add up its votes.

use tabmill_base::{Context, Result};

use super::course::{Course, Steps};
use super::dice::Dice;
use super::shard::Shard;
use crate::automata::Automata;
use crate::bits::LANES;

/// The words that a task reads between two chances to be interrupted, and the least in a batch that
/// is worth a meeting.
const WORK_PER_TASK: usize = 1 << 27;
const WORK_PER_MEETING: usize = 1 << 14;
const MOST_STEP_WORDS: usize = 1 << 18;

/// Into how many parts to cut each pool.
pub fn parts(Course { design, tuning, .. }: Course<'_>, threads: usize) -> usize {
    let work = design.per_pool * design.clause_work() * tuning.batch;
    let busy_pools = (design.lessons() * tuning.batch).min(design.pools());
    match design.pools() >= threads {
        true => 1,
        false => threads.div_ceil(busy_pools).min(work / WORK_PER_MEETING).max(1),
    }
}

pub fn epoch(
    course: Course<'_>,
    automata: &mut Automata,
    (dice, order): (&Dice, &[u32]),
    parts: usize,
    context: &Context<'_>,
) -> Result<()> {
    let Course { design, tuning, .. } = course;
    let words = course.design.words();
    let per_part = design.per_pool.div_ceil(parts).next_multiple_of(LANES);
    let pieces =
        automata.planes.chunks_mut(design.per_pool * words).enumerate().flat_map(|(pool, own)| {
            own.chunks_mut(per_part * words)
                .enumerate()
                .map(move |(at, own)| ([pool, at * per_part], own))
        });
    let shards = context.map(pieces, |(place, planes), _| {
        Shard::new(course, dice, place, planes, &automata.weights)
    })?;
    let mut shards: Vec<Shard<'_>> = shards.into_iter().collect::<Result<_>>()?;

    let width = course.step_width();
    let work = design.per_pool * design.clause_work();
    let stretch =
        (WORK_PER_TASK / work).clamp(1, MOST_STEP_WORDS / width + 1).next_multiple_of(tuning.batch);
    for first in (0..order.len()).step_by(stretch) {
        let words = course.steps(order, first..order.len().min(first + stretch), dice.stream);
        let steps = Steps { first, width, words: &words };
        match shards.len() > design.pools() {
            true => together(course, &mut shards, steps, context)?,
            false => apart(&mut shards, steps, tuning.batch, context)?,
        }
    }
    for shard in &shards {
        for (voter, own) in design.voters_of(shard.pool).zip(shard.weights.chunks(shard.count())) {
            automata.weights[voter * design.per_pool + shard.first..][..own.len()]
                .copy_from_slice(own);
        }
    }
    automata.epochs += 1;
    Ok(())
}

fn apart(
    shards: &mut [Shard<'_>],
    steps: Steps<'_>,
    batch: usize,
    context: &Context<'_>,
) -> Result<()> {
    context.for_each(shards, |shard, _| {
        for batch in steps.batches(batch) {
            work(shard, None, Some(batch), context);
            work(shard, Some((batch, None)), None, context);
        }
    })
}

/// One meeting both commits a batch and evaluates the next.
fn together(
    course: Course<'_>,
    shards: &mut [Shard<'_>],
    steps: Steps<'_>,
    context: &Context<'_>,
) -> Result<()> {
    let mut votes = Vec::new();
    let mut last = None;
    for next in steps.batches(course.tuning.batch).map(Some).chain([None]) {
        let due = last.map(|batch| (batch, Some(&votes[..])));
        context.for_each(&mut *shards, |shard, _| work(shard, due, next, context))?;
        let lessons = next.iter().flat_map(|batch| batch.iter()).flat_map(|step| step.lessons);
        let per_pool = shards.len() / course.design.pools();
        votes.clear();
        votes.extend(lessons.enumerate().map(|(at, &[voter, _])| {
            let own = &shards[course.design.pool_of(voter as usize) * per_pool..][..per_pool];
            own.iter().map(|shard| shard.votes[at]).sum::<i32>()
        }));
        last = next;
    }
    Ok(())
}

/// The one place where the kernels are compiled for each level of SIMD.
fn work(
    shard: &mut Shard<'_>,
    due: Option<(Steps<'_>, Option<&[i32]>)>,
    next: Option<Steps<'_>>,
    context: &Context<'_>,
) {
    if let Some((batch, votes)) = due {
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
