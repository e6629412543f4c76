//! Measuring a dependence: a small booster on shuffled folds, against folds of the same size that
//! keep a stretch of time or an entity together.

use std::collections::HashSet;

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, ErrorKind, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::{FitInput, LabelledData, Labels, Metric, Shape, Task, kfold_split};
use tabmill_table::{Rows, has_id_name};

use super::pairs::{RowVectors, order_by, pairs_within};
use crate::features::{FeatureGeneration, FeatureSet};
use crate::search::{Candidate, with_summaries};
use crate::splits::{groups_of, time_blocks};
use crate::time::TimeAxis;

const FOLDS: usize = 4;
const MAX_ROWS: usize = 12_000;
/// A wide table gets fewer rows, so that one fit is estimated to cost at most so much work.
const MAX_WORK: f64 = 1.0;
const MIN_SAMPLED_ROWS: usize = 1500;
/// The factor by which the error must grow, and the standard errors that this must exceed.
const MIN_TIME_RATIO: f64 = 1.05;
const MIN_ENTITY_RATIO: f64 = 1.03;
const MIN_RATIO_Z_SCORE: f64 = 3.0;
/// The correlation of the errors of one entity, or of neighbouring rows.
const MIN_CORRELATION: f64 = 0.1;
const MIN_Z_SCORE: f64 = 4.0;
/// This much is enough even if the small booster could not exploit it, since a larger model can.
const STRONG_CORRELATION: f64 = 0.25;

pub struct Probe<'a> {
    input: FitInput<'a>,
    booster: &'a Candidate,
    features: FeatureSet,
    /// Positions among the training rows, without repeats of duplicate rows.
    distinct_rows: Vec<usize>,
    max_rows: usize,
    /// The last sample, and its errors on shuffled folds.
    shuffled: Option<(Vec<usize>, Option<Errors>)>,
    context: &'a Context<'a>,
}

/// Of each row of a sample.
struct Errors {
    /// The absolute error, or for classes the Brier score, so that no row counts for too much.
    sizes: Vec<f64>,
    residuals: RowVectors,
}

/// The errors of one sample on the two kinds of folds.
struct Comparison<'p> {
    shuffled: &'p Errors,
    kept_together: Errors,
}

impl Comparison<'_> {
    fn ratio(&self) -> f64 {
        self.kept_together.sizes.iter().sum::<f64>() / self.shuffled.sizes.iter().sum::<f64>()
    }

    fn is_significant(&self) -> bool {
        let differences =
            || self.kept_together.sizes.iter().zip(&self.shuffled.sizes).map(|(a, b)| a - b);
        differences().sum::<f64>()
            > MIN_RATIO_Z_SCORE * differences().map(|change| change * change).sum::<f64>().sqrt()
    }
}

impl<'a> Probe<'a> {
    pub fn new(
        input: FitInput<'a>,
        booster: &'a Candidate,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let labels = input.train.labels;
        let mut seen = HashSet::new();
        let is_first =
            |&row: &usize| labels.groups.as_ref().is_none_or(|groups| seen.insert(groups[row]));
        let work = booster
            .family
            .cost(&Shape::new(input, FOLDS).with_rows(MAX_ROWS), &booster.settings)
            .work();
        Ok(Self {
            input,
            booster,
            features: FeatureSet::calendar(input, FeatureGeneration::Standard),
            distinct_rows: (0..labels.rows()).filter(is_first).collect(),
            max_rows: ((MAX_ROWS as f64 * MAX_WORK / work) as usize)
                .clamp(MIN_SAMPLED_ROWS, MAX_ROWS),
            shuffled: None,
            context,
        })
    }

    /// The time on which the error depends most, if it does on any.
    pub fn best_time(&mut self, candidates: &[TimeAxis]) -> Result<Option<TimeAxis>> {
        let features = self.input.train.features;
        let mut found = Vec::new();
        for &axis in candidates {
            let times = axis.times(features, features.rows());
            let timed = Vec::from_iter(
                self.distinct_rows.iter().copied().filter(|&row| !times[row].is_nan()),
            );
            let sample = Rows::List(&timed).stratified_sample(self.max_rows);
            let blocks = time_blocks(&Vec::from_iter(sample.iter().map(|&row| times[row])), FOLDS);
            if let Some(comparison) = self.compare(sample, blocks, None)?
                && comparison.ratio() >= MIN_TIME_RATIO
                && comparison.is_significant()
            {
                found.push((axis, comparison.ratio()));
            }
        }
        Ok(found.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(axis, _)| axis))
    }

    /// The feature whose rows' errors correlate most, if they do for any.
    pub fn best_entity(&mut self, candidates: &[usize]) -> Result<Option<usize>> {
        let features = self.input.train.features;
        let stream = Stream::new(self.input.seed, Purpose::Samples);
        let fraction = self.max_rows as f64 / self.distinct_rows.len() as f64;
        let mut found = Vec::new();
        for &feature in candidates {
            let all_keys = features.values(feature, features.rows());
            // Whole entities are sampled, since single rows would rarely have a second.
            let is_drawn = |&row: &usize| {
                !all_keys[row].is_nan() && stream.unit(all_keys[row].to_bits()) < fraction
            };
            let drawn = Vec::from_iter(self.distinct_rows.iter().copied().filter(is_drawn));
            let sample = Rows::List(&drawn).stratified_sample(2 * self.max_rows);
            // Identifiers may have been given out in the order of the outcome.
            let is_id = self
                .input
                .schema
                .features()
                .nth(feature)
                .is_some_and(|column| has_id_name(&column.name));
            let hidden = is_id.then_some(feature);
            let keys = Vec::from_iter(sample.iter().map(|&row| all_keys[row]));
            let Some(comparison) = self.compare(sample, groups_of(&keys), hidden)? else {
                continue;
            };
            let correlation = comparison
                .kept_together
                .residuals
                .correlation(pairs_within(&order_by(&keys), &keys));
            let min = if comparison.ratio() >= MIN_ENTITY_RATIO {
                MIN_CORRELATION
            } else {
                STRONG_CORRELATION
            };
            if correlation.value >= min && correlation.z_score >= MIN_Z_SCORE {
                found.push((feature, correlation.value));
            }
        }
        Ok(found.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(feature, _)| feature))
    }

    /// Whether neighbouring rows have similar errors even on shuffled folds, which sorting the table
    /// by a feature would not cause, and whether those folds are too kind.
    pub fn depends_on_row_order(&mut self) -> Result<bool> {
        let sample = Rows::List(&self.distinct_rows).stratified_sample(self.max_rows);
        let Some(shuffled) = self.shuffled_errors(&sample)? else { return Ok(false) };
        let correlation =
            shuffled.residuals.correlation((1..sample.len()).map(|row| [row - 1, row]));
        if !(correlation.value >= MIN_CORRELATION && correlation.z_score >= MIN_Z_SCORE) {
            return Ok(false);
        }
        let blocks = time_blocks(&Vec::from_iter(sample.iter().map(|&row| row as f64)), FOLDS);
        Ok(self.compare(sample, blocks, None)?.is_some_and(|comparison| {
            comparison.ratio() >= MIN_TIME_RATIO && comparison.is_significant()
        }))
    }

    fn compare(
        &mut self,
        sample: Vec<usize>,
        groups: Vec<u32>,
        hidden: Option<usize>,
    ) -> Result<Option<Comparison<'_>>> {
        let Some(kept_together) = self.errors(&sample, Some(groups), hidden)? else {
            return Ok(None);
        };
        Ok(self.shuffled_errors(&sample)?.map(|shuffled| Comparison { shuffled, kept_together }))
    }

    fn shuffled_errors(&mut self, sample: &[usize]) -> Result<Option<&Errors>> {
        if self.shuffled.as_ref().is_none_or(|(known, _)| known != sample) {
            self.shuffled = Some((sample.to_vec(), self.errors(sample, None, None)?));
        }
        Ok(self.shuffled.as_ref().and_then(|(_, errors)| errors.as_ref()))
    }

    /// The out-of-fold errors of a `sample`; `None` if it cannot be trained on.
    fn errors(
        &self,
        sample: &[usize],
        groups: Option<Vec<u32>>,
        hidden: Option<usize>,
    ) -> Result<Option<Errors>> {
        let errors = self.input.with_rows(sample, |input| {
            let labels = Labels { groups, ..input.train.labels.clone() };
            let mut folds = kfold_split(input.target, &labels, FOLDS, input.seed);
            folds.retain(|fold| !fold.is_empty());
            if folds.len() < 2 {
                return Ok(None);
            }
            // The booster cannot see which rows belong together.
            let labels = &Labels { groups: None, ..labels };
            self.fit(
                FitInput { train: LabelledData { labels, ..input.train }, ..input }
                    .with_folds(&folds),
                hidden,
            )
        });
        errors.or_else(
            |error| if error.kind() == ErrorKind::Interrupted { Err(error) } else { Ok(None) },
        )
    }

    fn fit(&self, input: FitInput<'_>, hidden: Option<usize>) -> Result<Option<Errors>> {
        let FitInput { target, train, .. } = input;
        let feature_set = self.features.clone().hiding(hidden, input.schema);
        let columns = feature_set.transform(train.features, train.features.rows(), self.context)?;
        let features = &columns.features();
        let schema = feature_set.schema(input.schema);
        let input = FitInput {
            schema: &with_summaries(schema, features, feature_set.added_columns(), self.context)?,
            train: LabelledData { features, ..train },
            metric: Metric::defaults_for(target)[0],
            class_weights: &[],
            monotone: &[],
            ..input
        };
        let Candidate { family, settings, .. } = self.booster;
        let fitted = family.fit(
            &*family.learner(settings)?,
            input,
            &DeviceHandle::default(),
            self.context,
        )?;
        let Some(validation) = fitted.validation else { return Ok(None) };

        let responses = validation.responses(target, self.context)?;
        let has_classes = target.task.has_classes();
        let width = if has_classes { target.classes.len() } else { target.names.len() };
        // A row that no fold holds out keeps an error of zero.
        let mut residuals = RowVectors { width, values: vec![0.0; train.labels.rows() * width] };
        for (&row, responses) in
            validation.rows.iter().zip(responses.chunks(target.response_count()))
        {
            for column in 0..width {
                residuals.values[row * width + column] = match has_classes {
                    true => {
                        f64::from(train.labels.targets[row] == column as f64) - responses[column]
                    }
                    false => {
                        train.labels.output_targets(column)[row]
                            - responses[target.point_output(column)]
                    }
                };
            }
        }
        let is_regression = target.task == Task::Regression;
        let size = |row: usize| {
            let squares: f64 = residuals.row(row).iter().map(|residual| residual * residual).sum();
            if is_regression { squares.sqrt() } else { squares }
        };
        let sizes = (0..residuals.rows()).map(size).collect();
        Ok(Some(Errors { sizes, residuals: residuals.centred(is_regression) }))
    }
}
