//! What the options ask of the predictions: their task, loss, directions and class weights.

use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Error, OrderFreeSum, Result};
use tabmill_learn::{
    Decision, Direction, Family, Form, Guest, LogLink, Manner, Objective, Target, Task, Truth, Uses,
};
use tabmill_table::{Encoded, Label, Levels, Origin, Role, Schema, Value, spelling};

use crate::{ClassWeight, FitOptions};

const USUAL_TWEEDIE_POWER: f64 = 1.5;
const MOST_QUANTILES: usize = 1000;
const CLASS_WEIGHTS: std::ops::RangeInclusive<f64> = 1e-9..=1e9;

/// As far as they are known before the table is read.
pub(crate) struct Aims {
    pub task: Option<Task>,
    pub loss: Option<Objective>,
    pub classes: Vec<Label>,
    /// An exposure is the baseline.
    pub uses: Uses<String>,
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::parameter(message))
}

impl Aims {
    /// Fails if the options contradict each other.
    pub fn new(options: &FitOptions) -> Result<Self> {
        let FitOptions { target, weight, baseline, exposure, event, query, group, noise, .. } =
            options.clone();
        let loss = loss(options)?;
        if exposure.is_some() && !matches!(loss, Some(Objective::Tweedie(_))) {
            return refuse("an exposure is given. Choose the loss poisson, gamma or tweedie too");
        }
        if exposure.is_some() && !baseline.is_empty() {
            return refuse(
                "both an exposure and a baseline are given. Add the exposure's logarithm to the baseline, and give that alone",
            );
        }
        let baseline = baseline.into_iter().chain(exposure).collect();
        let uses = Uses { targets: target, weight, baseline, event, query, group, noise };
        // Two classes make it binary, and several targets multilabel.
        let suiting = [Task::Multiclass, Task::Regression, Task::Ranking, Task::Survival];
        let of_loss =
            loss.as_ref().and_then(|loss| suiting.into_iter().find(|&task| loss.suits(task)));
        let of_column = uses
            .query
            .as_ref()
            .map(|_| Task::Ranking)
            .or(uses.event.as_ref().map(|_| Task::Survival));
        let aims = Self {
            task: options.task.or(of_loss).or(of_column),
            loss,
            classes: options.classes.clone(),
            uses,
        };
        aims.check().map(|()| aims)
    }

    pub fn check(&self) -> Result<()> {
        let Self { task, loss, uses, .. } = self;
        if let Some((task, loss)) =
            task.zip(loss.as_ref()).filter(|(task, loss)| !loss.suits(*task))
        {
            // An estimator does not yet know how many classes there are.
            let task = if task == Task::Multiclass {
                "classes".into()
            } else {
                format!("the task {task}")
            };
            return refuse(format!(
                "the loss {} does not suit {task}. Change one of them",
                loss.name()
            ));
        }
        let needs = [
            (
                Task::Ranking,
                &uses.query,
                "query",
                "whose label the rows to be ordered together share",
            ),
            (Task::Survival, &uses.event, "event", "that is true where the event was observed"),
        ];
        for (own, column, name, what) in needs {
            match (*task == Some(own), column) {
                (true, None) => {
                    return refuse(format!(
                        "{own} needs a column {what}. Give it as the {name} (--{name}, or {name}=)"
                    ));
                }
                (false, Some(_)) => {
                    return refuse(format!(
                        "the {name} is only for {own}. Leave it out, or choose that task and one of its losses"
                    ));
                }
                (true, _) if uses.targets.len() > 1 => {
                    return refuse(format!("{own} has one target. Give only one"));
                }
                _ => {}
            }
        }
        match (uses.targets.len(), loss) {
            (1, _) if *task == Some(Task::Multilabel) => refuse(
                "multilabel needs a target column for each label. Give several, or choose binary",
            ),
            (2.., Some(loss)) if !loss.takes_several() => refuse(format!(
                "the loss {} takes one target. Fit a model for each, or choose another loss",
                loss.name()
            )),
            _ => Ok(()),
        }
    }

    /// Fails if they ask for more than a `family` can do.
    pub fn suit(&self, family: &Family, options: &FitOptions) -> Result<()> {
        let (name, conditions) = (family.name, family.manner == Manner::Conditioning);
        if self.uses.noise.is_some() && !conditions {
            return refuse(format!(
                "{name} cannot take a noise column. Give its inverse as the weight, or choose gp"
            ));
        }
        if options.exportable && !family.manner.is_exportable() {
            return refuse(format!(
                "{name} cannot be exported. Choose another family, or leave exportable out"
            ));
        }
        let (votes, is_transparent) =
            (family.manner == Manner::Voting, family.manner.is_transparent());
        if !self.classes.is_empty() && !votes {
            return refuse(format!(
                "{name} learns only the classes that its rows have. Leave classes out"
            ));
        }
        let is_guest = family.manner.is_guest();
        let is_plain = conditions || votes || is_guest || family.manner == Manner::Descending;
        let takes_monotone = !is_plain || family.manner == Manner::Guest(Guest::Booster);
        let is_usual = |loss: &Objective| match loss {
            Objective::LogLoss => is_plain || is_transparent,
            Objective::Tweedie(_) => is_transparent,
            _ => *loss == Objective::SquaredError,
        };
        // Points must be the whole of a score.
        let takes_baseline = is_transparent && family.manner != Manner::Transparent(Form::Points);
        let excess = match (&self.loss, self.task) {
            _ if family.manner == Manner::Boosting => return Ok(()),
            (Some(loss), _) if !is_usual(loss) => format!("the loss {}", loss.name()),
            (_, Some(task @ (Task::Ranking | Task::Survival))) => format!("the task {task}"),
            _ if options.class_weight.is_some() && !votes => "class_weight".to_owned(),
            _ if !self.uses.baseline.is_empty() && !takes_baseline => "a baseline".to_owned(),
            _ if is_guest && self.uses.targets.len() > 1 => "several targets".to_owned(),
            _ if !takes_monotone && !options.monotone.is_empty() => "monotone".to_owned(),
            _ if (is_plain || is_transparent) && options.checkpoint.is_some() => {
                "a checkpoint".to_owned()
            }
            _ => return Ok(()),
        };
        let nature = match family.manner {
            Manner::Conditioning => "conditions a prior on its rows",
            Manner::Voting => "learns rules that vote",
            Manner::Descending => "fits a network to the usual loss",
            Manner::Guest(_) => "is a guest",
            Manner::Transparent(_) => "fits readable terms to a likelihood",
            _ => "averages its targets",
        };
        refuse(format!(
            "{name} {nature}, so it cannot take {excess}. Leave that out, or choose boost"
        ))
    }
}

/// The one that is named or implied, with its own options.
fn loss(options: &FitOptions) -> Result<Option<Objective>> {
    use Objective::{
        AbsoluteError, Aft, Cox, Huber, Lambdamart, LogLoss, Pairwise, Quantile, SquaredError,
        Tweedie,
    };
    let FitOptions { tweedie_power, huber_delta, quantiles, .. } = options;
    let name = options.loss.as_deref().or((!quantiles.is_empty()).then_some("quantile"));
    let given = [
        ("tweedie_power", tweedie_power.is_some(), "tweedie"),
        ("huber_delta", huber_delta.is_some(), "huber"),
        ("quantiles", !quantiles.is_empty(), "quantile"),
    ];
    if let Some((option, _, loss)) =
        given.into_iter().find(|&(_, is_given, loss)| is_given && name != Some(loss))
    {
        return refuse(format!("{option} is given. Choose the loss {loss} too, or leave it out"));
    }
    if let Some(power) = tweedie_power.filter(|&power| !(power > 1.0 && power < 2.0)) {
        return refuse(format!("tweedie_power is {power}. Give a number between 1 and 2"));
    }
    if let Some(delta) = huber_delta.filter(|&delta| !(delta.is_normal() && delta > 0.0)) {
        return refuse(format!("huber_delta is {delta}. Give a finite number above 0"));
    }
    let Some(name) = name else { return Ok(None) };
    let tweedie = |power| Tweedie(LogLink { power, has_exposure: options.exposure.is_some() });
    let all = [
        LogLoss,
        SquaredError,
        AbsoluteError,
        Huber { delta: huber_delta.unwrap_or(0.0) },
        Quantile { levels: quantiles.clone() },
        tweedie(1.0),
        tweedie(2.0),
        tweedie(tweedie_power.unwrap_or(USUAL_TWEEDIE_POWER)),
        Lambdamart,
        Pairwise,
        Cox { hazard: Vec::new() },
        Aft { scale: 1.0 },
    ];
    match all.iter().find(|loss| loss.name() == name) {
        Some(loss @ Quantile { .. }) if !loss.is_sound() || quantiles.len() > MOST_QUANTILES => {
            refuse(
                "quantiles must be up to 1,000 rising levels between 0 and 1. Give some, such as 0.1, 0.5 and 0.9",
            )
        }
        Some(loss) => Ok(Some(loss.clone())),
        None => refuse(format!(
            "there is no loss {}. {}",
            quoted(name),
            suggestion(name, all.iter().map(Objective::name))
        )),
    }
}

/// One for each class, with a mean of 1 over the rows; none if the options have none.
pub(crate) fn class_weights(
    options: &FitOptions,
    target: &Target,
    truth: &Truth,
) -> Result<Vec<f64>> {
    let Some(asked) = &options.class_weight else { return Ok(Vec::new()) };
    if !target.task.has_classes() || target.loss != Objective::LogLoss {
        let (task, loss) = (target.task, target.loss.name());
        return refuse(format!(
            "class_weight is for binary and multiclass under log_loss, not {task} under {loss}. Give row weights instead"
        ));
    }
    let mut sums = vec![OrderFreeSum::default(); target.classes.len()];
    (0..truth.rows()).for_each(|row| sums[truth.targets[row] as usize].add(truth.weight(row)));
    let sums: Vec<f64> = truth.shard.values(sums);
    let total: f64 = sums.iter().sum();
    let mut weights = vec![1.0; sums.len()];
    match asked {
        ClassWeight::Balanced => weights
            .iter_mut()
            .zip(&sums)
            .for_each(|(own, sum)| *own = (total / sum).min(*CLASS_WEIGHTS.end())),
        ClassWeight::Given(given) => {
            for (label, weight) in given {
                if !CLASS_WEIGHTS.contains(weight) {
                    return refuse(format!(
                        "class_weight gives {} the weight {weight}. Give a number from 1e-9 to 1e9",
                        quoted(label)
                    ));
                }
                weights[class(target, "class_weight has", label)?] = *weight;
            }
        }
    }
    let mean = weights.iter().zip(sums).map(|(weight, sum)| weight * sum).sum::<f64>() / total;
    Ok(weights.into_iter().map(|weight| weight / mean).collect())
}

/// How the options say that a class is chosen.
pub(crate) fn decision(options: &FitOptions, target: &Target) -> Result<Decision> {
    let (task, mut costs) = (target.task, Vec::new());
    if options.positive.is_some() && task != Task::Binary {
        return refuse(format!(
            "positive is for two classes, and the task is {task}. Leave it out"
        ));
    }
    if !options.cost.is_empty() && !task.has_classes() {
        return refuse(format!("cost is for classes, and the task is {task}. Leave it out"));
    }
    for (label, cost) in &options.cost {
        if !CLASS_WEIGHTS.contains(cost) {
            return refuse(format!(
                "cost gives {} the cost {cost}. Give a number from 1e-9 to 1e9",
                quoted(label)
            ));
        }
        costs.resize(target.classes.len(), 1.0);
        costs[class(target, "cost has", label)?] = *cost;
    }
    let positive = options
        .positive
        .as_ref()
        .map(|own| class(target, "positive is", &own.to_string()))
        .transpose()?;
    Ok(match costs[..] {
        [first, second] => {
            let threshold = Some(costs[1 - positive.unwrap_or(1)] / (first + second));
            Decision { positive, threshold, costs: Vec::new() }
        }
        _ => Decision { positive, threshold: None, costs },
    })
}

fn class(target: &Target, option: &str, label: &str) -> Result<usize> {
    let levels = Levels::new(&target.classes.iter().map(Label::level).collect::<Vec<_>>());
    let forms = [
        Some(Value::Text(label)),
        spelling::plain_value(label),
        spelling::flag(label).map(Value::Bool),
    ];
    let position = |value| match levels.encode(value, Origin::Typed) {
        Encoded::Number(position) if !position.is_nan() => Some(position as usize),
        _ => None,
    };
    forms.into_iter().flatten().find_map(position).ok_or_else(|| {
        Error::parameter(format!(
            "{option} {}, which is not a class. Choose from {}",
            quoted(label),
            listed(&target.class_names)
        ))
    })
}

/// The direction of each feature; none at all if no column has one.
pub(crate) fn directions(
    options: &FitOptions,
    schema: &Schema,
    target: &Target,
) -> Result<Vec<Option<Direction>>> {
    if options.monotone.is_empty() {
        return Ok(Vec::new());
    }
    if target.task == Task::Multiclass {
        return Err(Error::parameter(
            "monotone has no meaning for more than two classes. Leave it out, or predict one class against the rest",
        ));
    }
    for name in options.monotone.keys() {
        let problem = match schema.features().find(|column| column.name == *name) {
            Some(column) if column.role != Role::Categorical => continue,
            Some(_) => {
                "which is categorical. Give it as numbers in the order that you mean".to_owned()
            }
            None => format!(
                "which is not a feature. {}",
                suggestion(name, schema.features().map(|own| &own.name))
            ),
        };
        return Err(Error::parameter(format!("monotone has {}, {problem}", quoted(name))));
    }
    Ok(schema.features().map(|column| options.monotone.get(&column.name).copied()).collect())
}
