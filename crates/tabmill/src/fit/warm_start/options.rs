//! The options that a warm start inherits from its model, and those that it must not change.

use serde_json::{Value, json};
use tabmill_base::text::listed;
use tabmill_base::{Error, Note, Result};
use tabmill_learn::{Metric, Objective, Target, Task};

use crate::fit::classes;
use crate::fit::names;
use crate::fit::spec::FitSpec;
use crate::{ClassWeight, FitOptions, Model, ReadOptions};

const INTERACTION_CONSTRAINTS: &str = "interaction_cst";

/// The `given` options, with what they leave open as `model` had it. Costs and the threshold are
/// part of the model's target, and the roles of its schema.
pub fn inherit_options(given: &FitOptions, model: &Model) -> Result<FitOptions> {
    let manifest = &model.manifest;
    let target = &manifest.target;
    let columns = model.schema().columns.iter().map(|column| &column.name);
    let known =
        columns.chain(manifest.special_columns.iter().map(|(name, _)| name)).map(String::as_str);
    let mut options = names::respelled(given, known).unwrap_or_else(|| given.clone());
    if options.target.is_empty() {
        options.target.clone_from(&target.names);
    }
    options.weight = options.weight.or(manifest.special_columns.weight.clone());
    options.group = options.group.or(manifest.special_columns.group.clone());
    options.query = options.query.or(manifest.special_columns.query.clone());
    options.event = options.event.or(manifest.special_columns.event.clone());
    if options.baseline.is_empty() && options.exposure.is_none() {
        options.baseline = model.baseline().to_vec();
        options.exposure = model.exposure().map(str::to_owned);
    }
    if let Some(link) = target.tweedie()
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
        let is_default = entry.metric == Metric::defaults_for(target)[0].to_string();
        if entry.metric != Metric::CUSTOM && (!is_default || target.loss == Objective::Custom) {
            options.metric.get_or_insert(entry.metric.clone());
        }
        if let Some(groups) =
            entry.params.get(INTERACTION_CONSTRAINTS).filter(|groups| !groups.is_null())
        {
            let name = format!("{}.{INTERACTION_CONSTRAINTS}", manifest.family);
            let value = options.params.entry(name).or_default();
            if value.is_null() {
                value.clone_from(groups);
            }
        }
    }
    options.read = inherit_read_options(&given.read, &manifest.read_options)?;
    Ok(options)
}

/// Gives `target` the model's threshold and costs, unless it has new ones. A new class costs 1.
pub fn inherit_decision(target: &mut Target, model: &Model) {
    let earlier = &model.manifest.target;
    target.decision =
        classes::inherit_decision(target.decision.clone(), earlier, &model.manifest.class_weights);
    let costs = &mut target.decision.costs;
    if !costs.is_empty() && costs.len() < target.classes.len() {
        let position = |class| earlier.classes.iter().position(|known| known == class);
        *costs = target
            .classes
            .iter()
            .map(|class| position(class).map_or(1.0, |at| costs[at]))
            .collect();
    }
}

/// Fails if the options contradict what `model` was trained with.
pub fn check_options(spec: &FitSpec, model: &Model) -> Result<()> {
    let options = &spec.options;
    let target = &model.manifest.target;
    let columns = &spec.task.columns;
    let earlier = &model.manifest.special_columns;
    let is_same_loss = |loss: &Objective| match loss {
        // These have parameters that are learned from the data.
        Objective::Huber { delta: 0.0 } | Objective::Cox { .. } | Objective::Aft { .. } => {
            loss.name() == target.loss.name()
        }
        loss => *loss == target.loss,
    };
    let is_same_task =
        |task: Task| task == target.task || (task.has_classes() && target.task.has_probabilities());
    let is_no_feature = |name: &String| {
        columns.iter().any(|(special, _)| special == name)
            || options.drop.contains(name)
            || options.fold_column() == Some(name)
    };
    let depends_on_positive = !model.manifest.monotone.is_empty() || !earlier.baseline.is_empty();
    let names =
        |columns: &[String]| if columns.is_empty() { "none".to_owned() } else { listed(columns) };

    let difference = if columns.targets != earlier.targets {
        format!("target ({})", names(&earlier.targets))
    } else if !spec.task.task.is_none_or(is_same_task) {
        "task".to_owned()
    } else if !spec.task.loss.as_ref().map_or(target.loss != Objective::Custom, is_same_loss) {
        format!("loss ({}), or other settings of it", target.loss.name())
    } else if columns.baseline != earlier.baseline {
        format!("baseline or exposure ({})", names(&earlier.baseline))
    } else if columns.query.is_some() != earlier.query.is_some()
        || columns.event.is_some() != earlier.event.is_some()
    {
        "query or event".to_owned()
    } else if depends_on_positive
        && classes::decision_rule(options, target)?.positive.unwrap_or(1) != target.positive_class()
    {
        "positive class, which its constraints or baseline are about".to_owned()
    } else if options.monotone != model.manifest.monotone {
        "monotone".to_owned()
    } else if model.schema().features().any(|column| is_no_feature(&column.name)) {
        "set of features".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::parameter(format!(
        "the initial model had another {difference}. Give the same as for that model"
    )))
}

/// The read options that describe a file's layout. A model applies its notation and its words for
/// missing values to every table by itself.
fn layout_options(options: &ReadOptions) -> Vec<(String, Value)> {
    let Value::Object(keys) = json!(options) else { return Vec::new() };
    let is_layout = |key: &str| !["decimal", "date_order", "missing"].contains(&key);
    keys.into_iter().filter(|(key, value)| is_layout(key) && !value.is_null()).collect()
}

fn inherit_read_options(given: &ReadOptions, earlier: &ReadOptions) -> Result<ReadOptions> {
    let mut keys = json!(given);
    for (key, value) in layout_options(earlier) {
        if keys[&key].is_null() {
            keys[&key] = value;
        }
    }
    ReadOptions::try_from(keys)
}

/// Names the read options that were inherited, since the new file may be laid out otherwise.
pub fn read_note(used: &ReadOptions, model: &Model) -> Option<Note> {
    let earlier = layout_options(&model.manifest.read_options);
    let inherited = layout_options(used).into_iter().filter(|option| earlier.contains(option));
    let inherited: Vec<String> = inherited.map(|(key, value)| format!("{key}={value}")).collect();
    let message = format!(
        "a file is read as for the earlier model, with {}. If this one differs, give those keys (--read, or read=)",
        inherited.join(", ")
    );
    (!inherited.is_empty()).then(|| Note::new("read_keys_kept", message))
}
