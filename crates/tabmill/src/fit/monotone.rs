//! Resolves the option `monotone` to a constraint for each feature.

use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{Direction, Target, Task};
use tabmill_table::{Role, Schema};

use crate::FitOptions;

/// The monotone constraint of each feature. Empty if no column is constrained.
pub(crate) fn monotone_constraints(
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
                "which is categorical. Give it as an ordered category, or as numbers in the order that you mean".to_owned()
            }
            None => format!(
                "which is not a feature. {}",
                suggestion(name, schema.features().map(|column| &column.name))
            ),
        };
        return Err(Error::parameter(format!("monotone has {}, {problem}", quoted(name))));
    }
    // Learners constrain the score of the second class, so a positive first class reverses them.
    let for_learner = |given: &Direction| {
        if target.decision.scores_first_class { given.reversed() } else { *given }
    };
    Ok(schema
        .features()
        .map(|column| options.monotone.get(&column.name).map(for_learner))
        .collect())
}
