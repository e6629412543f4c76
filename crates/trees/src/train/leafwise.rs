//! Decides by a short trial whether a booster of symmetric trees goes on with leafwise ones.
//!
//! Leafwise trees find local interactions in far fewer rounds, but overfit a smooth, noisy target.

use tabmill_base::Result;

use super::boosting::Booster;
use crate::config::FIRST_LEAFWISE_TRIAL;

const TRIAL_ROUNDS: usize = 20;
/// The latest symmetric rounds, which the trial is compared with.
const COMPARED_ROUNDS: usize = 60;
/// How many times as much a leafwise round must gain. It takes about this much longer.
const MIN_GAIN_RATIO: f64 = 2.0;

/// Runs the trial if one is due after the rounds that gave these held-out `losses`. Its trees are
/// discarded, so a resumed job repeats it and comes to the same decision.
pub fn switch_if_faster<'a>(
    booster: &mut Booster<'a>,
    losses: &[f64],
    loss: impl Fn(&mut Booster<'a>) -> Result<f64>,
) -> Result<()> {
    let round = losses.len();
    let is_due = round.is_multiple_of(FIRST_LEAFWISE_TRIAL)
        && (round / FIRST_LEAFWISE_TRIAL).is_power_of_two();
    if !is_due || !booster.config.tries_leafwise || booster.leafwise_after.is_some() {
        return Ok(());
    }
    booster.store.save_scores()?;
    booster.leafwise_after = Some(booster.config.initial_rounds + round);
    for trial_round in round..round + TRIAL_ROUNDS {
        booster.grow(trial_round, Some(1.0))?;
    }
    let latest = losses[round - 1];
    let leafwise_gain = (latest - loss(booster)?) / TRIAL_ROUNDS as f64;
    let symmetric_gain = (losses[round - 1 - COMPARED_ROUNDS] - latest) / COMPARED_ROUNDS as f64;
    let is_faster = leafwise_gain > MIN_GAIN_RATIO * symmetric_gain.max(0.0);
    booster.leafwise_after.take_if(|_| !is_faster);
    booster.store.restore_scores()
}
