//! The shape of a machine, which never changes, and the settings that it learns by.

use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};
use tabmill_learn::{Target, Task};

use crate::clauses::{MOST_PATCHES, VOTE};
use crate::encoding::Encoding;
use crate::patches::{Image, Patches};

/// No sum of votes exceeds this.
const MOST_VOTES: usize = 1 << 30;

/// What the votes are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// One voter for each class, of which one is right.
    Classes,
    /// One for each label.
    Labels,
    /// One for each number.
    Values,
}

impl Aim {
    /// With the number of voters.
    pub fn of(target: &Target) -> (Self, usize) {
        match target.task {
            Task::Binary | Task::Multiclass => (Self::Classes, target.classes.len()),
            Task::Multilabel => (Self::Labels, target.names.len()),
            _ => (Self::Values, target.names.len()),
        }
    }
}

/// Each voter has a weight for each clause of its *pool*: its own, or if coalesced the only one.
#[derive(Clone, Debug)]
pub struct Design {
    pub aim: Aim,
    pub voters: usize,
    pub per_pool: usize,
    pub is_coalesced: bool,
    /// The vote of a clause none of whose literals fails. Each that does takes 1 off.
    pub tolerance: u32,
    pub row_bits: usize,
    pub patches: Option<Patches>,
}

impl Design {
    pub fn new(
        target: &Target,
        encoding: &Encoding,
        (per_pool, is_coalesced, tolerance): (usize, bool, usize),
        patch: Option<[usize; 3]>,
    ) -> Result<Self> {
        let (aim, voters) = Aim::of(target);
        let row_bits = encoding.bits.len();
        if !(1..=VOTE as usize).contains(&tolerance)
            || !(1..=MOST_VOTES / tolerance.max(voters)).contains(&per_pool)
        {
            return Err(Error::parameter(
                "there are too many clauses for their votes to be counted. Lower tsetlin.n_clauses",
            ));
        }
        let patches = |sides: [usize; 3]| {
            let fits =
                |image: &Image| (0..3).all(|axis| (1..=image.sides[axis]).contains(&sides[axis]));
            let Some(image) = encoding.image.filter(fits) else {
                let shape = encoding.image.map(|own| own.shape()).unwrap_or_default();
                return Err(Error::parameter(format!(
                    "tsetlin.patch is larger than a row, whose shape is {shape:?}. Give a smaller one"
                )));
            };
            let patches = Patches::new(image, sides, row_bits / image.pixels());
            if patches.count() > MOST_PATCHES {
                let [found, most] = [patches.count(), MOST_PATCHES].map(grouped);
                return Err(Error::parameter(format!(
                    "an image has {found} patches, and the limit is {most}. Scale the images down"
                )));
            }
            Ok(patches)
        };
        let tolerance = tolerance as u32;
        let patches = patch.map(patches).transpose()?;
        Ok(Self { aim, voters, per_pool, is_coalesced, tolerance, row_bits, patches })
    }

    pub fn pools(&self) -> usize {
        if self.is_coalesced { 1 } else { self.voters }
    }

    #[inline(always)]
    pub fn pool_of(&self, voter: usize) -> usize {
        if self.is_coalesced { 0 } else { voter }
    }

    /// Those that weigh the clauses of a pool.
    pub fn voters_of(&self, pool: usize) -> std::ops::Range<usize> {
        if self.is_coalesced { 0..self.voters } else { pool..pool + 1 }
    }

    pub fn clauses(&self) -> usize {
        self.pools() * self.per_pool
    }

    /// Those that a clause sees: of a patch, or of a row.
    pub fn bits(&self) -> usize {
        self.patches.as_ref().map_or(self.row_bits, |patches| patches.sources.len())
    }

    /// The words of a clause's literals.
    pub fn words(&self) -> usize {
        self.bits().div_ceil(32).max(1)
    }

    pub fn is_fuzzy(&self) -> bool {
        self.tolerance > 1
    }

    /// The greatest weight with which no sum of votes can overflow.
    pub fn heaviest(&self) -> i32 {
        (MOST_VOTES / self.per_pool / self.tolerance as usize) as i32
    }

    /// How many voters learn from one row.
    pub fn lessons(&self) -> usize {
        if self.aim == Aim::Classes && !self.is_fuzzy() { 2 } else { self.voters }
    }

    /// How many clauses one row meets in training.
    pub fn clauses_a_step(&self) -> usize {
        self.per_pool * if self.is_coalesced { 1 } else { self.lessons() }
    }

    /// The words that testing one clause on one row reads, roughly.
    pub fn clause_work(&self) -> usize {
        let lines = self.patches.as_ref().map_or(0, Patches::lines);
        self.words() * (1 + 32 * lines) * if self.is_fuzzy() { 4 } else { 1 }
    }

    /// The bytes of the automata, their masks and the weights.
    pub fn bytes(&self) -> usize {
        (self.clauses().saturating_mul(72 * self.words()))
            .saturating_add(8 * self.voters * self.per_pool)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub margin: i32,
    pub specificity: f64,
    /// The highest state. The lowest is 255 less this, and literals are included from 128.
    pub top: u8,
    pub is_weighted: bool,
    /// The number of literals from which a clause is over its budget.
    pub full_at: u32,
    pub batch: usize,
    pub clause_dropout: f64,
    pub literal_dropout: f64,
}
