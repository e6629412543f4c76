use tabmill_base::math::ln;
use tabmill_base::text::listed;
use tabmill_base::{Context, Note, Result};

use crate::{Objective, Target, Truth};

/// Among fewer rows, one may well have half of the squared error by chance.
const FEWEST_ROWS_TO_DOUBT: usize = 50;
/// Enough unless the classes are all but separate, and then the rows say little about a shift.
const STEPS_TO_PREVALENCE: usize = 10;

/// Raw scores of rows that the scoring model had not learned from.
#[derive(Clone)]
pub struct HeldOut {
    /// The rows' right answers.
    pub truth: Truth,
    /// Their positions among the training rows; none if they are a validation table's.
    pub rows: Vec<usize>,
    /// Their scores without the baseline, row after row.
    pub scores: Vec<f64>,
    /// How they were obtained, to complete "scored on ...".
    pub method: String,
}

impl HeldOut {
    /// Their probabilities or values, with the baseline.
    pub fn responses(&self, target: &Target, context: &Context<'_>) -> Result<Vec<f64>> {
        let mut raw = self.scores.clone();
        self.truth.baseline.add_to(&mut raw);
        target.respond(&raw, context)
    }

    /// Shifts each output until the classes' mean probabilities are their shares of these rows, by
    /// proportional fitting. Returns the shifts.
    pub fn match_prevalence(&mut self, target: &Target, context: &Context<'_>) -> Result<Vec<f64>> {
        let truth = &self.truth;
        let classes = target.responses();
        let outputs = target.outputs();
        let mut found = vec![0.0; classes];
        let mut shifts = vec![0.0; outputs];
        (0..truth.rows()).for_each(|row| found[truth.targets[row] as usize] += truth.weight(row));
        for _ in 0..STEPS_TO_PREVALENCE {
            let mut expected = vec![0.0; classes];
            for (row, own) in self.responses(target, context)?.chunks(classes).enumerate() {
                expected.iter_mut().zip(own).for_each(|(sum, own)| *sum += truth.weight(row) * own);
            }
            let lack = |class: usize| {
                if found[class] > 0.0 { ln(found[class] / expected[class]) } else { 0.0 }
            };
            let steps: Vec<f64> = if outputs == 1 {
                vec![lack(1) - lack(0)]
            } else {
                (0..classes).map(lack).collect()
            };
            for own in self.scores.chunks_mut(outputs).chain([&mut shifts[..]]) {
                own.iter_mut().zip(&steps).for_each(|(score, step)| *score += step);
            }
        }
        Ok(shifts)
    }

    /// A reason not to trust a score on these rows.
    pub fn doubt(&self, target: &Target) -> Option<Note> {
        // No other loss of a number is ruled by one large value as a squared error is.
        let is_squared = target.loss == Objective::SquaredError && target.outputs() == 1;
        (is_squared || target.task.has_classes()).then_some(())?;
        let truth = &self.truth;
        let rows = 0..self.truth.targets.len();
        let message = if is_squared {
            let error =
                |row| truth.weight(row) * (self.scores[row] - truth.residual(row, 0)).powi(2);
            let worst = rows.clone().max_by(|&a, &b| error(a).total_cmp(&error(b)))?;
            let share = error(worst) / rows.clone().map(error).sum::<f64>();
            (share > 0.5 && rows.len() >= FEWEST_ROWS_TO_DOUBT).then(|| {
                format!(
                    "one row, whose target is {}, has {:.0}% of the held-out error, so the score and \
                     early stopping mostly follow it. Check that row, or transform the target",
                    truth.targets[worst],
                    100.0 * share
                )
            })
        } else {
            let mut is_held = vec![false; target.classes.len()];
            truth.targets.iter().for_each(|&class| is_held[class as usize] = true);
            let absent = target.class_names.iter().zip(&is_held).filter(|(_, is_held)| !**is_held);
            is_held.contains(&false).then(|| {
                let absent = listed(absent.map(|(name, _)| name));
                format!("no held-out row is of the class {absent}, so the score says nothing of it")
            })
        };
        message.map(|message| Note::new("doubtful_score", message).about(&target.names[0]))
    }
}
