//! Reason codes: the few columns that contribute most to each row's score.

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
    /// Each row's reasons, row-major, the largest in magnitude first.
    pub top: Vec<Reason>,
}

impl Model {
    pub(crate) fn check_reasons(&self, options: &PredictOptions) -> Result<()> {
        let problem = match options.reasons {
            None => return Ok(()),
            Some(0) => "reasons is 0. Give 1 or more",
            _ if options.rounds.is_some() => "reasons are for the whole model. Leave rounds out",
            _ if self.targets().len() > 1 => {
                "reasons are for a model of one target. Use explain, which has each column's part in each"
            }
            _ => return Ok(()),
        };
        Err(Error::parameter(problem))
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
                let contributions = values[output..].iter().step_by(outputs).enumerate();
                let mut ranked: Vec<Reason> = contributions
                    .map(|(feature, &contribution)| Reason { feature, contribution })
                    .collect();
                ranked.sort_by(|a, b| b.contribution.abs().total_cmp(&a.contribution.abs()));
                reasons.top.extend(&ranked[..reasons.per_row]);
            }
        }
        Ok(reasons)
    }
}
