//! Rounds of boosting on any row store.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, Progress, Result};
use tabmill_learn::{Loss, Peaks};

use crate::constraints::Constraints;
use crate::grower::{Grower, Shape};
use crate::split::Limits;
use crate::store::{RowStore, TreeStart};
use crate::sums::{FineSums, Scale};
use crate::tree::Tree;

/// To count as better, a held-out loss must fall by this share of all that it has fallen so far.
const LEAST_IMPROVEMENT: f64 = 1e-6;
/// If the last tenth of the rounds gave less of the whole fall, more rounds would not matter.
const NOTABLE_IMPROVEMENT: f64 = 1e-3;
/// Errors of so many times the targets' range come only from steps that feed on each other.
const DIVERGED_ERROR: f32 = 1e3;

/// Everything that decides the trees, apart from the rows.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub loss: Loss,
    pub shape: Shape,
    pub rounds: usize,
    pub learning_rate: f64,
    pub fewest_rows: usize,
    /// The L2 penalty, in the store's units of weight.
    pub penalty: f64,
    pub row_share: f64,
    /// If set, stop after this many rounds with no better held-out loss, and keep the best round.
    pub patience: Option<usize>,
    pub seed: u64,
    pub histogram_bytes: usize,
}

pub struct Boosted {
    /// Round after round, one for each output.
    pub trees: Vec<Tree>,
    /// Whether the rounds ran out while they still lowered the held-out loss.
    pub was_cut_short: bool,
}

pub fn boost(
    recipe: Recipe,
    constraints: &Constraints,
    store: &mut dyn RowStore,
    stage: &str,
    context: &Context<'_>,
) -> Result<Boosted> {
    let mut grower =
        Grower::new(recipe.shape, constraints, store.layout(), recipe.histogram_bytes, context);
    let mut trees = Vec::new();
    let (mut losses, mut rounds_kept) = (Vec::new(), 1);
    for round in 0..recipe.rounds {
        for (output, peaks) in store.begin_round()?.into_iter().enumerate() {
            let draws = |purpose| {
                Stream::new(recipe.seed, purpose).branch(round as u64).branch(output as u64)
            };
            check_convergence(recipe.loss, peaks, round)?;
            let scale = Scale::new(peaks);
            let sample =
                (recipe.row_share < 1.0).then(|| (draws(Purpose::RowSample), recipe.row_share));
            let rows = store.begin_tree(TreeStart {
                output,
                scale,
                noise: draws(Purpose::Rounding),
                sample,
            })?;
            let limits = Limits {
                fewest_rows: recipe.fewest_rows as i64,
                // Capped so that the product of two hessians stays finite.
                penalty: scale.hessian_units(recipe.penalty).min(1e100),
            };
            let (tree, leaves) = grower.grow(store, rows, limits, draws(Purpose::ColumnSample))?;
            let value = |(sums, &leaf): (FineSums, _)| {
                let [gradient, hessian] = scale.true_sums(sums);
                let hessian = hessian + recipe.penalty;
                let step = if hessian > 0.0 { -gradient / hessian } else { 0.0 };
                let [low, high] = grower.bounds(leaf).map(|bound| scale.true_step(bound));
                recipe.learning_rate * recipe.loss.change(step.clamp(low, high))
            };
            let values: Vec<f64> =
                store.leaf_sums(&leaves)?.into_iter().zip(&leaves).map(value).collect();
            store.end_tree(&values)?;
            let gains = tree.gains.iter().map(|&gain| scale.true_gain(gain)).collect();
            trees.push(Tree { values, gains, ..tree });
        }
        context.report(Progress::round(stage, round as u64 + 1, recipe.rounds as u64));
        let Some(patience) = recipe.patience else {
            rounds_kept = round + 1;
            continue;
        };
        losses.push(store.held_out_loss()?.value());
        let least = losses[rounds_kept - 1];
        if losses[round] < least - LEAST_IMPROVEMENT * (losses[0] - least) {
            rounds_kept = round + 1;
        } else if round + 1 >= rounds_kept + patience {
            break;
        }
    }
    trees.truncate(rounds_kept * recipe.loss.outputs());
    let fall_since = |round: usize| losses[round] - losses[rounds_kept - 1];
    let was_cut_short = losses.len() == recipe.rounds
        && fall_since(losses.len() * 9 / 10) > NOTABLE_IMPROVEMENT * fall_since(0);
    Ok(Boosted { trees, was_cut_short })
}

fn check_convergence(loss: Loss, peaks: Peaks, round: usize) -> Result<()> {
    let is_bounded = !matches!(loss, Loss::Squared { .. });
    if peaks.gradient.is_finite()
        && (is_bounded || peaks.gradient <= DIVERGED_ERROR * peaks.hessian)
    {
        return Ok(());
    }
    Err(Error::parameter(format!(
        "training diverged in round {round}: the errors grew far beyond the range of the target. \
         Lower learning_rate, or raise subsample, min_samples_leaf or l2_regularization"
    )))
}
