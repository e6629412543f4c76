//! A trained model: its encoder, its machine, and the scale of its votes.

mod contributions;
mod coverage;
mod machine;
mod merge;
mod recent;
mod rules;
mod scale;
mod store;
mod widen;
mod wording;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};

pub use coverage::Coverage;
pub use machine::Machine;
pub use recent::disguised;
pub use scale::{Scale, breadths};
pub use store::{Memory, load};
use tabmill_base::{Context, Result, Simd};
use tabmill_device::{Demand, Seat};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows};
pub use widen::widened;

use self::machine::Bench;
use self::rules::Rulebook;
use crate::encoding::{Encoding, Scratch};

/// The bits of rows that are held at once while they are predicted.
const WORDS_PER_CHUNK: usize = 1 << 20;

pub struct Tsetlin {
    pub encoding: Encoding,
    pub machine: Arc<Machine>,
    scale: Scale,
    coverage: Coverage,
    /// What further training needs, unless it was dropped.
    pub memory: Option<Memory>,
    rulebook: OnceLock<Rulebook>,
}

/// A thread's room for single rows, and the machine that it was last made ready for.
#[derive(Default)]
struct Desk {
    owner: Weak<Machine>,
    bench: Bench,
    scratch: Scratch,
    bits: Vec<u32>,
    votes: Vec<i32>,
}

impl Tsetlin {
    pub fn new(
        encoding: Encoding,
        machine: Machine,
        (scale, coverage): (Scale, Coverage),
        memory: Option<Memory>,
    ) -> Self {
        Self {
            encoding,
            machine: machine.into(),
            scale,
            coverage,
            memory,
            rulebook: OnceLock::new(),
        }
    }

    fn chunk_rows(&self) -> usize {
        (WORDS_PER_CHUNK / self.encoding.row_words()).next_multiple_of(1 << 11).max(1 << 11)
    }

    fn votes_of(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<i32>> {
        let mut votes = Vec::new();
        for rows in rows.chunks(self.chunk_rows()) {
            votes.extend(self.machine.votes(
                &self.encoding.pack(features, &rows, context)?,
                seat,
                context,
            )?);
        }
        Ok(votes)
    }
}

impl Predictor for Tsetlin {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        Ok(self.scale.scores(&self.votes_of(features, rows, seat, context)?))
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        crate::gpu::demand_to_predict(&self.machine.design, features.len())
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static DESK: RefCell<Desk> = RefCell::default();
        }
        DESK.with_borrow_mut(|desk| {
            if desk.owner.as_ptr() != Arc::as_ptr(&self.machine) {
                (desk.owner, desk.bench) = (Arc::downgrade(&self.machine), Bench::default());
            }
            let Desk { bench, scratch, bits, votes, .. } = desk;
            bits.resize(self.encoding.row_words(), 0);
            votes.resize(self.machine.design.voters, 0);
            Simd::chosen().unwrap_or(Simd::PORTABLE).run(
                #[inline(always)]
                || {
                    self.encoding.pack_row(row, scratch, bits);
                    self.machine.vote_on(bits, bench, votes);
                },
            );
            self.scale.score_row(votes, scores);
        });
    }

    fn store(&self) -> Stored {
        store::learned(self)
    }

    fn store_for_training(&self) -> Stored {
        self.memory.as_ref().map(Memory::store).unwrap_or_default()
    }
}
