//! Which literals the clauses include, and what they say of one row.

use tabmill_base::Result;
use tabmill_base::memory::zeros;

use crate::automata::included;
use crate::bits::{LANES, Line, Literal, literals, ones};
use crate::design::Design;
use crate::patches::Patches;

/// A *verdict* is a clause's vote, whether it was over its budget, and the patch that it voted on.
pub const VOTE: u32 = 0xfff;
pub const FULL: u32 = 1 << 12;
pub const PATCH_SHIFT: u32 = 13;
pub const MOST_PATCHES: usize = 1 << (32 - PATCH_SHIFT);
/// A block of clauses is left if all have failed after so many words.
const WORDS_BETWEEN_EXITS: usize = 8;

/// The masks of some clauses. A line has the same word of eight, so one operation tests them all.
#[derive(Clone, Default)]
pub struct Clauses {
    words: usize,
    masks: Vec<Line>,
    /// The number of literals in each.
    pub sizes: Vec<u32>,
}

impl Clauses {
    /// So many clauses, from a function of a clause and a word.
    pub fn new(count: usize, words: usize, mask: impl Fn(usize, usize) -> u64) -> Result<Self> {
        let masks = zeros(count.div_ceil(LANES) * words, "the clauses")?;
        let mut clauses = Self { words, masks, sizes: vec![0; count] };
        (0..count).for_each(|clause| clauses.set(clause, |word| mask(clause, word)));
        Ok(clauses)
    }

    pub fn of_planes(planes: &[Line], words: usize) -> Result<Self> {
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
        let places = |(word, mask)| ones(mask).map(move |place| Literal::at(64 * word + place));
        self.mask(clause).enumerate().flat_map(places)
    }
}

/// One row, made ready for clauses to be tested on.
#[derive(Default)]
pub struct View {
    /// For each word, the live literals that are false.
    failing: Vec<u64>,
    /// What [`Patches::spread`] gave.
    table: Vec<Line>,
    /// All patches, and those that suit a clause best.
    every: Vec<Line>,
    best: Vec<Line>,
}

impl View {
    pub fn new(design: &Design) -> Self {
        let Some(patches) = &design.patches else { return Self::default() };
        let every =
            (0..patches.lines()).map(|line| Line::first(patches.count() - line * Line::BITS));
        Self { table: patches.blank(design.words()), every: every.collect(), ..Self::default() }
    }

    /// Turns to `row`. A literal that is not `live` counts as true.
    #[inline(always)]
    pub fn show(&mut self, design: &Design, row: &[u32], live: &[u64]) {
        match &design.patches {
            Some(patches) => patches.spread(row, &mut self.table, &mut self.best),
            None => {
                self.failing.resize(live.len(), 0);
                for ((failing, &bits), live) in self.failing.iter_mut().zip(row).zip(live) {
                    *failing = !literals(bits) & live;
                }
            }
        }
    }

    /// Writes each clause's vote, and its patch; an empty clause votes. `verdicts` has room for whole
    /// blocks of clauses. Given a clause and the number of its best patches, `pick` chooses one.
    #[inline(always)]
    pub fn judge(
        &mut self,
        design: &Design,
        (clauses, live): (&Clauses, &[u64]),
        pick: impl Fn(usize, u32) -> u32,
        verdicts: &mut [u32],
    ) {
        let blocks = clauses.masks.chunks_exact(clauses.words).zip(verdicts.as_chunks_mut().0);
        match &design.patches {
            None if design.is_fuzzy() => {
                for (masks, votes) in blocks {
                    *votes = self.fuzzy_votes(masks, design.tolerance);
                }
            }
            None => {
                for (masks, votes) in blocks {
                    *votes = self.strict_votes(masks);
                }
            }
            Some(patches) => {
                for (clause, verdict) in verdicts[..clauses.count()].iter_mut().enumerate() {
                    *verdict = self.find_best(patches, design.tolerance, (clauses, clause), live);
                    if *verdict > 0 {
                        *verdict |= self.picked(|count| pick(clause, count)) << PATCH_SHIFT;
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn strict_votes(&self, masks: &[Line]) -> [u32; LANES] {
        let mut failed = Line::ZERO;
        let parts = masks.chunks(WORDS_BETWEEN_EXITS).zip(self.failing.chunks(WORDS_BETWEEN_EXITS));
        for (masks, failing) in parts {
            if failed.0.iter().fold(true, |all, &own| all & (own != 0)) {
                break;
            }
            for (&mask, &failing) in masks.iter().zip(failing) {
                failed = failed | mask & Line([failing; LANES]);
            }
        }
        let mut votes = [0; LANES];
        for (vote, failed) in votes.iter_mut().zip(failed.0) {
            *vote = u32::from(failed == 0);
        }
        votes
    }

    #[inline(always)]
    fn fuzzy_votes(&self, masks: &[Line], tolerance: u32) -> [u32; LANES] {
        let mut failures = [0_u64; LANES];
        for (mask, failing) in masks.iter().zip(&self.failing) {
            for (count, mask) in failures.iter_mut().zip(mask.0) {
                *count += u64::from((mask & failing).count_ones());
            }
        }
        let mut votes = [0; LANES];
        for (vote, count) in votes.iter_mut().zip(failures) {
            *vote = tolerance.saturating_sub(count as u32);
        }
        votes
    }

    /// Keeps the patches in which a clause fails least, and returns its vote on them.
    #[inline(always)]
    fn find_best(
        &mut self,
        patches: &Patches,
        tolerance: u32,
        (clauses, clause): (&Clauses, usize),
        live: &[u64],
    ) -> u32 {
        let mut vote = 0;
        let literals = 64 * clauses.words;
        for line in 0..patches.lines() {
            let table = self.table[line * literals..][..literals].as_chunks::<64>().0;
            let included =
                clauses.mask(clause).zip(live).map(|(mask, live)| mask & live).zip(table);
            let (own, best) = match tolerance {
                1 => matching(self.every[line], included),
                _ => nearest(self.every[line], included, tolerance),
            };
            if own > vote {
                self.best[..line].fill(Line::ZERO);
                vote = own;
            }
            self.best[line] = if own == vote { best } else { Line::ZERO };
        }
        vote
    }

    #[inline(always)]
    fn picked(&self, pick: impl Fn(u32) -> u32) -> u32 {
        let words: &[u64] = bytemuck::cast_slice(&self.best);
        let mut left = pick(words.iter().map(|word| word.count_ones()).sum());
        for (at, &word) in words.iter().enumerate() {
            match left.checked_sub(word.count_ones()) {
                Some(rest) => left = rest,
                None => return 64 * at as u32 + nth_one(word, left),
            }
        }
        0
    }
}

/// The place of the one that has `rank` ones below it, by halving.
#[inline(always)]
fn nth_one(word: u64, rank: u32) -> u32 {
    let mut place = 0;
    for step in [32, 16, 8, 4, 2, 1] {
        place += step * u32::from((word & ((1 << (place + step)) - 1)).count_ones() <= rank);
    }
    place
}

/// A strict clause's vote, and the patches in which all its literals are true.
#[inline(always)]
pub fn matching<'a>(
    mut patches: Line,
    included: impl Iterator<Item = (u64, &'a [Line; 64])>,
) -> (u32, Line) {
    for (mask, table) in included {
        for place in ones(mask) {
            patches = patches & table[place % 64];
        }
    }
    (u32::from(!patches.is_zero()), patches)
}

/// A fuzzy clause's vote, and the patches in which the fewest of its literals fail. The counts are
/// kept as bit planes.
#[inline(always)]
fn nearest<'a>(
    mut patches: Line,
    included: impl Iterator<Item = (u64, &'a [Line; 64])>,
    tolerance: u32,
) -> (u32, Line) {
    let mut counts = [Line::ZERO; VOTE.count_ones() as usize];
    let counts = &mut counts[..=(tolerance - 1).ilog2() as usize];
    for (mask, table) in included {
        for place in ones(mask) {
            let mut carry = !table[place % 64];
            for plane in counts.iter_mut() {
                (*plane, carry) = (*plane ^ carry, *plane & carry);
            }
            patches = patches & !carry;
        }
    }
    if patches.is_zero() {
        return (0, patches);
    }
    let mut fewest = 0;
    for (power, &plane) in counts.iter().enumerate().rev() {
        match patches & !plane {
            lower if lower.is_zero() => fewest += 1 << power,
            lower => patches = lower,
        }
    }
    (tolerance.saturating_sub(fewest), patches)
}

/// The sum of the weighted votes.
#[inline(always)]
pub fn tally(verdicts: &[u32], weights: &[i32]) -> i32 {
    let mut sum = 0_i32;
    for (&verdict, &weight) in verdicts.iter().zip(weights) {
        sum = sum.wrapping_add(((verdict & VOTE) as i32).wrapping_mul(weight));
    }
    sum
}
