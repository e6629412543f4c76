//! How far a new table's columns are from those that a model was trained on.

use serde::Serialize;
use tabmill_base::math::ln;
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_table::{ColumnSchema, Features, Role, Summary};

use crate::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

/// The usual mark of a population that has moved.
const NOTABLE_INDEX: f64 = 0.2;
const NOTABLE_SHARE: f64 = 0.05;
/// Rarer levels share one bin.
const MOST_LEVELS: usize = 20;

/// From [`Model::check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The rows of the new table.
    pub rows: u64,
    /// One for each feature, the least stable first.
    pub columns: Vec<ColumnDrift>,
    /// One for each column that has drifted, and those of reading.
    pub notes: Vec<Note>,
}

/// One feature. Each share is of the new table's rows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnDrift {
    /// Its name.
    pub column: String,
    /// Whether any of the rest is beyond what is usual and what chance would give.
    pub drifted: bool,
    /// The population stability index over the training quantiles or levels, the gaps, and new levels.
    pub stability_index: f64,
    /// The share that has no value.
    pub missing: f64,
    /// The same in training.
    pub missing_in_training: f64,
    /// The share that has a level which training did not.
    pub unseen: f64,
    /// The share that is below or above all of training.
    pub out_of_range: f64,
}

#[derive(Default)]
struct Tally {
    /// As those of the training summary.
    counts: Vec<u64>,
    gaps: u64,
    outside: u64,
}

impl Tally {
    fn add(&mut self, role: Role, summary: &Summary, values: &[f64]) {
        self.counts.resize(summary.counts.len().max(1), 0);
        for &value in values {
            let is_outside = summary
                .min
                .is_some_and(|own| value < own && (value.is_finite() || summary.infinite[0] == 0))
                || summary.max.is_some_and(|own| {
                    value > own && (value.is_finite() || summary.infinite[1] == 0)
                });
            let bin = if role == Role::Categorical {
                value as usize
            } else {
                summary.cuts.partition_point(|&cut| cut < value)
            };
            self.outside += u64::from(is_outside);
            match self.counts.get_mut(bin) {
                Some(count) if !value.is_nan() => *count += 1,
                _ => self.gaps += 1,
            }
        }
    }

    fn compare(
        &self,
        column: &ColumnSchema,
        summary: &Summary,
        unseen: u64,
        rows: u64,
    ) -> ColumnDrift {
        let (before, now) = ((summary.present + summary.missing).max(1) as f64, rows as f64);
        // A large table's quantiles are from a sample.
        let (sampled, present) = (summary.counts.iter().sum::<u64>(), summary.present as f64);
        let then = |bin: usize| {
            if sampled == 0 {
                present
            } else {
                summary.counts[bin] as f64 * present / sampled as f64
            }
        };
        let mut bins: Vec<[f64; 2]> =
            self.counts.iter().enumerate().map(|(bin, &own)| [then(bin), own as f64]).collect();
        bins.sort_by(|a, b| b[0].total_cmp(&a[0]));
        let rest = bins
            .split_off(bins.len().min(MOST_LEVELS))
            .into_iter()
            .fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
        // New levels are to be expected as often as training had a level only once (Good 1953).
        let once = if column.levels.is_empty() {
            0.0
        } else {
            summary.counts.iter().filter(|&&own| own == 1).count() as f64
        };
        let gaps = self.gaps.saturating_sub(unseen) as f64;
        bins.extend([[rest[0], rest[1] + unseen as f64], [summary.missing as f64, gaps]]);
        bins.retain(|own| own != &[0.0; 2]);
        // Half a row of the smaller table in each bin, so that an empty one has a logarithm.
        let (fewer, term) =
            (before.min(now), |[then, now]: [f64; 2]| (now - then) * ln(now / then));
        let stability_index: f64 = bins
            .iter()
            .map(|own| term([own[0] / before, own[1] / now].map(|share| share + 0.5 / fewer)))
            .sum();
        let by_chance =
            (bins.len() as f64 + 4.0 * (bins.len() as f64).sqrt()) * (1.0 / before + 1.0 / now);
        let [missing, unseen, out_of_range] =
            [gaps, unseen as f64, self.outside as f64].map(|own| own / now);
        let missing_in_training = summary.missing as f64 / before;
        let excess = [
            (missing - missing_in_training).abs(),
            unseen - once / before,
            out_of_range - 2.0 / before,
        ];
        let drifted = stability_index > NOTABLE_INDEX + by_chance
            || excess.iter().any(|&own| own > NOTABLE_SHARE + 1.5 / fewer.sqrt());
        ColumnDrift {
            column: column.name.clone(),
            drifted,
            stability_index,
            missing,
            missing_in_training,
            unseen,
            out_of_range,
        }
    }
}

impl ColumnDrift {
    fn note(&self) -> Note {
        let shares = [self.missing, self.missing_in_training, self.unseen, self.out_of_range];
        let [now, then, unseen, outside] = shares.map(|own| format!("{:.0}%", 100.0 * own));
        let message = format!(
            "column {} has drifted: its stability index is {:.2}; {now} of the rows have a gap, against {then} in \
             training; {unseen} have a new level, and {outside} are out of range",
            quoted(&self.column),
            self.stability_index
        );
        Note::new("drift", message).about(&self.column)
    }
}

impl Model {
    /// Compares each feature of a table, which needs no target, with what it was in training.
    ///
    /// # Errors
    /// As for [`Self::predict_with`], and if the table has no rows.
    pub fn check(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Drift> {
        catch_panic(|| {
            let (context, columns): (_, Vec<_>) =
                (Context::new(options.threads, observer)?, self.schema().features().collect());
            let summaries: Vec<Summary> =
                columns.iter().map(|own| own.summary.clone().unwrap_or_default()).collect();
            let mut tallies: Vec<Tally> = columns.iter().map(|_| Tally::default()).collect();
            let (mut stream, mut notes, mut rows) =
                (input.stream(self.needs(options)?, &context)?, Vec::new(), 0);
            while let Some(more) = stream.next(&context, |table, reading, _| {
                let (features, mut own) = Features::new(
                    &self.encoder,
                    table,
                    tabmill_table::Rows::Span(0..table.rows()),
                    reading,
                    false,
                )?;
                features.require_values("a check of drift")?;
                own.extend(self.unit_notes(table, &features, reading));
                merge_notes(&mut notes, &own);
                context.for_each(tallies.iter_mut().enumerate(), |(feature, tally), _| {
                    tally.add(
                        columns[feature].role,
                        &summaries[feature],
                        &features.values(feature, features.rows()),
                    );
                })?;
                Ok(table.rows() as u64)
            })? {
                rows += more;
            }
            if rows == 0 {
                return Err(input.blame(Error::data(
                    "the table has no rows. Give one with rows below the column names",
                )));
            }
            let (unseen, mut notes): (Vec<_>, Vec<_>) =
                notes.into_iter().partition(|own| own.code == "unseen_levels");
            let compare = |(feature, column): (usize, &&ColumnSchema)| {
                let unseen = unseen
                    .iter()
                    .find(|own| own.column.as_ref() == Some(&column.name))
                    .and_then(|own| own.count);
                tallies[feature].compare(column, &summaries[feature], unseen.unwrap_or(0), rows)
            };
            notes.extend(columns.iter().filter(|own| own.role == Role::Text).map(|own| {
                let message =
                    format!("column {} is text, so only its gaps are compared", quoted(&own.name));
                Note::new("words_not_compared", message).about(&own.name)
            }));
            let mut columns: Vec<_> = columns.iter().enumerate().map(compare).collect();
            columns.sort_by(|a, b| b.stability_index.total_cmp(&a.stability_index));
            notes.extend(columns.iter().filter(|own| own.drifted).map(ColumnDrift::note));
            Ok(Drift { rows, columns, notes })
        })
    }
}
