//! The states of the automata, as bit planes, and the feedback that moves them.
//!
//! A clause with `w` words of literals takes `w` cache lines. Its words are stored in groups of
//! eight, of which the last may be smaller. A group holds its planes from the lowest bit of the
//! state to the highest, and the highest says whether the literal is included.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::Result;
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};

use crate::architecture::{Architecture, OutputKind};
use crate::bits::{LANES, Line};

pub const PLANES: usize = 8;

/// Everything that training changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Automata {
    pub planes: Vec<Line>,
    /// The clause weights, for each voter and each clause of its bank.
    pub weights: Vec<i32>,
    /// The number of epochs trained so far.
    pub epochs: usize,
}

/// The index of one plane of one word, among the `u64`s of a clause with this many `words`.
#[inline(always)]
pub fn plane_index(words: usize, word: usize, plane: usize) -> usize {
    let first = word / LANES * LANES;
    first * PLANES + plane * (words - first).min(LANES) + word - first
}

impl Automata {
    /// Every automaton starts in the last state that excludes its literal.
    pub fn new(arch: &Architecture, seed: u64) -> Result<Self> {
        let words = arch.words();
        let mut planes = zeros(arch.total_clauses().saturating_mul(words), "the automata")?;
        let mut initial = vec![Line([u64::MAX; LANES]); words];
        let initial_words: &mut [u64] = cast_slice_mut(&mut initial);
        (0..words).for_each(|word| initial_words[plane_index(words, word, PLANES - 1)] = 0);
        planes.chunks_mut(words).for_each(|clause| clause.copy_from_slice(&initial));

        let signs = Stream::new(seed, Purpose::Signs);
        let mut weights = zeros(arch.voters * arch.n_clauses, "the clauses' weights")?;
        for (index, weight) in weights.iter_mut().enumerate() {
            let is_negative = match arch.output_kind {
                _ if arch.coalesced => signs.bits(index as u64) & 1 == 1,
                OutputKind::Values => false,
                _ => index % arch.n_clauses % 2 == 1,
            };
            *weight = if is_negative { -1 } else { 1 };
        }
        Ok(Self { planes, weights, epochs: 0 })
    }
    /// The same automata for an architecture with further literals, which start just excluded.
    pub fn widened(self, arch: &Architecture) -> Result<Self> {
        let old_words = self.planes.len() / arch.total_clauses();
        let words = arch.words();
        if words == old_words {
            // Automata of literals that did not exist have never left their first state.
            return Ok(self);
        }
        let mut planes = Self::new(arch, 0)?.planes;
        for (old, new) in self.planes.chunks(old_words).zip(planes.chunks_mut(words)) {
            let old: &[u64] = cast_slice(old);
            let new: &mut [u64] = cast_slice_mut(new);
            for word in 0..old_words {
                for plane in 0..PLANES {
                    new[plane_index(words, word, plane)] = old[plane_index(old_words, word, plane)];
                }
            }
        }
        Ok(Self { planes, ..self })
    }

    pub fn matches(&self, arch: &Architecture) -> bool {
        [self.planes.len(), self.weights.len()]
            == [arch.total_clauses() * arch.words(), arch.voters * arch.n_clauses]
    }
}

/// The included literals in one word of a clause.
#[inline(always)]
pub fn included(clause: &[Line], word: usize) -> u64 {
    cast_slice::<_, u64>(clause)[plane_index(clause.len(), word, PLANES - 1)]
}

/// Which automata of a clause a kind of feedback moves. Each field is a mask of all ones or all
/// zeros.
#[derive(Clone, Copy, Default)]
pub struct Feedback {
    increments_true: u64,
    increments_false_excluded: u64,
    decrements_false_excluded: u64,
    /// This and the next apply only where the noise has a one, that is with probability 1/s.
    decrements_false: u64,
    decrements_true: u64,
}

impl Feedback {
    const NONE: Self = Self {
        increments_true: 0,
        increments_false_excluded: 0,
        decrements_false_excluded: 0,
        decrements_false: 0,
        decrements_true: 0,
    };
    /// For a clause that did not vote, or a strict clause that is over its literal budget.
    pub const TYPE_IB: Self = Self { decrements_false: !0, decrements_true: !0, ..Self::NONE };
    /// For a strict clause that voted.
    pub const TYPE_IA: Self = Self { increments_true: !0, decrements_false: !0, ..Self::NONE };
    /// For a fuzzy clause that voted.
    pub const FUZZY_TYPE_IA: Self = Self { increments_true: !0, ..Self::FUZZY_TYPE_IA_OVER_BUDGET };
    pub const FUZZY_TYPE_IA_OVER_BUDGET: Self =
        Self { decrements_false_excluded: !0, ..Self::NONE };
    /// For a clause that voted on a row that it should have rejected.
    pub const TYPE_II: Self = Self { increments_false_excluded: !0, ..Self::NONE };
}

/// One application of feedback to one clause. Each slice has one word for each word of the clause.
pub struct FeedbackStep<'a> {
    pub feedback: Feedback,
    pub true_literals: &'a [u64],
    pub noise: &'a [u64],
    /// The literals that exist and are not dropped.
    pub active: &'a [u64],
    /// For each plane, ones if the highest state has a zero there.
    pub max_state_zeros: &'a [u64; PLANES],
}

impl FeedbackStep<'_> {
    /// Moves the automata, and returns whether any of them switched between include and exclude.
    #[inline(always)]
    pub fn apply(&self, clause: &mut [Line]) -> bool {
        let whole = clause.len() / LANES * LANES;
        let rest = clause.len() % LANES;
        let planes = cast_slice_mut(clause);
        let mut crossed = [0; LANES];
        for first in (0..whole).step_by(LANES) {
            self.apply_to_group::<LANES>(planes, first, &mut crossed);
        }
        match rest {
            1 => self.apply_to_group::<1>(planes, whole, &mut crossed),
            2 => self.apply_to_group::<2>(planes, whole, &mut crossed),
            3 => self.apply_to_group::<3>(planes, whole, &mut crossed),
            4 => self.apply_to_group::<4>(planes, whole, &mut crossed),
            5 => self.apply_to_group::<5>(planes, whole, &mut crossed),
            6 => self.apply_to_group::<6>(planes, whole, &mut crossed),
            7 => self.apply_to_group::<7>(planes, whole, &mut crossed),
            _ => {}
        }
        !Line(crossed).is_zero()
    }

    /// Adds or subtracts 1 with one ripple of carries. The lowest state is the bitwise complement
    /// of the highest, so a decrement is done as an increment of the complement.
    #[inline(always)]
    fn apply_to_group<const WORDS: usize>(
        &self,
        clause: &mut [u64],
        first: usize,
        crossed: &mut [u64; LANES],
    ) {
        let part = |words: &[u64]| -> [u64; WORDS] { words[first..].as_chunks().0[0] };
        let true_literals = part(self.true_literals);
        let noise = part(self.noise);
        let active = part(self.active);
        let planes = &mut clause[first * PLANES..].as_chunks_mut::<WORDS>().0[..PLANES];
        let kind = self.feedback;
        let max_state_zeros = *self.max_state_zeros;
        for word in 0..WORDS {
            let is_true = true_literals[word];
            let false_excluded = !is_true & !planes[PLANES - 1][word];
            let increments =
                is_true & kind.increments_true | false_excluded & kind.increments_false_excluded;
            let decrements = noise[word]
                & (is_true & kind.decrements_true | !is_true & kind.decrements_false)
                | false_excluded & kind.decrements_false_excluded;
            let mut saturated = u64::MAX;
            for plane in 0..PLANES {
                saturated &= planes[plane][word] ^ decrements | max_state_zeros[plane];
            }
            let mut carry = (increments | decrements) & active[word] & !saturated;
            for plane in &mut planes[..PLANES - 1] {
                let before = plane[word];
                plane[word] ^= carry;
                carry &= before ^ decrements;
            }
            planes[PLANES - 1][word] ^= carry;
            crossed[word] |= carry;
        }
    }
}
