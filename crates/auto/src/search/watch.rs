//! The clock of a time limit, as an observer between a learner and the caller's own.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tabmill_base::{Context, Observer, Progress};

/// Shares of the limit. What is left is for selection, checks and saving.
pub const LAST_ROUND: f64 = 0.8;
pub const LAST_TRIAL: f64 = 0.85;
pub const LAST_STEP: f64 = 0.93;
/// What a first learner without short rounds gets, however late it starts.
pub const MIN_TRIAL: f64 = 0.15;

pub struct Watch<'a> {
    pub outer: &'a Context<'a>,
    limit: Option<(Instant, Duration)>,
    /// The shares at which a learner's rounds end, and at which it is given up.
    ends: Mutex<[f64; 2]>,
}

impl<'a> Watch<'a> {
    pub fn new(outer: &'a Context<'a>, limit: Option<(Instant, Duration)>) -> Self {
        Self { outer, limit, ends: Mutex::new([f64::INFINITY; 2]) }
    }

    /// The share of the limit that is spent.
    pub fn spent(&self) -> f64 {
        self.limit.map_or(0.0, |(start, limit)| start.elapsed().as_secs_f64() / limit.as_secs_f64())
    }

    pub fn seconds_to(&self, share: f64) -> f64 {
        self.limit.map_or(f64::INFINITY, |(_, limit)| (share - self.spent()) * limit.as_secs_f64())
    }

    /// Until a learner's rounds end.
    pub fn seconds_of_rounds(&self) -> f64 {
        self.seconds_to(self.ends.lock().unwrap_or_else(PoisonError::into_inner)[0])
    }

    pub fn set(&self, ends: [f64; 2]) {
        *self.ends.lock().unwrap_or_else(PoisonError::into_inner) = ends;
    }

    pub fn has_passed(&self, end: usize) -> bool {
        self.limit.is_some()
            && self.spent() > self.ends.lock().unwrap_or_else(PoisonError::into_inner)[end]
    }
}

impl Observer for Watch<'_> {
    fn progress(&self, step: Progress<'_>) {
        self.outer.report(step);
    }

    fn interrupted(&self) -> bool {
        self.outer.check().is_err() || self.has_passed(1)
    }

    fn has_enough(&self) -> bool {
        self.outer.has_enough() || self.has_passed(0)
    }
}
