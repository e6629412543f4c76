use tabmill_base::Note;
use tabmill_base::text::listed;

use crate::{Objective, Target, Truth};

/// Among fewer rows, one may well have half of the squared error by chance.
const FEWEST_ROWS_TO_DOUBT: usize = 50;

/// Raw scores of rows that the scoring model had not learned from.
pub struct HeldOut {
    /// The rows' right answers.
    pub truth: Truth,
    /// Their scores without the baseline, row after row.
    pub scores: Vec<f64>,
    /// How they were obtained, to complete "scored on ...".
    pub method: String,
}

impl HeldOut {
    /// A reason not to trust a score on these rows.
    pub fn doubt(&self, target: &Target) -> Option<Note> {
        // No other loss of a number is ruled by one large value as a squared error is.
        let is_squared = target.loss == Objective::SquaredError && target.outputs() == 1;
        (is_squared || target.task.has_classes()).then_some(())?;
        let (truth, rows) = (&self.truth, 0..self.truth.targets.len());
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
