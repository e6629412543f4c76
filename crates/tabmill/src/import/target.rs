//! Makes the target of an imported model, and puts the raw scores on the scale of its link.

use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Note, Result};
use tabmill_learn::{Objective, Target, Task, TweedieLoss};
use tabmill_table::Label;
use tabmill_table::parse::{is_code, parse_plain};

use super::ImportOptions;
use super::schema::first_repeated;
use super::source::{Prediction, Source, damaged, scale_tree};

pub fn build(source: &mut Source, options: &ImportOptions) -> Result<Target> {
    let outputs = source.base_scores.len();
    let objective = quoted(&source.objective);
    let mut note = |message: String| source.notes.push(Note::new("objective_changed", message));
    let is_one_vs_all = matches!(source.prediction, Prediction::OneVsAll(_)) && !options.raw;
    let (task, loss, factor) = match &source.prediction {
        _ if options.raw => (Task::Regression, Objective::Custom, 1.0),
        Prediction::Values(loss @ Objective::Tweedie(_)) | Prediction::Ranks(loss)
            if outputs > 1 || !loss.is_valid() =>
        {
            return Err(unsupported(&format!("{objective} with {}", count(outputs, "output"))));
        }
        Prediction::Values(loss) if outputs > 1 && !loss.supports_multiple_targets() => {
            (Task::Regression, Objective::Custom, 1.0)
        }
        Prediction::Values(loss) => (Task::Regression, loss.clone(), 1.0),
        Prediction::Survival(what) => {
            note(format!(
                "the file of a {objective} model lacks what survival curves need. The model \
                 predicts {what} as a regression, and evaluate ignores censoring"
            ));
            let loss = TweedieLoss { power: 2.0, has_exposure: false };
            (Task::Regression, Objective::Tweedie(loss), 1.0)
        }
        Prediction::Ranks(loss) => (Task::Ranking, loss.clone(), 1.0),
        Prediction::Logistic(factor) if outputs == 1 => (Task::Binary, Objective::LogLoss, *factor),
        Prediction::Logistic(factor) => (Task::Multilabel, Objective::LogLoss, *factor),
        Prediction::OneVsAll(factor) => {
            note(format!(
                "the probabilities of {objective} do not add up to 1, so the model is multilabel, \
                 with a label for each class. The library predicts the most probable of them"
            ));
            (Task::Multilabel, Objective::LogLoss, *factor)
        }
        Prediction::Softmax if outputs == 2 => {
            subtract_first_output(source);
            (Task::Binary, Objective::LogLoss, 1.0)
        }
        Prediction::Softmax => (Task::Multiclass, Objective::LogLoss, 1.0),
        Prediction::Unsupported => return Err(unsupported(&objective)),
    };
    source.scale(factor);

    let mut target = Target { loss, ..Target::new(Vec::new(), task) };
    let suffixes: Vec<String> = if task.has_classes() {
        let classes = classes(source, options, outputs.max(2))?;
        set_classes(&mut target, source, classes);
        Vec::new()
    } else if is_one_vs_all {
        classes(source, options, outputs)?.into_iter().map(|(_, name)| name).collect()
    } else if options.classes.is_empty() {
        (0..outputs).map(|output| output.to_string()).collect()
    } else {
        return Err(Error::parameter(format!(
            "the option classes is for classification, and this is a {task} model. Leave it out"
        )));
    };
    target.names = target_names(&options.target, &suffixes)?;
    Ok(target)
}

fn unsupported(objective: &str) -> Error {
    Error::model_file(format!(
        "the objective {objective} is not supported, since no loss of tabmill has its link. To \
         predict its raw scores, import with --raw, or raw=True"
    ))
}

/// The softmax of two scores is the logistic function of their difference.
fn subtract_first_output(source: &mut Source) {
    source.base_scores = vec![source.base_scores[1] - source.base_scores[0]];
    for round in &mut source.rounds {
        round.iter_mut().step_by(2).for_each(|tree| scale_tree(tree, -1.0));
    }
}

/// A name for each target column. With several, one name is followed by each of the `suffixes`.
fn target_names(given: &[String], suffixes: &[String]) -> Result<Vec<String>> {
    let targets = suffixes.len().max(1);
    let stem = given.first().map_or("target", String::as_str);
    match given.len() {
        0 | 1 if targets == 1 => Ok(vec![stem.to_owned()]),
        0 | 1 => Ok(suffixes.iter().map(|suffix| format!("{stem}_{suffix}")).collect()),
        names if names == targets && first_repeated(given).is_none() => Ok(given.to_vec()),
        names => Err(Error::parameter(format!(
            "target has {}, and the model has {}. Give a distinct name for each",
            count(names, "name"),
            count(targets, "target")
        ))),
    }
}

/// Each class and its spelling, in the library's order.
fn classes(
    source: &Source,
    options: &ImportOptions,
    expected: usize,
) -> Result<Vec<(Label, String)>> {
    let labels = match (&options.classes[..], &source.classes[..]) {
        ([], []) => (0..expected as i64).map(Label::Int).collect(),
        ([], stored) => stored.to_vec(),
        (given, _) => given.iter().map(parsed).collect::<Option<_>>().unwrap_or(given.to_vec()),
    };
    let spelled = if options.classes.is_empty() { &labels } else { &options.classes };
    let names: Vec<String> = spelled.iter().map(Label::to_string).collect();
    let labels = of_one_type(labels);
    let levels: Vec<String> = labels.iter().map(Label::level).collect();
    let is_finite = |label: &Label| label.value().number().is_none_or(f64::is_finite);
    if labels.len() == expected && first_repeated(&levels).is_none() && labels.iter().all(is_finite)
    {
        return Ok(labels.into_iter().zip(names).collect());
    }
    Err(match options.classes.is_empty() {
        true => damaged("its class names do not suit its outputs"),
        false => Error::parameter(format!(
            "the model has {}. Give that many distinct labels as classes, in the library's order",
            count(expected, "class")
        )),
    })
}

/// The number or boolean that a label spells, as it would be read from a file.
fn parsed(label: &Label) -> Option<Label> {
    match label {
        Label::Text(text) => parse_plain(text).filter(|_| !is_code(text))?.label(),
        other => Some(other.clone()),
    }
}

fn of_one_type(labels: Vec<Label>) -> Vec<Label> {
    let kind = std::mem::discriminant;
    if labels.iter().all(|label| kind(label) == kind(&labels[0])) {
        return labels;
    }
    let numbers = labels.iter().map(|label| label.value().number().map(Label::Float));
    (numbers.collect::<Option<_>>())
        .unwrap_or_else(|| labels.iter().map(|label| Label::Text(label.to_string())).collect())
}

/// A model keeps its classes sorted, so the outputs are put in that order.
fn set_classes(target: &mut Target, source: &mut Source, classes: Vec<(Label, String)>) {
    let mut order: Vec<usize> = (0..classes.len()).collect();
    order.sort_by(|&a, &b| classes[a].0.order(&classes[b].0));
    (target.classes, target.class_names) = order.iter().map(|&at| classes[at].clone()).unzip();
    if target.task == Task::Binary {
        target.decision.threshold = source.threshold;
        if order == [1, 0] {
            // The library's second class stays the positive one, and its scores keep their sign.
            (target.decision.positive, target.decision.scores_first_class) = (Some(0), true);
            source.scale(-1.0);
        }
    } else if order.len() == source.base_scores.len() {
        source.base_scores = order.iter().map(|&at| source.base_scores[at]).collect();
        for trees in source.rounds.iter_mut().flat_map(|round| round.chunks_mut(order.len())) {
            let mut sorted = Vec::from_iter(order.iter().map(|&at| std::mem::take(&mut trees[at])));
            trees.swap_with_slice(&mut sorted);
        }
    }
}
