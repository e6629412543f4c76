//! The task and the loss that the options ask for.

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{LossOptions, Objective, SpecialColumns, Task};
use tabmill_table::Label;

use crate::FitOptions;

const MAX_QUANTILES: usize = 1000;

/// What is to be predicted, as far as that is known before the table is read.
#[derive(Clone)]
pub(crate) struct TaskSpec {
    pub task: Option<Task>,
    pub loss: Option<Objective>,
    pub classes: Vec<Label>,
    /// The targets, weights and the like. An exposure is the baseline.
    pub columns: SpecialColumns<String>,
}

pub(crate) fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::parameter(message))
}

impl TaskSpec {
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
        let columns =
            SpecialColumns { targets: target, weight, baseline, event, query, group, noise };
        // Two classes make it binary, and several targets multilabel.
        let tasks = [Task::Multiclass, Task::Regression, Task::Ranking, Task::Survival];
        let task_of_loss =
            loss.as_ref().and_then(|loss| tasks.into_iter().find(|&task| loss.supports(task)));
        let task_of_column = columns
            .query
            .as_ref()
            .map(|_| Task::Ranking)
            .or(columns.event.as_ref().map(|_| Task::Survival));
        let spec = Self {
            task: options
                .task
                .or(task_of_loss)
                .or(task_of_column)
                .or(options.horizon.map(|_| Task::Regression)),
            loss,
            classes: options.classes.clone(),
            columns,
        };
        spec.check().map(|()| spec)
    }

    pub fn check(&self) -> Result<()> {
        let Self { task, loss, columns, .. } = self;
        if let Some((task, loss)) =
            task.zip(loss.as_ref()).filter(|(task, loss)| !loss.supports(*task))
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
        let required_columns = [
            (
                Task::Ranking,
                &columns.query,
                "query",
                "that identifies the rows to be ranked together",
            ),
            (Task::Survival, &columns.event, "event", "that is true where the event was observed"),
        ];
        for (its_task, column, name, what) in required_columns {
            match (*task == Some(its_task), column) {
                (true, None) => {
                    return refuse(format!(
                        "{its_task} needs a column {what}. Give it as the {name} (--{name}, or {name}=)"
                    ));
                }
                (false, Some(_)) => {
                    return refuse(format!(
                        "the {name} is only for {its_task}. Leave it out, or choose that task and one of its losses"
                    ));
                }
                (true, _) if columns.targets.len() > 1 => {
                    return refuse(format!("{its_task} has one target. Give only one"));
                }
                _ => {}
            }
        }
        match (columns.targets.len(), loss) {
            (1, _) if *task == Some(Task::Multilabel) => refuse(
                "multilabel needs a target column for each label. Give several, or choose binary",
            ),
            (2.., Some(loss)) if !loss.supports_multiple_targets() => refuse(format!(
                "the loss {} takes one target. Fit a model for each, or choose another loss",
                loss.name()
            )),
            _ => Ok(()),
        }
    }
}

/// The loss that is named or implied, with its parameters.
fn loss(options: &FitOptions) -> Result<Option<Objective>> {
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
    let all = Objective::choices(LossOptions {
        tweedie_power: *tweedie_power,
        huber_delta: *huber_delta,
        quantiles,
        has_exposure: options.exposure.is_some(),
    });
    match all.iter().find(|loss| loss.name() == name) {
        Some(loss @ Objective::Quantile { .. })
            if !loss.is_valid() || quantiles.len() > MAX_QUANTILES =>
        {
            refuse(
                "quantiles must be up to 1,000 ascending levels between 0 and 1. Give some, such as 0.1, 0.5 and 0.9",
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
