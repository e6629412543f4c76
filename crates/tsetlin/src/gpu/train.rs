//! A machine that learns on a GPU. The rows and the automata stay there; only the order is sent.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use tabmill_base::{Context, Result};
use tabmill_device::{Buffer, Gpu, Launch, Queue, Replay};

use super::kernels::{COMMIT, EVALUATE, HEAD, STRETCH_AT, Settings, arguments, checked, groups};
use crate::automata::Automata;
use crate::training::course::Course;
use crate::training::dice::{Dice, NOISE_STARTS};

/// The batches in one submission, and the most between two waits.
const REPLAYED_BATCHES: usize = 64;
const BATCHES_PER_WAIT: usize = 2048;
/// Between two waits, so that an interruption is soon noticed.
const WORK_PER_WAIT: usize = 1 << 33;

pub struct Session<'a> {
    course: Course<'a>,
    // It waits when it is dropped, which must be before what it works on is.
    queue: Queue,
    replay: Replay,
    plan: Buffer,
    rows: Buffer,
    steps: Buffer,
    planes: Buffer,
    weights: Buffer,
    votes: Buffer,
    /// Whether the rows are too many for a buffer, so that each stretch brings its own.
    is_streamed: bool,
    /// The steps between two waits.
    stretch: usize,
    /// The batches so far, whose parity says which copy of the weights is current.
    batches: usize,
}

impl<'a> Session<'a> {
    pub fn new(gpu: &Arc<Gpu>, course: Course<'a>, automata: &Automata) -> Result<Self> {
        let Course { design, tuning, rows, .. } = course;
        let mut queue = gpu.queue()?;
        let batch = tuning.batch;
        let lessons = design.lessons();
        let evaluating = groups(batch * design.clauses())?;
        let committing = groups(16 * design.clauses() * design.words())
            .and_then(|_| groups(2 * design.clauses() * design.words()))?;

        let is_streamed = rows.words.len() > queue.most_words();
        let most = (WORK_PER_WAIT / design.clauses_a_step() / design.clause_work())
            .min(queue.most_words() / course.step_width().max(rows.row_words))
            .min(rows.rows() + batch - 1);
        let stretch = batch * (most / batch).clamp(1, BATCHES_PER_WAIT);
        let blank = Settings { design, learning: None, live: &vec![0; design.words()] }.plan();
        let buffers = [
            queue.buffer(blank.len() + 2 * (NOISE_STARTS + design.words()))?,
            if is_streamed {
                queue.buffer(stretch * rows.row_words)?
            } else {
                queue.filled(&rows.words)?
            },
            queue.buffer(stretch * course.step_width())?,
            queue.filled(cast_slice(&automata.planes))?,
            queue.filled(cast_slice(&automata.weights.repeat(2)))?,
            queue.buffer(batch * design.clauses())?,
            queue.filled(&vec![0; HEAD + 2 * batch * lessons])?,
        ];
        let launch = |kernel, groups| Launch { kernel, buffers: buffers.to_vec(), groups };
        let launches = vec![launch(&EVALUATE, evaluating), launch(&COMMIT, committing)];
        let replay = Replay::new(launches, &arguments(design, lessons, batch), REPLAYED_BATCHES)?;
        let [plan, rows, steps, planes, weights, _, votes] = buffers;
        Ok(Self {
            course,
            queue,
            replay,
            plan,
            rows,
            steps,
            planes,
            weights,
            votes,
            is_streamed,
            stretch,
            batches: 0,
        })
    }

    pub fn epoch(&mut self, dice: &Dice, order: &[u32], context: &Context<'_>) -> Result<()> {
        let Course { design, tuning, rows, .. } = self.course;
        let queue = &mut self.queue;
        let settings = Settings { design, learning: Some((tuning, dice)), live: &dice.live };
        queue.write(&self.plan, 0, &settings.plan())?;
        for (first, own) in (0..).step_by(self.stretch).zip(order.chunks(self.stretch)) {
            context.check()?;
            let mut steps = self.course.steps(order, first..first + own.len(), dice.stream);
            if self.is_streamed {
                queue.write(
                    &self.rows,
                    0,
                    &rows.select(own.iter().map(|&row| row as usize)).words,
                )?;
                steps
                    .iter_mut()
                    .step_by(self.course.step_width())
                    .zip(0..)
                    .for_each(|(row, at)| *row = at);
            }
            queue.write(&self.steps, 0, &steps)?;
            queue.write(&self.plan, STRETCH_AT, &[first as u32, own.len() as u32])?;
            // The count starts again, but keeps its parity in the lowest bit.
            let parity = self.batches % 2;
            let batches = own.len().div_ceil(tuning.batch);
            queue.write(&self.votes, 0, &[parity as u32, 0, 0, parity as u32])?;
            queue.replay(&mut self.replay, batches)?;
            checked(queue, &self.votes, 0, [parity + batches; 2])?;
            self.batches += batches;
        }
        Ok(())
    }

    /// Brings the planes and the weights to the host. If it fails, `automata` are as they were.
    pub fn fetch(&mut self, automata: &mut Automata) -> Result<()> {
        let both: Vec<i32> =
            self.queue.read(&self.weights, self.weights.words(), pod_collect_to_vec)?;
        let take = |bytes: &[u8]| cast_slice_mut(&mut automata.planes).copy_from_slice(bytes);
        self.queue.read(&self.planes, self.planes.words(), take)?;
        let count = automata.weights.len();
        automata.weights.copy_from_slice(&both[self.batches % 2 * count..][..count]);
        Ok(())
    }
}
