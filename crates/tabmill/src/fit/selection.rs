//! `max_features`: recursive feature elimination by held-out permutation importance, and for the
//! last few columns by refitting without each.

use std::borrow::Cow;

use serde_json::json;
use tabmill_auto::{
    Candidate, FeatureGeneration, Quiet, SearchConfig, SearchMode, Splits, predict_in_place, search,
};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::{count, listed};
use tabmill_base::{Context, Error, ErrorKind, Note, Progress, Result, Shard};
use tabmill_learn::{
    Effort, FitInput, LabelledData, LabelledRows, Metric, complement_rows, kfold_split,
};
use tabmill_table::{Features, Role, Rows};

use super::dataset::Dataset;
use super::encode::{self, TrainLabels};
use super::spec::FitSpec;
use super::split::SplitData;
use crate::data::input::SourceTable;
use crate::explain::permutation::with_shuffled;
use crate::families::FAMILIES;

const FOLDS: usize = 3;
const MAX_ROWS: usize = 20_000;
/// With fewer rows for each column, a choice flatters the rows that it was made on.
const ROWS_PER_COLUMN: usize = 100;
/// Each step drops this fraction of the columns that are still too many, and at least one.
const DROPPED_FRACTION: f64 = 0.3;
/// The last columns are dropped by refitting. Two copies of a column both seem important when
/// shuffled, although either is enough.
const MAX_DROPPED_BY_REFITTING: usize = 10;

/// What the choice of columns means for the rest of the fit.
#[derive(Default)]
pub struct Selection {
    /// The sorted rows that chose the columns, if they are not to be scored.
    unscored_rows: Vec<usize>,
    pub note: Option<Note>,
}

impl Selection {
    /// Keeps the rows that chose the columns out of the held-out folds. They are still trained on.
    pub fn restrict(&self, split: &mut SplitData<'_>) {
        if let Splits::Folds(folds) = &mut split.splits
            && !self.unscored_rows.is_empty()
        {
            folds
                .iter_mut()
                .for_each(|fold| fold.retain(|row| self.unscored_rows.binary_search(row).is_err()));
            folds.retain(|fold| !fold.is_empty());
            split.has_unscored_rows = true;
        }
    }
}

/// The `spec` with all but `max_features` columns dropped.
pub fn select<'s>(
    spec: &'s FitSpec,
    table: &SourceTable<'_>,
    labels: &TrainLabels,
    has_validation_table: bool,
    context: &Context<'_>,
) -> Result<(Cow<'s, FitSpec>, Selection)> {
    let Some(max_features) = spec.options.max_features else {
        return Ok((Cow::Borrowed(spec), Selection::default()));
    };
    check(spec, max_features)?;
    context.report(Progress::Stage("choosing the features"));
    let observer = Quiet(context);
    let quiet = &Context::new(Some(context.threads()), &observer)?;
    let all = &labels.labelled.labels;
    let is_wide = all.rows() < ROWS_PER_COLUMN * table.loaded.table().columns().len();
    let sets_rows_aside = is_wide && !has_validation_table;
    let aside = if sets_rows_aside {
        kfold_split(&labels.target, all, FOLDS, spec.options.seed).remove(0)
    } else {
        Vec::new()
    };
    let rows = Rows::List(&complement_rows(&aside, all.rows())).stratified_sample(MAX_ROWS);
    let sample = TrainLabels {
        target: labels.target.clone(),
        labelled: LabelledRows {
            kept_rows: Some(rows.iter().map(|&row| labels.labelled.rows().at(row)).collect()),
            labels: all.select(&rows),
            notes: Vec::new(),
            unseen_classes: None,
        },
    };

    let required =
        Vec::from_iter(spec.options.order_by.iter().chain(spec.options.group_as_feature()));
    let mut narrowed = spec.clone();
    // All rows decide which columns are features, so that the sample cannot hide one.
    let schema = encode::train_set(spec, table, labels, &Shard::default(), quiet)?.schema;
    let mut kept = Vec::from_iter(schema.features().map(|column| column.name.clone()));
    let offered = kept.len();
    if offered <= max_features {
        return Ok((Cow::Borrowed(spec), Selection::default()));
    }
    let shortlist = max_features + max_features.min(MAX_DROPPED_BY_REFITTING);
    while kept.len() > shortlist {
        let importances = cross_validate(&narrowed, table, &sample, true, quiet)?.importances;
        let importance = |name: &String| match importances.iter().find(|(known, _)| known == name) {
            _ if required.contains(&name) => f64::INFINITY,
            found => found.map_or(f64::NEG_INFINITY, |&(_, importance)| importance),
        };
        let mut ranked = Vec::from_iter(kept.into_iter().map(|name| (importance(&name), name)));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        kept = ranked.into_iter().map(|(_, name)| name).collect();
        let dropped = (DROPPED_FRACTION * (kept.len() - shortlist) as f64).ceil() as usize;
        for name in kept.split_off(kept.len() - dropped) {
            drop_column(&mut narrowed, &name);
        }
    }
    let loss = |spec: &FitSpec| match cross_validate(spec, table, &sample, false, quiet) {
        // No other column varies in the sample.
        Err(error) if error.kind() == ErrorKind::Data => Ok(f64::INFINITY),
        scored => scored.map(|scored| scored.loss),
    };
    let optional = kept.iter().filter(|name| !required.contains(name)).collect();
    let dropped = eliminate(&mut narrowed, optional, kept.len() - max_features, loss)?;
    kept.retain(|name| !dropped.contains(name));
    let mut message =
        format!("kept {max_features} of {}: {}", count(offered, "feature"), listed(&kept));
    if sets_rows_aside {
        message += &format!(
            ". The {} used to select them are trained on, but left out of the validation score",
            count(rows.len(), "row")
        );
    }
    let note = Some(Note::new("features_selected", message).with_count(max_features));
    let unscored_rows = if sets_rows_aside { rows } else { Vec::new() };
    Ok((Cow::Owned(narrowed), Selection { unscored_rows, note }))
}

fn drop_column(spec: &mut FitSpec, name: &str) {
    spec.options.monotone.remove(name);
    spec.declared.roles.insert(name.to_owned(), Role::Dropped);
}

/// Drops `count` of the `optional` columns, each time the one whose absence raises the `loss` least.
/// That rise seldom shrinks when another column goes, so only the least one is measured again.
fn eliminate(
    spec: &mut FitSpec,
    optional: Vec<&String>,
    count: usize,
    loss: impl Fn(&FitSpec) -> Result<f64>,
) -> Result<Vec<String>> {
    let mut rises = Vec::from_iter(optional.into_iter().map(|name| (name, f64::NEG_INFINITY)));
    let mut dropped = Vec::new();
    let mut measured = Vec::new();
    let mut current = loss(spec)?;
    while dropped.len() < count {
        rises.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (name, rise) = rises[0];
        let mut without = spec.clone();
        drop_column(&mut without, name);
        if measured.contains(&name) {
            *spec = without;
            current += rise;
            dropped.push(rises.remove(0).0.clone());
            measured.clear();
        } else {
            rises[0].1 = loss(&without)? - current;
            measured.push(name);
        }
    }
    Ok(dropped)
}

fn check(spec: &FitSpec, max_features: usize) -> Result<()> {
    let options = &spec.options;
    let minimum = (options.order_by.iter().chain(options.group_as_feature()).count()).max(1);
    if max_features < minimum {
        return Err(Error::parameter(format!(
            "max_features is {max_features}. Give {minimum} or more"
        )));
    }
    if options.horizon.is_some() || spec.init_model.is_some() {
        return Err(Error::parameter(
            "max_features does not work with horizon or init_model. Leave it out, and drop columns by name",
        ));
    }
    Ok(())
}

fn small_booster() -> Candidate {
    let settings = [
        ("n_estimators", json!(60)),
        ("learning_rate", json!(0.15)),
        ("max_depth", json!(4)),
        ("early_stopping", json!(false)),
    ];
    let settings = settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Candidate { family: FAMILIES[0], settings, is_named: true }
}

/// The held-out loss of a small booster.
struct HeldOutLoss {
    loss: f64,
    /// For each feature, how much the loss grows when it is shuffled.
    importances: Vec<(String, f64)>,
}

fn cross_validate(
    spec: &FitSpec,
    table: &SourceTable<'_>,
    sample: &TrainLabels,
    shuffles_features: bool,
    context: &Context<'_>,
) -> Result<HeldOutLoss> {
    // Given folds are of all rows, and not of the sample.
    let mut spec = spec.clone();
    spec.options.cv = None;
    let storage = &spec.storage()?;
    let train = encode::train_set(&spec, table, sample, &Shard::default(), context)?;
    let data = Dataset::new(&spec, &train, &[], storage)?;
    let labels =
        &train.labels.with_fit_weights(&train.target).unwrap_or_else(|| (*train.labels).clone());
    let metric = Metric::defaults_for(&train.target)[0];
    let input = FitInput {
        train: LabelledData { features: &train.features, labels },
        metric,
        class_weights: &[],
        ..data.input(&[])
    };
    let config = SearchConfig {
        candidates: &[small_booster()],
        mode: SearchMode::Single,
        effort: Effort::Fast,
        time_limit: None,
        max_models: None,
        is_transparent: false,
        feature_generation: FeatureGeneration::Standard,
        has_default_splits: false,
        embed: None,
        executor: None,
        device_policy: &Default::default(),
        sub_model: None,
    };

    let mut total_loss = 0.0;
    let mut importances = vec![0.0; train.features.width()];
    for fold in kfold_split(input.target, labels, FOLDS, input.seed) {
        let others = complement_rows(&fold, labels.rows());
        if fold.is_empty() || others.is_empty() {
            continue;
        }
        let result = input.with_rows(&others, |input| {
            search(config, input, &Splits::Folds(Vec::new()), context)
        })?;
        input.with_rows(
            &fold,
            |FitInput { train: LabelledData { features, labels }, .. }| -> Result<()> {
                let loss = |features: &Features<'_>| -> Result<f64> {
                    let mut raw =
                        predict_in_place(&*result.predictor, features, features.rows(), context)?;
                    labels.baseline.add_to(&mut raw);
                    let responses = result.target.inverse_link(&raw, context)?;
                    let score = metric.score(&result.target, labels, &responses, context)?;
                    Ok(score.map_or(0.0, |score| metric.as_loss(score)))
                };
                let unshuffled = loss(features)?;
                total_loss += unshuffled;
                let gains = result.predictor.feature_importances().into_iter().enumerate();
                for (feature, _) in gains.filter(|&(_, gain)| shuffles_features && gain > 0.0) {
                    let stream = Stream::new(input.seed, Purpose::Shuffle).branch(feature as u64);
                    importances[feature] +=
                        with_shuffled(features, feature, stream, loss)? - unshuffled;
                }
                Ok(())
            },
        )?;
    }
    let names = train.schema.features().map(|column| column.name.clone());
    Ok(HeldOutLoss { loss: total_loss, importances: names.zip(importances).collect() })
}
