//! A trained machine: from bits to votes.

use std::ops::Range;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, PerWorker, Result, Simd};
use tabmill_device::Seat;

use crate::automata::Automata;
use crate::bits::{LANES, Line, Packed, ones, transpose};
use crate::clauses::{Clauses, VOTE, View, tally};
use crate::design::Design;
use crate::gpu::Voter;
use crate::training::dice::all_literals;

/// The lines of rows that are swept together, and the fewest rows that are worth it.
const SWEPT_LINES: usize = 2;
const SWEPT_ROWS: usize = SWEPT_LINES * Line::BITS;
const FEWEST_SWEPT_ROWS: usize = 32;
const WORK_PER_TASK: usize = 1 << 25;

type Swept = [Line; SWEPT_LINES];

pub struct Machine {
    pub design: Design,
    pub clauses: Clauses,
    pub weights: Vec<i32>,
    pub live: Vec<u64>,
}

/// One thread's room to work with one machine.
#[derive(Default)]
pub struct Bench {
    view: Option<View>,
    verdicts: Vec<u32>,
    /// For each literal, the rows in which it is true.
    table: Vec<Swept>,
}

impl Machine {
    pub fn new(design: &Design, automata: &Automata) -> Result<Self> {
        let clauses = Clauses::of_planes(&automata.planes, design.words())?;
        Ok(Self::of_clauses(design.clone(), clauses, automata.weights.clone()))
    }

    pub fn of_clauses(design: Design, clauses: Clauses, weights: Vec<i32>) -> Self {
        Self { live: all_literals(&design), design, clauses, weights }
    }

    /// Clause after clause.
    pub fn masks(&self) -> Vec<u32> {
        let mut masks = Vec::with_capacity(2 * self.clauses.count() * self.design.words());
        let words = (0..self.clauses.count()).flat_map(|clause| self.clauses.mask(clause));
        words.for_each(|word| masks.extend([word as u32, (word >> 32) as u32]));
        masks
    }

    /// Each voter of a clause, and where its weight is.
    #[inline(always)]
    pub fn weighers(&self, clause: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let per_pool = self.design.per_pool;
        self.design
            .voters_of(clause / per_pool)
            .map(move |voter| (voter, voter * per_pool + clause % per_pool))
    }

    /// The verdict of each clause on one row. Of equally good patches it has the first.
    #[inline(always)]
    pub fn judge<'b>(&self, row: &[u32], bench: &'b mut Bench) -> &'b [u32] {
        let Bench { view, verdicts, .. } = bench;
        let count = self.clauses.count();
        let view = view.get_or_insert_with(|| View::new(&self.design));
        verdicts.resize(count.next_multiple_of(LANES), 0);
        view.show(&self.design, row, &self.live);
        view.judge(&self.design, (&self.clauses, &self.live), |_, _| 0, verdicts);
        for (verdict, &size) in verdicts.iter_mut().zip(&self.clauses.sizes) {
            *verdict *= u32::from(size > 0);
        }
        &verdicts[..count]
    }

    #[inline(always)]
    pub fn vote_on(&self, row: &[u32], bench: &mut Bench, votes: &mut [i32]) {
        let verdicts = self.judge(row, bench);
        let per_pool = self.design.per_pool;
        for (voter, (vote, weights)) in
            votes.iter_mut().zip(self.weights.chunks(per_pool)).enumerate()
        {
            *vote = tally(&verdicts[self.design.pool_of(voter) * per_pool..], weights);
        }
    }

    fn can_sweep(&self, rows: usize) -> bool {
        self.design.patches.is_none() && !self.design.is_fuzzy() && rows >= FEWEST_SWEPT_ROWS
    }

    /// The rows that one task should take.
    pub fn task_rows(&self) -> usize {
        let work = self.design.clauses() * self.design.clause_work();
        if self.can_sweep(SWEPT_ROWS) { SWEPT_ROWS } else { (WORK_PER_TASK / work).clamp(1, 256) }
    }

    /// Turns rows into columns of bits, so that one AND tests a literal in hundreds of them.
    #[inline(always)]
    fn lay_out(&self, rows: &Packed, span: Range<usize>, table: &mut Vec<Swept>) {
        table.resize(64 * rows.row_words, [Line::ZERO; SWEPT_LINES]);
        for (group, first) in span.clone().step_by(64).enumerate() {
            for (word, table) in table.chunks_mut(64).enumerate() {
                let mut square = [0; 64];
                for (own, row) in square.iter_mut().zip(first..span.end) {
                    *own = crate::bits::literals(rows.row(row)[word]);
                }
                transpose(&mut square);
                for (lines, own) in table.iter_mut().zip(square) {
                    lines[group / LANES].0[group % LANES] = own;
                }
            }
        }
    }

    /// Those of so many rows that were laid out in which a strict clause is true.
    #[inline(always)]
    fn sweep(&self, clause: usize, table: &[Swept], every: Swept) -> Swept {
        let mut rows =
            if self.clauses.sizes[clause] > 0 { every } else { [Line::ZERO; SWEPT_LINES] };
        for (mask, table) in self.clauses.mask(clause).zip(table.as_chunks::<64>().0) {
            for place in ones(mask) {
                for line in 0..SWEPT_LINES {
                    rows[line] = rows[line] & table[place % 64][line];
                }
            }
        }
        rows
    }

    /// Visits the clause, the row and the vote wherever a clause votes, in at most a task's rows.
    pub fn visit(
        &self,
        rows: &Packed,
        span: Range<usize>,
        (bench, simd): (&mut Bench, Simd),
        mut visit: impl FnMut(usize, usize, u32),
    ) {
        simd.run(
            #[inline(always)]
            || {
                if !self.can_sweep(span.len()) {
                    for row in span {
                        let votes = self
                            .judge(rows.row(row), bench)
                            .iter()
                            .map(|own| own & VOTE)
                            .enumerate();
                        votes
                            .filter(|own| own.1 > 0)
                            .for_each(|(clause, vote)| visit(clause, row, vote));
                    }
                    return;
                }
                self.lay_out(rows, span.clone(), &mut bench.table);
                let every = first_rows(span.len());
                for clause in 0..self.clauses.count() {
                    let found = self.sweep(clause, &bench.table, every);
                    for (group, &word) in bytemuck::cast_slice::<_, u64>(&found).iter().enumerate()
                    {
                        ones(word)
                            .for_each(|place| visit(clause, span.start + 64 * group + place, 1));
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn vote_by_sweep(
        &self,
        rows: &Packed,
        span: Range<usize>,
        bench: &mut Bench,
        votes: &mut [i32],
    ) {
        let voters = self.design.voters;
        let every = first_rows(span.len());
        self.lay_out(rows, span, &mut bench.table);
        let mut sums = vec![[[0_i32; 32]; SWEPT_ROWS / 32]; voters];
        for clause in 0..self.clauses.count() {
            let found = self.sweep(clause, &bench.table, every);
            for (voter, at) in self.weighers(clause) {
                let weight = self.weights[at];
                for (sums, &word) in
                    sums[voter].iter_mut().zip(bytemuck::cast_slice::<_, u32>(&found))
                {
                    for (place, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.wrapping_add(if word & 1 << place != 0 { weight } else { 0 });
                    }
                }
            }
        }
        for (row, votes) in votes.chunks_mut(voters).enumerate() {
            votes.iter_mut().zip(&sums).for_each(|(vote, sums)| *vote = sums[row / 32][row % 32]);
        }
    }

    /// For each row and voter.
    pub fn votes(&self, rows: &Packed, seat: &Seat, context: &Context<'_>) -> Result<Vec<i32>> {
        if let Some(votes) =
            seat.attempt(|gpu| Voter::new(gpu, self, rows.rows())?.votes(rows, context))?
        {
            return Ok(votes);
        }
        let voters = self.design.voters;
        let step = self.task_rows();
        let benches = PerWorker::<Bench>::new(context);
        let mut votes = zeros(rows.rows() * voters, "the votes")?;
        context.for_each(
            votes.chunks_mut(step * voters).zip((0..).step_by(step)),
            |(votes, first), worker| {
                let span = first..first + votes.len() / voters;
                let bench = &mut *benches.get(worker);
                context.simd.run(
                    #[inline(always)]
                    || {
                        if self.can_sweep(span.len()) {
                            return self.vote_by_sweep(rows, span, bench, votes);
                        }
                        for (row, votes) in span.zip(votes.chunks_mut(voters)) {
                            self.vote_on(rows.row(row), bench, votes);
                        }
                    },
                );
            },
        )?;
        Ok(votes)
    }
}

fn first_rows(count: usize) -> Swept {
    std::array::from_fn(|line| Line::first(count.saturating_sub(line * Line::BITS)))
}

#[cfg(test)]
mod tests {
    use tabmill_base::Silent;

    use super::*;
    use crate::specimen::Specimen;
    use crate::training::Run;
    use crate::training::naive::views;

    #[test]
    fn the_votes_are_those_of_testing_one_literal_at_a_time() {
        let seat = &Seat::default();
        let mut context = Context::new(Some(2), &Silent).unwrap();
        for specimen in Specimen::all(1100).iter().step_by(2) {
            let design = &specimen.design;
            let start = Automata::new(&specimen.design, 0).unwrap();
            let mut run = Run::new(specimen.course(), specimen.members(), start);
            run.advance(seat, &context).unwrap();
            let machine = Machine::new(design, run.automata(seat, &context).unwrap()).unwrap();
            let rows = specimen.rows.select(0..if design.patches.is_some() { 20 } else { 1100 });
            let mut expected = vec![0; rows.rows() * design.voters];
            for (row, votes) in expected.chunks_mut(design.voters).enumerate() {
                let views = views(design, rows.row(row));
                for clause in (0..design.clauses()).filter(|&own| machine.clauses.sizes[own] > 0) {
                    let failures = |view: &Vec<bool>| {
                        machine
                            .clauses
                            .literals(clause)
                            .filter(|own| view[own.bit] == own.is_negated)
                            .count()
                    };
                    let vote = (design.tolerance as i32
                        - views.iter().map(failures).min().unwrap() as i32)
                        .max(0);
                    machine
                        .weighers(clause)
                        .for_each(|(voter, at)| votes[voter] += vote * machine.weights[at]);
                }
            }
            assert!(expected.iter().any(|&vote| vote != 0));
            for simd in Simd::supported() {
                context.simd = simd;
                assert_eq!(machine.votes(&rows, seat, &context).unwrap(), expected);
            }
        }
    }
}
