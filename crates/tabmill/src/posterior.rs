//! What only a Gaussian process can tell: how sure it is of its function.

use serde_json::{Map, Value};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::{Posterior, Spread, normal_reach};
use tabmill_table::Features;

use crate::{Input, Model, PredictOptions};

/// The function beneath the noise, at the rows of a table. For classes it is that of the log odds
/// of each against the rest.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Latent {
    /// For each row and output.
    pub means: Vec<f64>,
    /// What the [`Spread`] asked for.
    pub spread: Vec<f64>,
    /// As for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// For a Gaussian process: its `kernel` as an expression, `noise`, `jitter`,
    /// `log_marginal_likelihood`, the `steps` of its search, `solver`, `dtype`, and the number of its `sites`.
    pub fn process(&self) -> Option<Map<String, Value>> {
        self.predictor.posterior().map(Posterior::facts)
    }

    fn posterior(&self, wanted: &str) -> Result<&dyn Posterior> {
        self.predictor.posterior().ok_or_else(|| {
            let family = &self.manifest.family;
            Error::parameter(format!("a {family} model gives no {wanted}. Fit the family gp alone, and let it store its rows"))
        })
    }

    fn latent_at(
        &self,
        features: &Features<'_>,
        spread: Spread,
        notes: &mut Vec<Note>,
        context: &Context<'_>,
    ) -> Result<[Vec<f64>; 2]> {
        let (_, seat) =
            self.policy.place(&self.manifest.family, &self.predictor.demand(features), context)?;
        let found = self.posterior("posterior")?.latent(features, spread, &seat, context)?;
        notes.extend(seat.notes());
        Ok([found.means, found.spread])
    }

    /// The posterior mean of a Gaussian process, and its variances, covariances or samples.
    ///
    /// # Errors
    /// As for [`Self::predict_with`]; if the model is of another family; and if the rows are too
    /// many to be taken together, as covariances and samples need.
    pub fn latent(
        &self,
        input: Input<'_>,
        spread: Spread,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Latent> {
        catch_panic(|| {
            self.posterior("posterior")?;
            let context = Context::new(options.threads, observer)?;
            let mut all = Latent::default();
            let notes = self.for_each_batch(input, options, &context, |features, _, notes| {
                if spread != Spread::Variances && !all.means.is_empty() {
                    return Err(Error::data(
                        "the file is too large for its rows to be taken together. Give fewer",
                    ));
                }
                let [means, found] = self.latent_at(features, spread, notes, &context)?;
                all.means.extend(means);
                all.spread.extend(found);
                Ok(())
            })?;
            self.manifest.target.orient_changes(&mut all.means);
            if matches!(spread, Spread::Draws { .. }) {
                self.manifest.target.orient_changes(&mut all.spread);
            }
            Ok(Latent { notes, ..all })
        })
    }

    /// For each row and output, the two ends between which a new observation lies with the chance `level`.
    pub(crate) fn posterior_intervals(
        &self,
        features: &Features<'_>,
        level: f64,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let [means, variances] =
            self.latent_at(features, Spread::Variances, &mut Vec::new(), context)?;
        let noises = self.posterior("intervals")?.noises();
        let reach = normal_reach(level);
        let halves = variances
            .iter()
            .zip(noises.iter().cycle())
            .map(|(own, noise)| reach * (own + noise).sqrt());
        Ok(means.iter().zip(halves).flat_map(|(mean, half)| [mean - half, mean + half]).collect())
    }
}
