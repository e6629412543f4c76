//! Reason codes: the few columns that push each row's score furthest in one direction.

use tabmill_base::{Context, Error, Result};
use tabmill_learn::Target;
use tabmill_table::Features;

use crate::{Model, PredictOptions};

/// Limits memory: contributions are computed for this many rows times columns at a time.
const CELLS_PER_CHUNK: usize = 1 << 22;

/// One feature's contribution to one row's raw score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reason {
    pub feature: usize,
    pub contribution: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Reasons {
    /// The name of each feature.
    pub names: Vec<String>,
    /// The number of reasons per row.
    pub per_row: usize,
    /// Each row's reasons, row-major, the strongest first. A row may have fewer than others.
    pub top: Vec<Option<Reason>>,
}

impl Model {
    pub(crate) fn check_reasons(&self, options: &PredictOptions) -> Result<()> {
        let problem = match options.reasons {
            None => return Ok(()),
            Some(0) => "reasons is 0. Give 1 or more",
            _ if options.rounds.is_some() => "reasons are for the whole model. Leave rounds out",
            _ if self.targets().len() > 1 => {
                "reasons are for a model of one target. Use explain, which gives each column's \
                 contribution to each target"
            }
            _ => return Ok(()),
        };
        Err(Error::parameter(problem))
    }

    /// The features whose `contributions` to one score are reasons, the strongest first.
    ///
    /// They push towards the positive class or the class of that score. For a number they push the
    /// way in which the row differs from the average.
    #[doc(hidden)]
    pub fn rank_reasons(&self, contributions: &[f64]) -> Vec<usize> {
        let target = &self.manifest.target;
        let is_downward = match target.task.has_probabilities() {
            // A stored model may score the second class although the first is positive.
            true => target.positive_class() == 0 && !target.decision.scores_first_class,
            false => contributions.iter().sum::<f64>() < 0.0,
        };
        let push = |feature: usize| {
            if is_downward { -contributions[feature] } else { contributions[feature] }
        };
        let mut features =
            Vec::from_iter((0..contributions.len()).filter(|&feature| push(feature) > 0.0));
        features.sort_by(|&a, &b| push(b).total_cmp(&push(a)));
        features
    }

    /// The top `count` reasons of each row. In multiclass they explain the predicted class.
    pub(crate) fn reasons(
        &self,
        count: usize,
        features: &Features<'_>,
        responses: &[f64],
        target: &Target,
        context: &Context<'_>,
    ) -> Result<Reasons> {
        let width = features.width();
        let outputs = target.outputs();
        let mut responses = responses.chunks(target.response_count());
        let mut reasons = Reasons {
            names: self.schema().features().map(|column| column.name.clone()).collect(),
            per_row: count.min(width),
            top: Vec::new(),
        };
        for rows in features.rows().chunks(CELLS_PER_CHUNK.div_ceil(width * outputs)) {
            let mut values = self.predictor.contributions(&features.select(rows), context)?.values;
            target.orient_changes(&mut values);
            for (values, responses) in values.chunks(width * outputs).zip(&mut responses) {
                let output = if outputs > 1 && target.task.has_classes() {
                    target.predict_class(responses)
                } else {
                    target.point_output(0)
                };
                let contributions =
                    Vec::from_iter(values[output..].iter().step_by(outputs).copied());
                let ranked = self.rank_reasons(&contributions);
                reasons.top.extend((0..reasons.per_row).map(|rank| {
                    ranked
                        .get(rank)
                        .map(|&feature| Reason { feature, contribution: contributions[feature] })
                }));
            }
        }
        Ok(reasons)
    }
}
