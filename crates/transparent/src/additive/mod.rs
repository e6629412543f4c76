//! Curves of one column, and then of the best pairs, boosted in bags (Lou et al. 2012 and 2013).
//!
//! The bags are folds. Each [`bag`] takes small [`steps`] on the same [`grid`]s, and the model is their mean.

mod bag;
mod bands;
mod course;
mod grid;
mod pairs;
mod steps;

use tabmill_base::{Context, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::Domain::{NotNegative, Share, Whole};
use tabmill_learn::{Fitted, Learner, Training, full_folds, others};

use self::course::Outcome;
use crate::scoring::{self, Exams};

/// Fewer rows cannot tell when to stop.
const FEWEST_ROWS_FOR_BAGS: usize = 20;
const MOST_ROWS_FOR_MANY_BAGS: usize = 50_000;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The share of each step that is taken.
        learning_rate: f64 = 0.08, Share;
        /// The most bins of a numeric column.
        max_bins: usize = 255, Whole(2, 255);
        /// The most pairs of columns that get a table. Unset, it is twice the number of columns, up to 30.
        n_pairs: Option<usize> = null, Whole(0, 1000);
        /// The most bins of a column in a pair.
        max_pair_bins: usize = 32, Whole(2, 64);
        /// The bags, which are folds, unless `cv` gives those. Unset, it is 8, or 3 above 50,000 rows.
        n_bags: Option<usize> = null, Whole(2, 100);
        /// Each step is drawn towards 0 as if by so many rows on each side.
        l2_regularization: f64 = 5.0, NotNegative;
        /// The first rounds, whose steps are spread over many edges.
        smoothing_rounds: usize = 100, Whole(0, 1_000_000);
        /// The most rounds of the curves, and again of the pairs.
        max_rounds: usize = 2000, Whole(1, 1_000_000);
        /// Either ends after this many rounds without a better held-out loss.
        n_iter_no_change: usize = 30, Whole(1, 1_000_000);
    }
}

impl Parameters {
    fn bags(&self, rows: usize) -> usize {
        self.n_bags.unwrap_or(if rows > MOST_ROWS_FOR_MANY_BAGS { 3 } else { 8 })
    }

    fn pairs(&self, features: usize) -> usize {
        self.n_pairs.unwrap_or((2 * features).min(30))
    }

    /// The rows that each bag holds out. With too few there are none.
    fn folds(&self, Training { target, examples, seed, .. }: Training<'_>) -> Vec<Vec<usize>> {
        let counts = (2..=self.bags(examples.truth.rows()))
            .rev()
            .filter(|_| examples.truth.rows() >= FEWEST_ROWS_FOR_BAGS);
        counts
            .into_iter()
            .find_map(|count| full_folds(target, examples.truth, count, seed).ok())
            .unwrap_or_default()
    }
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let features = training.examples.features;
        let outputs = training.target.outputs();
        let bags = training.folds.unwrap_or(1).max(self.bags(features.len()));
        let grids = features.width() + self.pairs(features.width());
        let of_bag = 40 * outputs * features.len()
            + 24 * outputs * grids * self.max_bins
            + 2 * self.pairs(features.width()) * features.len();
        scoring::demand("additive", training, 2 * grids * features.len() + bags * of_bag)
    }

    fn fit(&self, training: Training<'_>, _: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let mut exams = Exams::new(training, false)?;
        let inside = |own: Training<'_>| course::run(self, own, &self.folds(own), context);
        if let ([], []) = (&exams.parts[..], training.valid) {
            exams.parts = self.folds(training);
        }
        let (Outcome { sheet, scores, history, pairs }, role) = match &exams.parts[..] {
            [_, _, ..] => (
                course::run(self, training, &exams.parts, context)?,
                ", which also chose when to stop; the model is the mean of the folds, with pairs that were chosen again on all rows",
            ),
            parts => {
                let mut own = Training::on_rows(
                    training,
                    &others(&parts.concat(), training.examples.truth.rows()),
                    inside,
                )?;
                own.scores = exams.scores(std::slice::from_ref(&own.sheet), context)?;
                (own, "")
            }
        };
        let used = Self { n_pairs: Some(pairs), ..self.clone() };
        let history =
            Vec::from_iter((!history.is_empty()).then(|| ("held_out".to_owned(), history)));
        exams.finish(sheet, scores, (role, &used), context).map(|own| Fitted { history, ..own })
    }
}
