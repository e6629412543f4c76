//! A trained machine, which turns booleanized rows into votes.

use std::ops::Range;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result, Simd};
use tabmill_device::DeviceHandle;

use crate::architecture::Architecture;
use crate::automata::Automata;
use crate::bits::{LANES, Line, PackedRows, ones, transpose};
use crate::clause_output::VOTE_MASK;
use crate::clauses::{Clauses, RowEvaluator, class_sum};
use crate::gpu::VoteSession;

/// A *sweep* evaluates one strict clause on many rows at once, with one bit for each row.
const SWEPT_LINES: usize = 2;
const SWEPT_ROWS: usize = SWEPT_LINES * Line::BITS;
/// Fewer rows are evaluated one by one, since transposing them would cost more than it saves.
const MIN_SWEPT_ROWS: usize = 32;
const WORK_PER_TASK: usize = 1 << 25;
/// One bit for each row of a sweep.
type RowSet = [Line; SWEPT_LINES];

pub struct Machine {
    pub arch: Architecture,
    pub clauses: Clauses,
    pub weights: Vec<i32>,
    pub literals: Vec<u64>,
}

/// One thread's buffers for evaluating one machine.
#[derive(Default)]
pub struct Workspace {
    evaluator: Option<RowEvaluator>,
    clause_outputs: Vec<u32>,
    /// For each literal, the rows in which it is true.
    table: Vec<RowSet>,
}

impl Machine {
    pub fn new(arch: &Architecture, automata: &Automata) -> Result<Self> {
        let clauses = Clauses::from_planes(&automata.planes, arch.words())?;
        Ok(Self::from_clauses(arch.clone(), clauses, automata.weights.clone()))
    }

    pub fn from_clauses(arch: Architecture, clauses: Clauses, weights: Vec<i32>) -> Self {
        Self { literals: arch.all_literals(), arch, clauses, weights }
    }

    /// The include masks as 32-bit words, clause after clause.
    pub fn masks(&self) -> Vec<u32> {
        let mut masks = Vec::with_capacity(2 * self.clauses.count() * self.arch.words());
        let words = (0..self.clauses.count()).flat_map(|clause| self.clauses.mask(clause));
        words.for_each(|word| masks.extend([word as u32, (word >> 32) as u32]));
        masks
    }

    /// Each voter of a clause, with the index of its weight for the clause.
    #[inline(always)]
    pub fn weight_indices(&self, clause: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let n_clauses = self.arch.n_clauses;
        self.arch
            .voters_of(clause / n_clauses)
            .map(move |voter| (voter, voter * n_clauses + clause % n_clauses))
    }

    /// The output of each clause on one row. Of equally good patches it takes the first.
    #[inline(always)]
    pub fn evaluate<'b>(&self, row: &[u32], workspace: &'b mut Workspace) -> &'b [u32] {
        let Workspace { evaluator, clause_outputs, .. } = workspace;
        let count = self.clauses.count();
        let evaluator = evaluator.get_or_insert_with(|| RowEvaluator::new(&self.arch));
        clause_outputs.resize(count.next_multiple_of(LANES), 0);
        evaluator.load_row(&self.arch, row, &self.literals);
        evaluator.evaluate(&self.arch, &self.clauses, &self.literals, |_, _| 0, clause_outputs);
        for (clause_output, &size) in clause_outputs.iter_mut().zip(&self.clauses.sizes) {
            *clause_output *= u32::from(size > 0);
        }
        &clause_outputs[..count]
    }

    #[inline(always)]
    pub fn vote_on_row(&self, row: &[u32], workspace: &mut Workspace, votes: &mut [i32]) {
        let clause_outputs = self.evaluate(row, workspace);
        let n_clauses = self.arch.n_clauses;
        for (voter, (vote, weights)) in
            votes.iter_mut().zip(self.weights.chunks(n_clauses)).enumerate()
        {
            *vote = class_sum(&clause_outputs[self.arch.bank_of(voter) * n_clauses..], weights);
        }
    }

    fn can_sweep(&self, rows: usize) -> bool {
        self.arch.patches.is_none() && !self.arch.is_fuzzy() && rows >= MIN_SWEPT_ROWS
    }

    /// The number of rows that one task should take.
    pub fn task_rows(&self) -> usize {
        let work = self.arch.total_clauses() * self.arch.clause_work();
        if self.can_sweep(SWEPT_ROWS) { SWEPT_ROWS } else { (WORK_PER_TASK / work).clamp(1, 256) }
    }

    /// Turns rows into columns of bits, so that one AND tests a literal in hundreds of them.
    #[inline(always)]
    fn transpose_rows(&self, rows: &PackedRows, span: Range<usize>, table: &mut Vec<RowSet>) {
        table.resize(64 * rows.row_words, [Line::ZERO; SWEPT_LINES]);
        for (group, first) in span.clone().step_by(64).enumerate() {
            for (word, table) in table.chunks_mut(64).enumerate() {
                let mut square = [0; 64];
                for (literals, row) in square.iter_mut().zip(first..span.end) {
                    *literals = crate::bits::literals(rows.row(row)[word]);
                }
                transpose(&mut square);
                for (lines, rows_word) in table.iter_mut().zip(square) {
                    lines[group / LANES].0[group % LANES] = rows_word;
                }
            }
        }
    }

    /// The rows of a transposed `table` on which a strict clause is true.
    #[inline(always)]
    fn sweep(&self, clause: usize, table: &[RowSet], all_rows: RowSet) -> RowSet {
        let mut rows =
            if self.clauses.sizes[clause] > 0 { all_rows } else { [Line::ZERO; SWEPT_LINES] };
        for (mask, table) in self.clauses.mask(clause).zip(table.as_chunks::<64>().0) {
            for position in ones(mask) {
                for line in 0..SWEPT_LINES {
                    rows[line] = rows[line] & table[position % 64][line];
                }
            }
        }
        rows
    }

    /// Calls `visit(clause, row, vote)` wherever a clause votes. `span` must have at most
    /// [`Self::task_rows`] rows.
    pub fn visit(
        &self,
        rows: &PackedRows,
        span: Range<usize>,
        workspace: &mut Workspace,
        simd: Simd,
        mut visit: impl FnMut(usize, usize, u32),
    ) {
        simd.run(
            #[inline(always)]
            || {
                if !self.can_sweep(span.len()) {
                    for row in span {
                        let votes = self
                            .evaluate(rows.row(row), workspace)
                            .iter()
                            .map(|output| output & VOTE_MASK)
                            .enumerate();
                        votes
                            .filter(|&(_, vote)| vote > 0)
                            .for_each(|(clause, vote)| visit(clause, row, vote));
                    }
                    return;
                }
                self.transpose_rows(rows, span.clone(), &mut workspace.table);
                let all_rows = first_rows(span.len());
                for clause in 0..self.clauses.count() {
                    let matching = self.sweep(clause, &workspace.table, all_rows);
                    for (group, &word) in
                        bytemuck::cast_slice::<_, u64>(&matching).iter().enumerate()
                    {
                        ones(word).for_each(|position| {
                            visit(clause, span.start + 64 * group + position, 1)
                        });
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn vote_by_sweep(
        &self,
        rows: &PackedRows,
        span: Range<usize>,
        workspace: &mut Workspace,
        votes: &mut [i32],
    ) {
        let voters = self.arch.voters;
        let all_rows = first_rows(span.len());
        self.transpose_rows(rows, span, &mut workspace.table);
        let mut sums = vec![[[0_i32; 32]; SWEPT_ROWS / 32]; voters];
        for clause in 0..self.clauses.count() {
            let matching = self.sweep(clause, &workspace.table, all_rows);
            for (voter, weight_index) in self.weight_indices(clause) {
                let weight = self.weights[weight_index];
                for (sums, &word) in
                    sums[voter].iter_mut().zip(bytemuck::cast_slice::<_, u32>(&matching))
                {
                    for (position, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.wrapping_add(if word & 1 << position != 0 { weight } else { 0 });
                    }
                }
            }
        }
        for (row, votes) in votes.chunks_mut(voters).enumerate() {
            votes.iter_mut().zip(&sums).for_each(|(vote, sums)| *vote = sums[row / 32][row % 32]);
        }
    }

    /// The class sum of each row and voter.
    pub fn votes(
        &self,
        rows: &PackedRows,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<i32>> {
        let on_gpu = device.try_on_gpu(|gpu| {
            VoteSession::new(gpu, &self.arch, &self.masks(), &self.weights, rows.rows())?
                .votes(rows, context)
        })?;
        if let Some(votes) = on_gpu {
            return Ok(votes);
        }
        let voters = self.arch.voters;
        let step = self.task_rows();
        let workspaces = PerWorker::<Workspace>::new(context);
        let mut votes = zeros(rows.rows() * voters, "the votes")?;
        context.for_each(
            votes.chunks_mut(step * voters).zip((0..).step_by(step)),
            |(votes, first), worker| {
                let span = first..first + votes.len() / voters;
                let workspace = &mut *workspaces.get(worker);
                context.simd.run(
                    #[inline(always)]
                    || {
                        if self.can_sweep(span.len()) {
                            return self.vote_by_sweep(rows, span, workspace, votes);
                        }
                        for (row, votes) in span.zip(votes.chunks_mut(voters)) {
                            self.vote_on_row(rows.row(row), workspace, votes);
                        }
                    },
                );
            },
        )?;
        Ok(votes)
    }
}

fn first_rows(count: usize) -> RowSet {
    std::array::from_fn(|line| Line::first(count.saturating_sub(line * Line::BITS)))
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;

    use super::*;
    use crate::synthetic::SyntheticProblem;
    use crate::training::TrainingRun;
    use crate::training::naive::clause_inputs;

    #[test]
    fn the_votes_are_those_of_testing_one_literal_at_a_time() {
        let device = &DeviceHandle::default();
        let mut context = Context::new(Some(2), &Silent).unwrap();
        for problem in SyntheticProblem::all(1100).iter().step_by(2) {
            let arch = &problem.arch;
            let start = Automata::new(&problem.arch, 0).unwrap();
            let mut run = TrainingRun::new(problem.job(), problem.row_indices(), start);
            run.train_epoch(device, &context).unwrap();
            let machine = Machine::new(arch, run.automata(device, &context).unwrap()).unwrap();
            let rows = problem.rows.select(0..if arch.patches.is_some() { 20 } else { 1100 });
            let mut expected = vec![0; rows.rows() * arch.voters];
            for (row, votes) in expected.chunks_mut(arch.voters).enumerate() {
                let inputs = clause_inputs(arch, rows.row(row));
                for clause in
                    (0..arch.total_clauses()).filter(|&clause| machine.clauses.sizes[clause] > 0)
                {
                    let failures = |bits: &Vec<bool>| {
                        machine
                            .clauses
                            .literals(clause)
                            .filter(|literal| bits[literal.bit] == literal.is_negated)
                            .count()
                    };
                    let vote = (arch.fuzzy_literals as i32
                        - inputs.iter().map(failures).min().unwrap() as i32)
                        .max(0);
                    machine.weight_indices(clause).for_each(|(voter, weight_index)| {
                        votes[voter] += vote * machine.weights[weight_index]
                    });
                }
            }
            assert!(expected.iter().any(|&vote| vote != 0));
            for simd in Simd::supported() {
                context.simd = simd;
                assert_eq!(machine.votes(&rows, device, &context).unwrap(), expected);
            }
        }
    }
}
