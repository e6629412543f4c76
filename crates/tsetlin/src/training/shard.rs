//! The part of a clause bank that one thread trains.

use tabmill_base::Result;
use tabmill_base::memory::zeros;

use crate::automata::{Feedback, FeedbackStep, PLANES, included};
use crate::bits::{LANES, Line, literals};
use crate::clause_output::{OVER_BUDGET, PATCH_SHIFT, VOTE_MASK};
use crate::clauses::{Clauses, RowEvaluator, class_sum};
use crate::epoch::{EpochRng, NOISE_STARTS, Steps, TrainJob, draw, feedback_threshold};

pub struct ClauseShard<'a> {
    job: TrainJob<'a>,
    rng: &'a EpochRng,
    pub bank: usize,
    /// The index of its first clause in the bank.
    pub first: usize,
    planes: &'a mut [Line],
    clauses: Clauses,
    /// For each voter of the bank and each clause.
    pub weights: Vec<i32>,
    /// The weights at the start of the batch. Empty unless a weight can change its sign within a
    /// batch.
    batch_weights: Vec<i32>,
    /// For each clause a mask of all ones, or of zeros if dropout has removed it.
    kept: Vec<u32>,
    /// For each step of the batch and each clause.
    clause_outputs: Vec<u32>,
    /// These clauses' part of the class sum, for each update of the batch.
    pub votes: Vec<i32>,
    evaluator: RowEvaluator,
    selected: Vec<u32>,
    patch: Vec<u32>,
    true_literals: Vec<u64>,
    max_state_zeros: [u64; PLANES],
}

impl<'a> ClauseShard<'a> {
    pub fn new(
        job: TrainJob<'a>,
        rng: &'a EpochRng,
        bank: usize,
        first: usize,
        planes: &'a mut [Line],
        weights: &[i32],
    ) -> Result<Self> {
        let TrainJob { arch, hyper, .. } = job;
        let words = job.arch.words();
        let clauses = Clauses::from_planes(planes, words)?;
        let count = planes.len() / words;
        let voter_weights = |voter: usize| &weights[voter * arch.n_clauses + first..][..count];
        let is_dropped = |clause| rng.is_dropped(bank * arch.n_clauses + first + clause);
        Ok(Self {
            job,
            rng,
            bank,
            first,
            planes,
            clauses,
            weights: arch.voters_of(bank).flat_map(voter_weights).copied().collect(),
            batch_weights: Vec::new(),
            kept: (0..count).map(|clause| if is_dropped(clause) { 0 } else { !0 }).collect(),
            clause_outputs: zeros(hyper.batch_size * count.next_multiple_of(LANES), "a batch")?,
            votes: zeros(hyper.batch_size * arch.updates_per_row(), "a batch")?,
            evaluator: RowEvaluator::new(arch),
            selected: vec![0; count],
            patch: vec![0; words],
            true_literals: vec![0; words],
            max_state_zeros: std::array::from_fn(|plane| {
                u64::from(hyper.max_state >> plane & 1).wrapping_sub(1)
            }),
        })
    }

    pub fn count(&self) -> usize {
        self.clauses.count()
    }

    /// Where a voter's weights start, if it has weights for these clauses.
    #[inline(always)]
    fn weights_start(&self, voter: u32) -> Option<usize> {
        match self.job.arch.coalesced {
            true => Some(voter as usize * self.count()),
            false => (voter as usize == self.bank).then_some(0),
        }
    }

    /// Computes the clause outputs and the partial class sums of a batch.
    #[inline(always)]
    pub fn evaluate(&mut self, batch: Steps<'_>) {
        let TrainJob { arch, hyper, rows, .. } = self.job;
        let rng = self.rng;
        let stride = self.count().next_multiple_of(LANES);
        let first = self.bank * arch.n_clauses + self.first;
        for (slot, step) in batch.iter().enumerate() {
            let mut is_evaluated = false;
            for (update, &[voter, _]) in step.updates.iter().enumerate() {
                let Some(start) = self.weights_start(voter) else { continue };
                let clause_outputs = &mut self.clause_outputs[slot * stride..][..stride];
                if !std::mem::replace(&mut is_evaluated, true) {
                    let patch_key = rng.patch_key(step.index);
                    let pick = |clause, count| draw(patch_key, (first + clause) as u32) % count;
                    self.evaluator.load_row(arch, rows.row(step.row), &rng.active);
                    self.evaluator.evaluate(arch, &self.clauses, &rng.active, pick, clause_outputs);
                    let sizes_and_masks = self.clauses.sizes.iter().zip(&self.kept);
                    for (clause_output, (&size, kept)) in
                        clause_outputs.iter_mut().zip(sizes_and_masks)
                    {
                        *clause_output = (*clause_output
                            | (OVER_BUDGET * u32::from(size >= hyper.over_budget_size)))
                            & kept;
                    }
                }
                self.votes[slot * step.updates.len() + update] =
                    class_sum(clause_outputs, &self.weights[start..][..self.kept.len()]);
            }
        }
    }

    /// Gives the feedback of a batch, step by step. `votes` are the class sums of the whole bank,
    /// or `None` if this shard is the whole bank.
    #[inline(always)]
    pub fn commit(&mut self, batch: Steps<'_>, votes: Option<&[i32]>) {
        let TrainJob { arch, hyper, rows, .. } = self.job;
        let stride = self.count().next_multiple_of(LANES);
        if arch.coalesced && hyper.batch_size > 1 {
            self.batch_weights.clone_from(&self.weights);
        }
        for (slot, step) in batch.iter().enumerate() {
            for (update, &[voter, target_vote]) in step.updates.iter().enumerate() {
                let Some(start) = self.weights_start(voter) else { continue };
                let vote = votes.unwrap_or(&self.votes)[slot * step.updates.len() + update];
                let (increases, threshold) = feedback_threshold(
                    arch.output_kind,
                    hyper.vote_margin,
                    target_vote as i32,
                    vote,
                );
                if threshold > 0 {
                    let [feedback_key, noise_key] = self.rng.update_keys(step.index, update);
                    let selected = self.select_clauses(feedback_key, threshold);
                    self.give_feedback(
                        rows.row(step.row),
                        slot * stride,
                        start,
                        selected,
                        increases,
                        noise_key,
                    );
                }
            }
        }
    }

    /// Lists the clauses whose draw is below `threshold` in `self.selected`, and returns their
    /// number.
    #[inline(always)]
    fn select_clauses(&mut self, key: u32, threshold: u32) -> usize {
        let first = (self.bank * self.job.arch.n_clauses + self.first) as u32;
        for ((flag, kept), clause) in self.selected.iter_mut().zip(&self.kept).zip(0_u32..) {
            *flag = u32::from(draw(key, first.wrapping_add(clause)) < threshold) & kept;
        }
        let mut count = 0;
        let list = &mut self.selected[..];
        for clause in 0..list.len() {
            let flag = list[clause];
            list[count.min(clause)] = clause as u32;
            count += flag as usize;
        }
        count
    }

    #[inline(always)]
    fn give_feedback(
        &mut self,
        row: &[u32],
        outputs_start: usize,
        weights_start: usize,
        selected: usize,
        increases: bool,
        noise_key: u32,
    ) {
        let TrainJob { arch, hyper, .. } = self.job;
        let words = self.patch.len();
        let first = self.bank * arch.n_clauses + self.first;
        let max_weight = arch.max_weight();
        if arch.patches.is_none() {
            write_true_literals(row, &mut self.true_literals);
        }
        for &clause in &self.selected[..selected] {
            let clause = clause as usize;
            let clause_output = self.clause_outputs[outputs_start + clause];
            let weight = &mut self.weights[weights_start + clause];
            let is_positive =
                *self.batch_weights.get(weights_start + clause).unwrap_or(weight) >= 0;
            let has_voted = clause_output & VOTE_MASK > 0;
            let feedback =
                match (increases == is_positive, has_voted, clause_output & OVER_BUDGET > 0) {
                    (false, false, _) => continue,
                    (false, true, _) => Feedback::TYPE_II,
                    (true, true, false) if arch.is_fuzzy() => Feedback::FUZZY_TYPE_IA,
                    (true, true, true) if arch.is_fuzzy() => Feedback::FUZZY_TYPE_IA_OVER_BUDGET,
                    (true, true, false) => Feedback::TYPE_IA,
                    (true, ..) => Feedback::TYPE_IB,
                };
            if has_voted {
                let moved = *weight + if increases { 1 } else { -1 };
                if hyper.weighted && (moved != 0 || arch.coalesced) {
                    *weight = moved.clamp(-max_weight, max_weight);
                }
                if let Some(patches) = &arch.patches {
                    patches.extract(row, (clause_output >> PATCH_SHIFT) as usize, &mut self.patch);
                    write_true_literals(&self.patch, &mut self.true_literals);
                }
            }
            let start = draw(noise_key, (first + clause) as u32) as usize % NOISE_STARTS;
            let step = FeedbackStep {
                feedback,
                true_literals: &self.true_literals,
                noise: &self.rng.noise[start..],
                active: &self.rng.active,
                max_state_zeros: &self.max_state_zeros,
            };
            let planes = &mut self.planes[clause * words..][..words];
            if step.apply(planes) {
                self.clauses.set(clause, |word| included(planes, word));
            }
        }
    }
}

#[inline(always)]
fn write_true_literals(bits: &[u32], true_literals: &mut [u64]) {
    for (word, &bits) in true_literals.iter_mut().zip(bits) {
        *word = literals(bits);
    }
}
