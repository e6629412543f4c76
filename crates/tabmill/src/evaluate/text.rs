//! An evaluation as tables of text, for the command and the report. Each starts with its header.

use tabmill_base::text::{grouped, number};
use tabmill_learn::{Decile, Totals};

use super::{Comparison, Difference, Evaluation, Segment};

const MAX_CONFUSION_CLASSES: usize = 12;
/// A line of a segment has only the first metrics.
const SEGMENT_METRICS: usize = 3;

type TextRows = Vec<Vec<String>>;

fn with_header<S: ToString>(
    header: impl IntoIterator<Item = S>,
    rows: impl Iterator<Item = Vec<String>>,
) -> TextRows {
    let mut rows = Vec::from_iter(rows);
    if !rows.is_empty() {
        rows.insert(0, header.into_iter().map(|name| name.to_string()).collect());
    }
    rows
}

fn interval(ends: Option<[f64; 2]>) -> String {
    ends.map_or("-".to_owned(), |ends| ends.map(|end| number(Some(end))).join(" to "))
}

fn ratio(numerator: f64, denominator: f64) -> String {
    let ratio = numerator / denominator;
    if ratio.is_finite() { format!("{ratio:.2}") } else { "-".to_owned() }
}

/// A sum, without the rounding error of adding fractions of rows.
fn amount(value: f64) -> String {
    let is_whole = (value - value.round()).abs() < 1e-9 * value.abs();
    number(Some(if is_whole { value.round() } else { value }))
}

/// The actual and the expected amount for a unit of exposure, and their ratio.
fn rates(totals: &Totals) -> [String; 3] {
    let rate = |amount: f64| number(Some(amount / totals.exposure));
    [rate(totals.actual), rate(totals.expected), ratio(totals.actual, totals.expected)]
}

const RATES: [&str; 3] = ["actual", "expected", "actual/expected"];

pub fn decile_rows(deciles: &[Decile]) -> TextRows {
    let row = |decile: &Decile| {
        [decile.decile.to_string(), grouped(decile.totals.rows.round() as usize)]
            .into_iter()
            .chain(rates(&decile.totals))
            .chain([format!("{:.2}", decile.lift), format!("{:.1}%", 100.0 * decile.gain)])
            .collect()
    };
    with_header(
        [&["decile", "rows"], &RATES[..], &["lift", "gain"]].concat(),
        deciles.iter().map(row),
    )
}

impl Difference {
    fn verdict(&self) -> &'static str {
        match (self.is_significant, self.is_better) {
            (false, _) => "no clear difference",
            (true, true) => "better",
            (true, false) => "worse",
        }
    }
}

#[doc(hidden)]
impl Evaluation {
    pub fn score_rows(&self) -> TextRows {
        let row = |(name, score): (&str, Option<f64>)| {
            let ends = self.intervals.get(name).map(|&ends| interval(ends));
            [name.to_owned(), number(score)].into_iter().chain(ends).collect()
        };
        let columns = if self.intervals.is_empty() { 2 } else { 3 };
        with_header(&["metric", "score", "95% interval"][..columns], self.scores.iter().map(row))
    }

    /// Each further table that applies, with its title.
    pub fn tables(&self) -> Vec<(String, TextRows)> {
        let subject =
            self.positive.as_ref().map_or("Mean".to_owned(), |class| format!("Rate of {class}"));
        let threshold =
            self.threshold.map(|value| format!(" at a threshold of {}", number(Some(value))));
        let mut tables = vec![
            (format!("Confusion matrix{}", threshold.unwrap_or_default()), self.confusion_rows()),
            (format!("{subject} by decile, highest predictions first"), decile_rows(&self.lift)),
            (
                "Each class against the rest, highest probabilities first".to_owned(),
                self.class_lift_rows(),
            ),
            (format!("By {}", self.by.as_deref().unwrap_or_default()), self.segment_rows()),
        ];
        if let Some(comparison) = &self.comparison {
            let theirs = comparison.threshold.filter(|_| comparison.threshold != self.threshold);
            let theirs =
                theirs.map(|value| format!(", whose threshold is {}", number(Some(value))));
            tables.push((
                format!("Compared with the other model{}", theirs.unwrap_or_default()),
                self.difference_rows(comparison),
            ));
            tables.push((
                "Double lift: deciles of the ratio of this model's prediction to the other's, highest first"
                    .to_owned(),
                double_lift_rows(comparison),
            ));
        }
        tables.retain(|(_, rows)| !rows.is_empty());
        tables
    }

    /// The totals and the result of a comparison, as sentences.
    pub fn conclusions(&self) -> Vec<String> {
        let total = self.total.map(|total| {
            format!(
                "In total: {} actual, {} expected.",
                amount(total.actual),
                amount(total.expected)
            )
        });
        let first = self.comparison.as_ref().and_then(|comparison| comparison.differences.first());
        let verdict = first.map(|(metric, difference)| match difference.is_significant {
            true => format!("By {metric}, this model is {} than the other.", difference.verdict()),
            false => {
                format!("By {metric}, these rows show no clear difference between the models.")
            }
        });
        total.into_iter().chain(verdict).collect()
    }

    fn confusion_rows(&self) -> TextRows {
        let classes = self.classes.iter().filter(|_| self.classes.len() <= MAX_CONFUSION_CLASSES);
        let predicted = classes.clone().map(|class| format!("predicted {class}"));
        let rows = classes.zip(&self.confusion).map(|(class, weights)| {
            [format!("actual {class}")]
                .into_iter()
                .chain(weights.iter().copied().map(amount))
                .collect()
        });
        with_header([String::new()].into_iter().chain(predicted), rows)
    }

    fn class_lift_rows(&self) -> TextRows {
        let classes = self.classes.iter().filter(|_| self.classes.len() <= MAX_CONFUSION_CLASSES);
        let rows = classes.zip(&self.class_lift).filter_map(|(class, deciles)| {
            let gain =
                |decile: usize| Some(format!("{:.1}%", 100.0 * deciles.get(decile - 1)?.gain));
            let lift = format!("{:.2}", deciles.first()?.lift);
            Some(vec![class.to_string(), lift, gain(1)?, gain(3)?, gain(5)?])
        });
        with_header(["class", "lift at 10%", "gain at 10%", "gain at 30%", "gain at 50%"], rows)
    }

    fn segment_rows(&self) -> TextRows {
        let metrics = self.scores.iter().take(SEGMENT_METRICS).map(|(name, _)| name);
        let row = |segment: &Segment| {
            let name = segment.value.clone().unwrap_or_else(|| "(missing)".to_owned());
            [name, grouped(segment.rows)]
                .into_iter()
                .chain(segment.total.iter().flat_map(rates))
                .chain(segment.scores.iter().take(SEGMENT_METRICS).map(|(_, score)| number(score)))
                .collect()
        };
        let header = [self.by.as_deref().unwrap_or_default(), "rows"]
            .into_iter()
            .chain(self.total.iter().flat_map(|_| RATES))
            .chain(metrics);
        with_header(header, self.segments.iter().map(row))
    }

    fn difference_rows(&self, comparison: &Comparison) -> TextRows {
        let row = |(name, difference): (&String, &Difference)| {
            vec![
                name.clone(),
                number(self.scores.get(name)),
                number(comparison.scores.get(name)),
                number(difference.difference),
                interval(difference.interval),
                difference.verdict().to_owned(),
            ]
        };
        let header = ["metric", "this", "other", "difference", "95% interval", "result"];
        with_header(header, comparison.differences.iter().map(row))
    }
}

fn double_lift_rows(comparison: &Comparison) -> TextRows {
    let rows = comparison.double_lift.iter().map(|decile| {
        let Totals { exposure, actual, expected, .. } = decile.totals;
        let rates =
            [actual, expected, decile.expected_by_other].map(|sum| number(Some(sum / exposure)));
        [decile.decile.to_string()].into_iter().chain(rates).collect()
    });
    with_header(["decile", "actual", "this", "other"], rows)
}
