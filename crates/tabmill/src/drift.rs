//! How far a new table's columns are from those that a model was trained on.

use serde::Serialize;
use tabmill_base::math::ln;
use tabmill_base::text::quoted;
use tabmill_base::{Context, Error, Note, Observer, Result, catch_panic};
use tabmill_learn::{Examples, Training};
use tabmill_table::read::Wanted;
use tabmill_table::{Column, ColumnSchema, Features, Role, Rows, Summary, Value, spelling};

use crate::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

/// The usual mark of a population that has moved.
const NOTABLE_INDEX: f64 = 0.2;
const NOTABLE_SHARE: f64 = 0.05;
/// Rarer levels share one bin.
const MOST_LEVELS: usize = 20;
const MAX_WEIGHTED_ROWS: usize = 50_000;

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

/// Rows, counted by their weights.
#[derive(Default)]
struct Tally {
    /// As those of the training summary.
    counts: Vec<f64>,
    missing: f64,
    /// The part of `missing` whose cell holds a level that training did not have.
    unseen: f64,
    outside: f64,
}

/// For each feature, its summary with the rows counted by their weights. None if they have no weights.
pub(crate) fn weighted_summaries(
    training: Training<'_>,
    context: &Context<'_>,
) -> Result<Vec<Summary>> {
    let Examples { features, truth } = training.examples;
    if truth.weights.is_none() || features.binned().is_some() {
        return Ok(Vec::new());
    }
    let sample = truth.thinned(0..truth.rows(), |all| all.div_ceil(MAX_WEIGHTED_ROWS));
    let in_table: Vec<usize> = sample.iter().map(|&row| features.rows().at(row)).collect();
    let sample_weight: f64 = sample.iter().map(|&row| truth.weight(row)).sum();
    let columns: Vec<_> = training.schema.features().collect();
    let tallies = context.map(columns.iter().enumerate(), |(feature, column), _| {
        let summary = column.summary.clone().unwrap_or_default();
        let mut tally = Tally::default();
        let mut at_zero = sample_weight;
        features.visit_non_zero(feature, &Rows::List(&in_table), |position, value| {
            tally.add(column.role, &summary, value, truth.weight(sample[position]));
            at_zero -= truth.weight(sample[position]);
        });
        tally.add(column.role, &summary, 0.0, at_zero.max(0.0));
        (summary, tally)
    })?;
    let flat = tallies.iter().flat_map(|(_, tally)| tally.counts.iter().chain([&tally.missing]));
    let mut weights = truth.shard.sums(flat.copied().collect()).into_iter();
    let rows_per_weight = truth.all_rows() as f64 / truth.shard.sum([sample_weight]);
    let mut next_count = || (weights.next().unwrap_or(0.0) * rows_per_weight).round() as u64;
    let recounted = |(mut summary, tally): (Summary, Tally)| {
        summary.counts = tally.counts.iter().map(|_| next_count()).collect();
        summary.present = summary.counts.iter().sum();
        summary.missing = next_count();
        summary
    };
    Ok(tallies.into_iter().map(recounted).collect())
}

impl Tally {
    fn add(&mut self, role: Role, summary: &Summary, value: f64, weight: f64) {
        self.counts.resize(summary.counts.len().max(1), 0.0);
        let is_outside = summary
            .min
            .is_some_and(|min| value < min && (value.is_finite() || summary.infinite[0] == 0))
            || summary
                .max
                .is_some_and(|max| value > max && (value.is_finite() || summary.infinite[1] == 0));
        let bin = if role == Role::Categorical {
            value as usize
        } else {
            summary.cuts.partition_point(|&cut| cut < value)
        };
        self.outside += weight * f64::from(is_outside);
        match self.counts.get_mut(bin) {
            Some(count) if !value.is_nan() => *count += weight,
            _ => self.missing += weight,
        }
    }

    fn compare(&self, column: &ColumnSchema, summary: &Summary, rows: u64) -> ColumnDrift {
        let before = (summary.present + summary.missing).max(1) as f64;
        let now = rows as f64;
        let rows_per_weight =
            now / (self.counts.iter().sum::<f64>() + self.missing).max(f64::MIN_POSITIVE);
        // A large table's quantiles are from a sample.
        let sampled = summary.counts.iter().sum::<u64>();
        let present = summary.present as f64;
        let then = |bin: usize| {
            if sampled == 0 {
                present
            } else {
                summary.counts[bin] as f64 * present / sampled as f64
            }
        };
        let mut bins: Vec<[f64; 2]> = self
            .counts
            .iter()
            .enumerate()
            .map(|(bin, &own)| [then(bin), own * rows_per_weight])
            .collect();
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
        let unseen_rows = self.unseen * rows_per_weight;
        let missing_rows = (self.missing - self.unseen).max(0.0) * rows_per_weight;
        bins.extend([[rest[0], rest[1] + unseen_rows], [summary.missing as f64, missing_rows]]);
        bins.retain(|own| own != &[0.0; 2]);
        // Half a row of the smaller table in each bin, so that an empty one has a logarithm.
        let fewer = before.min(now);
        let term = |[then, now]: [f64; 2]| (now - then) * ln(now / then);
        let stability_index: f64 = bins
            .iter()
            .map(|own| term([own[0] / before, own[1] / now].map(|share| share + 0.5 / fewer)))
            .sum();
        let by_chance =
            (bins.len() as f64 + 4.0 * (bins.len() as f64).sqrt()) * (1.0 / before + 1.0 / now);
        let [missing, unseen, out_of_range] =
            [missing_rows, unseen_rows, self.outside * rows_per_weight].map(|own| own / now);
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
    /// The distribution of each feature among the rows that the training table stands for.
    pub(crate) fn training_summaries(&self) -> Vec<Summary> {
        match &self.manifest.weighted_summaries[..] {
            [] => self
                .schema()
                .features()
                .map(|column| column.summary.clone().unwrap_or_default())
                .collect(),
            weighted => weighted.to_vec(),
        }
    }

    /// Sums the weights of the rows in which `column` has a level that training did not have.
    ///
    /// The encoder turns both unseen levels and missing values into NaN, so the cells behind the
    /// NaNs are looked at again.
    fn unseen_weight(
        &self,
        column: &Column<'_>,
        features: &Features<'_>,
        feature: usize,
        weights: &[f64],
    ) -> f64 {
        let coded = column.to_coded();
        let is_unseen = |cell: Value<'_>| match cell {
            Value::Text(text) if coded.origin.is_file() && spelling::is_missing(text) => false,
            _ => matches!(self.encoder.encode(feature, cell), Ok(None)),
        };
        let encoded = features.values(feature, features.rows());
        (0..weights.len())
            .filter(|&row| encoded[row].is_nan() && is_unseen(coded.value(row)))
            .map(|row| weights[row])
            .sum()
    }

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
            let context = Context::new(options.threads, observer)?;
            let columns: Vec<_> = self.schema().features().collect();
            let summaries = self.training_summaries();
            let mut tallies: Vec<Tally> = columns.iter().map(|_| Tally::default()).collect();
            let mut needs = self.needs(options)?;
            needs.want(&self.manifest.uses.weight, Wanted::Number);
            let mut stream = input.stream(needs, &context)?;
            let mut notes = Vec::new();
            let mut rows = 0;
            while let Some(more) = stream.next(&context, |table, reading, _| {
                let (features, mut own) = Features::new(
                    &self.encoder,
                    table,
                    Rows::Span(0..table.rows()),
                    reading,
                    false,
                )?;
                features.require_values("a check of drift")?;
                own.extend(self.unit_notes(table, &features, reading));
                let weights = self.row_weights(table, reading)?;
                for note in own.extract_if(.., |note| note.code == "unseen_levels") {
                    let is_noted =
                        |column: &&ColumnSchema| note.column.as_ref() == Some(&column.name);
                    let Some(feature) = columns.iter().position(is_noted) else { continue };
                    tallies[feature].unseen += if weights.iter().all(|&weight| weight == 1.0) {
                        note.count.unwrap_or(0) as f64
                    } else {
                        let column = self.encoder.lookup(table).column(&columns[feature].name)?;
                        self.unseen_weight(column, &features, feature, &weights)
                    };
                }
                merge_notes(&mut notes, &own);
                context.for_each(tallies.iter_mut().enumerate(), |(feature, tally), _| {
                    for (value, &weight) in
                        features.values(feature, features.rows()).into_iter().zip(&weights)
                    {
                        tally.add(columns[feature].role, &summaries[feature], value, weight);
                    }
                })?;
                Ok(table.rows() as u64)
            })? {
                rows += more;
            }
            notes.extend(stream.take_notes());
            if rows == 0 {
                return Err(input.blame(Error::data(
                    "the table has no rows. Give one with rows below the column names",
                )));
            }
            let compare = |(feature, column): (usize, &&ColumnSchema)| {
                tallies[feature].compare(column, &summaries[feature], rows)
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
