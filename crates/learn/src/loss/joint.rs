//! Losses that need all rows at once: ranking, Cox and custom losses.

use tabmill_base::{Context, Error, Result};

use crate::{Labels, Objective, Target, ranking, survival};

/// The limit on a custom loss's derivatives, so that sums of many still fit in an `f32`.
const MAX_DERIVATIVE: f64 = 1e30;

/// A loss function that the caller supplies.
pub trait CustomLoss: Send + Sync {
    /// The gradient and hessian for each of `scores`. Both slices are in row-major order. A class
    /// is given as its index among the sorted classes. Sample weights are applied afterwards.
    ///
    /// # Errors
    /// Any error ends training.
    fn derivatives(&self, targets: &[f64], scores: &[f64]) -> Result<Vec<[f64; 2]>>;
}

/// A loss whose derivatives are computed for all rows together, with the labels of those rows.
pub struct JointLoss<'a> {
    labels: Labels,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Ranking { queries: ranking::Queries, by_ndcg: bool },
    Cox(survival::RiskSets),
    Custom { loss: &'a dyn CustomLoss, targets: Vec<f64> },
}

impl<'a> JointLoss<'a> {
    /// Returns `None` for a pointwise loss, without calling `rows`.
    pub fn new(
        target: &Target,
        custom: Option<&'a dyn CustomLoss>,
        rows: impl FnOnce() -> Labels,
    ) -> Option<Self> {
        use Objective::{Cox, Custom, Lambdamart, Pairwise};
        let labels =
            matches!(target.loss, Cox { .. } | Custom | Lambdamart | Pairwise).then(rows)?;
        let kind = match target.loss {
            Cox { .. } => Kind::Cox(survival::RiskSets::new(&labels)),
            Custom => {
                let columns = target.names.len();
                let labels = &labels;
                let row_targets =
                    |row| (0..columns).map(move |column| labels.output_targets(column)[row]);
                Kind::Custom {
                    loss: custom?,
                    targets: (0..labels.rows()).flat_map(row_targets).collect(),
                }
            }
            _ => Kind::Ranking {
                queries: ranking::Queries::new(&labels),
                by_ndcg: target.loss == Lambdamart,
            },
        };
        Some(Self { labels, kind })
    }

    /// The weighted gradient and hessian for each of `scores`, in row-major order.
    pub fn derivatives(&self, scores: &[f64], context: &Context<'_>) -> Result<Vec<[f64; 2]>> {
        let (loss, targets) = match &self.kind {
            Kind::Ranking { queries, by_ndcg } => {
                return queries.derivatives(&self.labels, scores, *by_ndcg, context);
            }
            Kind::Cox(sets) => return Ok(sets.derivatives(&self.labels, scores)),
            Kind::Custom { loss, targets } => (loss, targets),
        };
        let mut derivatives = loss.derivatives(targets, scores)?;
        let outputs = scores.len() / self.labels.rows();
        if derivatives.len() != scores.len() {
            let returned = derivatives.len();
            let expected = scores.len();
            return Err(Error::parameter(format!(
                "the loss gave {returned} gradients for {expected} scores. Give one for each"
            )));
        }
        for (cell, pair) in derivatives.iter_mut().enumerate() {
            let [gradient, hessian] = *pair;
            if !(gradient.abs() < MAX_DERIVATIVE && (0.0..MAX_DERIVATIVE).contains(&hessian)) {
                return Err(Error::parameter(format!(
                    "the loss gave the gradient {gradient} and the hessian {hessian} at the score {}. \
                     Give finite numbers below 1e30, and no hessian below 0",
                    scores[cell]
                )));
            }
            *pair = pair.map(|derivative| derivative * self.labels.weight(cell / outputs));
        }
        if derivatives.iter().all(|pair| pair[1] == 0.0)
            && derivatives.iter().any(|pair| pair[0] != 0.0)
        {
            return Err(Error::parameter(
                "the loss gave only hessians of 0, so no step can be taken. Return hessians above \
                 0, such as 1 for every score",
            ));
        }
        Ok(derivatives)
    }
}
