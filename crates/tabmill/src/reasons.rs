//! The few columns that move each row's score the most.

use tabmill_base::{Context, Error, Result};
use tabmill_learn::Target;
use tabmill_table::Features;

use crate::{Model, PredictOptions};

/// Contributions are held for so many rows and columns at a time.
const CELLS_AT_ONCE: usize = 1 << 22;

#[derive(Debug, Default)]
pub(crate) struct Reasons {
    pub names: Vec<String>,
    pub of_row: usize,
    /// Row after row: a feature, and what it adds to the raw score.
    pub all: Vec<(usize, f64)>,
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

    /// Of several classes, they are for the one that is predicted.
    pub(crate) fn reasons(
        &self,
        count: usize,
        (features, responses): (&Features<'_>, &[f64]),
        target: &Target,
        context: &Context<'_>,
    ) -> Result<Reasons> {
        let width = features.width();
        let outputs = target.outputs();
        let mut responses = responses.chunks(target.responses());
        let mut found = Reasons {
            names: self.schema().features().map(|own| own.name.clone()).collect(),
            of_row: count.min(width),
            all: Vec::new(),
        };
        for rows in features.rows().chunks(CELLS_AT_ONCE.div_ceil(width * outputs)) {
            let mut values = self.predictor.contributions(&features.select(rows), context)?.values;
            target.orient_changes(&mut values);
            for (values, responses) in values.chunks(width * outputs).zip(&mut responses) {
                let output = if outputs > 1 && target.task.has_classes() {
                    target.decide(responses)
                } else {
                    target.point(0)
                };
                let mut parts: Vec<(usize, f64)> =
                    values[output..].iter().step_by(outputs).copied().enumerate().collect();
                parts.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
                found.all.extend(&parts[..found.of_row]);
            }
        }
        Ok(found)
    }
}
