//! Scorecards: a logistic regression on each bin's weight of evidence, rounded to whole points.

mod bins;

use tabmill_base::{Context, Error, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::Domain::{AtLeast, Flag, Share, Whole};
use tabmill_learn::{Fitted, Form, Learner, Points, Task, Training};

use crate::linear::{Design, solve};
use crate::scoring::{self, Exams};
use crate::sheet::{Sheet, Term};

/// Of the prior of each column's coefficient, which is 1 where columns are independent.
const PRECISION: f64 = 2.0;

tabmill_learn::parameters! {
    pub struct Parameters {
        /// The points of a row that has the base odds.
        base_points: usize = 600, Whole(0, 1_000_000);
        /// The odds against the positive class at the base points.
        base_odds: f64 = 50.0, AtLeast(0.001);
        /// So many more points double the odds against the positive class.
        points_to_double: usize = 20, Whole(1, 1_000_000);
        /// The most bins of a column, besides that of its gaps.
        max_bins: usize = 8, Whole(2, 64);
        /// The least share of the rows in one of those bins.
        min_bin_share: f64 = 0.03, Share;
        /// The most columns on the card. Those of the most information value are tried.
        max_columns: usize = 50, Whole(1, 2000);
        /// Whether further fits are made to give a held-out score.
        held_out_score: bool = true, Flag;
    }
}

impl Parameters {
    fn card(&self, training: Training<'_>, context: &Context<'_>) -> Result<Sheet> {
        let mut design = Design::new(Form::Points, training);
        let mut found = context
            .map(training.schema.features().enumerate(), |(feature, column), _| {
                bins::evidence(self, training, feature, column)
            })?;
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        let leading = found.into_iter().filter(|own| own.1 > 0.0).take(self.max_columns);
        leading.for_each(|own| design.add_scaled(own.0, training.examples.features));
        let coefficients = solve(
            &design,
            PRECISION * design.answers.weight() / design.answers.rows as f64,
            context,
        )?
        .coefficients;

        let scale = Points::new(
            [self.base_points as f64, self.base_odds, self.points_to_double as f64],
            1 - training.target.positive(),
        );
        let mut terms =
            vec![Term::constant(&[scale.origin() + scale.of(coefficients[0]) * scale.unit()])];
        for (mut term, coefficient) in design.terms.into_iter().zip(coefficients).skip(1) {
            term.values.iter_mut().for_each(|own| {
                *own = (coefficient * *own / scale.unit()).round() * scale.unit() + 0.0
            });
            terms.extend((!term.is_zero()).then_some(term));
        }
        let mut sheet = Sheet::new(Form::Points, terms);
        sheet.points = Some(scale);
        Ok(sheet)
    }
}

impl Learner for Parameters {
    fn demand(&self, training: Training<'_>, _: usize) -> Result<Demand> {
        let task = training.target.task;
        let features = training.examples.features;
        if task != Task::Binary {
            return Err(Error::parameter(format!(
                "a scorecard is for two classes, and the task is {task}. Choose additive or glm"
            )));
        }
        scoring::demand(
            "scorecard",
            training,
            8 * features.len() * (12 + features.width().min(self.max_columns)),
        )
    }

    fn fit(&self, training: Training<'_>, _: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let exams = Exams::new(training, self.held_out_score)?;
        let mut sheets = exams.each(|own| self.card(own, context))?;
        let scores = exams.scores(&sheets, context)?;
        let role = exams.refitted();
        exams.finish(sheets.pop().expect("one is of all rows"), scores, (role, self), context)
    }
}
