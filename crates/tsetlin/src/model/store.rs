//! A model as arrays. docs/model-file.md describes them.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::memory::zeros;
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Stored, Target, Tensor, Truth};
use tabmill_table::Schema;

use super::{Coverage, Machine, Scale, Tsetlin};
use crate::automata::{Automata, included};
use crate::clauses::Clauses;
use crate::design::{Aim, Design};
use crate::encoding::Encoding;

/// What only further training needs.
pub struct Memory {
    pub automata: Automata,
    /// The parameters as they were used.
    pub settings: Settings,
    pub ranges: Vec<[f64; 2]>,
    /// Made-up votes and targets, which stand for the rows that the scale was last fitted on.
    pub recent: (Vec<i32>, Truth),
}

impl Memory {
    pub fn store(&self) -> Stored {
        let (votes, truth) = &self.recent;
        Stored::from([
            ("training.planes", Tensor::U32(cast_slice(&self.automata.planes).to_vec())),
            ("training.epochs", Tensor::U32(vec![self.automata.epochs as u32])),
            (
                "training.settings",
                Tensor::U8(serde_json::json!(self.settings).to_string().into_bytes()),
            ),
            ("training.ranges", Tensor::F64(self.ranges.concat())),
            ("training.votes", Tensor::U32(cast_slice(votes).to_vec())),
            (
                "training.targets",
                Tensor::F64([truth.targets.clone(), truth.further.concat()].concat()),
            ),
        ])
    }

    fn load(stored: &Stored, machine: &Machine) -> Result<Self> {
        let design = &machine.design;
        let words = machine.design.words();
        let given = stored.counts("training.planes")?;
        let votes = stored.counts("training.votes")?;
        let targets = stored.numbers("training.targets")?;
        let rows = votes.len() / design.voters;
        let ranges = stored.numbers("training.ranges")?.as_chunks().0.to_vec();
        let settings = serde_json::from_slice(stored.bytes("training.settings")?);
        let columns = if design.aim == Aim::Classes { 1 } else { design.voters };
        let is_sound = given.len() == 16 * words * design.clauses()
            && rows > 0
            && [votes.len(), targets.len()] == [rows * design.voters, rows * columns]
            && targets.iter().all(|own| own.is_finite())
            && ranges.len() == if design.aim == Aim::Values { design.voters } else { 0 };
        let (true, Ok(settings), &[epochs]) =
            (is_sound, settings, stored.counts("training.epochs")?)
        else {
            return Err(unsound("states"));
        };
        let mut planes = zeros(words * design.clauses(), "the automata")?;
        cast_slice_mut(&mut planes).copy_from_slice(given);
        let agrees = |(clause, own)| {
            (0..words).map(|word| included(own, word)).eq(machine.clauses.mask(clause))
        };
        if !planes.chunks(words).enumerate().all(agrees) {
            return Err(unsound("states"));
        }
        let further = targets[rows..].chunks(rows).map(<[f64]>::to_vec).collect();
        let truth = Truth { targets: targets[..rows].to_vec(), further, ..Truth::default() };
        let automata =
            Automata { planes, weights: machine.weights.clone(), epochs: epochs as usize };
        Ok(Self { automata, settings, ranges, recent: (cast_slice(votes).to_vec(), truth) })
    }
}

fn unsound(what: &str) -> Error {
    Error::model_file(format!("its {what} do not suit its machine"))
}

pub(super) fn learned(Tsetlin { encoding, machine, scale, coverage, .. }: &Tsetlin) -> Stored {
    let design = &machine.design;
    let shape = [design.per_pool, design.is_coalesced.into(), design.tolerance as usize];
    let shape = shape.into_iter().chain(design.patches.iter().flat_map(|own| own.sides));
    let mut stored = Stored::from([
        ("design", Tensor::U32(shape.map(|own| own as u32).collect())),
        ("masks", Tensor::U32(machine.masks())),
        ("weights", Tensor::U32(cast_slice(&machine.weights).to_vec())),
        ("factors", Tensor::F64(scale.factors.clone())),
        ("start", Tensor::F64(scale.start.clone())),
        ("supports", Tensor::F64(coverage.supports.clone())),
        ("spreads", Tensor::F64(coverage.spreads.clone())),
        ("means", Tensor::F64(coverage.means.clone())),
    ]);
    stored.0.extend(encoding.store().0);
    stored
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Tsetlin> {
    let encoding = Encoding::load(stored, schema)?;
    let shape: Vec<usize> = stored.counts("design")?.iter().map(|&own| own as usize).collect();
    let Some((&[per_pool, coalesced, tolerance], patch)) = shape.split_first_chunk() else {
        return Err(unsound("sizes"));
    };
    let patch = (!patch.is_empty()).then(|| patch.try_into().unwrap_or([0; 3]));
    let design = Design::new(target, &encoding, (per_pool, coalesced == 1, tolerance), patch)
        .map_err(|_| unsound("sizes"))?;
    let masks = stored.counts("masks")?;
    let weights: &[i32] = cast_slice(stored.counts("weights")?);
    let words = design.words();
    let live = crate::training::dice::all_literals(&design);
    let mask = |clause: usize, word: usize| {
        let halves = &masks[2 * (clause * words + word)..];
        u64::from(halves[0]) | u64::from(halves[1]) << 32
    };
    if Some(masks.len()) != design.clauses().checked_mul(2 * words)
        || (0..masks.len() / 2).any(|at| mask(0, at) & !live[at % words] != 0)
        || weights.len() != design.voters * per_pool
        || weights.iter().any(|own| own.unsigned_abs() > design.heaviest() as u32)
    {
        return Err(unsound("clauses"));
    }
    let numbers = |name: &str, length: usize| match stored.numbers(name)? {
        own if own.len() == length && own.iter().all(|own| own.is_finite()) => Ok(own.to_vec()),
        _ => Err(unsound(name)),
    };
    let scale = Scale {
        factors: numbers("factors", design.voters)?,
        start: numbers("start", target.outputs())?,
    };
    let coverage = Coverage {
        supports: numbers("supports", design.clauses())?,
        spreads: numbers("spreads", design.clauses())?,
        means: numbers("means", weights.len())?,
    };
    let clauses = Clauses::new(design.clauses(), words, mask)?;
    let machine = Machine::of_clauses(design, clauses, weights.to_vec());
    let memory = stored.0.contains_key("training.planes").then(|| Memory::load(stored, &machine));
    Ok(Tsetlin::new(encoding, machine, (scale, coverage), memory.transpose()?))
}
