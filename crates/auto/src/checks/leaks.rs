//! How well each column foretells the target by itself: how much less the targets of neighbours in
//! its order differ than those of any two rows (after Chatterjee 2021).

use std::collections::BTreeMap;

use tabmill_base::math::order_key;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::quoted;
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{Examples, Training};
use tabmill_table::Rows;

const ROWS: std::ops::Range<usize> = 30..10_000;
const MOST_COLUMNS: usize = 200;
/// On each side of a pair, for the mean weight around it.
const NEARBY_ROWS: usize = 5;
const FEWEST_WITH_WORD: usize = 10;
/// For classes, and for quantities, which honest columns follow more closely.
const SUSPECT: [f64; 2] = [0.9, 0.97];

/// For the features of the most `importance`, a number from about 0 to 1. The strongest is first.
pub fn strengths(
    training: Training<'_>,
    importance: &[f64],
    context: &Context<'_>,
) -> Result<Vec<(usize, f64)>> {
    let Examples { features, truth } = training.examples;
    let has_classes = training.target.task.has_probabilities();
    if truth.rows() < ROWS.start || features.binned().is_some() {
        return Ok(Vec::new());
    }
    let sample = Rows::Span(0..truth.rows()).spread(ROWS.end);
    let in_table: Vec<usize> = sample.iter().map(|&own| features.rows().at(own)).collect();
    let weights: Vec<f64> = sample.iter().map(|&row| truth.weight(row)).collect();
    let column = |own: usize| {
        Ranks::new(
            sample.iter().map(|&row| truth.of_output(own)[row]).collect(),
            &weights,
            has_classes,
        )
    };
    let targets: Vec<Ranks> =
        (0..=truth.further.len()).map(column).filter(|own| own.by_chance > 0.0).collect();
    let mut leading: Vec<usize> = (0..features.width()).collect();
    leading.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    leading.truncate(MOST_COLUMNS);
    let mut all = context.map(leading, |feature, _| {
        let values = features.values(feature, &Rows::List(&in_table));
        let ties = Stream::new(0, Purpose::Ties);
        let keys: Vec<i64> = if features.is_text(feature) {
            let texts: Vec<_> = values.iter().map(|&own| features.text(feature, own)).collect();
            telling_words(&texts, &targets)
        } else {
            let key = |&own: &f64| if own.is_nan() { i64::MAX } else { order_key(own + 0.0) };
            values.iter().map(key).collect()
        };
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_unstable_by_key(|&row| (keys[row], ties.bits(row as u64)));
        (feature, strength(&order, &targets))
    })?;
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(all)
}

fn strength(order: &[usize], targets: &[Ranks]) -> f64 {
    let of_target = |ranks: &Ranks| 1.0 - ranks.between_neighbours(order) / ranks.by_chance;
    targets.iter().map(of_target).fold(0.0, f64::max)
}

/// For each text, a number for that one of its common words whose rows are the most alike.
fn telling_words(texts: &[Option<&str>], targets: &[Ranks]) -> Vec<i64> {
    let mut rows_of = BTreeMap::<&str, Vec<usize>>::new();
    let mut order = Vec::from_iter(0..texts.len());
    // The table may be sorted by its target.
    Stream::new(1, Purpose::Ties).shuffle(&mut order);
    for row in order {
        for word in texts[row].unwrap_or_default().split(|own: char| !own.is_alphanumeric()) {
            let rows = rows_of.entry(word).or_default();
            rows.extend((rows.last() != Some(&row)).then_some(row));
        }
    }
    let common =
        rows_of.into_values().filter(|own| own.len() >= FEWEST_WITH_WORD.max(texts.len() / 100));
    let mut words: Vec<_> = common.map(|rows| (strength(&rows, targets), rows)).collect();
    words.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut keys = vec![0; texts.len()];
    for ((_, rows), key) in words.iter().zip(1..) {
        rows.iter().for_each(|&row| keys[row] = key);
    }
    keys
}

/// One for each column whose strength is suspect.
pub fn leak_notes(
    Training { schema, target, .. }: Training<'_>,
    strengths: &[(usize, f64)],
) -> Vec<Note> {
    let columns: Vec<_> = schema.features().collect();
    let least = SUSPECT[usize::from(!target.task.has_probabilities())];
    let note = |&(feature, strength): &(usize, f64)| {
        let message = format!(
            "column {} alone accounts for {:.0}% of the target, so it may be a leak. It is used: if it is not \
             known at the time of a prediction, drop it (--drop, or drop=)",
            quoted(&columns[feature].name),
            100.0 * strength
        );
        Note::new("suspected_leak", message).about(&columns[feature].name)
    };
    strengths.iter().filter(|own| own.1 >= least).map(note).collect()
}

/// The rows' ranks in one target, as shares of the total weight.
struct Ranks {
    /// NaN for a row that lacks the target.
    all: Vec<f64>,
    weights: Vec<f64>,
    are_classes: bool,
    /// The mean difference of two rows.
    by_chance: f64,
}

impl Ranks {
    fn new(values: Vec<f64>, weights: &[f64], are_classes: bool) -> Self {
        let mut order: Vec<usize> =
            (0..values.len()).filter(|&row| !values[row].is_nan()).collect();
        order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        let weight_of = |rows: &[usize]| rows.iter().map(|&row| weights[row]).sum::<f64>();
        let total = weight_of(&order);
        let mut all = vec![f64::NAN; values.len()];
        let mut below = 0.0;
        let mut by_chance = 0.0;
        for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
            let share = weight_of(tied) / total;
            let rank = below + share / 2.0;
            tied.iter().for_each(|&row| all[row] = rank);
            by_chance += share * if are_classes { 1.0 - share } else { 2.0 * (rank - 0.5).powi(2) };
            below += share;
        }
        Self { all, weights: weights.to_vec(), are_classes, by_chance }
    }

    /// The mean difference of a row from the others near it in `order`.
    ///
    /// With equal weights that is its next neighbour. Otherwise a pair counts by the product of its
    /// weights, over the mean weight around it, as it would in the population that the rows stand for.
    fn between_neighbours(&self, order: &[usize]) -> f64 {
        let order: Vec<usize> =
            order.iter().copied().filter(|&row| !self.all[row].is_nan()).collect();
        let mut total = 0.0;
        let mut total_weight = 0.0;
        for (place, pair) in order.windows(2).enumerate() {
            let around =
                &order[place.saturating_sub(NEARBY_ROWS)..order.len().min(place + 2 + NEARBY_ROWS)];
            let mean_weight =
                around.iter().map(|&row| self.weights[row]).sum::<f64>() / around.len() as f64;
            let weight = self.weights[pair[0]] * (self.weights[pair[1]] / mean_weight);
            let difference = self.all[pair[0]] - self.all[pair[1]];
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
