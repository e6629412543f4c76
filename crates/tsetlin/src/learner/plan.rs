//! From the parameters and a table, or an earlier model, to all that training starts from.

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{Training, weighted_quantile};

use crate::automata::Automata;
use crate::design::{Aim, Design, Tuning};
use crate::encoding::Encoding;
use crate::model::{Memory, load};
use crate::parameters::Parameters;

const USUAL_CLAUSES: usize = 500;
const USUAL_SPECIFICITY: f64 = 4.0;
/// By default the epochs come to about so many steps.
const USUAL_STEPS: usize = 2_000_000;
const USUAL_EPOCHS: [usize; 2] = [5, 200];
/// Weights grow by 1 in a step, so the score can stand still for several times the margin in steps.
const PATIENCE_IN_MARGINS: usize = 8;
const LEAST_PATIENCE: usize = 10;
/// The share of a regression's rows at each end that are learned as if they lay at that end, so that
/// a few outliers do not take most of the votes' range.
const CLIPPED_SHARE: f64 = 0.001;
const LARGE_BATCH: usize = 64;

pub struct Setup {
    /// With what was left open filled in.
    pub used: Parameters,
    pub epochs: usize,
    pub patience: usize,
    pub encoding: Encoding,
    pub design: Design,
    pub tuning: Tuning,
    pub ranges: Vec<[f64; 2]>,
    pub earlier: Option<Memory>,
}

/// Weights let a few clauses outvote the rest, so a weighted machine needs a far wider margin.
fn usual_margin(design: &Design, is_weighted: bool) -> usize {
    let clauses = design.per_pool as f64;
    let tolerance = f64::from(design.tolerance);
    let margin = match (design.aim, is_weighted) {
        (_, true) => 5.0 * clauses * tolerance.sqrt(),
        (Aim::Values, false) => clauses * tolerance / 2.0,
        _ if design.is_fuzzy() => (clauses * tolerance / 2.0).sqrt(),
        _ => 10.0 + clauses.sqrt(),
    };
    margin.ceil() as usize
}

impl Setup {
    pub fn new(given: &Parameters, training: Training<'_>, context: &Context<'_>) -> Result<Self> {
        let Training { schema, target, examples, .. } = training;
        let (mut used, encoding, earlier) = match training
            .earlier
            .map(|own| load(own, schema, target))
            .transpose()?
        {
            None => {
                (given.clone(), Encoding::choose(given, schema, examples.features, context)?, None)
            }
            Some(model) => {
                let memory = model.memory.ok_or_else(|| {
                    Error::parameter("the model to go on from was saved for prediction only. Go on from one that has its states")
                })?;
                (given.after(&memory.settings)?, model.encoding, Some(memory))
            }
        };
        let (aim, voters) = Aim::of(target);
        let per_pool = *used
            .n_clauses
            .get_or_insert(USUAL_CLAUSES * if used.coalesced { voters.min(10) } else { 1 });
        let patch = used.patch.as_ref().zip(encoding.image).map(|(patch, image)| {
            let mut sides = [1; 3];
            let own = patch.along(image.axes);
            sides.iter_mut().rev().zip(own.iter().rev()).for_each(|(side, own)| *side = *own);
            sides
        });
        let design =
            Design::new(target, &encoding, (per_pool, used.coalesced, used.fuzzy_literals), patch)?;
        if earlier.as_ref().is_some_and(|own| !own.automata.suit(&design)) {
            return Err(Error::model_file(
                "the model to go on from is damaged: its settings are not those of its machine. Train it again",
            ));
        }
        // A margin within reach of unweighted clauses was chosen for them, and weights would swamp it.
        let suits_weights = used.vote_margin.is_none_or(|margin| margin > per_pool);
        let is_weighted = used.coalesced || used.weighted.unwrap_or(suits_weights);
        used.weighted = Some(is_weighted);
        let rows = examples.truth.rows();
        let budget = used.max_literals.map(|own| own as u32);
        let tuning = Tuning {
            margin: *used
                .vote_margin
                .get_or_insert(usual_margin(&design, is_weighted).min(100_000_000))
                as i32,
            specificity: *used.specificity.get_or_insert(USUAL_SPECIFICITY),
            top: (127 + used.n_states / 2) as u8,
            is_weighted,
            full_at: budget.map_or(u32::MAX, |own| own + u32::from(!design.is_fuzzy())),
            batch: used.batch_size.min(rows),
            clause_dropout: used.clause_dropout,
            literal_dropout: used.literal_dropout,
        };
        let range = |output: usize| {
            let cells = (0..rows)
                .map(|row| [examples.truth.of_output(output)[row], examples.truth.weight(row)]);
            let ends = |share: f64| {
                [share, 1.0 - share]
                    .map(|level| weighted_quantile(&mut cells.clone().collect::<Vec<_>>(), level))
            };
            let [least, greatest] = cells
                .clone()
                .fold([f64::MAX, f64::MIN], |[low, high], own| [low.min(own[0]), high.max(own[0])]);
            Some(ends(CLIPPED_SHARE)).filter(|own| own[0] < own[1]).unwrap_or([least, greatest])
        };
        let ranges = match &earlier {
            _ if aim != Aim::Values => Vec::new(),
            Some(memory) => (0..voters)
                .map(|at| {
                    Some(memory.ranges[at])
                        .filter(|own| own[0] < own[1])
                        .unwrap_or_else(|| range(at))
                })
                .collect(),
            None => (0..voters).map(range).collect(),
        };
        let epochs =
            used.epochs.unwrap_or((USUAL_STEPS / rows).clamp(USUAL_EPOCHS[0], USUAL_EPOCHS[1]));
        let patience = *used.n_iter_no_change.get_or_insert(
            (PATIENCE_IN_MARGINS * tuning.margin as usize / rows)
                .clamp(LEAST_PATIENCE, USUAL_EPOCHS[1]),
        );
        Ok(Self { used, epochs, patience, encoding, design, tuning, ranges, earlier })
    }

    /// A machine to start from.
    pub fn start(&self, seed: u64) -> Result<Automata> {
        self.earlier
            .as_ref()
            .map_or_else(|| Automata::new(&self.design, seed), |own| Ok(own.automata.clone()))
    }

    pub fn notes(&self, Training { target, examples, .. }: Training<'_>) -> Vec<Note> {
        let mut notes = Vec::new();
        let batch = self.tuning.batch;
        if batch > LARGE_BATCH {
            let message = format!(
                "batches of {batch} rows can lose much accuracy, since all of them correct the same mistake. \
                 Compare with a batch_size of 32 or less"
            );
            notes.push(Note::new("large_batch", message).counting(batch));
        }
        for (output, [low, high]) in
            self.ranges.iter().enumerate().filter(|_| self.earlier.is_some())
        {
            let slack = (high - low) / 10.0;
            let values = examples.truth.of_output(output);
            let beyond =
                values.iter().filter(|&&own| own < low - slack || own > high + slack).count();
            if beyond as f64 > 10.0 * CLIPPED_SHARE * values.len() as f64 {
                let name = &target.names[output];
                let message = format!(
                    "the machine learns {} from {low} to {high}, as its first rows had it, and these go beyond. \
                     Start from rows that span the whole range",
                    quoted(name)
                );
                notes.push(Note::new("target_out_of_range", message).about(name).counting(beyond));
            }
        }
        notes
    }
}
