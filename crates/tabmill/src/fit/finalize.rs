//! The finalize stage: from a trained predictor to a model, with its decision rule, intervals and checks.

use std::collections::HashSet;

use indexmap::IndexSet;
use tabmill_auto::checks::{FeatureStrength, Signal, leak_notes, strengths};
use tabmill_auto::{Conformal, Diagnostics, ROUTED, SearchConfig, SearchResult, threshold};
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{FitInput, Metric, Objective, Target, Task, ValidationScore, rounded_weight};
use tabmill_table::{Column, Role};

use super::dataset::Dataset;
use super::leaderboard::{constant_scores, leaderboard};
use super::spec::FitSpec;
use super::train::Trained;
use super::{cautious, classes, survival};
use crate::data::histogram;
use crate::model::file;
use crate::model::out_of_fold::OutOfFold;
use crate::model::{Manifest, ValidationResults};
use crate::{Model, Strength};

const MAX_STRENGTHS: usize = 10;
const MIN_DEPENDENT_GROUPS: usize = 10;

pub fn finalize(
    spec: &FitSpec,
    config: SearchConfig<'_>,
    data: &Dataset<'_>,
    Trained { mut result, fit_time, mut sub_models, dependence }: Trained,
    context: &Context<'_>,
) -> Result<Model> {
    let valid = data.eval_data();
    let input = data.input(&valid);
    let labels = input.train.labels;
    let mut notes = [data.notes.clone(), std::mem::take(&mut result.notes)].concat();
    let mut target = result.target.clone();
    cautious::sort(&mut sub_models, spec, input, context)?;
    cautious::add_notes(&mut notes, &mut sub_models, dependence.as_ref());
    let mut evidence = ValidationResults {
        order_by: spec.options.order_by.clone(),
        dependence,
        costs: costs(spec, &target)?,
        ..ValidationResults::default()
    };

    if target.task == Task::Survival {
        survival::fit_curve(&mut target, spec, config, input, &result, context)?;
        let longest = labels.targets.iter().copied().fold(0.0, f64::max);
        evidence.longest_duration = Some(labels.shard.all_reduce(longest, f64::max));
    }
    let metric_sets_threshold = matches!(input.metric, Metric::F1 | Metric::BalancedAccuracy);
    if !metric_sets_threshold {
        decide_by_class_weights(&mut target, input.class_weights);
    }
    let leaderboard = leaderboard(
        FitInput { target: &target, ..input },
        &result,
        &sub_models.models,
        fit_time,
        context,
    )?;

    let headline = sub_models.models.first().map_or(&result, |model| &model.result);
    if let Some(validation) = &headline.validation {
        let responses = validation.responses(&target, context)?;
        if let Some(decision) =
            threshold::tune_decision(input.metric, &target, &validation.labels, &responses)
        {
            target.decision = decision;
        }
        evidence.diagnostics = Diagnostics::new(&target, &validation.labels, &responses);
        let input = FitInput { target: &target, ..input };
        evidence.constant_scores = constant_scores(input, &validation.labels, context)?;
    }
    evidence.timeline = sub_models.models.iter().find_map(|model| model.timeline.clone());
    if let Some(validation) = &result.validation {
        evidence.conformal = match &result.residual_model {
            Some(residual_model) => Some(residual_model.conformal.clone()),
            None => Conformal::new(
                &target,
                &validation.labels,
                &validation.responses(&target, context)?,
            ),
        };
        let input = FitInput { target: &target, ..input };
        let scored = headline.validation.as_ref().unwrap_or(validation);
        notes.extend(run_checks(&mut evidence, input, &result, scored, context)?);
    }
    decide_by_class_weights(&mut target, input.class_weights);

    let SearchResult { mut family, mut predictor, mut validation, residual_model, .. } = result;
    if !sub_models.models.is_empty() {
        validation = cautious::out_of_fold(&mut sub_models.models[0], spec).or(validation);
        let placements = sub_models.models.iter().flat_map(|model| &model.result.placements);
        for placement in placements {
            if result
                .placements
                .iter()
                .all(|known| (&known.name, &known.device) != (&placement.name, &placement.device))
            {
                result.placements.push(placement.clone());
            }
        }
        sub_models.calibrate_missing_time(
            &*predictor,
            FitInput { target: &target, ..input },
            context,
        )?;
        predictor = Box::new(sub_models.into_predictor(family, predictor, input.schema));
        family = ROUTED;
    }
    target.custom_metric = None;
    let manifest = Manifest {
        written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
        imported_from: None,
        fingerprint: file::fingerprint(family, &target, input.schema, &predictor.store()),
        family: family.to_owned(),
        target,
        special_columns: spec.task.columns.clone(),
        monotone: spec.options.monotone.clone(),
        class_weights: input.class_weights.to_vec(),
        rows: result.rows as u64,
        seed: input.seed,
        schema: input.schema.clone(),
        read: data.train.read.clone(),
        read_options: spec.options.read.clone(),
        weighted_summaries: histogram::weighted_summaries(input, context)?,
        plan: result.placements,
        leaderboard,
        history: result.history.into_iter().collect(),
        notes,
        validation: evidence,
    };
    let out_of_fold =
        validation.filter(|_| labels.shard.is_single_process()).and_then(|validation| {
            OutOfFold::new(
                validation,
                input.train.features.rows(),
                data.train.table.rows(),
                kept_columns(spec, data),
            )
        });
    Ok(Model {
        error_scale_model: residual_model.map(|residual_model| residual_model.predictor.into()),
        out_of_fold: out_of_fold.map(Into::into),
        ..Model::new(manifest, predictor)
    })
}

/// The identifiers and the columns to keep, if the fit was asked for those.
fn kept_columns(spec: &FitSpec, data: &Dataset<'_>) -> Vec<Column<'static>> {
    let Some(names) = &spec.kept_columns else { return Vec::new() };
    let identifiers = data.train.schema.columns.iter().filter(|column| column.role == Role::Id);
    let names: IndexSet<&String> = identifiers.map(|column| &column.name).chain(names).collect();
    names
        .into_iter()
        .filter_map(|name| data.train.table.column(name).ok())
        .map(Column::to_owned)
        .collect()
}

/// The costs of the options, or else those of the model that training continues from.
fn costs(spec: &FitSpec, target: &Target) -> Result<Vec<f64>> {
    let earlier = spec.init_model.as_ref().filter(|model| model.classes() == target.classes);
    match earlier {
        Some(model) if spec.options.cost.is_empty() => Ok(model.manifest.validation.costs.clone()),
        _ => classes::costs(&spec.options.cost, target),
    }
}

/// Measures whether the model beats a constant, and whether one column alone does suspiciously well.
fn run_checks(
    evidence: &mut ValidationResults,
    input: FitInput<'_>,
    result: &SearchResult,
    validation: &ValidationScore,
    context: &Context<'_>,
) -> Result<Vec<Note>> {
    if input.target.loss != Objective::Custom {
        let mut labels = validation
            .labels
            .with_fit_weights(input.target)
            .unwrap_or_else(|| validation.labels.clone());
        // A few years or entities are too few blocks for a bootstrap.
        let has_few_groups = |groups: &mut Vec<u32>| {
            HashSet::<&u32>::from_iter(&*groups).len() < MIN_DEPENDENT_GROUPS
        };
        labels.groups.take_if(|groups| evidence.dependence.is_some() && has_few_groups(groups));
        evidence.signal =
            Signal::measure(input, &ValidationScore { labels, ..validation.clone() }, context)?;
    }
    let strengths = strengths(input, &result.predictor.feature_importances(), context)?;
    let columns: Vec<_> = input.schema.features().collect();
    let strongest = strengths.iter().take(MAX_STRENGTHS);
    evidence.strengths = strongest
        .map(|&FeatureStrength { feature, strength }| Strength {
            column: columns[feature].name.clone(),
            strength,
        })
        .collect();
    let mut leaks = leak_notes(input, &strengths);
    // The time and the entity of a row are always known when it is predicted.
    let dependence = evidence.dependence.iter().flat_map(|dependence| {
        dependence.time.iter().chain(&dependence.entity).chain(&dependence.series)
    });
    let known = Vec::from_iter(dependence.chain(&evidence.order_by));
    leaks.retain(|note| note.column.as_ref().is_none_or(|column| !known.contains(&column)));
    Ok(evidence.signal.iter().filter_map(Signal::note).chain(leaks).collect())
}

/// As in scikit-learn, class weights move the decision, unless it has a threshold or costs already.
fn decide_by_class_weights(target: &mut Target, class_weights: &[f64]) {
    if target.decision.is_most_probable() {
        let costs: Vec<f64> = class_weights.iter().copied().map(rounded_weight).collect();
        target.decision = target.decision.clone().with_costs(&costs);
    }
}
