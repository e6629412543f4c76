//! Reads XGBoost's JSON format.

mod tree;

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;
use tabmill_base::math::ln;
use tabmill_base::text::{count, grouped, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_learn::Objective;
use tabmill_table::Label;
use tabmill_table::read::MAX_COLUMNS;
use tabmill_trees::import::{Condition, SourceNode, SourceSplit};

use self::tree::Tree;
use super::source::{Categories, Feature, MAX_OUTPUTS, Prediction, Source, damaged, scale_tree};
use super::{ImportOptions, json};

/// A file without levels does not say how many codes a feature has, and XGBoost tells a code that
/// no split names from a missing value. So a feature gets twice the codes that its splits show, and
/// at least this many.
const MIN_CODES: usize = 256;
/// The limit on those codes, for all features together.
const MAX_CODES: usize = 1 << 21;

#[derive(Deserialize)]
struct File {
    learner: Learner,
}

#[derive(Deserialize)]
struct Learner {
    #[serde(default)]
    attributes: Value,
    #[serde(default)]
    feature_names: Vec<String>,
    #[serde(default)]
    feature_types: Vec<String>,
    gradient_booster: Booster,
    learner_model_param: Value,
    objective: Value,
}

#[derive(Deserialize)]
struct Booster {
    name: String,
    model: Option<Forest>,
    /// DART wraps another booster, and has a weight for each of its trees.
    gbtree: Option<Box<Booster>>,
    weight_drop: Option<Vec<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Forest {
    gbtree_model_param: Value,
    trees: Vec<Tree>,
    /// The output of each tree.
    tree_info: Vec<usize>,
    /// Where each round starts, from version 2.0.
    iteration_indptr: Vec<usize>,
    /// The levels, from version 3.1.
    cats: Encodings,
}

#[derive(Default, Deserialize)]
struct Encodings {
    enc: Vec<Encoding>,
}

/// Integer levels; or with `offsets`, the bytes of all texts.
#[derive(Deserialize)]
struct Encoding {
    offsets: Option<Vec<usize>>,
    values: Vec<i64>,
}

/// XGBoost writes its parameters as strings, and a list of them in brackets.
fn numbers<T: FromStr>(parameter: &Value) -> Option<Vec<T>> {
    let list = parameter.as_str()?.trim_matches(['[', ']', '(', ')']);
    list.split(',').map(|number| number.trim().parse().ok()).collect()
}

fn number<T: FromStr>(parameter: &Value) -> Option<T> {
    numbers(parameter).filter(|numbers| numbers.len() == 1)?.pop()
}

pub fn read(text: &[u8], options: &ImportOptions) -> Result<Source> {
    let File { mut learner } = json::parse(text)?;
    let booster = &mut learner.gradient_booster;
    if booster.name == "gblinear" {
        return Err(Error::model_file(
            "the booster gblinear is not supported, since it has no trees. Fit a linear model \
             with tabmill fit --models glm",
        ));
    }
    let forest = booster.model.take().or_else(|| booster.gbtree.take()?.model);
    let forest = forest.ok_or_else(|| {
        Error::model_file("it has no trees. Save a trained model with save_model(\"model.json\")")
    })?;
    check_missing_value(&learner.attributes)?;
    let parameters = &learner.learner_model_param;
    let outputs = ["num_class", "num_target"].map(|name| number(&parameters[name]).unwrap_or(1));
    let outputs: usize = outputs[0].max(outputs[1]);
    if !(1..=MAX_OUTPUTS).contains(&outputs) {
        return Err(damaged("its number of outputs is out of range"));
    }
    let rounds = rounds(&forest, &learner.attributes, booster.weight_drop.as_deref(), outputs)?;
    let features = features(&learner, &forest, &rounds)?;
    check_categorical_splits(&features, &rounds)?;
    let name = learner.objective["name"].as_str().unwrap_or_default();
    let prediction = prediction(name, &learner.objective);
    let base = base_scores(name, &prediction, &parameters["base_score"], outputs)?;
    let mut source = Source::new("XGBoost", features, (name.to_owned(), prediction), base, rounds);
    if forest.trees.iter().any(|tree| !tree.has_covers()) {
        let message = "the file does not say how many rows reached each leaf, so contributions \
                       weigh all leaves equally";
        source.notes.push(Note::new("no_covers", message));
    }
    if options.rounds.is_none() {
        apply_early_stopping(&mut source, &learner.attributes);
    }
    Ok(source)
}

/// Before version 2.0, an estimator saved the number that it took for a missing value.
fn check_missing_value(attributes: &Value) -> Result<()> {
    let estimator = attributes["scikit_learn"].as_str().unwrap_or_default();
    let estimator: Value =
        json::parse(&json::standardized(estimator.as_bytes())).unwrap_or_default();
    match estimator["missing"].as_f64() {
        None => Ok(()),
        Some(missing) => Err(Error::model_file(format!(
            "missing={missing} is not supported. Save model.get_booster() in its place, and give \
             those cells as missing values"
        ))),
    }
}

/// An estimator predicts with the rounds up to the best one, and a `Booster` with all.
fn apply_early_stopping(source: &mut Source, attributes: &Value) {
    let best = number::<usize>(&attributes["best_iteration"]).map(|last| last.saturating_add(1));
    let all = source.rounds.len();
    let Some(best) = best.filter(|&best| best < all) else { return };
    let message = if attributes["scikit_learn"].is_null() {
        format!(
            "the model has all {}, as Booster.predict does. Early stopping chose {best}: for those, \
             import with --rounds {best}, or rounds=",
            count(all, "round")
        )
    } else {
        source.rounds.truncate(best);
        format!(
            "the model has the {} that early stopping chose, as the estimator's predict does. For \
             all, import with --rounds {all}, or rounds=",
            count(best, "round")
        )
    };
    source.notes.push(Note::new("best_iteration", message));
}

fn prediction(name: &str, objective: &Value) -> Prediction {
    match name {
        "reg:squarederror" | "reg:linear" => Prediction::Values(Objective::SquaredError),
        "reg:absoluteerror" => Prediction::Values(Objective::AbsoluteError),
        "reg:squaredlogerror" | "reg:pseudohubererror" => Prediction::Values(Objective::Custom),
        // Several quantiles become separate targets, since XGBoost lets them cross.
        "reg:quantileerror" => {
            Prediction::quantile(number(&objective["quantile_loss_param"]["quantile_alpha"]))
        }
        "count:poisson" => Prediction::log_link(1.0),
        "reg:gamma" => Prediction::log_link(2.0),
        "reg:tweedie" => {
            let power = &objective["tweedie_regression_param"]["tweedie_variance_power"];
            Prediction::log_link(number::<f32>(power).map_or(1.5, shortest_double))
        }
        "survival:cox" => Prediction::Survival("the hazard ratio"),
        "survival:aft" => Prediction::Survival("the duration"),
        "binary:logistic" | "binary:logitraw" | "reg:logistic" => Prediction::Logistic(1.0),
        "multi:softprob" | "multi:softmax" => Prediction::Softmax,
        "rank:ndcg" => Prediction::Ranks(Objective::Lambdamart),
        "rank:pairwise" => Prediction::Ranks(Objective::Pairwise),
        "rank:map" => Prediction::Ranks(Objective::Custom),
        _ => Prediction::Unsupported,
    }
}

/// 1.2 for a parameter that was given as 1.2, and is written as 1.20000005.
fn shortest_double(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

/// `base_score` is on the scale of the prediction, except for a softmax and for `logitraw`.
fn base_scores(
    name: &str,
    prediction: &Prediction,
    stored: &Value,
    outputs: usize,
) -> Result<Vec<f64>> {
    let ln = |value: f64| if value.is_normal() && value > 0.0 { ln(value) } else { f64::NAN };
    let link = |score: f32| match prediction {
        // XGBoost computes the odds in single precision.
        Prediction::Logistic(_) if name != "binary:logitraw" => -ln((1.0 / score - 1.0).into()),
        Prediction::Values(Objective::Tweedie(_)) | Prediction::Survival(_) => ln(score.into()),
        _ => score.into(),
    };
    let scores = numbers(stored).filter(|scores| [1, outputs].contains(&scores.len()));
    let scores = scores.ok_or_else(|| damaged("its base_score does not suit its outputs"))?;
    Ok(scores.into_iter().map(link).cycle().take(outputs).collect())
}

/// The trees of one output in a round. Before version 1.6 that number was not saved.
fn parallel_trees(forest: &Forest, attributes: &Value, outputs: usize) -> Option<usize> {
    number(&forest.gbtree_model_param["num_parallel_tree"]).or_else(|| {
        if outputs > 1 {
            return forest.tree_info.iter().position(|&output| output != 0);
        }
        let [trees, last] = ["best_ntree_limit", "best_iteration"].map(|key| &attributes[key]);
        Some(number::<usize>(trees)? / number::<usize>(last)?.checked_add(1)?)
    })
}

fn rounds(
    forest: &Forest,
    attributes: &Value,
    weights: Option<&[f64]>,
    outputs: usize,
) -> Result<Vec<Vec<Vec<SourceNode>>>> {
    let Forest { trees, tree_info, iteration_indptr, gbtree_model_param, .. } = forest;
    let stated = number(&gbtree_model_param["num_trees"]);
    let lengths = [Some(tree_info.len()), weights.map(<[f64]>::len), stated];
    if lengths.into_iter().flatten().any(|length| length != trees.len()) {
        return Err(damaged("it does not have as many trees as it lists"));
    }
    let mut starts = iteration_indptr.clone();
    if starts.is_empty() {
        let parallel = parallel_trees(forest, attributes, outputs).unwrap_or(1).max(1);
        starts.extend((0..=trees.len()).step_by(parallel.saturating_mul(outputs)));
    }
    let uneven = || damaged("its trees do not make whole rounds");
    if (starts[0], starts[starts.len() - 1]) != (0, trees.len())
        || !starts.is_sorted_by(|a, b| a < b)
    {
        return Err(uneven());
    }
    let round = |ends: &[usize]| {
        let mut of_output = vec![Vec::new(); outputs];
        for number in ends[0]..ends[1] {
            let copies = trees[number].nodes(outputs);
            let copies = copies.map_err(|error| error.within(format_args!("tree {number}")))?;
            for (output, mut nodes) in (tree_info[number]..=usize::MAX).zip(copies) {
                let weight = weights.map_or(1.0, |weights| weights[number] as f32);
                scale_tree(&mut nodes, weight.into());
                of_output.get_mut(output).ok_or_else(uneven)?.push(nodes);
            }
        }
        let parallel = of_output[0].len();
        if of_output.iter().any(|trees| trees.len() != parallel) {
            return Err(uneven());
        }
        let in_turn = 0..parallel * outputs;
        Ok(in_turn.map(|at| std::mem::take(&mut of_output[at % outputs][at / outputs])).collect())
    };
    starts.windows(2).map(round).collect()
}

fn features(
    learner: &Learner,
    forest: &Forest,
    rounds: &[Vec<Vec<SourceNode>>],
) -> Result<Vec<Feature>> {
    let Learner { feature_names: names, feature_types: types, .. } = learner;
    let lengths = [names.len(), types.len(), forest.cats.enc.len()];
    let width = number(&learner.learner_model_param["num_feature"])
        .filter(|&width| width <= MAX_COLUMNS && lengths.iter().all(|n| [0, width].contains(n)))
        .ok_or_else(|| damaged("its num_feature does not suit its features"))?;
    let mut codes: Vec<Option<usize>> = vec![None; width];
    for node in rounds.iter().flatten().flatten() {
        if let SourceNode::Split(SourceSplit { feature, condition, .. }) = node
            && let (Some(codes), Condition::Among { levels, .. }) =
                (codes.get_mut(*feature), condition)
        {
            *codes = (*codes).max(Some(levels.iter().max().map_or(0, |&last| last as usize + 1)));
        }
    }
    let mut codes_left = MAX_CODES;
    let feature = |index: usize| {
        let is_categorical = types.get(index).map_or(codes[index].is_some(), |kind| kind == "c");
        let categories = match forest.cats.enc.get(index) {
            _ if !is_categorical => Categories::default(),
            Some(encoding) if !encoding.values.is_empty() => labels(encoding)?,
            _ => {
                let codes = (2 * codes[index].unwrap_or(0)).max(MIN_CODES);
                codes_left = codes_left.checked_sub(codes).ok_or_else(too_many_codes)?;
                Categories::Codes((0..codes as u32).collect())
            }
        };
        let name = names.get(index).cloned().unwrap_or_default();
        Ok(Feature { name, is_categorical, categories })
    };
    (0..width).map(feature).collect()
}

/// On the CPU, version 1.5 marked a feature as categorical and then split its codes as numbers.
fn check_categorical_splits(features: &[Feature], rounds: &[Vec<Vec<SourceNode>>]) -> Result<()> {
    for node in rounds.iter().flatten().flatten() {
        if let SourceNode::Split(split) = node
            && matches!(split.condition, Condition::Above { .. })
            && let Some(Feature { name, is_categorical: true, .. }) = features.get(split.feature)
        {
            let name = if name.is_empty() { split.feature.to_string() } else { quoted(name) };
            return Err(Error::model_file(format!(
                "the categorical feature {name} is split as a number, as XGBoost 1.5 does, which \
                 is not supported. Set booster.feature_types = None, save it again, and give that \
                 feature's codes"
            )));
        }
    }
    Ok(())
}

fn too_many_codes() -> Error {
    Error::model_file(format!(
        "more than {} category codes are not supported. Number each feature's levels from 0",
        grouped(MAX_CODES / 2)
    ))
}

fn labels(Encoding { offsets, values }: &Encoding) -> Result<Categories> {
    let Some(offsets) = offsets else {
        return Ok(Categories::Labels(values.iter().copied().map(Label::Int).collect()));
    };
    let bytes: Vec<u8> = values.iter().map(|&byte| byte as u8).collect();
    // From pandas, the offsets count characters and the bytes are cut off at that count. Nothing
    // tells such a file from a sound one.
    if !bytes.is_ascii() {
        return Ok(Categories::Unreadable("XGBoost may cut short those that are not ASCII"));
    }
    let text = |ends: &[usize]| {
        Some(Label::Text(String::from_utf8_lossy(bytes.get(ends[0]..ends[1])?).into_owned()))
    };
    let labels = offsets.windows(2).map(text).collect::<Option<_>>();
    labels.map(Categories::Labels).ok_or_else(|| damaged("its levels are out of range"))
}
