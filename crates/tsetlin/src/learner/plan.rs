//! Resolves the parameters against a table, or an earlier model, into everything that training
//! needs.

use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{FitInput, Labels, weighted_quantile};

use crate::architecture::{Architecture, Hyperparameters, OutputKind};
use crate::automata::Automata;
use crate::encoding::Encoding;
use crate::model::{TrainingState, load};
use crate::parameters::Parameters;

const DEFAULT_CLAUSES: usize = 500;
const DEFAULT_SPECIFICITY: f64 = 4.0;
/// By default the epochs add up to about this many steps, within the limits below.
const DEFAULT_STEPS: usize = 2_000_000;
const MIN_DEFAULT_EPOCHS: usize = 5;
const MAX_DEFAULT_EPOCHS: usize = 200;
/// Weights grow by 1 in a step, so the score can stand still for several times the margin in steps.
const PATIENCE_IN_MARGINS: usize = 8;
const MIN_PATIENCE: usize = 10;
/// In regression, this fraction of the targets at each end is clipped, so that a few outliers do
/// not take up most of the votes' range.
const CLIPPED_FRACTION: f64 = 0.001;
const LARGE_BATCH: usize = 64;

pub struct FitPlan {
    /// The user's parameters with the defaults filled in.
    pub params: Parameters,
    pub epochs: usize,
    pub patience: usize,
    pub encoding: Encoding,
    pub arch: Architecture,
    pub hyper: Hyperparameters,
    /// In regression, the minimum and maximum of each target, which map to no votes and the vote
    /// margin.
    pub target_ranges: Vec<[f64; 2]>,
    pub earlier: Option<TrainingState>,
}

/// Weights let a few clauses outvote the rest, so a weighted machine needs a far wider margin.
fn default_vote_margin(arch: &Architecture, weighted: bool) -> usize {
    let clauses = arch.n_clauses as f64;
    let fuzzy_literals = f64::from(arch.fuzzy_literals);
    let margin = match (arch.output_kind, weighted) {
        (_, true) => 5.0 * clauses * fuzzy_literals.sqrt(),
        (OutputKind::Values, false) => clauses * fuzzy_literals / 2.0,
        _ if arch.is_fuzzy() => (clauses * fuzzy_literals / 2.0).sqrt(),
        _ => 10.0 + clauses.sqrt(),
    };
    margin.ceil() as usize
}
/// The sides of the convolution window along three axes, if there is one. Leading axes that the
/// image lacks have a side of 1.
fn patch_sides(params: &Parameters, encoding: &Encoding) -> Option<[usize; 3]> {
    let (patch, image) = params.patch.as_ref().zip(encoding.image)?;
    let mut sides = [1; 3];
    for (side, given) in sides.iter_mut().rev().zip(patch.along(image.axes).iter().rev()) {
        *side = *given;
    }
    Some(sides)
}

/// Derives the hyperparameters of training, and records the defaults that it chose in `params`.
fn resolve_hyperparameters(
    params: &mut Parameters,
    arch: &Architecture,
    n_clauses: usize,
    rows: usize,
) -> Hyperparameters {
    // A margin that unweighted clauses can reach was chosen for them, and weights would swamp it.
    let suits_weights = params.vote_margin.is_none_or(|margin| margin > n_clauses);
    let weighted = params.coalesced || params.weighted.unwrap_or(suits_weights);
    params.weighted = Some(weighted);
    let budget = params.max_literals.map(|max_literals| max_literals as u32);
    let default_margin = default_vote_margin(arch, weighted).min(100_000_000);
    Hyperparameters {
        vote_margin: *params.vote_margin.get_or_insert(default_margin) as i32,
        specificity: *params.specificity.get_or_insert(DEFAULT_SPECIFICITY),
        max_state: (127 + params.n_states / 2) as u8,
        weighted,
        over_budget_size: budget.map_or(u32::MAX, |budget| budget + u32::from(!arch.is_fuzzy())),
        batch_size: params.batch_size.min(rows),
        clause_dropout: params.clause_dropout,
        literal_dropout: params.literal_dropout,
    }
}

/// The range of one regression target without its outliers, or with them if nothing else varies.
fn target_range(labels: &Labels, output: usize) -> [f64; 2] {
    let weighted_values =
        (0..labels.rows()).map(|row| [labels.output_targets(output)[row], labels.weight(row)]);
    let [low, high] = [CLIPPED_FRACTION, 1.0 - CLIPPED_FRACTION]
        .map(|level| weighted_quantile(&mut weighted_values.clone().collect::<Vec<_>>(), level));
    if low < high {
        return [low, high];
    }
    weighted_values
        .fold([f64::MAX, f64::MIN], |[low, high], [value, _]| [low.min(value), high.max(value)])
}

impl FitPlan {
    pub fn new(
        user_params: &Parameters,
        input: FitInput<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let FitInput { schema, target, train, .. } = input;
        let (mut params, encoding, earlier) = match input
            .init_model
            .map(|stored| load(stored, schema, target))
            .transpose()?
        {
            None => (
                user_params.clone(),
                Encoding::choose(user_params, schema, train.features, context)?,
                None,
            ),
            Some(model) => {
                let state = model.training_state.ok_or_else(|| {
                    Error::parameter("the initial model was saved for prediction only. Continue from one that has its states")
                })?;
                (user_params.continued_from(&state.settings)?, model.encoding, Some(state))
            }
        };
        let (output_kind, voters) = OutputKind::of(target);
        let n_clauses = *params
            .n_clauses
            .get_or_insert(DEFAULT_CLAUSES * if params.coalesced { voters.min(10) } else { 1 });
        let patch = patch_sides(&params, &encoding);
        let arch = Architecture::new(
            target,
            &encoding,
            n_clauses,
            params.coalesced,
            params.fuzzy_literals,
            patch,
        )?;
        if earlier.as_ref().is_some_and(|state| !state.automata.matches(&arch)) {
            return Err(Error::model_file(
                "the initial model is damaged: its settings are not those of its machine. Train it again",
            ));
        }
        let rows = train.labels.rows();
        let hyper = resolve_hyperparameters(&mut params, &arch, n_clauses, rows);
        let range = |output| target_range(train.labels, output);
        let target_ranges = match &earlier {
            _ if output_kind != OutputKind::Values => Vec::new(),
            Some(state) => (0..voters)
                .map(|output| {
                    Some(state.target_ranges[output])
                        .filter(|range| range[0] < range[1])
                        .unwrap_or_else(|| range(output))
                })
                .collect(),
            None => (0..voters).map(range).collect(),
        };
        let epochs = params
            .epochs
            .unwrap_or((DEFAULT_STEPS / rows).clamp(MIN_DEFAULT_EPOCHS, MAX_DEFAULT_EPOCHS));
        let patience = *params.n_iter_no_change.get_or_insert(
            (PATIENCE_IN_MARGINS * hyper.vote_margin as usize / rows)
                .clamp(MIN_PATIENCE, MAX_DEFAULT_EPOCHS),
        );
        Ok(Self { params, epochs, patience, encoding, arch, hyper, target_ranges, earlier })
    }

    /// The automata of the earlier model, or else fresh ones.
    pub fn initial_automata(&self, seed: u64) -> Result<Automata> {
        self.earlier
            .as_ref()
            .map_or_else(|| Automata::new(&self.arch, seed), |state| Ok(state.automata.clone()))
    }

    pub fn notes(&self, FitInput { target, train, .. }: FitInput<'_>) -> Vec<Note> {
        let mut notes = Vec::new();
        let batch = self.hyper.batch_size;
        if batch > LARGE_BATCH {
            let message = format!(
                "batches of {batch} rows can lose much accuracy, since all of them correct the same mistake. \
                 Compare with a batch_size of 32 or less"
            );
            notes.push(Note::new("large_batch", message).with_count(batch));
        }
        for (output, [low, high]) in
            self.target_ranges.iter().enumerate().filter(|_| self.earlier.is_some())
        {
            let slack = (high - low) / 10.0;
            let values = train.labels.output_targets(output);
            let beyond =
                values.iter().filter(|&&value| value < low - slack || value > high + slack).count();
            if beyond as f64 > 10.0 * CLIPPED_FRACTION * values.len() as f64 {
                let name = &target.names[output];
                let message = format!(
                    "the machine predicts {} only from {low} to {high}, the range in its first \
                     training rows, and these rows go beyond it. Start from rows that span the \
                     whole range",
                    quoted(name)
                );
                notes.push(
                    Note::new("target_out_of_range", message).with_column(name).with_count(beyond),
                );
            }
        }
        notes
    }
}
