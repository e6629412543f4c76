//! Detects target leakage by measuring how well each column predicts the target on its own.
//!
//! The measure follows Chatterjee's correlation (2021): sort the rows by the column, and see how
//! much less the targets of neighbouring rows differ than those of two random rows.

use std::collections::BTreeMap;

use tabmill_base::math::order_key;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::quoted;
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{FitInput, LabelledData};
use tabmill_table::Rows;

const MIN_ROWS: usize = 30;
const MAX_ROWS: usize = 10_000;
const MAX_COLUMNS: usize = 200;
/// The rows on each side of a pair that its local mean weight is taken over.
const NEARBY_ROWS: usize = 5;
const MIN_TEXTS_PER_WORD: usize = 10;
/// The strength from which a column is a suspected leak of a class.
const CLASSIFICATION_LEAK_STRENGTH: f64 = 0.9;
/// The same for a numeric target, which legitimate columns often follow more closely.
const REGRESSION_LEAK_STRENGTH: f64 = 0.97;

/// How well one feature alone predicts the target.
#[derive(Clone, Copy, Debug)]
pub struct FeatureStrength {
    /// The feature's index.
    pub feature: usize,
    /// From about 0 for an unrelated feature to 1 for one that determines the target.
    pub strength: f64,
}

/// Measures each of the most important features. The strongest is first.
pub fn strengths(
    input: FitInput<'_>,
    importance: &[f64],
    context: &Context<'_>,
) -> Result<Vec<FeatureStrength>> {
    let LabelledData { features, labels } = input.train;
    let has_classes = input.target.task.has_probabilities();
    if labels.rows() < MIN_ROWS || features.binned().is_some() {
        return Ok(Vec::new());
    }
    let sample = Rows::Span(0..labels.rows()).stratified_sample(MAX_ROWS);
    let table_rows: Vec<usize> = sample.iter().map(|&row| features.rows().at(row)).collect();
    let weights: Vec<f64> = sample.iter().map(|&row| labels.weight(row)).collect();
    let ranks_of = |output: usize| {
        Ranks::new(
            sample.iter().map(|&row| labels.output_targets(output)[row]).collect(),
            &weights,
            has_classes,
        )
    };
    let targets: Vec<Ranks> = (0..=labels.extra_targets.len())
        .map(ranks_of)
        .filter(|ranks| ranks.random_difference > 0.0)
        .collect();
    let mut top_features: Vec<usize> = (0..features.width()).collect();
    top_features.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    top_features.truncate(MAX_COLUMNS);
    let mut strengths = context.map(top_features, |feature, _| {
        let values = features.values(feature, &Rows::List(&table_rows));
        let ties = Stream::new(0, Purpose::Ties);
        let keys: Vec<i64> = if features.is_text(feature) {
            let texts: Vec<_> = values.iter().map(|&value| features.text(feature, value)).collect();
            word_keys(&texts, &targets)
        } else {
            let key = |&value: &f64| if value.is_nan() { i64::MAX } else { order_key(value + 0.0) };
            values.iter().map(key).collect()
        };
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_unstable_by_key(|&row| (keys[row], ties.bits(row as u64)));
        FeatureStrength { feature, strength: strength(&order, &targets) }
    })?;
    strengths.sort_by(|a, b| b.strength.total_cmp(&a.strength));
    Ok(strengths)
}

/// How well the `order` of the rows predicts the target that it predicts best.
fn strength(order: &[usize], targets: &[Ranks]) -> f64 {
    let for_target =
        |ranks: &Ranks| 1.0 - ranks.neighbour_difference(order) / ranks.random_difference;
    targets.iter().map(for_target).fold(0.0, f64::max)
}

/// A sort key for each text. Texts get the same key if they share their most predictive word, which
/// is the frequent word whose rows have the most similar targets.
fn word_keys(texts: &[Option<&str>], targets: &[Ranks]) -> Vec<i64> {
    let mut rows_by_word = BTreeMap::<&str, Vec<usize>>::new();
    let mut order = Vec::from_iter(0..texts.len());
    // Shuffle, since the table may be sorted by its target.
    Stream::new(1, Purpose::Ties).shuffle(&mut order);
    for row in order {
        for word in
            texts[row].unwrap_or_default().split(|character: char| !character.is_alphanumeric())
        {
            let rows = rows_by_word.entry(word).or_default();
            rows.extend((rows.last() != Some(&row)).then_some(row));
        }
    }
    let common = rows_by_word
        .into_values()
        .filter(|rows| rows.len() >= MIN_TEXTS_PER_WORD.max(texts.len() / 100));
    let mut words: Vec<_> = common.map(|rows| (strength(&rows, targets), rows)).collect();
    words.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut keys = vec![0; texts.len()];
    for ((_, rows), key) in words.iter().zip(1..) {
        rows.iter().for_each(|&row| keys[row] = key);
    }
    keys
}

/// A note for each column that is strong enough to be a suspected leak.
pub fn leak_notes(input: FitInput<'_>, strengths: &[FeatureStrength]) -> Vec<Note> {
    let columns: Vec<_> = input.schema.features().collect();
    let min_strength = if input.target.task.has_probabilities() {
        CLASSIFICATION_LEAK_STRENGTH
    } else {
        REGRESSION_LEAK_STRENGTH
    };
    let note = |&FeatureStrength { feature, strength }: &FeatureStrength| {
        let message = format!(
            "column {} alone accounts for {:.0}% of the target, so it may be a leak. It is used: if it is not \
             known at the time of a prediction, drop it (--drop, or drop=)",
            quoted(&columns[feature].name),
            100.0 * strength
        );
        Note::new("suspected_leak", message).with_column(&columns[feature].name)
    };
    strengths.iter().filter(|measured| measured.strength >= min_strength).map(note).collect()
}

/// The weighted ranks of the rows in one target, from 0 to 1.
struct Ranks {
    /// The rank of each row, or NaN for a row that lacks the target.
    ranks: Vec<f64>,
    weights: Vec<f64>,
    are_classes: bool,
    /// The expected difference between two random rows: the probability that their classes differ,
    /// or else the mean squared difference of their ranks.
    random_difference: f64,
}

impl Ranks {
    fn new(values: Vec<f64>, weights: &[f64], are_classes: bool) -> Self {
        let mut order: Vec<usize> =
            (0..values.len()).filter(|&row| !values[row].is_nan()).collect();
        order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        let weight_of = |rows: &[usize]| rows.iter().map(|&row| weights[row]).sum::<f64>();
        let total = weight_of(&order);
        let mut ranks = vec![f64::NAN; values.len()];
        let mut below = 0.0;
        let mut random_difference = 0.0;
        for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
            let fraction = weight_of(tied) / total;
            let rank = below + fraction / 2.0;
            tied.iter().for_each(|&row| ranks[row] = rank);
            random_difference +=
                fraction * if are_classes { 1.0 - fraction } else { 2.0 * (rank - 0.5).powi(2) };
            below += fraction;
        }
        Self { ranks, weights: weights.to_vec(), are_classes, random_difference }
    }

    /// The mean difference between neighbouring rows in `order`.
    ///
    /// With row weights, a pair counts by the product of its weights divided by the local mean
    /// weight, as it would in the population that the rows were sampled from.
    fn neighbour_difference(&self, order: &[usize]) -> f64 {
        let order: Vec<usize> =
            order.iter().copied().filter(|&row| !self.ranks[row].is_nan()).collect();
        let mut total = 0.0;
        let mut total_weight = 0.0;
        for (position, pair) in order.windows(2).enumerate() {
            let around = &order
                [position.saturating_sub(NEARBY_ROWS)..order.len().min(position + 2 + NEARBY_ROWS)];
            let mean_weight =
                around.iter().map(|&row| self.weights[row]).sum::<f64>() / around.len() as f64;
            let weight = self.weights[pair[0]] * (self.weights[pair[1]] / mean_weight);
            let difference = self.ranks[pair[0]] - self.ranks[pair[1]];
            total += weight
                * if self.are_classes {
                    f64::from(difference != 0.0)
                } else {
                    difference * difference
                };
            total_weight += weight;
        }
        total / total_weight
    }
}
