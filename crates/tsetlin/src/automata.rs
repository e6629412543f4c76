//! The states of the automata, as bit planes, and the feedback that moves them.
//!
//! A clause of `w` words of literals takes `w` lines. Its words go in groups of eight, the last maybe
//! fewer; a group has its lowest plane, then the next, up to the eighth, which says what is included.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::Result;
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};

use crate::bits::{LANES, Line};
use crate::design::{Aim, Design};

pub const PLANES: usize = 8;

/// All that training changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Automata {
    pub planes: Vec<Line>,
    /// For each voter and each clause of its pool.
    pub weights: Vec<i32>,
    /// The epochs that it has learned for.
    pub epochs: usize,
}

/// Where one plane of a word is, among the words of a clause.
#[inline(always)]
pub fn place(words: usize, word: usize, plane: usize) -> usize {
    let first = word / LANES * LANES;
    first * PLANES + plane * (words - first).min(LANES) + word - first
}

impl Automata {
    /// Every literal is just excluded.
    pub fn new(design: &Design, seed: u64) -> Result<Self> {
        let words = design.words();
        let mut planes = zeros(design.clauses().saturating_mul(words), "the automata")?;
        let mut first = vec![Line([u64::MAX; LANES]); words];
        let own: &mut [u64] = cast_slice_mut(&mut first);
        (0..words).for_each(|word| own[place(words, word, PLANES - 1)] = 0);
        planes.chunks_mut(words).for_each(|clause| clause.copy_from_slice(&first));

        let signs = Stream::new(seed, Purpose::Signs);
        let mut weights = zeros(design.voters * design.per_pool, "the clauses' weights")?;
        for (at, weight) in weights.iter_mut().enumerate() {
            let is_against = match design.aim {
                _ if design.is_coalesced => signs.bits(at as u64) & 1 == 1,
                Aim::Values => false,
                _ => at % design.per_pool % 2 == 1,
            };
            *weight = if is_against { -1 } else { 1 };
        }
        Ok(Self { planes, weights, epochs: 0 })
    }
    /// The same automata for a `design` with further literals, which start just excluded.
    pub fn widened(self, design: &Design) -> Result<Self> {
        let old_words = self.planes.len() / design.clauses();
        let words = design.words();
        if words == old_words {
            // Automata of literals that did not exist have never left their first state.
            return Ok(self);
        }
        let mut planes = Self::new(design, 0)?.planes;
        for (old, new) in self.planes.chunks(old_words).zip(planes.chunks_mut(words)) {
            let old: &[u64] = cast_slice(old);
            let new: &mut [u64] = cast_slice_mut(new);
            for word in 0..old_words {
                for plane in 0..PLANES {
                    new[place(words, word, plane)] = old[place(old_words, word, plane)];
                }
            }
        }
        Ok(Self { planes, ..self })
    }

    pub fn suit(&self, design: &Design) -> bool {
        [self.planes.len(), self.weights.len()]
            == [design.clauses() * design.words(), design.voters * design.per_pool]
    }
}

/// The included literals in one word of a clause.
#[inline(always)]
pub fn included(clause: &[Line], word: usize) -> u64 {
    cast_slice::<_, u64>(clause)[place(clause.len(), word, PLANES - 1)]
}

/// Which automata of a clause move. Each field is all ones or all zeros.
#[derive(Clone, Copy, Default)]
pub struct Feedback {
    raises_true: u64,
    raises_false_excluded: u64,
    lowers_false_excluded: u64,
    /// These only where the noise has a one.
    lowers_false: u64,
    lowers_true: u64,
}

impl Feedback {
    const NONE: Self = Self {
        raises_true: 0,
        raises_false_excluded: 0,
        lowers_false_excluded: 0,
        lowers_false: 0,
        lowers_true: 0,
    };
    /// Type I for a clause that did not vote, or a strict one that is over its budget.
    pub const FORGET: Self = Self { lowers_false: !0, lowers_true: !0, ..Self::NONE };
    /// Type I for a strict clause that voted.
    pub const RECOGNISE: Self = Self { raises_true: !0, lowers_false: !0, ..Self::NONE };
    /// Type I for a fuzzy clause that voted, and for one that is also full.
    pub const ABSORB: Self = Self { raises_true: !0, ..Self::TRIM };
    pub const TRIM: Self = Self { lowers_false_excluded: !0, ..Self::NONE };
    /// Type II.
    pub const REJECT: Self = Self { raises_false_excluded: !0, ..Self::NONE };
}

/// One feedback to one clause. Each slice has a word for each of the clause's.
pub struct Nudge<'a> {
    pub feedback: Feedback,
    pub true_literals: &'a [u64],
    pub noise: &'a [u64],
    /// The literals that exist and are not dropped.
    pub live: &'a [u64],
    /// For each plane, ones if the highest state has a zero there.
    pub top_gaps: &'a [u64; PLANES],
}

impl Nudge<'_> {
    /// Moves the automata, and returns whether any was included or excluded by that.
    #[inline(always)]
    pub fn apply(&self, clause: &mut [Line]) -> bool {
        let whole = clause.len() / LANES * LANES;
        let rest = clause.len() % LANES;
        let planes = cast_slice_mut(clause);
        let mut crossed = [0; LANES];
        for first in (0..whole).step_by(LANES) {
            self.group::<LANES>(planes, first, &mut crossed);
        }
        match rest {
            1 => self.group::<1>(planes, whole, &mut crossed),
            2 => self.group::<2>(planes, whole, &mut crossed),
            3 => self.group::<3>(planes, whole, &mut crossed),
            4 => self.group::<4>(planes, whole, &mut crossed),
            5 => self.group::<5>(planes, whole, &mut crossed),
            6 => self.group::<6>(planes, whole, &mut crossed),
            7 => self.group::<7>(planes, whole, &mut crossed),
            _ => {}
        }
        !Line(crossed).is_zero()
    }

    /// Adds or subtracts 1 in one ripple. The lowest state is the complement of the highest, so an
    /// automaton that is to fall is treated as its complement that is to rise.
    #[inline(always)]
    fn group<const WORDS: usize>(&self, all: &mut [u64], first: usize, crossed: &mut [u64; LANES]) {
        let part = |words: &[u64]| -> [u64; WORDS] { words[first..].as_chunks().0[0] };
        let holds = part(self.true_literals);
        let noise = part(self.noise);
        let live = part(self.live);
        let planes = &mut all[first * PLANES..].as_chunks_mut::<WORDS>().0[..PLANES];
        let kind = self.feedback;
        let gaps = *self.top_gaps;
        for word in 0..WORDS {
            let holds = holds[word];
            let false_excluded = !holds & !planes[PLANES - 1][word];
            let rises = holds & kind.raises_true | false_excluded & kind.raises_false_excluded;
            let falls = noise[word] & (holds & kind.lowers_true | !holds & kind.lowers_false)
                | false_excluded & kind.lowers_false_excluded;
            let mut at_end = u64::MAX;
            for plane in 0..PLANES {
                at_end &= planes[plane][word] ^ falls | gaps[plane];
            }
            let mut carry = (rises | falls) & live[word] & !at_end;
            for plane in &mut planes[..PLANES - 1] {
                let before = plane[word];
                plane[word] ^= carry;
                carry &= before ^ falls;
            }
            planes[PLANES - 1][word] ^= carry;
            crossed[word] |= carry;
        }
    }
}
