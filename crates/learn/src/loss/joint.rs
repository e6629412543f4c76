//! Losses that need all rows at once.

use tabmill_base::{Context, Error, Result};

use crate::{Objective, Target, Truth, ranking, survival};

/// Sums of many such derivatives must still fit f32.
const LARGEST_DERIVATIVE: f64 = 1e30;

/// A loss of the caller's own.
pub trait CustomLoss: Send + Sync {
    /// The gradient and the hessian for each of `scores`, which lie row after row, as `targets` do.
    /// A class is its position among the sorted classes. Weights are applied afterwards.
    ///
    /// # Errors
    /// Any error ends training.
    fn derivatives(&self, targets: &[f64], scores: &[f64]) -> Result<Vec<[f64; 2]>>;
}

/// Such a loss, with the rows that it is learned on.
pub struct Joint<'a> {
    truth: Truth,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Ranking { queries: ranking::Queries, by_ndcg: bool },
    Cox(survival::RiskSets),
    Custom { loss: &'a dyn CustomLoss, targets: Vec<f64> },
}

impl<'a> Joint<'a> {
    /// `None` for a loss that goes row by row. Only then are `rows` not asked for.
    pub fn new(
        target: &Target,
        custom: Option<&'a dyn CustomLoss>,
        rows: impl FnOnce() -> Truth,
    ) -> Option<Self> {
        use Objective::{Cox, Custom, Lambdamart, Pairwise};
        let truth =
            matches!(target.loss, Cox { .. } | Custom | Lambdamart | Pairwise).then(rows)?;
        let kind = match target.loss {
            Cox { .. } => Kind::Cox(survival::RiskSets::new(&truth)),
            Custom => {
                let columns = target.names.len();
                let truth = &truth;
                let of_row = |row| (0..columns).map(move |column| truth.of_output(column)[row]);
                Kind::Custom {
                    loss: custom?,
                    targets: (0..truth.rows()).flat_map(of_row).collect(),
                }
            }
            _ => Kind::Ranking {
                queries: ranking::Queries::new(&truth),
                by_ndcg: target.loss == Lambdamart,
            },
        };
        Some(Self { truth, kind })
    }

    /// The weighted gradient and hessian for each of `scores`, which lie row after row.
    pub fn derivatives(&self, scores: &[f64], context: &Context<'_>) -> Result<Vec<[f64; 2]>> {
        let (loss, targets) = match &self.kind {
            Kind::Ranking { queries, by_ndcg } => {
                return queries.derivatives(&self.truth, scores, *by_ndcg, context);
            }
            Kind::Cox(sets) => return Ok(sets.derivatives(&self.truth, scores)),
            Kind::Custom { loss, targets } => (loss, targets),
        };
        let mut all = loss.derivatives(targets, scores)?;
        let outputs = scores.len() / self.truth.rows();
        if all.len() != scores.len() {
            let given = all.len();
            let wanted = scores.len();
            return Err(Error::parameter(format!(
                "the loss gave {given} gradients for {wanted} scores. Give one for each"
            )));
        }
        for (cell, pair) in all.iter_mut().enumerate() {
            let [gradient, hessian] = *pair;
            if !(gradient.abs() < LARGEST_DERIVATIVE
                && (0.0..LARGEST_DERIVATIVE).contains(&hessian))
            {
                return Err(Error::parameter(format!(
                    "the loss gave the gradient {gradient} and the hessian {hessian} at the score {}. \
                     Give finite numbers below 1e30, and no hessian below 0",
                    scores[cell]
                )));
            }
            *pair = pair.map(|own| own * self.truth.weight(cell / outputs));
        }
        if all.iter().all(|pair| pair[1] == 0.0) && all.iter().any(|pair| pair[0] != 0.0) {
            return Err(Error::parameter(
                "the loss gave only hessians of 0, so no step can be taken. Give 1 for each",
            ));
        }
        Ok(all)
    }
}
