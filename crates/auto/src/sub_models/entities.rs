//! The sub-model for new entities, which is chosen and calibrated on grouped folds.

use tabmill_base::{Error, Result};
use tabmill_learn::{Effort, FitInput, LabelledData, Labels};
use tabmill_table::{Role, has_id_name};

use super::{SubModel, SubModelJob};
use crate::forecast::Backtest;
use crate::routed::{KnownEntities, PartSettings, RowKind, Uncertainty};
use crate::search::SubModelConfig;
use crate::splits::{Splits, groups_of, search_validation_policy};
use crate::time::Adaptation;

pub fn train(job: SubModelJob<'_>, feature: usize) -> Result<(SubModel, KnownEntities)> {
    let features = job.input.train.features;
    let mut keys = features.values(feature, features.rows());
    let column = job.input.schema.features().nth(feature).expect("it is a feature");
    let is_numeric = column.role != Role::Categorical;
    // Whole numbers that tell entities apart may still be a quantity, such as an income.
    let mut adaptations = vec![Adaptation { hidden: Some(feature), ..Adaptation::default() }];
    adaptations.extend((is_numeric && !has_id_name(&column.name)).then(Adaptation::default));
    let config = SubModelConfig {
        hidden: Vec::new(),
        cycles: None,
        adaptations,
        recency: None,
        stops_within_training: false,
        probe: job.probe,
    };
    let model = train_on_groups(job, groups_of(&keys), &config)?;
    keys.retain(|key| key.is_finite());
    keys.sort_unstable_by(f64::total_cmp);
    keys.dedup();
    Ok((model, KnownEntities { feature, values: is_numeric.then_some(keys) }))
}

/// One learner for a series that has no past value at all, which is rare.
pub fn train_for_series(mut job: SubModelJob<'_>, backtest: &Backtest) -> Result<SubModel> {
    let layout = &backtest.history.layout;
    // Such a series' rows may come without the columns that are known ahead.
    let hidden = [&layout.keys[..], &layout.known_ahead].concat();
    let config = SubModelConfig {
        hidden,
        cycles: None,
        adaptations: vec![Adaptation::default()],
        recency: None,
        stops_within_training: false,
        probe: job.probe,
    };
    job.config.effort = Effort::Fast;
    let mut model = train_on_groups(job, backtest.series_of_row.clone(), &config)?;
    model.settings.is_non_negative = layout.is_non_negative;
    Ok(model)
}

fn train_on_groups(
    job: SubModelJob<'_>,
    groups: Vec<u32>,
    config: &SubModelConfig<'_>,
) -> Result<SubModel> {
    let input = job.input;
    let labels = &Labels { groups: Some(groups), ..input.train.labels.clone() };
    let grouped = FitInput { train: LabelledData { labels, ..input.train }, ..input };
    let splits = Splits::Folds(
        search_validation_policy(Effort::Fast, labels.rows(), false)
            .split(grouped, &mut Vec::new()),
    );
    if splits.is_empty() {
        return Err(Error::data("there are too few entities to hold some out"));
    }
    let result = job.search(input, labels, &splits, config)?;
    let validation = result.validation.as_ref().expect("a search has scores");
    let uncertainty = Uncertainty::new(
        input.target,
        &validation.labels,
        &validation.responses(input.target, job.context)?,
    );
    let settings = PartSettings {
        rows: RowKind::NewEntities,
        uncertainty,
        is_non_negative: false,
        correction_weight: None,
    };
    Ok(SubModel { result, timeline: None, settings })
}
