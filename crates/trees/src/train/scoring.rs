//! Scores trained ensembles on the rows that they did not see.

use tabmill_base::Result;
use tabmill_base::text::count;
use tabmill_learn::{Predictor, ValidationScore, describe_folds};
use tabmill_table::{Features, Rows};

use super::job::TrainJob;
use crate::config::TrainConfig;
use crate::predict::TreeEnsemble;

impl TrainJob<'_> {
    /// Scores the last validation table, or else the rows that each fold `held` out.
    pub fn score(
        &self,
        config: &TrainConfig,
        held_out_rows: &[Vec<usize>],
        ensembles: &[TreeEnsemble],
    ) -> Result<Option<ValidationScore>> {
        let suffix = if config.n_iter_no_change.is_some() { " with early stopping" } else { "" };
        let Some(valid) = self.input.valid.last() else {
            return self.score_held_out(suffix, held_out_rows, ensembles);
        };
        let method =
            format!("{} of the validation table{suffix}", count(valid.features.len(), "row"));
        let scores = self.predict(&ensembles[0], valid.features, valid.features.rows())?;
        Ok(Some(ValidationScore { labels: valid.labels.clone(), rows: Vec::new(), scores, method }))
    }

    /// Predicts with the initial model, if any, followed by the newly trained trees.
    fn predict(
        &self,
        trained: &TreeEnsemble,
        features: &Features<'_>,
        rows: &Rows<'_>,
    ) -> Result<Vec<f64>> {
        let combined = self.initial_model.as_ref().map(|initial| initial.followed_by(trained));
        combined.as_ref().unwrap_or(trained).predict(features, rows, self.device, self.context)
    }

    /// Computes the out-of-fold scores. `suffix` is appended to the description of the method.
    pub fn score_held_out(
        &self,
        suffix: &str,
        held_out_rows: &[Vec<usize>],
        ensembles: &[TreeEnsemble],
    ) -> Result<Option<ValidationScore>> {
        let train = self.input.train;
        let shard = &train.labels.shard;
        let mut positions = Vec::new();
        let mut scores = Vec::new();
        for (rows, ensemble) in held_out_rows.iter().zip(ensembles) {
            let in_table: Vec<usize> =
                rows.iter().map(|&row| train.features.rows().at(row)).collect();
            let fold_scores = (!rows.is_empty())
                .then(|| self.predict(ensemble, train.features, &Rows::List(&in_table)));
            scores
                .extend(shard.gather_in_order(rows, fold_scores.transpose()?.unwrap_or_default()));
            positions.extend(
                shard.gather_in_order(rows, rows.iter().map(|&row| shard.position(row)).collect()),
            );
        }
        let labels = if shard.is_single_process() {
            train.labels.select(&positions)
        } else {
            let mut local_rows = held_out_rows.concat();
            let mut sorted = positions.clone();
            local_rows.sort_unstable();
            sorted.sort_unstable();
            let ranks: Vec<_> =
                positions.iter().map(|row| sorted.partition_point(|other| other < row)).collect();
            train.labels.gather(&local_rows).select(&ranks)
        };
        let method = describe_folds(positions.len(), held_out_rows.len()) + suffix;
        Ok((!positions.is_empty()).then(|| ValidationScore {
            labels,
            rows: positions,
            scores,
            method,
        }))
    }
}
