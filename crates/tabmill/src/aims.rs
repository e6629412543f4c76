//! What the options ask of the predictions: their loss, and their directions.

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{Direction, LogLink, Target, Task};
use tabmill_table::{Role, Schema};

use crate::FitOptions;

const LOSSES: [&str; 5] = ["log_loss", "squared_error", "poisson", "gamma", "tweedie"];
const USUAL_TWEEDIE_POWER: f64 = 1.5;

/// The options with the task that their loss implies, and with an exposure as the baseline.
pub(crate) fn settled(mut options: FitOptions) -> Result<(FitOptions, Option<LogLink>)> {
    let refuse = |message: String| Err(Error::parameter(message));
    let loss = options.loss.as_deref();
    if let Some(loss) = loss {
        let is_for_classes = loss == LOSSES[0];
        match options.task {
            _ if !LOSSES.contains(&loss) => {
                return refuse(format!(
                    "there is no loss {}. {}",
                    quoted(loss),
                    suggestion(loss, LOSSES)
                ));
            }
            Some(task) if is_for_classes == (task == Task::Regression) => {
                return refuse(format!(
                    "the loss {loss} does not suit the task {task}. Change one of them"
                ));
            }
            Some(_) => {}
            // Two classes make it binary.
            None => {
                options.task =
                    Some(if is_for_classes { Task::Multiclass } else { Task::Regression })
            }
        }
    }
    let power = match (loss, options.tweedie_power) {
        (Some("tweedie"), None) => Some(USUAL_TWEEDIE_POWER),
        (Some("tweedie"), Some(power)) if power > 1.0 && power < 2.0 => Some(power),
        (Some("tweedie"), Some(power)) => {
            return refuse(format!("tweedie_power is {power}. Give a number between 1 and 2"));
        }
        (_, Some(_)) => {
            return refuse("tweedie_power is given. Choose the loss tweedie too".into());
        }
        (Some("poisson"), None) => Some(1.0),
        (Some("gamma"), None) => Some(2.0),
        _ => None,
    };
    if let Some(exposure) = &options.exposure {
        if power.is_none() {
            return refuse(
                "an exposure is given. Choose the loss poisson, gamma or tweedie too".into(),
            );
        }
        if !options.baseline.is_empty() {
            return refuse("both an exposure and a baseline are given. Add the exposure's logarithm to the baseline, and give that alone".into());
        }
        options.baseline.push(exposure.clone());
    }
    let has_exposure = options.exposure.is_some();
    Ok((options, power.map(|power| LogLink { power, has_exposure })))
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
            Some(_) => "whose levels have no order. Give it as numbers".to_owned(),
            None => format!(
                "which is not a feature. {}",
                suggestion(name, schema.features().map(|own| &own.name))
            ),
        };
        return Err(Error::parameter(format!("monotone has {}, {problem}", quoted(name))));
    }
    Ok(schema.features().map(|column| options.monotone.get(&column.name).copied()).collect())
}
