//! The posterior distribution of a Bayesian model, such as a Gaussian process.

use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;
use tabmill_table::Features;

use crate::parameters::Settings;

/// The measure of uncertainty to compute besides the mean.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Spread {
    /// For each row and output, the variance.
    Variances,
    /// For each row, row and output, the covariance.
    Covariances,
    /// For each row, output and draw, the value of a function that is drawn from the posterior.
    #[non_exhaustive]
    Draws {
        /// The number of functions to draw.
        count: usize,
        /// The seed of the draws.
        seed: u64,
    },
}

impl Spread {
    /// Asks for `count` [draws](Self::Draws).
    pub fn draws(count: usize, seed: u64) -> Self {
        Self::Draws { count, seed }
    }
}

/// The posterior of the noise-free function at some rows. For classes it is on the log-odds scale.
pub struct LatentPrediction {
    /// The mean for each row and output.
    pub means: Vec<f64>,
    /// The variances, covariances or draws that the [`Spread`] asked for.
    pub spread: Vec<f64>,
}

/// A distribution over functions.
pub trait Posterior {
    /// The posterior of the latent function at all rows of `features`.
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<LatentPrediction>;

    /// For each output, the variance of a new observation around the latent function.
    fn noise_variances(&self) -> Vec<f64>;

    /// The fitted hyperparameters and statistics of the fit, by name.
    fn fitted_parameters(&self) -> Settings;
}

/// The `z` for which a standard normal value lies between `-z` and `z` with probability `level`.
pub fn normal_critical_value(level: f64) -> f64 {
    let bisect = |[low, high]: [f64; 2], _| {
        let middle = 0.5 * (low + high);
        let is_too_low = libm::erfc(middle / std::f64::consts::SQRT_2) > 1.0 - level;
        if is_too_low { [middle, high] } else { [low, middle] }
    };
    (0..64).fold([0.0, 10.0], bisect)[0]
}
