//! The architecture of a machine, and the hyperparameters that it is trained with.

use tabmill_base::text::grouped;
use tabmill_base::{Error, Result};
use tabmill_learn::{Target, Task};

use crate::bits::{literals, low_bits};
use crate::clause_output::{MAX_PATCHES, VOTE_MASK};
use crate::encoding::Encoding;
use crate::patches::{Image, Patches};

/// No weighted sum of votes exceeds this.
const MAX_CLASS_SUM: usize = 1 << 30;

/// What the machine predicts. A *voter* is one weighted sum of clause votes, which the papers call
/// a class sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputKind {
    /// One voter for each class, of which exactly one is right.
    Classes,
    /// One voter for each label of a multilabel task.
    Labels,
    /// One voter for each regression target.
    Values,
}

impl OutputKind {
    /// The kind of a target's outputs, and the number of voters.
    pub fn of(target: &Target) -> (Self, usize) {
        match target.task {
            Task::Binary | Task::Multiclass => (Self::Classes, target.classes.len()),
            Task::Multilabel => (Self::Labels, target.names.len()),
            _ => (Self::Values, target.names.len()),
        }
    }
}

/// The sizes of a machine. Each voter has a weight for each clause of its clause *bank*. In a
/// coalesced machine all voters share one bank, and otherwise each has a separate one.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub output_kind: OutputKind,
    pub voters: usize,
    /// The number of clauses in one bank.
    pub n_clauses: usize,
    pub coalesced: bool,
    /// The vote of a clause whose literals are all true. Each false literal takes 1 off.
    pub fuzzy_literals: u32,
    pub row_bits: usize,
    pub patches: Option<Patches>,
}

impl Architecture {
    pub fn new(
        target: &Target,
        encoding: &Encoding,
        n_clauses: usize,
        coalesced: bool,
        fuzzy_literals: usize,
        patch: Option<[usize; 3]>,
    ) -> Result<Self> {
        let (output_kind, voters) = OutputKind::of(target);
        let row_bits = encoding.bits.len();
        if !(1..=VOTE_MASK as usize).contains(&fuzzy_literals)
            || !(1..=MAX_CLASS_SUM / fuzzy_literals.max(voters)).contains(&n_clauses)
        {
            return Err(Error::parameter(
                "there are too many clauses for their votes to be counted. Lower tsetlin.n_clauses",
            ));
        }
        let patches = |sides: [usize; 3]| {
            let fits =
                |image: &Image| (0..3).all(|axis| (1..=image.sides[axis]).contains(&sides[axis]));
            let Some(image) = encoding.image.filter(fits) else {
                let shape = encoding.image.map(|image| image.shape()).unwrap_or_default();
                return Err(Error::parameter(format!(
                    "tsetlin.patch is larger than a row, whose shape is {shape:?}. Give a smaller one"
                )));
            };
            let patches = Patches::new(image, sides, row_bits / image.pixels());
            if patches.count() > MAX_PATCHES {
                let [found, limit] = [patches.count(), MAX_PATCHES].map(grouped);
                return Err(Error::parameter(format!(
                    "an image has {found} patches, and the limit is {limit}. Scale the images down"
                )));
            }
            Ok(patches)
        };
        let fuzzy_literals = fuzzy_literals as u32;
        let patches = patch.map(patches).transpose()?;
        Ok(Self { output_kind, voters, n_clauses, coalesced, fuzzy_literals, row_bits, patches })
    }

    pub fn banks(&self) -> usize {
        if self.coalesced { 1 } else { self.voters }
    }

    #[inline(always)]
    pub fn bank_of(&self, voter: usize) -> usize {
        if self.coalesced { 0 } else { voter }
    }

    /// The voters that have weights for the clauses of a bank.
    pub fn voters_of(&self, bank: usize) -> std::ops::Range<usize> {
        if self.coalesced { 0..self.voters } else { bank..bank + 1 }
    }

    pub fn total_clauses(&self) -> usize {
        self.banks() * self.n_clauses
    }

    /// The number of input bits of a clause: those of a patch, or else those of a row.
    pub fn bits(&self) -> usize {
        self.patches.as_ref().map_or(self.row_bits, |patches| patches.sources.len())
    }

    /// The number of words of a clause's literals.
    pub fn words(&self) -> usize {
        self.bits().div_ceil(32).max(1)
    }
    /// For each word, the literals that exist. The last word may be partly unused.
    pub fn all_literals(&self) -> Vec<u64> {
        let bits = |word: usize| low_bits(self.bits().saturating_sub(32 * word)) as u32;
        (0..self.words()).map(|word| literals(bits(word)) ^ u64::from(u32::MAX) << 32).collect()
    }

    pub fn is_fuzzy(&self) -> bool {
        self.fuzzy_literals > 1
    }

    /// The greatest weight with which no sum of votes can overflow.
    pub fn max_weight(&self) -> i32 {
        (MAX_CLASS_SUM / self.n_clauses / self.fuzzy_literals as usize) as i32
    }

    /// How many voters get feedback from one row. With strict clauses and classes, these are the
    /// row's class and one other.
    pub fn updates_per_row(&self) -> usize {
        if self.output_kind == OutputKind::Classes && !self.is_fuzzy() { 2 } else { self.voters }
    }

    /// How many clauses are evaluated on one row in training.
    pub fn clauses_per_step(&self) -> usize {
        self.n_clauses * if self.coalesced { 1 } else { self.updates_per_row() }
    }

    /// About how many words are read to evaluate one clause on one row.
    pub fn clause_work(&self) -> usize {
        let lines = self.patches.as_ref().map_or(0, Patches::lines);
        self.words() * (1 + 32 * lines) * if self.is_fuzzy() { 4 } else { 1 }
    }

    /// The bytes of the automata, their masks and the weights.
    pub fn bytes(&self) -> usize {
        (self.total_clauses().saturating_mul(72 * self.words()))
            .saturating_add(8 * self.voters * self.n_clauses)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Hyperparameters {
    pub vote_margin: i32,
    pub specificity: f64,
    /// The highest state. The lowest is 255 less this, and literals are included from 128.
    pub max_state: u8,
    pub weighted: bool,
    /// The number of literals from which a clause is over its budget.
    pub over_budget_size: u32,
    pub batch_size: usize,
    pub clause_dropout: f64,
    pub literal_dropout: f64,
}
