//! What a model predicts: the target's task, classes and loss.
//!
//! [`infer`] finds the task and the classes in a column, and [`encode`] turns its cells into
//! numbers. On the way back, [`tweedie`] turns raw scores into responses, and [`decision`] picks a
//! class.

pub(crate) mod cells;
mod decision;
mod encode;
mod infer;
mod link;
mod spellings;

pub use decision::{DecisionRule, argmax};
pub use link::{KernelLink, expected_value};
use serde::{Deserialize, Serialize};
use tabmill_table::Label;

use crate::{Objective, SharedMetric, Task, TweedieLoss};

/// The description of what a model predicts. It holds no rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The names of the target columns; usually one.
    pub names: Vec<String>,
    /// The task.
    pub task: Task,
    /// The classes in sorted order. Empty unless the task is binary or multiclass.
    pub classes: Vec<Label>,
    /// Each class as it was written in the training table.
    pub class_names: Vec<String>,
    /// The loss that training minimises.
    pub loss: Objective,
    /// How a class is chosen from predicted probabilities.
    #[serde(default)]
    pub decision: DecisionRule,
    /// Whether the classes are the few values of a quantity, such as a rating, so that a
    /// prediction also has an expected value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_numeric_classes: bool,
    /// During a fit, the user's function that [`Metric::Custom`](crate::Metric::Custom) calls.
    #[serde(skip)]
    pub custom_metric: Option<SharedMetric>,
}

impl Target {
    /// A target with the task's default loss and no classes yet.
    pub fn new(names: Vec<String>, task: Task) -> Self {
        Self {
            names,
            task,
            classes: Vec::new(),
            class_names: Vec::new(),
            loss: Objective::default_for(task),
            decision: DecisionRule::default(),
            has_numeric_classes: false,
            custom_metric: None,
        }
    }

    /// The number of raw scores for each row.
    pub fn outputs(&self) -> usize {
        match &self.loss {
            Objective::Quantile { levels } => levels.len(),
            _ if self.task == Task::Multiclass => self.classes.len(),
            _ => self.names.len(),
        }
    }

    /// The name of each output: its quantile level, its class or its target column.
    pub fn output_names(&self) -> Vec<String> {
        match &self.loss {
            Objective::Quantile { levels } => levels.iter().map(f64::to_string).collect(),
            _ if self.task == Task::Multiclass => self.class_names.clone(),
            _ => self.names.clone(),
        }
    }

    /// The number of responses for each row. A binary model has one raw score but two
    /// probabilities; any other model has one response for each output.
    pub fn response_count(&self) -> usize {
        if self.task == Task::Binary { 2 } else { self.outputs() }
    }

    /// The parameters of the loss, if it is Poisson, gamma or Tweedie, all of which use a log link.
    pub fn tweedie(&self) -> Option<TweedieLoss> {
        if let Objective::Tweedie(link) = self.loss { Some(link) } else { None }
    }

    /// Whether the baseline's column is an exposure.
    pub fn has_exposure(&self) -> bool {
        self.tweedie().is_some_and(|link| link.has_exposure)
    }
}
