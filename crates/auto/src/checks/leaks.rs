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
const FEWEST_WITH_WORD: usize = 10;
/// For classes, and for quantities, which honest columns follow more closely.
const SUSPECT: [f64; 2] = [0.9, 0.97];

/// For the features of the most `importance`, a number from about 0 to 1. The strongest is first.
pub fn strengths(
    training: Training<'_>,
    importance: &[f64],
    context: &Context<'_>,
) -> Result<Vec<(usize, f64)>> {
    let (Examples { features, truth }, has_classes) =
        (training.examples, training.target.task.has_probabilities());
    if truth.rows() < ROWS.start || features.binned().is_some() {
        return Ok(Vec::new());
    }
    let sample = Rows::Span(0..truth.rows()).spread(ROWS.end);
    let in_table: Vec<usize> = sample.iter().map(|&own| features.rows().at(own)).collect();
    let column = |own: usize| {
        Ranks::new(sample.iter().map(|&row| truth.of_output(own)[row]).collect(), has_classes)
    };
    let targets: Vec<Ranks> =
        (0..=truth.further.len()).map(column).filter(|own| own.by_chance > 0.0).collect();
    let mut leading: Vec<usize> = (0..features.width()).collect();
    leading.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
    leading.truncate(MOST_COLUMNS);
    let mut all = context.map(leading, |feature, _| {
        let (values, ties) =
            (features.values(feature, &Rows::List(&in_table)), Stream::new(0, Purpose::Ties));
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
    let of_target = |own: &Ranks| {
        let differences = order.windows(2).map(|pair| own.difference(pair[0], pair[1]));
        1.0 - differences.sum::<f64>() / (order.len() - 1) as f64 / own.by_chance
    };
    targets.iter().map(of_target).fold(0.0, f64::max)
}

/// For each text, a number for that one of its common words whose rows are the most alike.
fn telling_words(texts: &[Option<&str>], targets: &[Ranks]) -> Vec<i64> {
    let (mut rows_of, mut order) =
        (BTreeMap::<&str, Vec<usize>>::new(), Vec::from_iter(0..texts.len()));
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
    let (columns, least): (Vec<_>, _) =
        (schema.features().collect(), SUSPECT[usize::from(!target.task.has_probabilities())]);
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

struct Ranks {
    all: Vec<f64>,
    are_classes: bool,
    /// The mean difference of two rows.
    by_chance: f64,
}

impl Ranks {
    fn new(values: Vec<f64>, are_classes: bool) -> Self {
        let (mut sorted, rows) = (values.clone(), values.len() as f64);
        sorted.sort_unstable_by(f64::total_cmp);
        let rank = |own: &f64| {
            (sorted.partition_point(|other| other < own)
                + sorted.partition_point(|other| other <= own)) as f64
                / 2.0
        };
        let all: Vec<f64> = values.iter().map(rank).collect();
        let by_chance = match are_classes {
            true => {
                1.0 - sorted
                    .chunk_by(|a, b| a == b)
                    .map(|own| (own.len() as f64 / rows).powi(2))
                    .sum::<f64>()
            }
            false => 2.0 * all.iter().map(|own| (own - rows / 2.0).powi(2)).sum::<f64>() / rows,
        };
        Self { all, are_classes, by_chance }
    }

    fn difference(&self, one: usize, other: usize) -> f64 {
        let own = self.all[one] - self.all[other];
        if self.are_classes { f64::from(own != 0.0) } else { own * own }
    }
}
