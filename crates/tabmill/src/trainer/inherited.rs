//! What a fit that goes on from a model takes over from it.

use serde_json::{Value, json};
use tabmill_base::{Note, Result};
use tabmill_learn::{Metric, Objective};

use super::names;
use crate::{ClassWeight, FitOptions, Model, ReadOptions};

const INTERACTION_CONSTRAINTS: &str = "interaction_cst";

/// `given`, with what it leaves open as `model` had it. Costs and the threshold are part of the
/// model's target, and the roles of its schema.
pub(super) fn options(given: &FitOptions, model: &Model) -> Result<FitOptions> {
    let manifest = &model.manifest;
    let target = &manifest.target;
    let columns = model.schema().columns.iter().map(|column| &column.name);
    let known = columns.chain(manifest.uses.iter().map(|(name, _)| name)).map(String::as_str);
    let mut options = names::respelled(given, known).unwrap_or_else(|| given.clone());
    if options.target.is_empty() {
        options.target.clone_from(&target.names);
    }
    options.weight = options.weight.or(manifest.uses.weight.clone());
    options.group = options.group.or(manifest.uses.group.clone());
    options.query = options.query.or(manifest.uses.query.clone());
    options.event = options.event.or(manifest.uses.event.clone());
    if options.baseline.is_empty() && options.exposure.is_none() {
        options.baseline = model.baseline().to_vec();
        options.exposure = model.exposure().map(str::to_owned);
    }
    if let Some(link) = target.link()
        && options.loss.get_or_insert(link.name().to_owned()) == "tweedie"
        && link.name() == "tweedie"
    {
        options.tweedie_power.get_or_insert(link.power);
    }
    if options.monotone.is_empty() {
        options.monotone.clone_from(&manifest.monotone);
    }
    if options.positive.is_none() {
        options.positive = target.decision.positive.map(|class| target.classes[class].clone());
    }
    if options.class_weight.is_none() && !manifest.class_weights.is_empty() {
        let labels = target.classes.iter().map(ToString::to_string);
        let weights = labels.zip(manifest.class_weights.iter().copied());
        options.class_weight = Some(ClassWeight::Given(weights.collect()));
    }
    if let Some(entry) = model.leaderboard().first() {
        if entry.metric != Metric::of(target)[0].to_string() || target.loss == Objective::Custom {
            options.metric.get_or_insert(entry.metric.clone());
        }
        if let Some(groups) =
            entry.params.get(INTERACTION_CONSTRAINTS).filter(|groups| !groups.is_null())
        {
            let name = format!("{}.{INTERACTION_CONSTRAINTS}", manifest.family);
            let slot = options.params.entry(name).or_default();
            if slot.is_null() {
                slot.clone_from(groups);
            }
        }
    }
    options.read = read_options(&given.read, &manifest.read_options)?;
    Ok(options)
}

/// The keys that describe a file. A model remembers its notation and its words for missing values
/// by itself, for every table.
fn file_keys(options: &ReadOptions) -> Vec<(String, Value)> {
    let Value::Object(keys) = json!(options) else { return Vec::new() };
    let is_of_file = |key: &str| !["decimal", "date_order", "missing"].contains(&key);
    keys.into_iter().filter(|(key, value)| is_of_file(key) && !value.is_null()).collect()
}

fn read_options(given: &ReadOptions, earlier: &ReadOptions) -> Result<ReadOptions> {
    let mut keys = json!(given);
    for (key, value) in file_keys(earlier) {
        if keys[&key].is_null() {
            keys[&key] = value;
        }
    }
    ReadOptions::try_from(keys)
}

/// Names the keys of `used` that are those of `model`, since the new file may be laid out otherwise.
pub(super) fn read_note(used: &ReadOptions, model: &Model) -> Option<Note> {
    let earlier = file_keys(&model.manifest.read_options);
    let kept = file_keys(used).into_iter().filter(|entry| earlier.contains(entry));
    let kept: Vec<String> = kept.map(|(key, value)| format!("{key}={value}")).collect();
    let message = format!(
        "a file is read as for the earlier model, with {}. If this one differs, give those keys (--read, or read=)",
        kept.join(", ")
    );
    (!kept.is_empty()).then(|| Note::new("read_keys_kept", message))
}
