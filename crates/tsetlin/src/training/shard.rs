//! Some clauses of one pool, as one thread trains them.

use tabmill_base::Result;
use tabmill_base::memory::zeros;

use super::course::{Course, Steps};
use super::dice::{Dice, NOISE_STARTS, draw, urge};
use crate::automata::{Feedback, Nudge, PLANES, included};
use crate::bits::{LANES, Line, literals};
use crate::clauses::{Clauses, FULL, PATCH_SHIFT, VOTE, View, tally};

pub struct Shard<'a> {
    course: Course<'a>,
    dice: &'a Dice,
    pub pool: usize,
    /// The number of its first clause in the pool.
    pub first: usize,
    planes: &'a mut [Line],
    clauses: Clauses,
    /// For each voter of the pool and each clause.
    pub weights: Vec<i32>,
    /// The same as a batch found them, where a sign may change within one.
    frozen: Vec<i32>,
    /// For each clause all ones, or zeros if it is dropped.
    awake: Vec<u32>,
    /// For each step of the batch and each clause.
    verdicts: Vec<u32>,
    /// Its clauses' part of the vote in each lesson of the batch.
    pub votes: Vec<i32>,
    view: View,
    chosen: Vec<u32>,
    patch: Vec<u32>,
    true_literals: Vec<u64>,
    top_gaps: [u64; PLANES],
}

impl<'a> Shard<'a> {
    pub fn new(
        course: Course<'a>,
        dice: &'a Dice,
        [pool, first]: [usize; 2],
        planes: &'a mut [Line],
        weights: &[i32],
    ) -> Result<Self> {
        let Course { design, tuning, .. } = course;
        let words = course.design.words();
        let clauses = Clauses::of_planes(planes, words)?;
        let count = planes.len() / words;
        let own = |voter: usize| &weights[voter * design.per_pool + first..][..count];
        let is_dropped = |clause| dice.is_dropped(pool * design.per_pool + first + clause);
        Ok(Self {
            course,
            dice,
            pool,
            first,
            planes,
            clauses,
            weights: design.voters_of(pool).flat_map(own).copied().collect(),
            frozen: Vec::new(),
            awake: (0..count).map(|clause| if is_dropped(clause) { 0 } else { !0 }).collect(),
            verdicts: zeros(tuning.batch * count.next_multiple_of(LANES), "a batch")?,
            votes: zeros(tuning.batch * design.lessons(), "a batch")?,
            view: View::new(design),
            chosen: vec![0; count],
            patch: vec![0; words],
            true_literals: vec![0; words],
            top_gaps: std::array::from_fn(|plane| {
                u64::from(tuning.top >> plane & 1).wrapping_sub(1)
            }),
        })
    }

    pub fn count(&self) -> usize {
        self.clauses.count()
    }

    /// Where a voter's weights start, if it weighs these clauses.
    #[inline(always)]
    fn weights_of(&self, voter: u32) -> Option<usize> {
        match self.course.design.is_coalesced {
            true => Some(voter as usize * self.count()),
            false => (voter as usize == self.pool).then_some(0),
        }
    }

    /// Finds the verdicts and its part of the votes of a batch.
    #[inline(always)]
    pub fn evaluate(&mut self, batch: Steps<'_>) {
        let Course { design, tuning, rows, .. } = self.course;
        let dice = self.dice;
        let room = self.count().next_multiple_of(LANES);
        let first = self.pool * design.per_pool + self.first;
        for (at, step) in batch.iter().enumerate() {
            let mut is_judged = false;
            for (lesson, &[voter, _]) in step.lessons.iter().enumerate() {
                let Some(start) = self.weights_of(voter) else { continue };
                let verdicts = &mut self.verdicts[at * room..][..room];
                if !std::mem::replace(&mut is_judged, true) {
                    let picks = dice.picks(step.number);
                    let pick = |clause, count| draw(picks, (first + clause) as u32) % count;
                    self.view.show(design, rows.row(step.row), &dice.live);
                    self.view.judge(design, (&self.clauses, &dice.live), pick, verdicts);
                    let facts = self.clauses.sizes.iter().zip(&self.awake);
                    for (verdict, (&size, awake)) in verdicts.iter_mut().zip(facts) {
                        *verdict = (*verdict | (FULL * u32::from(size >= tuning.full_at))) & awake;
                    }
                }
                self.votes[at * step.lessons.len() + lesson] =
                    tally(verdicts, &self.weights[start..][..self.awake.len()]);
            }
        }
    }

    /// Gives the feedback of a batch, in order, by the whole `votes` or else its own.
    #[inline(always)]
    pub fn commit(&mut self, batch: Steps<'_>, votes: Option<&[i32]>) {
        let Course { design, tuning, rows, .. } = self.course;
        let room = self.count().next_multiple_of(LANES);
        if design.is_coalesced && tuning.batch > 1 {
            self.frozen.clone_from(&self.weights);
        }
        for (at, step) in batch.iter().enumerate() {
            for (lesson, &[voter, goal]) in step.lessons.iter().enumerate() {
                let Some(start) = self.weights_of(voter) else { continue };
                let vote = votes.unwrap_or(&self.votes)[at * step.lessons.len() + lesson];
                let (rises, limit) = urge(design.aim, tuning.margin, goal as i32, vote);
                if limit > 0 {
                    let [choices, noises] = self.dice.lesson(step.number, lesson);
                    let chosen = self.choose(choices, limit);
                    self.teach(rows.row(step.row), [at * room, start, chosen], rises, noises);
                }
            }
        }
    }

    /// Lists the clauses whose draw is below `limit`, and counts them.
    #[inline(always)]
    fn choose(&mut self, key: u32, limit: u32) -> usize {
        let first = (self.pool * self.course.design.per_pool + self.first) as u32;
        for ((flag, awake), clause) in self.chosen.iter_mut().zip(&self.awake).zip(0_u32..) {
            *flag = u32::from(draw(key, first.wrapping_add(clause)) < limit) & awake;
        }
        let mut count = 0;
        let list = &mut self.chosen[..];
        for clause in 0..list.len() {
            let flag = list[clause];
            list[count.min(clause)] = clause as u32;
            count += flag as usize;
        }
        count
    }

    #[inline(always)]
    fn teach(
        &mut self,
        row: &[u32],
        [verdicts, weights, chosen]: [usize; 3],
        rises: bool,
        noises: u32,
    ) {
        let Course { design, tuning, .. } = self.course;
        let words = self.patch.len();
        let first = self.pool * design.per_pool + self.first;
        let heaviest = design.heaviest();
        if design.patches.is_none() {
            widen(row, &mut self.true_literals);
        }
        for &clause in &self.chosen[..chosen] {
            let clause = clause as usize;
            let verdict = self.verdicts[verdicts + clause];
            let weight = &mut self.weights[weights + clause];
            let is_for = *self.frozen.get(weights + clause).unwrap_or(weight) >= 0;
            let has_voted = verdict & VOTE > 0;
            let feedback = match (rises == is_for, has_voted, verdict & FULL > 0) {
                (false, false, _) => continue,
                (false, true, _) => Feedback::REJECT,
                (true, true, false) if design.is_fuzzy() => Feedback::ABSORB,
                (true, true, true) if design.is_fuzzy() => Feedback::TRIM,
                (true, true, false) => Feedback::RECOGNISE,
                (true, ..) => Feedback::FORGET,
            };
            if has_voted {
                let moved = *weight + if rises { 1 } else { -1 };
                if tuning.is_weighted && (moved != 0 || design.is_coalesced) {
                    *weight = moved.clamp(-heaviest, heaviest);
                }
                if let Some(patches) = &design.patches {
                    patches.cut(row, (verdict >> PATCH_SHIFT) as usize, &mut self.patch);
                    widen(&self.patch, &mut self.true_literals);
                }
            }
            let start = draw(noises, (first + clause) as u32) as usize % NOISE_STARTS;
            let nudge = Nudge {
                feedback,
                true_literals: &self.true_literals,
                noise: &self.dice.noise[start..],
                live: &self.dice.live,
                top_gaps: &self.top_gaps,
            };
            let planes = &mut self.planes[clause * words..][..words];
            if nudge.apply(planes) {
                self.clauses.set(clause, |word| included(planes, word));
            }
        }
    }
}

#[inline(always)]
fn widen(bits: &[u32], true_literals: &mut [u64]) {
    for (word, &bits) in true_literals.iter_mut().zip(bits) {
        *word = literals(bits);
    }
}
