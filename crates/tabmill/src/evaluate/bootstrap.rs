//! Percentile bootstrap intervals of statistics of scored rows.
//!
//! A resample of a large table has only `m` of its `n` units. Its deviations are then shrunk by
//! `sqrt(m / n)`: the m-out-of-n bootstrap (Bickel, Götze and van Zwet 1997).

use std::collections::BTreeMap;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Error, Result};
use tabmill_learn::{Labels, Task, weighted_quantile};

use super::scored_rows::ScoredRows;

/// The number of resamples of the command and of the report.
pub const DEFAULT_RESAMPLES: usize = 200;
const RESAMPLES: std::ops::RangeInclusive<usize> = 40..=100_000;
const TAIL: f64 = 0.025;
const MAX_ROWS: usize = 20_000;
/// A resample grows up to this many times, to hold so many rows of the rarer of two classes.
const MAX_GROWTH: usize = 10;
const MIN_RARE_ROWS: usize = 200;
const MIN_DRAWS: usize = 50;

#[derive(Clone, Copy)]
pub struct Bootstrap {
    resamples: usize,
    max_rows: usize,
}

/// What is drawn whole: single rows, or the rows of each query or entity.
enum Units {
    Rows(usize),
    Groups(Vec<Vec<usize>>),
}

impl Units {
    fn of(labels: &Labels) -> Self {
        let queries = Some(&labels.queries).filter(|queries| !queries.is_empty());
        let Some(keys) = queries.or(labels.groups.as_ref()) else {
            return Self::Rows(labels.rows());
        };
        let mut groups = BTreeMap::<u32, Vec<usize>>::new();
        keys.iter().enumerate().for_each(|(row, &key)| groups.entry(key).or_default().push(row));
        Self::Groups(groups.into_values().collect())
    }

    fn count(&self) -> usize {
        match self {
            Self::Rows(rows) => *rows,
            Self::Groups(groups) => groups.len(),
        }
    }

    /// The rows of so many `draws`, and the draw that each came from.
    fn draw(&self, stream: Stream, draws: usize) -> (Vec<usize>, Vec<u32>) {
        let drawn = (0..draws as u32).map(|draw| (stream.below(draw.into(), self.count()), draw));
        match self {
            Self::Rows(_) => drawn.unzip(),
            Self::Groups(groups) => drawn
                .flat_map(|(unit, draw)| groups[unit].iter().map(move |&row| (row, draw)))
                .unzip(),
        }
    }
}

impl Bootstrap {
    pub fn new(resamples: usize) -> Result<Self> {
        if resamples > 0 && !RESAMPLES.contains(&resamples) {
            return Err(Error::parameter(format!(
                "resamples is {resamples}. Give a number from 40 to 100,000, or 0 for no intervals"
            )));
        }
        Ok(Self { resamples, max_rows: MAX_ROWS })
    }

    pub fn is_off(self) -> bool {
        self.resamples == 0
    }

    /// The same with smaller resamples, for each of so many `parts` of a table.
    pub fn for_parts(self, parts: usize) -> Self {
        const MAX_PARTS: usize = 100;
        let resamples = if parts > MAX_PARTS { 0 } else { self.resamples };
        Self { resamples, max_rows: self.max_rows / parts.clamp(1, MAX_GROWTH) }
    }

    /// The number of rows that a resample should have.
    fn sample_size(self, ScoredRows { target, labels, .. }: &ScoredRows) -> usize {
        if target.task != Task::Binary {
            return self.max_rows / (target.response_count() / 2).clamp(1, MAX_GROWTH);
        }
        let seconds = labels.targets.iter().filter(|&&class| class == 1.0).count();
        let rare_rows = seconds.min(labels.rows() - seconds).max(1);
        (labels.rows() * MIN_RARE_ROWS / rare_rows).clamp(self.max_rows, MAX_GROWTH * self.max_rows)
    }

    /// The 95% interval around each of the `estimates` that `statistic` gives for all rows. Several
    /// `models` of the same rows are resampled alike. Empty if there are no resamples.
    pub fn intervals<const MODELS: usize>(
        self,
        models: [&ScoredRows; MODELS],
        estimates: &[Option<f64>],
        statistic: impl Fn(&[ScoredRows; MODELS], &Context<'_>) -> Result<Vec<Option<f64>>> + Sync,
        context: &Context<'_>,
    ) -> Result<Vec<Option<[f64; 2]>>> {
        if self.is_off() {
            return Ok(Vec::new());
        }
        let units = Units::of(&models[0].labels);
        if units.count() < 2 {
            return Ok(vec![None; estimates.len()]);
        }
        let draws = units.count() * self.sample_size(models[0]) / models[0].labels.rows();
        let draws = draws.max(MIN_DRAWS).min(units.count());
        let task_context = context.detached();
        let resampled = context.map(0..self.resamples as u64, |resample, _| {
            let (rows, sources) =
                units.draw(Stream::new(0, Purpose::Bootstrap).branch(resample), draws);
            let select = |model: &ScoredRows| {
                let mut selected = model.select(&rows);
                // A query that is drawn twice is two queries.
                selected
                    .labels
                    .queries
                    .iter_mut()
                    .zip(&sources)
                    .for_each(|(query, &draw)| *query = draw);
                selected
            };
            statistic(&models.map(select), &task_context)
        })?;
        let resampled: Vec<_> = resampled.into_iter().collect::<Result<_>>()?;
        let interval = |(index, estimate): (usize, &Option<f64>)| {
            let estimate = (*estimate)?;
            let defined = resampled.iter().filter_map(|values| Some([values[index]?, 1.0]));
            let mut values =
                Some(Vec::from_iter(defined)).filter(|values| values.len() > self.resamples / 2)?;
            let mean = values.iter().map(|[value, _]| value).sum::<f64>() / values.len() as f64;
            let ends = [TAIL, 1.0 - TAIL].map(|level| weighted_quantile(&mut values, level));
            let shrinkage = (draws as f64 / units.count() as f64).sqrt();
            Some(if shrinkage < 1.0 {
                ends.map(|end| estimate + shrinkage * (end - mean))
            } else {
                ends
            })
        };
        Ok(estimates.iter().enumerate().map(interval).collect())
    }
}
