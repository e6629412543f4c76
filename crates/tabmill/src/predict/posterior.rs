//! The posterior of a Gaussian process: latent means, variances, covariances and samples.

use serde_json::{Map, Value};
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::{Posterior, Spread, normal_critical_value};
use tabmill_table::Features;

use crate::{Input, Model, PredictOptions};

/// The posterior of the latent (noise-free) function at the rows of a table. For classes the
/// function is the log odds of each class against the rest.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Latent {
    /// The posterior mean for each row and output.
    pub means: Vec<f64>,
    /// The variances, covariances or samples that the [`Spread`] asked for.
    pub spread: Vec<f64>,
    /// Notes about the table, as for predictions.
    pub notes: Vec<Note>,
}

impl Model {
    /// The fitted state of a Gaussian process: its `kernel` as an expression, `noise`, `jitter`,
    /// `log_marginal_likelihood`, the optimiser's `steps`, `solver`, `dtype`, and the number of its
    /// `sites`. `None` for any other model.
    pub fn process(&self) -> Option<Map<String, Value>> {
        self.predictor.posterior().map(Posterior::fitted_parameters)
    }

    fn posterior(&self, purpose: &str) -> Result<&dyn Posterior> {
        self.predictor.posterior().ok_or_else(|| {
            let family = &self.manifest.family;
            Error::parameter(format!("a {family} model gives no {purpose}. Fit the family gp alone, and let it store its rows"))
        })
    }

    fn latent_at(
        &self,
        features: &Features<'_>,
        spread: Spread,
        notes: &mut Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Latent> {
        let (_, device) = self.policy.place(
            &self.manifest.family,
            &self.predictor.estimate_resources(features),
            context,
        )?;
        let latent = self.posterior("posterior")?.latent(features, spread, &device, context)?;
        notes.extend(device.notes());
        Ok(Latent { means: latent.means, spread: latent.spread, notes: Vec::new() })
    }

    /// The posterior mean of a Gaussian process, and its variances, covariances or samples.
    ///
    /// # Errors
    /// As for [`Self::predict_with`]; if the model is of another family; and if covariances or
    /// samples are asked for a file that does not fit in one batch.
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
            let mut latent = Latent::default();
            let notes = self.for_each_batch(input, options, &context, |features, _, notes| {
                if spread != Spread::Variances && !latent.means.is_empty() {
                    return Err(Error::data(
                        "the file has too many rows for a joint distribution. Give fewer rows",
                    ));
                }
                let batch = self.latent_at(features, spread, notes, &context)?;
                latent.means.extend(batch.means);
                latent.spread.extend(batch.spread);
                Ok(())
            })?;
            self.manifest.target.orient_changes(&mut latent.means);
            if matches!(spread, Spread::Draws { .. }) {
                self.manifest.target.orient_changes(&mut latent.spread);
            }
            Ok(Latent { notes, ..latent })
        })
    }

    /// The lower and upper end of the prediction interval at `level`, for each row and output.
    pub(crate) fn posterior_intervals(
        &self,
        features: &Features<'_>,
        level: f64,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let Latent { means, spread: variances, .. } =
            self.latent_at(features, Spread::Variances, &mut Vec::new(), context)?;
        let noises = self.posterior("intervals")?.noise_variances();
        let z_score = normal_critical_value(level);
        let half_widths = variances
            .iter()
            .zip(noises.iter().cycle())
            .map(|(variance, noise)| z_score * (variance + noise).sqrt());
        Ok(means
            .iter()
            .zip(half_widths)
            .flat_map(|(mean, half)| [mean - half, mean + half])
            .collect())
    }
}
