//! Tells which trials of a search have gained anything so far.

use tabmill_base::Result;

/// A trial gains if it lowers the ensemble's loss by this fraction.
const MIN_GAIN: f64 = 0.001;
/// The weights at which a trial is tried beside the earlier ones.
const WEIGHTS: [f64; 3] = [0.2, 0.5, 1.0];
/// The search ends when so many families in a row have gained nothing.
const MAX_STALLED_FAMILIES: usize = 2;

/// A quick ensemble of the trials so far, which each joins if it helps.
#[derive(Default)]
pub struct RunningEnsemble {
    scores: Vec<f64>,
    loss: f64,
    /// For each trial that was offered, its family and whether it gained.
    outcomes: Vec<(&'static str, bool)>,
}

impl RunningEnsemble {
    pub fn offered(&self) -> usize {
        self.outcomes.len()
    }

    pub fn offer(
        &mut self,
        family: &'static str,
        offered: &[f64],
        loss_of: impl Fn(Vec<f64>) -> Result<f64>,
    ) -> Result<()> {
        let mut best = (self.loss, None);
        if self.outcomes.is_empty() {
            best = (loss_of(offered.to_vec())?, Some(offered.to_vec()));
        }
        for weight in WEIGHTS.into_iter().filter(|_| !self.outcomes.is_empty()) {
            let pairs = self.scores.iter().zip(offered);
            let mixed = Vec::from_iter(pairs.map(|(old, new)| old + weight * (new - old)));
            let loss = loss_of(mixed.clone())?;
            if loss < best.0 {
                best = (loss, Some(mixed));
            }
        }
        let has_gained =
            self.outcomes.is_empty() || self.loss - best.0 > MIN_GAIN * self.loss.abs();
        self.outcomes.push((family, has_gained));
        if let (loss, Some(scores)) = best {
            (self.loss, self.scores) = (loss, scores);
        }
        Ok(())
    }

    pub fn has_stalled(&self, family: &str) -> bool {
        let latest_first = || self.outcomes.iter().rev();
        let since_gain = latest_first().take_while(|(_, has_gained)| !has_gained);
        let mut families = Vec::from_iter(since_gain.map(|&(name, _)| name));
        families.dedup();
        families.len() >= MAX_STALLED_FAMILIES
            || latest_first().find(|(name, _)| *name == family).is_some_and(|(_, gained)| !gained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_stalls_by_its_last_trial_and_all_after_two_families_in_a_row() {
        let stalled = |outcomes: &[(&'static str, bool)]| {
            let ensemble = RunningEnsemble { outcomes: outcomes.into(), ..Default::default() };
            ["boost", "mlp", "glm"].map(|family| ensemble.has_stalled(family))
        };
        assert_eq!(stalled(&[("boost", true), ("mlp", false)]), [false, true, false]);
        assert_eq!(
            stalled(&[("mlp", false), ("boost", true), ("boost", false)]),
            [true, true, false]
        );
        assert_eq!(stalled(&[("boost", true), ("mlp", false), ("boost", false)]), [true; 3]);
    }
}
