//! Whether a family supports what the options ask for.

use tabmill_base::Error;
use tabmill_learn::{Family, Losses, Task};

use crate::FitOptions;
use crate::options::task::TaskSpec;

/// Why a family cannot take part.
pub struct Unsupported {
    pub cause: String,
    hint: &'static str,
}

impl From<Unsupported> for Error {
    fn from(Unsupported { cause, hint }: Unsupported) -> Self {
        Self::parameter(format!("{cause}. {hint}"))
    }
}

/// What the options ask for that `family` cannot do, if anything.
pub fn unsupported(
    family: &dyn Family,
    task: &TaskSpec,
    options: &FitOptions,
    needs_checkpoint: bool,
) -> Option<Unsupported> {
    let can = family.capabilities();
    let refuse =
        |cause: &str, hint| Some(Unsupported { cause: format!("{} {cause}", family.name()), hint });
    if task.columns.noise.is_some() && !can.noise {
        return refuse(
            "cannot take a noise column",
            "Give its inverse as the weight, or choose gp",
        );
    }
    if options.exportable && !can.export {
        return refuse("cannot be exported", "Choose another family, or leave exportable out");
    }
    let keeps_rows = family.private_settings().iter().any(|(name, private)| {
        let given = options.params.get(&format!("{}.{name}", family.name()));
        given.is_some_and(|given| given != private)
    });
    if options.exportable && keeps_rows {
        return refuse(
            "cannot be exported if it stores its training rows",
            "Leave store_rows or exportable out",
        );
    }
    if !task.classes.is_empty() && !can.declared_classes {
        return refuse("learns only the classes that its rows have", "Leave classes out");
    }
    let option = match (&task.loss, task.task) {
        (Some(loss), _) if !can.losses.contains(loss) => format!("the loss {}", loss.name()),
        (_, Some(task @ (Task::Ranking | Task::Survival))) if can.losses != Losses::Any => {
            format!("the task {task}")
        }
        _ if options.class_weight.is_some() && !can.class_weight => "class_weight".to_owned(),
        _ if !task.columns.baseline.is_empty() && !can.baseline => "a baseline".to_owned(),
        _ if task.columns.targets.len() > 1 && !can.multi_target => "several targets".to_owned(),
        _ if !options.monotone.is_empty() && !can.monotone => "monotone".to_owned(),
        _ if needs_checkpoint && !can.checkpoint => "a checkpoint".to_owned(),
        _ => return None,
    };
    refuse(
        &format!("{}, so it cannot take {option}", can.summary),
        "Leave that out, or choose boost",
    )
}
