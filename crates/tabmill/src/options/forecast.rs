//! Checks the options of a model that forecasts.

use tabmill_auto::SeriesLayout;
use tabmill_base::Result;
use tabmill_learn::{Objective, Task};

use super::task::{TaskSpec, refuse};
use crate::FitOptions;

pub(crate) fn check(options: &FitOptions, task: &TaskSpec) -> Result<()> {
    let Some(horizon) = options.horizon else {
        return match options.series.is_empty() {
            true => Ok(()),
            false => refuse(
                "series are given, but no horizon. Give the number of steps to forecast (--horizon, or horizon=)",
            ),
        };
    };
    if !(1..=SeriesLayout::MAX_HORIZON).contains(&horizon) {
        return refuse(format!(
            "the horizon is {horizon}. Give a number of steps from 1 to 10,000"
        ));
    }
    if task.task != Some(Task::Regression) || options.target.len() > 1 {
        return refuse("a forecast needs one numeric target. Give one, and leave the task out");
    }
    if let Some(loss) = task
        .loss
        .as_ref()
        .filter(|loss| !matches!(loss, Objective::SquaredError | Objective::AbsoluteError))
    {
        return refuse(format!(
            "a forecast cannot take the loss {}. Leave it out, or choose absolute_error. A target that was never negative gets no negative forecast",
            loss.name()
        ));
    }
    if options.group.is_some() {
        return refuse(
            "both a group and a horizon are given. Give that column as the series (--series, or series=)",
        );
    }
    let others = [
        ("cv", options.cv.is_some()),
        ("baseline", !options.baseline.is_empty()),
        ("noise", options.noise.is_some()),
        ("monotone", !options.monotone.is_empty()),
        ("transparent", options.transparent),
        ("exportable", options.exportable),
        ("embed", options.embed.is_some()),
        ("independent_rows", options.independent_rows),
    ];
    match others.into_iter().find(|&(_, is_given)| is_given) {
        Some((name, _)) => refuse(format!(
            "a forecast cannot take {name}. Leave out either that option or the \
                horizon"
        )),
        None => Ok(()),
    }
}
