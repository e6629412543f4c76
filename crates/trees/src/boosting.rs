//! Rounds of boosting on any row store.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Progress, Result};
use tabmill_learn::Loss;

use crate::grower::{Grower, Shape};
use crate::split::Limits;
use crate::store::{RowStore, TreeStart};
use crate::sums::Scale;
use crate::tree::Tree;

/// A held-out loss must fall by this share to count as better.
const LEAST_IMPROVEMENT: f64 = 1e-6;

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
}

/// Returns the trees round after round, one for each output.
pub fn boost(
    recipe: Recipe,
    store: &mut dyn RowStore,
    stage: &str,
    context: &Context<'_>,
) -> Result<Vec<Tree>> {
    let mut grower = Grower::new(recipe.shape, store.layout(), context);
    let mut trees = Vec::new();
    let (mut least_loss, mut rounds_kept) = (f64::INFINITY, 1);
    for round in 0..recipe.rounds {
        for (output, peaks) in store.begin_round()?.into_iter().enumerate() {
            let draws = |purpose| {
                Stream::new(recipe.seed, purpose).branch(round as u64).branch(output as u64)
            };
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
            let (splits, leaves) =
                grower.grow(store, rows, limits, draws(Purpose::ColumnSample))?;
            let value = |[gradient, hessian]: [f64; 2]| {
                recipe.learning_rate * recipe.loss.step(gradient, hessian + recipe.penalty)
            };
            let values: Vec<f64> =
                store.leaf_sums(&leaves)?.into_iter().map(|s| value(scale.true_sums(s))).collect();
            store.end_tree(&values)?;
            trees.push(Tree { splits, values });
        }
        context.report(Progress::round(stage, round as u64 + 1, recipe.rounds as u64));
        let Some(patience) = recipe.patience else {
            rounds_kept = round + 1;
            continue;
        };
        let loss = store.held_out_loss()?.value();
        if loss < least_loss * (1.0 - LEAST_IMPROVEMENT) {
            (least_loss, rounds_kept) = (loss, round + 1);
        } else if round + 1 >= rounds_kept + patience {
            break;
        }
    }
    trees.truncate(rounds_kept * recipe.loss.outputs());
    Ok(trees)
}
