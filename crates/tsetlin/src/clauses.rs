//! The clauses' include masks, and their evaluation on one row.

use tabmill_base::Result;
use tabmill_base::memory::zeros;

use crate::architecture::Architecture;
use crate::automata::included;
use crate::bits::{LANES, Line, Literal, literals, ones};
use crate::clause_output::{PATCH_SHIFT, VOTE_MASK};
use crate::patches::Patches;

/// After every so many words, the evaluation of a block of clauses ends if all have failed.
const WORDS_BETWEEN_EXITS: usize = 8;

/// The include masks of some clauses. A line holds the same word of eight clauses, so one
/// instruction tests all eight.
#[derive(Clone, Default)]
pub struct Clauses {
    words: usize,
    masks: Vec<Line>,
    /// The number of included literals in each clause.
    pub sizes: Vec<u32>,
}

impl Clauses {
    /// Builds `count` clauses from `mask(clause, word)`.
    pub fn new(count: usize, words: usize, mask: impl Fn(usize, usize) -> u64) -> Result<Self> {
        let masks = zeros(count.div_ceil(LANES) * words, "the clauses")?;
        let mut clauses = Self { words, masks, sizes: vec![0; count] };
        (0..count).for_each(|clause| clauses.set(clause, |word| mask(clause, word)));
        Ok(clauses)
    }

    pub fn from_planes(planes: &[Line], words: usize) -> Result<Self> {
        let mask = |clause, word| included(&planes[clause * words..][..words], word);
        Self::new(planes.len() / words, words, mask)
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    #[inline(always)]
    pub fn set(&mut self, clause: usize, mask: impl Fn(usize) -> u64) {
        let mut size = 0;
        let block = &mut self.masks[clause / LANES * self.words..][..self.words];
        for (word, line) in block.iter_mut().enumerate() {
            line.0[clause % LANES] = mask(word);
            size += mask(word).count_ones();
        }
        self.sizes[clause] = size;
    }

    #[inline(always)]
    pub fn mask(&self, clause: usize) -> impl Iterator<Item = u64> + '_ {
        let block = &self.masks[clause / LANES * self.words..][..self.words];
        block.iter().map(move |line| line.0[clause % LANES])
    }

    pub fn literals(&self, clause: usize) -> impl Iterator<Item = Literal> + '_ {
        let word_literals = |(word, mask)| {
            ones(mask).map(move |position| Literal::from_position(64 * word + position))
        };
        self.mask(clause).enumerate().flat_map(word_literals)
    }
}

/// One row, in the form in which clauses are evaluated on it.
#[derive(Default)]
pub struct RowEvaluator {
    /// For each word, the active literals that are false. Used without convolution.
    false_literals: Vec<u64>,
    /// The result of [`Patches::fill_truth_table`]. Used with convolution.
    table: Vec<Line>,
    /// A set bit for every patch.
    all_patches: Vec<Line>,
    /// The patches on which the last evaluated clause has its highest vote.
    best_patches: Vec<Line>,
}

impl RowEvaluator {
    pub fn new(arch: &Architecture) -> Self {
        let Some(patches) = &arch.patches else { return Self::default() };
        let all_patches =
            (0..patches.lines()).map(|line| Line::first(patches.count() - line * Line::BITS));
        Self {
            table: patches.new_truth_table(arch.words()),
            all_patches: all_patches.collect(),
            ..Self::default()
        }
    }

    /// Prepares for evaluating `row`. A literal that is not `active` counts as true.
    #[inline(always)]
    pub fn load_row(&mut self, arch: &Architecture, row: &[u32], active: &[u64]) {
        match &arch.patches {
            Some(patches) => patches.fill_truth_table(row, &mut self.table, &mut self.best_patches),
            None => {
                self.false_literals.resize(active.len(), 0);
                for ((false_literals, &bits), active) in
                    self.false_literals.iter_mut().zip(row).zip(active)
                {
                    *false_literals = !literals(bits) & active;
                }
            }
        }
    }

    /// Writes each clause's [output](crate::clause_output). An empty clause votes. `clause_outputs`
    /// must have room for whole blocks of clauses. `pick(clause, count)` chooses one of a clause's
    /// `count` equally good patches.
    #[inline(always)]
    pub fn evaluate(
        &mut self,
        arch: &Architecture,
        clauses: &Clauses,
        active: &[u64],
        pick: impl Fn(usize, u32) -> u32,
        clause_outputs: &mut [u32],
    ) {
        let blocks =
            clauses.masks.chunks_exact(clauses.words).zip(clause_outputs.as_chunks_mut().0);
        match &arch.patches {
            None if arch.is_fuzzy() => {
                for (masks, votes) in blocks {
                    *votes = self.fuzzy_votes(masks, arch.fuzzy_literals);
                }
            }
            None => {
                for (masks, votes) in blocks {
                    *votes = self.strict_votes(masks);
                }
            }
            Some(patches) => {
                for (clause, clause_output) in
                    clause_outputs[..clauses.count()].iter_mut().enumerate()
                {
                    *clause_output = self.find_best_patches(
                        patches,
                        arch.fuzzy_literals,
                        clauses,
                        clause,
                        active,
                    );
                    if *clause_output > 0 {
                        *clause_output |=
                            self.pick_patch(|count| pick(clause, count)) << PATCH_SHIFT;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn strict_votes(&self, masks: &[Line]) -> [u32; LANES] {
        let mut failed = Line::ZERO;
        let parts =
            masks.chunks(WORDS_BETWEEN_EXITS).zip(self.false_literals.chunks(WORDS_BETWEEN_EXITS));
        for (masks, false_literals) in parts {
            if failed.0.iter().fold(true, |all, &lane| all & (lane != 0)) {
                break;
            }
            for (&mask, &false_literals) in masks.iter().zip(false_literals) {
                failed = failed | mask & Line([false_literals; LANES]);
            }
        }
        let mut votes = [0; LANES];
        for (vote, failed) in votes.iter_mut().zip(failed.0) {
            *vote = u32::from(failed == 0);
        }
        votes
    }

    #[inline(always)]
    fn fuzzy_votes(&self, masks: &[Line], fuzzy_literals: u32) -> [u32; LANES] {
        let mut failures = [0_u64; LANES];
        for (mask, false_literals) in masks.iter().zip(&self.false_literals) {
            for (count, mask) in failures.iter_mut().zip(mask.0) {
                *count += u64::from((mask & false_literals).count_ones());
            }
        }
        let mut votes = [0; LANES];
        for (vote, count) in votes.iter_mut().zip(failures) {
            *vote = fuzzy_literals.saturating_sub(count as u32);
        }
        votes
    }

    /// Records the patches on which the fewest literals of a clause fail, and returns its vote on
    /// them.
    #[inline(always)]
    fn find_best_patches(
        &mut self,
        patches: &Patches,
        fuzzy_literals: u32,
        clauses: &Clauses,
        clause: usize,
        active: &[u64],
    ) -> u32 {
        let mut vote = 0;
        let literals = 64 * clauses.words;
        for line in 0..patches.lines() {
            let table = self.table[line * literals..][..literals].as_chunks::<64>().0;
            let included =
                clauses.mask(clause).zip(active).map(|(mask, active)| mask & active).zip(table);
            let (line_vote, best) = match fuzzy_literals {
                1 => strict_patch_vote(self.all_patches[line], included),
                _ => fuzzy_patch_vote(self.all_patches[line], included, fuzzy_literals),
            };
            if line_vote > vote {
                self.best_patches[..line].fill(Line::ZERO);
                vote = line_vote;
            }
            self.best_patches[line] = if line_vote == vote { best } else { Line::ZERO };
        }
        vote
    }

    #[inline(always)]
    fn pick_patch(&self, pick: impl Fn(u32) -> u32) -> u32 {
        let words: &[u64] = bytemuck::cast_slice(&self.best_patches);
        let mut rank = pick(words.iter().map(|word| word.count_ones()).sum());
        for (index, &word) in words.iter().enumerate() {
            match rank.checked_sub(word.count_ones()) {
                Some(rest) => rank = rest,
                None => return 64 * index as u32 + nth_one(word, rank),
            }
        }
        0
    }
}

/// The position of the set bit that has `rank` set bits below it, by binary search.
#[inline(always)]
fn nth_one(word: u64, rank: u32) -> u32 {
    let mut position = 0;
    for step in [32, 16, 8, 4, 2, 1] {
        position += step * u32::from((word & ((1 << (position + step)) - 1)).count_ones() <= rank);
    }
    position
}

/// A strict clause's vote, and the patches in which all its literals are true.
#[inline(always)]
pub fn strict_patch_vote<'a>(
    mut patches: Line,
    included: impl Iterator<Item = (u64, &'a [Line; 64])>,
) -> (u32, Line) {
    for (mask, table) in included {
        for position in ones(mask) {
            patches = patches & table[position % 64];
        }
    }
    (u32::from(!patches.is_zero()), patches)
}

/// A fuzzy clause's vote, and the patches in which the fewest of its literals fail. The counts are
/// kept as bit planes.
#[inline(always)]
fn fuzzy_patch_vote<'a>(
    mut patches: Line,
    included: impl Iterator<Item = (u64, &'a [Line; 64])>,
    fuzzy_literals: u32,
) -> (u32, Line) {
    let mut counts = [Line::ZERO; VOTE_MASK.count_ones() as usize];
    let counts = &mut counts[..=(fuzzy_literals - 1).ilog2() as usize];
    for (mask, table) in included {
        for position in ones(mask) {
            let mut carry = !table[position % 64];
            for plane in counts.iter_mut() {
                (*plane, carry) = (*plane ^ carry, *plane & carry);
            }
            patches = patches & !carry;
        }
    }
    if patches.is_zero() {
        return (0, patches);
    }
    let mut min_failures = 0;
    for (power, &plane) in counts.iter().enumerate().rev() {
        match patches & !plane {
            lower if lower.is_zero() => min_failures += 1 << power,
            lower => patches = lower,
        }
    }
    (fuzzy_literals.saturating_sub(min_failures), patches)
}

/// The sum of the weighted votes.
#[inline(always)]
pub fn class_sum(clause_outputs: &[u32], weights: &[i32]) -> i32 {
    let mut sum = 0_i32;
    for (&clause_output, &weight) in clause_outputs.iter().zip(weights) {
        sum = sum.wrapping_add(((clause_output & VOTE_MASK) as i32).wrapping_mul(weight));
    }
    sum
}
