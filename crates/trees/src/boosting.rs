//! Rounds of boosting on any row store.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Error, Result};
use tabmill_learn::{Loss, Peaks};

use crate::constraints::Constraints;
use crate::dropout::Dropout;
use crate::grower::Grower;
use crate::recipe::Recipe;
use crate::split::Limits;
use crate::store::{RowStore, TreeStart, WEIGHT_STEP};
use crate::sums::{FineSums, Scale};
use crate::tree::Tree;

/// Errors of so many times the targets' range come only from steps that feed on each other.
const DIVERGED_ERROR: f32 = 1e3;
/// Beyond these, the square of a unit would not be a usable float.
const UNITS_OF_GAIN: [f64; 2] = [1e-100, 1e100];

pub struct Booster<'a, S> {
    pub recipe: &'a Recipe,
    pub loss: &'a Loss,
    pub constraints: &'a Constraints,
    pub grower: Grower<'a>,
    pub store: S,
    pub dropout: Dropout,
    /// The L2 penalty, in the store's units of weight.
    pub penalty: f64,
    pub seed: u64,
}

impl<S: RowStore> Booster<'_, S> {
    /// Takes the scores through the next round. Its trees are grown and appended, unless `trees` has them.
    pub fn advance(&mut self, trees: &mut Vec<Tree>) -> Result<()> {
        let round = self.dropout.weights.len();
        let dropped = self.dropout.dropped();
        let outputs = self.loss.outputs();
        dropped.iter().try_for_each(|&own| self.add(trees, own, -1.0))?;
        self.dropout.advance(self.recipe.rate(round));
        if trees.len() > round * outputs {
            self.add(trees, round, 1.0)?;
        } else {
            trees.extend(self.grow(round, Some(self.dropout.weights[round]))?);
        }
        dropped.iter().try_for_each(|&own| self.add(trees, own, 1.0))
    }

    fn add(&mut self, trees: &[Tree], round: usize, sign: f64) -> Result<()> {
        let outputs = self.loss.outputs();
        let factor = sign * self.dropout.weights[round];
        (0..outputs).try_for_each(|output| {
            self.store.add_tree(output, &trees[round * outputs + output], factor)
        })
    }

    /// The trees of a round. With a `weight`, so much of each is added to the scores.
    pub fn grow(&mut self, round: usize, weight: Option<f64>) -> Result<Vec<Tree>> {
        let mut trees = Vec::new();
        for (output, peaks) in self.store.begin_round()?.into_iter().enumerate() {
            check_convergence(self.loss.is_squared(output), peaks, round)?;
            let tree = self.grow_tree(round, output, Scale::new(peaks))?;
            if let Some(weight) = weight {
                self.store.end_tree(
                    &tree.values.iter().map(|value| value * weight).collect::<Vec<_>>(),
                )?;
            }
            trees.push(tree);
        }
        Ok(trees)
    }

    fn grow_tree(&mut self, round: usize, output: usize, scale: Scale) -> Result<Tree> {
        let Self { recipe, loss, ref mut grower, ref mut store, penalty, seed, .. } = *self;
        let number = (recipe.rounds_before + round) as u64;
        let draws = |purpose| Stream::new(seed, purpose).branch(number).branch(output as u64);
        let sample = (recipe.row_share < 1.0 || recipe.is_forest)
            .then(|| (draws(Purpose::RowSample), recipe.row_share));
        let rows = store.begin_tree(TreeStart {
            output,
            scale,
            noise: draws(Purpose::Rounding),
            sample,
        })?;
        let limits = Limits {
            fewest_rows: recipe.fewest_rows as i64,
            // Capped so that the product of two hessians stays finite.
            penalty: scale.hessian_units(penalty).min(1e100),
        };
        let (mut tree, leaves) = grower.grow(store, rows, limits, draws(Purpose::ColumnSample))?;
        let sums = store.leaf_sums(&leaves)?;
        let weights = store.leaf_weights(leaves.len())?;
        tree.weights = weights.into_iter().map(|steps| steps as f64 * WEIGHT_STEP).collect();
        if let Some(level) = loss.quantile(output) {
            tree.values = store.leaf_quantiles(leaves.len(), level)?;
            self.constraints.order_leaves(&mut tree);
        } else {
            let change = |(sums, &leaf): (FineSums, _)| {
                let [gradient, hessian] = scale.true_sums(sums);
                let step =
                    if hessian + penalty > 0.0 { -gradient / (hessian + penalty) } else { 0.0 };
                let [low, high] = grower.bounds(leaf).map(|bound| scale.true_step(bound));
                loss.change(output, step.clamp(low, high))
            };
            tree.values = sums.into_iter().zip(&leaves).map(change).collect();
        }
        let rate = recipe.rate(round);
        let unit = loss.unit(output).clamp(UNITS_OF_GAIN[0], UNITS_OF_GAIN[1]);
        tree.values.iter_mut().for_each(|value| *value *= rate);
        tree.gains.iter_mut().for_each(|gain| *gain = scale.true_gain(*gain) * unit * unit);
        Ok(tree)
    }
}

fn check_convergence(is_squared: bool, peaks: Peaks, round: usize) -> Result<()> {
    if peaks.gradient.is_finite()
        && (!is_squared || peaks.gradient <= DIVERGED_ERROR * peaks.hessian)
    {
        return Ok(());
    }
    Err(Error::parameter(format!(
        "training diverged in round {round}: the errors grew far beyond the range of the target. \
         Lower learning_rate, or raise subsample, min_samples_leaf or l2_regularization"
    )))
}
