//! Saving and loading a model. docs/deployment/model-file.md describes the arrays.

use bytemuck::{cast_slice, cast_slice_mut};
use tabmill_base::memory::zeros;
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Labels, Stored, Target, Tensor};
use tabmill_table::Schema;

use super::TsetlinModel;
use super::calibration::Calibration;
use super::coverage::Coverage;
use super::labelled_votes::LabelledVotes;
use crate::architecture::{Architecture, OutputKind};
use crate::automata::{Automata, included};
use crate::clauses::Clauses;
use crate::encoding::Encoding;
use crate::machine::Machine;

/// The part of a model that only further training needs.
pub struct TrainingState {
    pub automata: Automata,
    /// The parameters as they were used.
    pub settings: Settings,
    pub target_ranges: Vec<[f64; 2]>,
    /// Synthetic rows that stand for those on which the calibration was last fitted.
    pub recent: LabelledVotes,
}

impl TrainingState {
    pub fn store(&self) -> Stored {
        let LabelledVotes { votes, labels } = &self.recent;
        Stored::from([
            ("training.planes", Tensor::U32(cast_slice(&self.automata.planes).to_vec())),
            ("training.epochs", Tensor::U32(vec![self.automata.epochs as u32])),
            (
                "training.settings",
                Tensor::U8(serde_json::json!(self.settings).to_string().into_bytes()),
            ),
            ("training.ranges", Tensor::F64(self.target_ranges.concat())),
            ("training.votes", Tensor::U32(cast_slice(votes).to_vec())),
            (
                "training.targets",
                Tensor::F64([labels.targets.clone(), labels.extra_targets.concat()].concat()),
            ),
        ])
    }

    fn load(stored: &Stored, machine: &Machine) -> Result<Self> {
        let arch = &machine.arch;
        let words = machine.arch.words();
        let stored_planes = stored.u32s("training.planes")?;
        let votes = stored.u32s("training.votes")?;
        let targets = stored.f64s("training.targets")?;
        let rows = votes.len() / arch.voters;
        let target_ranges = stored.f64s("training.ranges")?.as_chunks().0.to_vec();
        let settings = serde_json::from_slice(stored.bytes("training.settings")?);
        let columns = if arch.output_kind == OutputKind::Classes { 1 } else { arch.voters };
        let is_valid = stored_planes.len() == 16 * words * arch.total_clauses()
            && rows > 0
            && [votes.len(), targets.len()] == [rows * arch.voters, rows * columns]
            && targets.iter().all(|target| target.is_finite())
            && target_ranges.len()
                == if arch.output_kind == OutputKind::Values { arch.voters } else { 0 };
        let (true, Ok(settings), &[epochs]) = (is_valid, settings, stored.u32s("training.epochs")?)
        else {
            return Err(corrupt("states"));
        };
        let mut planes = zeros(words * arch.total_clauses(), "the automata")?;
        cast_slice_mut(&mut planes).copy_from_slice(stored_planes);
        let agrees = |(clause, clause_planes)| {
            (0..words).map(|word| included(clause_planes, word)).eq(machine.clauses.mask(clause))
        };
        if !planes.chunks(words).enumerate().all(agrees) {
            return Err(corrupt("states"));
        }
        let extra_targets = targets[rows..].chunks(rows).map(<[f64]>::to_vec).collect();
        let labels =
            Labels { targets: targets[..rows].to_vec(), extra_targets, ..Labels::default() };
        let automata =
            Automata { planes, weights: machine.weights.clone(), epochs: epochs as usize };
        let recent = LabelledVotes { votes: cast_slice(votes).to_vec(), labels };
        Ok(Self { automata, settings, target_ranges, recent })
    }
}

fn corrupt(what: &str) -> Error {
    Error::model_file(format!("its {what} do not suit its machine"))
}

pub(super) fn store(
    TsetlinModel { encoding, machine, calibration, coverage, .. }: &TsetlinModel,
) -> Stored {
    let arch = &machine.arch;
    let shape = [arch.n_clauses, arch.coalesced.into(), arch.fuzzy_literals as usize];
    let shape = shape.into_iter().chain(arch.patches.iter().flat_map(|patches| patches.sides));
    let mut stored = Stored::from([
        ("design", Tensor::U32(shape.map(|size| size as u32).collect())),
        ("masks", Tensor::U32(machine.masks())),
        ("weights", Tensor::U32(cast_slice(&machine.weights).to_vec())),
        ("factors", Tensor::F64(calibration.factors.clone())),
        ("start", Tensor::F64(calibration.intercepts.clone())),
        ("supports", Tensor::F64(coverage.supports.clone())),
        ("spreads", Tensor::F64(coverage.spreads.clone())),
        ("means", Tensor::F64(coverage.means.clone())),
    ]);
    stored.0.extend(encoding.store().0);
    stored
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<TsetlinModel> {
    let encoding = Encoding::load(stored, schema)?;
    let shape: Vec<usize> = stored.u32s("design")?.iter().map(|&size| size as usize).collect();
    let Some((&[n_clauses, coalesced, fuzzy_literals], patch)) = shape.split_first_chunk() else {
        return Err(corrupt("sizes"));
    };
    let patch = (!patch.is_empty()).then(|| patch.try_into().unwrap_or([0; 3]));
    let arch =
        Architecture::new(target, &encoding, n_clauses, coalesced == 1, fuzzy_literals, patch)
            .map_err(|_| corrupt("sizes"))?;
    let masks = stored.u32s("masks")?;
    let weights: &[i32] = cast_slice(stored.u32s("weights")?);
    let words = arch.words();
    let active = arch.all_literals();
    let mask = |clause: usize, word: usize| {
        let halves = &masks[2 * (clause * words + word)..];
        u64::from(halves[0]) | u64::from(halves[1]) << 32
    };
    if Some(masks.len()) != arch.total_clauses().checked_mul(2 * words)
        || (0..masks.len() / 2).any(|index| mask(0, index) & !active[index % words] != 0)
        || weights.len() != arch.voters * n_clauses
        || weights.iter().any(|weight| weight.unsigned_abs() > arch.max_weight() as u32)
    {
        return Err(corrupt("clauses"));
    }
    let numbers = |name: &str, length: usize| match stored.f64s(name)? {
        values if values.len() == length && values.iter().all(|value| value.is_finite()) => {
            Ok(values.to_vec())
        }
        _ => Err(corrupt(name)),
    };
    let calibration = Calibration {
        factors: numbers("factors", arch.voters)?,
        intercepts: numbers("start", target.outputs())?,
    };
    let coverage = Coverage {
        supports: numbers("supports", arch.total_clauses())?,
        spreads: numbers("spreads", arch.total_clauses())?,
        means: numbers("means", weights.len())?,
    };
    let clauses = Clauses::new(arch.total_clauses(), words, mask)?;
    let machine = Machine::from_clauses(arch, clauses, weights.to_vec());
    let state =
        stored.0.contains_key("training.planes").then(|| TrainingState::load(stored, &machine));
    Ok(TsetlinModel::new(encoding, machine, calibration, coverage, state.transpose()?))
}
