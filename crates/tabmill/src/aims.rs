//! What the options ask of the predictions: their task and loss.

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{Family, Form, Guest, LogLink, Manner, Objective, Task, Uses};
use tabmill_table::Label;

use crate::FitOptions;

const USUAL_TWEEDIE_POWER: f64 = 1.5;
const MOST_QUANTILES: usize = 1000;

/// As far as they are known before the table is read.
pub(crate) struct Aims {
    pub task: Option<Task>,
    pub loss: Option<Objective>,
    pub classes: Vec<Label>,
    /// An exposure is the baseline.
    pub uses: Uses<String>,
}

pub(crate) fn refuse<T>(message: impl Into<String>) -> Result<T> {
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
        let name = family.name;
        let conditions = family.manner == Manner::Conditioning;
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
        let votes = family.manner == Manner::Voting;
        let is_transparent = family.manner.is_transparent();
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
        Cox { hazard: Vec::new(), slope: None },
        Aft { scale: 1.0, periods: Vec::new(), shifts: Vec::new() },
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
