//! A model's predictions on held-out rows.

use tabmill_base::math::ln;
use tabmill_base::text::{count, listed};
use tabmill_base::{Context, Note, Result};

use crate::{Labels, Objective, Target};

/// With fewer rows, one row may well have half of the squared error by chance.
const MIN_ROWS_FOR_OUTLIER_NOTE: usize = 50;
/// This many iterations converge unless the classes are almost separated, and then the rows say
/// little about the shift anyway.
const PREVALENCE_ITERATIONS: usize = 10;

/// Raw scores of rows that the scoring model was not trained on.
#[derive(Clone)]
pub struct ValidationScore {
    /// The labels of the held-out rows.
    pub labels: Labels,
    /// Their indices among the training rows; empty if they come from a validation set.
    pub rows: Vec<usize>,
    /// Their raw scores without the baseline, in row-major order.
    pub scores: Vec<f64>,
    /// How the rows were held out, as words that complete "scored on ...".
    pub method: String,
}

impl ValidationScore {
    /// The predicted probabilities or values, including the baseline.
    pub fn responses(&self, target: &Target, context: &Context<'_>) -> Result<Vec<f64>> {
        let mut raw = self.scores.clone();
        self.labels.baseline.add_to(&mut raw);
        target.inverse_link(&raw, context)
    }

    /// Shifts each output until the mean predicted probability of each class equals its frequency
    /// in these rows, by iterative proportional fitting. Returns the shifts.
    pub fn match_prevalence(&mut self, target: &Target, context: &Context<'_>) -> Result<Vec<f64>> {
        let labels = &self.labels;
        let classes = target.response_count();
        let outputs = target.outputs();
        let mut observed = vec![0.0; classes];
        let mut shifts = vec![0.0; outputs];
        (0..labels.rows())
            .for_each(|row| observed[labels.targets[row] as usize] += labels.weight(row));
        for _ in 0..PREVALENCE_ITERATIONS {
            let mut expected = vec![0.0; classes];
            for (row, probabilities) in self.responses(target, context)?.chunks(classes).enumerate()
            {
                expected
                    .iter_mut()
                    .zip(probabilities)
                    .for_each(|(sum, probability)| *sum += labels.weight(row) * probability);
            }
            let log_ratio = |class: usize| {
                if observed[class] > 0.0 { ln(observed[class] / expected[class]) } else { 0.0 }
            };
            let steps: Vec<f64> = if outputs == 1 {
                vec![log_ratio(1) - log_ratio(0)]
            } else {
                (0..classes).map(log_ratio).collect()
            };
            for scores in self.scores.chunks_mut(outputs).chain([&mut shifts[..]]) {
                scores.iter_mut().zip(&steps).for_each(|(score, step)| *score += step);
            }
        }
        Ok(shifts)
    }

    /// A warning if one outlier dominates the score, or if a class has no held-out row.
    pub fn reliability_note(&self, target: &Target) -> Option<Note> {
        // Among regression losses, only the squared error can be dominated by one large value.
        let is_squared = target.loss == Objective::SquaredError && target.outputs() == 1;
        (is_squared || target.task.has_classes()).then_some(())?;
        let labels = &self.labels;
        let rows = 0..self.labels.targets.len();
        let message = if is_squared {
            let error =
                |row| labels.weight(row) * (self.scores[row] - labels.residual(row, 0)).powi(2);
            let worst = rows.clone().max_by(|&a, &b| error(a).total_cmp(&error(b)))?;
            let fraction = error(worst) / rows.clone().map(error).sum::<f64>();
            (fraction > 0.5 && rows.len() >= MIN_ROWS_FOR_OUTLIER_NOTE).then(|| {
                format!(
                    "one row, whose target is {}, has {:.0}% of the held-out error, so the score and \
                     early stopping mostly follow it. Check that row, or transform the target",
                    labels.targets[worst],
                    100.0 * fraction
                )
            })
        } else {
            let mut is_present = vec![false; target.classes.len()];
            labels.targets.iter().for_each(|&class| is_present[class as usize] = true);
            let absent =
                target.class_names.iter().zip(&is_present).filter(|(_, is_present)| !**is_present);
            is_present.contains(&false).then(|| {
                let absent = listed(absent.map(|(name, _)| name));
                format!(
                    "no held-out row is of the class {absent}, so the score does not cover \
                    that class"
                )
            })
        };
        message.map(|message| Note::new("doubtful_score", message).with_column(&target.names[0]))
    }
}

/// Says how `rows` were held out in so many `folds`, to complete "scored on ...".
pub fn describe_folds(rows: usize, folds: usize) -> String {
    match folds {
        ..=1 => count(rows, "held-out row"),
        _ => format!("{}, by {folds}-fold cross-validation", count(rows, "row")),
    }
}
