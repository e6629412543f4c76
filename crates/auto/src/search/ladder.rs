//! Keeping a time limit when the first learner has no short rounds to stop after: it is trained on
//! ever larger samples, so there is always a model to fall back on.

use std::time::Instant;

use tabmill_base::text::count;
use tabmill_base::{Context, Error, ErrorKind, Note, Progress, Result};
use tabmill_learn::{Examples, Training};

use super::lineup::lineup;
use super::sample::Sample;
use super::watch::{LAST_ROUND, Watch};
use super::work::Size;
use super::{Brief, Effort, Ending, Entrant, Found, run};
use crate::Splits;

pub const MIN_ROWS: usize = 250;
/// From one sample to the next: the usual factor, and the least that is worth a search.
const GROWTH: usize = 4;
const LEAST_GROWTH: f64 = 1.3;
/// Of the time that is left: what the next sample is sized to take, and what all rows may be
/// estimated to take if there is to be no sample at all.
const AIM: f64 = 0.75;
const SAFE_SHARE: f64 = 0.25;
/// Time rises with at least the first power of the rows, and at most with this one.
const GREATEST_POWER: f64 = 3.0;

pub struct Ladder<'a> {
    brief: Brief<'a>,
    first: &'a Entrant,
    training: Training<'a>,
    splits: &'a Splits,
    watch: Watch<'a>,
    first_rows: usize,
}

/// The rows that could be learned in so many `seconds`, by the rows and seconds of those `done`.
fn affordable(done: &[[f64; 2]], seconds: f64) -> f64 {
    let power = match *done {
        [.., earlier, last] => (last[1] / earlier[1]).log(last[0] / earlier[0]),
        _ => 1.0,
    };
    let power = if power > 1.0 { power.min(GREATEST_POWER) } else { 1.0 };
    done.last().map_or(0.0, |[rows, taken]| rows * (seconds.max(0.0) / taken).powf(1.0 / power))
}

impl<'a> Ladder<'a> {
    pub fn if_needed(
        brief: Brief<'a>,
        training: Training<'a>,
        splits: &'a Splits,
        outer: &'a Context<'a>,
    ) -> Option<Self> {
        let watch = Watch::new(outer, brief.limit);
        let size = Size::new(training, splits.fits());
        let first = lineup(brief, training.target.task, &size).first()?.entrant;
        // A guest's call cannot be given up, so a sample that is too large would overrun anyway.
        let is_slow_to_stop = !first.family.manner.stops_early() && !first.family.manner.is_guest();
        let all = training.examples.truth.rows();
        let budget = SAFE_SHARE * watch.seconds_to(LAST_ROUND);
        let is_slow =
            |rows: usize| size.with_rows(rows).work(first.family, &first.settings) > budget;
        if !is_slow_to_stop || all < 2 * MIN_ROWS || !is_slow(all) {
            return None;
        }
        let mut rows = all;
        while rows >= GROWTH * MIN_ROWS {
            rows = rows.div_ceil(GROWTH);
        }
        let first_rows = if is_slow(rows) { MIN_ROWS } else { rows };
        Some(Self { brief, first, training, splits, watch, first_rows })
    }

    pub fn climb(self) -> Result<Found> {
        let all = self.training.examples.truth.rows();
        let mut rows = self.first_rows;
        let mut best = None::<Found>;
        let mut done = Vec::new();
        let mut is_last = false;
        let was_interrupted = loop {
            let started = Instant::now();
            let Ending { found, was_interrupted } =
                match self.on_sample(rows, is_last, best.is_some()) {
                    Ok(ending) => ending,
                    Err(error) if error.kind() == ErrorKind::Interrupted || rows == all => {
                        return Err(error);
                    }
                    // A sample can lack what the table has, such as a rare class in every fold.
                    Err(_) if best.is_none() => {
                        rows = all.min(GROWTH * rows);
                        is_last = rows == all;
                        continue;
                    }
                    Err(_) => break false,
                };
            let Some(found) = found else { break was_interrupted };
            // With many classes a sample is larger than was asked.
            rows = found.rows.max(rows);
            best = Some(found);
            done.push([rows as f64, started.elapsed().as_secs_f64()]);
            let most = affordable(&done, AIM * self.watch.seconds_to(LAST_ROUND));
            let is_worthwhile = most >= (LEAST_GROWTH * rows as f64).min(all as f64);
            if is_last || rows == all || was_interrupted || !is_worthwhile {
                break was_interrupted;
            }
            // The next sample is the last, unless the time would do for a much larger one after it.
            let next = GROWTH * rows;
            is_last = next >= all || most < (2.5 * next as f64).min(all as f64);
            rows = all.min(if is_last { most as usize } else { next });
        };
        let mut best = best.ok_or_else(Error::interrupted)?;
        note_sample(&mut best, all, was_interrupted);
        Ok(best)
    }

    /// Only the last sample gets more than the first learner.
    fn on_sample(&self, rows: usize, is_last: bool, has_model: bool) -> Result<Ending> {
        let Self { brief, training, splits, .. } = self;
        let outer = self.watch.outer;
        if rows == training.examples.truth.rows() {
            return run(*brief, *training, splits, has_model, outer);
        }
        let alone =
            Brief { entrants: std::slice::from_ref(self.first), effort: Effort::Fast, ..*brief };
        let brief = Brief { hands: None, ..if is_last { *brief } else { alone } };
        run_on_sample(brief, *training, splits, rows, has_model, outer)
    }
}

/// A search on about so many `rows`.
pub fn run_on_sample(
    brief: Brief<'_>,
    training: Training<'_>,
    splits: &Splits,
    rows: usize,
    has_model: bool,
    outer: &Context<'_>,
) -> Result<Ending> {
    let Sample { rows: sample, truth } =
        Sample::new(rows, training.target, training.examples.truth, splits);
    let splits = splits.within(&sample)?;
    let line = format!("a sample of {}, to keep the time limit", count(sample.len(), "row"));
    outer.report(Progress::Planned(&line));
    let mut ending = training.on_rows(&sample, |own| {
        let examples = Examples { truth: &truth, ..own.examples };
        let own = Training { examples, valid: training.valid, ..own };
        run(brief, own, &splits, has_model, outer)
    })?;
    let held = ending.found.iter_mut().flat_map(|own| &mut own.held_out.rows);
    held.for_each(|row| *row = sample[*row]);
    Ok(ending)
}

/// Says so, if the model is of fewer than `all` rows.
pub fn note_sample(found: &mut Found, all: usize, was_interrupted: bool) {
    if found.rows == all {
        return;
    }
    let rows = format!(
        "the model is of a sample of {}, out of {}",
        count(found.rows, "row"),
        count(all, "row")
    );
    found.notes.retain(|own| !["time_limit", "interrupted"].contains(&&*own.code));
    found.notes.push(match was_interrupted {
        true => Note::new("interrupted", format!("the search was interrupted, and {rows}")),
        false => Note::new(
            "time_limit",
            format!("to keep the time limit, {rows}. Give more time to use them all"),
        ),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_sample_is_sized_by_how_time_has_risen() {
        let close =
            |done: &[[f64; 2]], rows: f64| (affordable(done, 64.0) / rows - 1.0).abs() < 1e-9;
        assert!(close(&[[100.0, 2.0]], 3200.0));
        assert!(close(&[[100.0, 1.0], [400.0, 16.0]], 800.0));
        // Fixed costs make small samples look better than they are.
        assert!(close(&[[100.0, 1.0], [400.0, 1.0]], 25_600.0));
        assert_eq!(affordable(&[[100.0, 2.0]], -1.0), 0.0);
    }
}
