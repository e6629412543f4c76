//! The predictions for the training rows by models that had not learned them.

use tabmill_base::{Context, Error, Result, Silent, catch_panic};
use tabmill_learn::HeldOut;
use tabmill_table::Rows;

use crate::{Model, Predictions};

pub(crate) struct OutOfFold {
    table_rows: usize,
    /// The table's numbers of those that were held out, and their raw scores.
    rows: Vec<usize>,
    raw: Vec<f64>,
}

impl OutOfFold {
    /// None if the rows were a validation table's.
    pub fn new(
        HeldOut { truth, rows, mut scores, .. }: HeldOut,
        used: &Rows<'_>,
        table_rows: usize,
    ) -> Option<Self> {
        truth.baseline.add_to(&mut scores);
        // A model of one target has not held out the rows that lack it.
        let outputs = scores.len() / truth.rows().max(1);
        for (cell, score) in scores.iter_mut().enumerate() {
            if truth.of_output(cell % outputs)[cell / outputs].is_nan() {
                *score = f64::NAN;
            }
        }
        (!rows.is_empty()).then(|| Self {
            table_rows,
            rows: rows.iter().map(|&own| used.at(own)).collect(),
            raw: scores,
        })
    }
}

impl Model {
    /// For each row of the training table, the prediction that the leaderboard's first score is
    /// from. A row that was never held out has NaN.
    ///
    /// # Errors
    /// If no training row was held out, or the model was loaded: a model file keeps no rows.
    pub fn oof(&self) -> Result<Predictions> {
        let Some(OutOfFold { table_rows, rows, raw }) = self.out_of_fold.as_deref() else {
            return Err(Error::parameter(
                "there are no out-of-fold predictions. Only a new model has them, and only if it held out training rows: give cv",
            ));
        };
        let target = &self.manifest.target;
        let mut all = vec![f64::NAN; table_rows * target.outputs()];
        for (row, own) in rows.iter().zip(raw.chunks(target.outputs())) {
            all[row * own.len()..][..own.len()].copy_from_slice(own);
        }
        catch_panic(|| {
            Predictions::new(target.clone(), all, &Context::new(Some(1), &Silent)?)
                .map(Predictions::with_gaps)
        })
    }
}
