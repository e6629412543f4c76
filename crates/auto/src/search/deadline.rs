//! A time limit, enforced as an observer between a learner and the caller's observer.

use std::sync::{Mutex, PoisonError};

use tabmill_base::clock::Stopwatch;
use tabmill_base::{Context, Observer, Progress};

// These are fractions of the limit. What is left after them is for the checks and for saving.
/// When training stops after its current round.
pub const STOP_TRAINING: f64 = 0.8;
/// When a trial is abandoned, if there is a model without it.
pub const ABORT_TRIAL: f64 = 0.85;
/// When optional steps, such as refits, are abandoned.
pub const ABORT_OPTIONAL_STEPS: f64 = 0.93;
/// What a first learner without short rounds gets, however late it starts.
pub const MIN_FIRST_TRIAL: f64 = 0.15;

/// The longest that a fit may take.
#[derive(Clone, Copy)]
pub struct TimeLimit {
    /// The limit.
    pub seconds: f64,
    /// Runs since the fit began in this process.
    pub stopwatch: Stopwatch,
    /// The seconds that had passed on another machine by then.
    pub seconds_before: f64,
}

impl TimeLimit {
    pub(super) fn seconds_used(self) -> f64 {
        self.seconds_before + self.stopwatch.seconds()
    }

    /// The seconds until this `fraction` of the limit is used.
    pub(crate) fn seconds_until(self, fraction: f64) -> f64 {
        fraction * self.seconds - self.seconds_used()
    }
}

/// The fractions of the limit at which the current work ends.
#[derive(Clone, Copy)]
pub struct Cutoffs {
    /// Training stops after its current round, and keeps its model.
    pub stop: f64,
    /// The work is interrupted.
    pub abort: f64,
}

impl Cutoffs {
    pub const NONE: Self = Self { stop: f64::INFINITY, abort: f64::INFINITY };
}

pub struct Deadline<'a> {
    /// The caller's context, which the limit does not interrupt.
    pub caller: &'a Context<'a>,
    limit: Option<TimeLimit>,
    cutoffs: Mutex<Cutoffs>,
}

impl<'a> Deadline<'a> {
    pub fn new(caller: &'a Context<'a>, limit: Option<TimeLimit>) -> Self {
        Self { caller, limit, cutoffs: Mutex::new(Cutoffs::NONE) }
    }

    pub fn set(&self, cutoffs: Cutoffs) {
        *self.cutoffs.lock().unwrap_or_else(PoisonError::into_inner) = cutoffs;
    }

    fn cutoffs(&self) -> Cutoffs {
        *self.cutoffs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fraction_used(&self) -> f64 {
        self.limit.map_or(0.0, |limit| limit.seconds_used() / limit.seconds)
    }

    pub fn seconds_until(&self, fraction: f64) -> f64 {
        self.limit.map_or(f64::INFINITY, |limit| limit.seconds_until(fraction))
    }

    pub fn seconds_until_stop(&self) -> f64 {
        self.seconds_until(self.cutoffs().stop)
    }

    pub fn is_past_stop(&self) -> bool {
        self.limit.is_some() && self.fraction_used() > self.cutoffs().stop
    }

    pub fn is_past_abort(&self) -> bool {
        self.limit.is_some() && self.fraction_used() > self.cutoffs().abort
    }
}

impl Observer for Deadline<'_> {
    fn progress(&self, step: Progress<'_>) {
        self.caller.report(step);
    }

    fn interrupted(&self) -> bool {
        self.caller.check().is_err() || self.is_past_abort()
    }

    fn has_enough(&self) -> bool {
        self.caller.has_enough() || self.is_past_stop()
    }
}
