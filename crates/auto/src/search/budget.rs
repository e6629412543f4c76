//! How much estimated work an effort allows. The unit is about a second of one core.

use tabmill_learn::Effort;

pub struct WorkBudget {
    /// The most work of one trial.
    pub per_trial: f64,
    /// All trials together may cost this many times the first, within the two bounds.
    times_first_trial: f64,
    min_total: f64,
    max_total: f64,
}

impl WorkBudget {
    pub fn for_effort(effort: Effort) -> Self {
        match effort {
            Effort::Fast => {
                Self { per_trial: 150.0, times_first_trial: 3.0, min_total: 0.0, max_total: 15.0 }
            }
            Effort::Balanced => Self {
                per_trial: 200.0,
                times_first_trial: 12.0,
                min_total: 60.0,
                max_total: 500.0,
            },
            Effort::Best => Self {
                per_trial: 600.0,
                times_first_trial: 30.0,
                min_total: 150.0,
                max_total: 2500.0,
            },
        }
    }

    /// The work of all trials together, given that of the first.
    pub fn total(&self, first_trial: f64) -> f64 {
        (self.times_first_trial * first_trial).clamp(self.min_total, self.max_total)
    }
}

/// The work that so many `threads` do in a second. Each further thread helps less.
pub fn work_per_second(threads: usize) -> f64 {
    (threads as f64).powf(0.8)
}
