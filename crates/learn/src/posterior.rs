//! What only a model that has a distribution over functions can tell.

use tabmill_base::{Context, Result};
use tabmill_device::Seat;
use tabmill_table::Features;

use crate::parameters::Settings;

/// What is wanted besides the mean.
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
        /// How many functions.
        count: usize,
        /// The source of their randomness.
        seed: u64,
    },
}

impl Spread {
    /// So many [draws](Self::Draws).
    pub fn draws(count: usize, seed: u64) -> Self {
        Self::Draws { count, seed }
    }
}

/// The function beneath the noise, at some rows. For classes it is that of the log odds.
pub struct Latent {
    /// For each row and output.
    pub means: Vec<f64>,
    /// As the [`Spread`] says.
    pub spread: Vec<f64>,
}

/// A distribution over functions.
pub trait Posterior {
    /// At all rows of `features`.
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Latent>;

    /// For each output, the variance that a new observation has about the function.
    fn noises(&self) -> Vec<f64>;

    /// What was learned, by name.
    fn facts(&self) -> Settings;
}

/// The standard deviations within which a normal value lies with the chance `level`.
pub fn normal_reach(level: f64) -> f64 {
    let halve = |[low, high]: [f64; 2], _| {
        let middle = 0.5 * (low + high);
        let is_short = libm::erfc(middle / std::f64::consts::SQRT_2) > 1.0 - level;
        if is_short { [middle, high] } else { [low, middle] }
    };
    (0..64).fold([0.0, 10.0], halve)[0]
}
