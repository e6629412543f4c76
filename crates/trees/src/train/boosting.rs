//! Rounds of boosting on any row store.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Error, Result};
use tabmill_learn::{Loss, MaxDerivatives};

use super::dropout::Dropout;
use crate::config::TrainConfig;
use crate::constraints::Constraints;
use crate::grower::Grower;
use crate::histogram::quantize::{PreciseSums, Quantizer};
use crate::split::SplitParams;
use crate::store::{RowSample, RowStore, TreeStart, WEIGHT_STEP};
use crate::tree::Tree;

/// Training has diverged once a residual is this many times the range of the targets.
const MAX_RESIDUAL_RATIO: f32 = 1e3;
/// The bounds on the unit of split gains, which keep its square finite and above zero.
const GAIN_UNIT_RANGE: [f64; 2] = [1e-100, 1e100];

/// The state of one boosting run: a tree grower, and the row store that holds the scores.
pub struct Booster<'a> {
    pub config: &'a TrainConfig,
    pub loss: &'a Loss,
    pub constraints: &'a Constraints,
    pub grower: Grower<'a>,
    /// Replaces `grower` after `leafwise_after` rounds.
    pub later_grower: Option<Grower<'a>>,
    /// Starts as that of `config`.
    pub leafwise_after: Option<usize>,
    pub store: Box<dyn RowStore + Send + 'a>,
    pub dropout: Dropout,
    /// The L2 regularization, in the store's unit of sample weight.
    pub l2_regularization: f64,
    pub seed: u64,
}

impl Booster<'_> {
    /// Runs the next boosting round. If `trees` already has the round, from a checkpoint, its trees
    /// are replayed. Otherwise they are grown and appended.
    pub fn advance(&mut self, trees: &mut Vec<Tree>) -> Result<()> {
        let round = self.dropout.weights.len();
        let dropped = self.dropout.dropped();
        let outputs = self.loss.outputs();
        dropped.iter().try_for_each(|&earlier| self.add_round(trees, earlier, -1.0))?;
        self.dropout.advance(self.config.learning_rate_at(round));
        if trees.len() > round * outputs {
            self.add_round(trees, round, 1.0)?;
        } else {
            trees.extend(self.grow(round, Some(self.dropout.weights[round]))?);
        }
        dropped.iter().try_for_each(|&earlier| self.add_round(trees, earlier, 1.0))
    }

    /// Adds the trees of a finished round to the scores, or subtracts them if `sign` is -1.
    fn add_round(&mut self, trees: &[Tree], round: usize, sign: f64) -> Result<()> {
        let outputs = self.loss.outputs();
        let factor = sign * self.dropout.weights[round];
        (0..outputs).try_for_each(|output| {
            self.store.add_tree(output, &trees[round * outputs + output], factor)
        })
    }

    /// Grows one tree for each output. If `weight` is given, each tree times that weight is added
    /// to the scores. A forest gives none, so that all of its trees start from the same scores.
    pub fn grow(&mut self, round: usize, weight: Option<f64>) -> Result<Vec<Tree>> {
        let mut trees = Vec::new();
        for (output, peaks) in self.store.begin_round()?.into_iter().enumerate() {
            check_convergence(self.loss.is_squared_error(output), peaks, round)?;
            let tree = self.grow_tree(round, output, Quantizer::new(peaks))?;
            if let Some(weight) = weight {
                self.store.end_tree(
                    &tree.values.iter().map(|value| value * weight).collect::<Vec<_>>(),
                )?;
            }
            trees.push(tree);
        }
        Ok(trees)
    }

    fn grow_tree(&mut self, round: usize, output: usize, quantizer: Quantizer) -> Result<Tree> {
        let Self { config, loss, ref mut store, l2_regularization, seed, .. } = *self;
        let is_later =
            self.leafwise_after.is_some_and(|after| config.initial_rounds + round >= after);
        let grower = self.later_grower.as_mut().filter(|_| is_later).unwrap_or(&mut self.grower);
        let overall_round = (config.initial_rounds + round) as u64;
        let stream =
            |purpose| Stream::new(seed, purpose).branch(overall_round).branch(output as u64);
        let sample = (config.subsample < 1.0 || config.is_forest)
            .then(|| RowSample { stream: stream(Purpose::RowSample), fraction: config.subsample });
        let rows = store.begin_tree(TreeStart {
            output,
            quantizer,
            noise: stream(Purpose::Rounding),
            sample,
        })?;
        let params = SplitParams {
            min_samples_leaf: config.min_samples_leaf_in(is_later) as i64,
            // Capped so that the product of two hessians stays finite.
            l2_regularization: quantizer.quantize_hessian(l2_regularization).min(1e100),
            level_penalty: 0.0,
        };
        let (mut tree, leaves) =
            grower.grow(&mut **store, rows, params, stream(Purpose::ColumnSample))?;
        let sums = store.leaf_sums(&leaves)?;
        let weights = store.leaf_weights(leaves.len())?;
        tree.weights = weights.into_iter().map(|steps| steps as f64 * WEIGHT_STEP).collect();
        if let Some(level) = loss.leaf_quantile(output) {
            tree.values = store.leaf_quantiles(leaves.len(), level)?;
            self.constraints.order_leaves(&mut tree);
        } else {
            let leaf_value = |(sums, &leaf): (PreciseSums, _)| {
                let [gradient, hessian] = quantizer.dequantize_sums(sums);
                let step = if hessian + l2_regularization > 0.0 {
                    -gradient / (hessian + l2_regularization)
                } else {
                    0.0
                };
                let [low, high] = grower.bounds(leaf).map(|bound| quantizer.dequantize_step(bound));
                loss.score_update(output, step.clamp(low, high))
            };
            tree.values = sums.into_iter().zip(&leaves).map(leaf_value).collect();
        }
        let learning_rate = config.learning_rate_at(round);
        let unit = loss.score_unit(output).clamp(GAIN_UNIT_RANGE[0], GAIN_UNIT_RANGE[1]);
        tree.values.iter_mut().for_each(|value| *value *= learning_rate);
        tree.gains
            .iter_mut()
            .for_each(|gain| *gain = quantizer.dequantize_gain(*gain) * unit * unit);
        Ok(tree)
    }
}

fn check_convergence(is_squared: bool, peaks: MaxDerivatives, round: usize) -> Result<()> {
    if peaks.gradient.is_finite()
        && (!is_squared || peaks.gradient <= MAX_RESIDUAL_RATIO * peaks.hessian)
    {
        return Ok(());
    }
    Err(Error::parameter(format!(
        "training diverged in round {round}: the errors grew far beyond the range of the target. \
         Lower learning_rate, or raise subsample, min_samples_leaf or l2_regularization"
    )))
}
