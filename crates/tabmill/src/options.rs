use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{Direction, Task};
use tabmill_table::read::ReadOptions;
use tabmill_table::{Label, Role};

/// The model that embeds text if none is named: small, and quick on a CPU.
pub const USUAL_EMBEDDING: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// What to fit, and how. The fields are the flags of `tabmill fit`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FitOptions {
    /// The column to predict, or several that all hold numbers or all hold 0 and 1.
    #[serde(deserialize_with = "one_or_more")]
    pub target: Vec<String>,
    /// Inferred from the target if absent.
    pub task: Option<Task>,
    /// A loss such as `poisson` or `lambdamart`. It implies the task.
    pub loss: Option<String>,
    /// For `tweedie`, the power of the mean that the variance follows: between 1 and 2, or else 1.5.
    pub tweedie_power: Option<f64>,
    /// For `huber`, the error from which the loss is linear. The default is from the targets' spread.
    pub huber_delta: Option<f64>,
    /// The rising levels to predict. They imply the loss `quantile`.
    #[serde(deserialize_with = "one_or_more")]
    pub quantiles: Vec<f64>,
    /// What early stopping follows and the leaderboard shows first. The default is the loss's own.
    pub metric: Option<String>,
    /// How much each class counts in training and in the choice of a class. Probabilities keep to the true prevalence.
    pub class_weight: Option<ClassWeight>,
    /// For `tsetlin`, all classes, if the rows may lack some that later rows will have.
    pub classes: Vec<Label>,
    /// For ranking, a column of labels that the rows of one query share.
    pub query: Option<String>,
    /// For survival, a column that is true where the duration ended with the event.
    pub event: Option<String>,
    /// The folds to stop and score on.
    pub cv: Option<Cv>,
    /// A column of times or numbers. Rows are then scored by models of earlier rows alone.
    pub order_by: Option<String>,
    /// Of two classes, the one that raw scores, `monotone`, a threshold and F1 are about. The default is the second.
    pub positive: Option<Label>,
    /// By label, the cost of missing a row of that class; 1 for the others.
    pub cost: BTreeMap<String, f64>,
    /// A saved model to add rounds or epochs to.
    pub init_model: Option<PathBuf>,
    /// A folder for snapshots, from which the same job goes on if it is run again.
    pub checkpoint: Option<PathBuf>,
    /// For some columns, the only way that they may move the prediction.
    pub monotone: BTreeMap<String, Direction>,
    /// For `poisson`, `gamma` and `tweedie`, a column that the mean is proportional to. Every table to
    /// be predicted needs it too.
    pub exposure: Option<String>,
    /// A column of row weights. Rows of weight 0 are left out.
    pub weight: Option<String>,
    /// For `gp`, a column with the variance of each row's noise, which is then not learned.
    pub noise: Option<String>,
    /// A column of labels. Rows that share one are held out together.
    pub group: Option<String>,
    /// Columns of scores on the link scale that the model adds to: one, or with over two classes one
    /// for each. Every table to be predicted needs them too.
    pub baseline: Vec<String>,
    /// Columns not to use.
    pub drop: Vec<String>,
    /// Roles of columns, in place of those that would be inferred.
    pub roles: BTreeMap<String, Role>,
    /// For some columns, all the levels that they may have.
    pub categories: BTreeMap<String, Vec<Label>>,
    /// For some columns, anything to store in the model's schema.
    pub metadata: BTreeMap<String, Value>,
    /// What cannot be detected about the tables.
    pub read: ReadOptions,
    /// The families to try, such as `boost` or `glm`. The default is all that suit the job.
    pub models: Vec<String>,
    /// How much work to do. `fast`, `balanced` or `best`. The default is `balanced`, or `fast` if
    /// exactly one family is named, which is then one learner.
    pub effort: Option<String>,
    /// The longest that the fit may take, such as `90s`, `5m` or `1h`.
    #[serde(deserialize_with = "text_or_number")]
    pub time_limit: Option<String>,
    /// The most members of an ensemble. Each is then one model of all rows, rather than a mean of folds.
    pub max_models: Option<usize>,
    /// Whether the model is to be one GLM, scorecard, set of rules or additive model, with nothing around it.
    pub transparent: bool,
    /// Whether to use only families and columns that [`Model::export`](crate::Model::export) can write.
    pub exportable: bool,
    /// A sentence-transformers model or folder to embed text with. Only the Python package can.
    pub embed: Option<String>,
    /// Parameters by names such as `boost.max_depth`.
    pub params: BTreeMap<String, Value>,
    /// `cpu`, `auto`, `gpu`, `cuda[:N]`, `metal[:N]` or `vulkan[:N]`. The default is
    /// `TABMILL_DEVICE`, or else `cpu`.
    pub device: Option<String>,
    /// The default is `TABMILL_THREADS`, or else every core that the process may use.
    pub threads: Option<usize>,
    /// A budget such as `2GB`. Cells and bins that exceed it go to disk.
    pub memory: Option<String>,
    /// The folder for them. The default is the system's temporary folder.
    pub spill_dir: Option<PathBuf>,
    /// The source of all random choices.
    pub seed: u64,
}

/// The folds that a model is scored on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Cv {
    /// So many, or with [`FitOptions::order_by`] so many periods.
    Count(usize),
    /// One for each label of this column, which is not a feature.
    Column(String),
    /// These splits, as a scikit-learn splitter gives them. A row is scored by the first that tests it.
    Splits(Vec<Split>),
}

/// Rows by their positions in the table, from 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// Those to learn from; all that are not tested if absent.
    pub train: Option<Vec<usize>>,
    /// Those to score.
    pub test: Vec<usize>,
}

/// How much each class counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClassWeight {
    /// All classes as much as each other, however many rows they have.
    Balanced,
    /// By label; 1 for the others.
    #[serde(untagged)]
    Given(BTreeMap<String, f64>),
}

fn one_or_more<'d, D: Deserializer<'d>, T: Deserialize<'d>>(given: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Either<T> {
        One(T),
        More(Vec<T>),
    }
    Either::deserialize(given).map(|either| match either {
        Either::One(one) => vec![one],
        Either::More(all) => all,
    })
}

fn text_or_number<'d, D: Deserializer<'d>>(given: D) -> Result<Option<String>, D::Error> {
    let text = |own: Value| own.as_str().map_or_else(|| own.to_string(), str::to_owned);
    Ok(Option::<Value>::deserialize(given)?.map(text))
}

impl FitOptions {
    pub(crate) fn fold_count(&self) -> Option<usize> {
        if let Some(Cv::Count(count)) = self.cv { Some(count) } else { None }
    }

    /// Whether some split learns from fewer rows than all that it does not test.
    pub(crate) fn has_training_splits(&self) -> bool {
        matches!(&self.cv, Some(Cv::Splits(splits)) if splits.iter().any(|split| split.train.is_some()))
    }

    pub(crate) fn fold_column(&self) -> Option<&String> {
        if let Some(Cv::Column(name)) = &self.cv { Some(name) } else { None }
    }

    /// The defaults for predicting the column `target`.
    pub fn new(target: impl Into<String>) -> Self {
        Self { target: vec![target.into()], ..Self::default() }
    }

    /// Sets one parameter, as in `set("boost.max_depth", 6)`. It is checked when training starts.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Options from a configuration file. An error names the key at fault.
    #[doc(hidden)]
    pub fn from_keys(keys: Map<String, Value>) -> Result<Self> {
        Self::from_spelled_keys(keys, &[])
    }

    /// [`Self::from_keys`] with messages in Python's names.
    #[doc(hidden)]
    pub fn from_keywords(keys: Map<String, Value>) -> Result<Self> {
        Self::from_spelled_keys(keys, &[("threads", "n_jobs"), ("seed", "random_state")])
    }

    fn from_spelled_keys(
        keys: Map<String, Value>,
        spellings: &[(&str, &'static str)],
    ) -> Result<Self> {
        if let Ok(options) = Self::deserialize(&keys) {
            return Ok(options);
        }
        // One key at a time, to find the one at fault.
        let Value::Object(mut known) = json!(Self::default()) else {
            unreachable!("a struct is an object")
        };
        let spelled = |name: &String| {
            spellings.iter().find(|(own, _)| own == name).map_or(name.clone(), |(_, s)| (*s).into())
        };
        let mut options = Self::default();
        for (name, value) in keys {
            let Some(slot) = known.get_mut(&name) else {
                let cure = suggestion(&name, known.keys().map(spelled));
                return Err(Error::parameter(format!(
                    "there is no option {}. {cure}",
                    quoted(name)
                )));
            };
            let default = std::mem::replace(slot, value.clone());
            options = Self::deserialize(&known)
                .map_err(|_| refusal(&name, &value, &default).within(spelled(&name)))?;
        }
        Ok(options)
    }
}

/// Why `value` does not suit the option `name`.
fn refusal(name: &str, value: &Value, default: &Value) -> Error {
    let own = match (name, value) {
        ("task", Value::String(task)) => task.parse::<Task>().err(),
        ("roles", Value::Object(roles)) => {
            roles.values().find_map(|r| r.as_str()?.parse::<Role>().err())
        }
        ("read", _) => ReadOptions::try_from(value.clone()).err(),
        _ => None,
    };
    let wanted = match (name, default) {
        ("task", _) => "a task such as binary or regression",
        ("roles", _) => "a mapping from column names to roles such as categorical",
        ("categories", _) => "a mapping from column names to lists of levels",
        ("monotone", _) => "a mapping from column names to up or down",
        ("tweedie_power", _) => "a number between 1 and 2",
        ("huber_delta", _) => "a number above 0",
        ("quantiles", _) => "a list of numbers between 0 and 1",
        ("class_weight", _) => "\"balanced\", or a mapping from classes to numbers",
        ("cv", _) => "a number of folds, or the name of a column, or in Python a splitter",
        ("cost", _) => "a mapping from classes to numbers",
        ("positive", _) => "one of the classes",
        ("transparent" | "exportable", _) => "true or false",
        ("embed", _) => "True, or the name or the folder of a sentence-transformers model",
        ("max_models", _) => "a whole number above 0",
        ("exposure" | "query" | "event" | "order_by", _) => "the name of a column",
        ("threads" | "seed", _) => "a whole number that is not negative",
        (_, Value::Object(_)) => "a mapping from names to values",
        (_, Value::Array(_)) => "a list of names",
        _ => "text",
    };
    own.unwrap_or_else(|| {
        let shown: String = value.to_string().chars().take(80).collect();
        Error::parameter(format!("{shown} is not allowed. Give {wanted}"))
    })
}

/// How to predict or evaluate.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PredictOptions {
    /// Columns to repeat beside the predictions, besides those with the role `id`.
    pub keep: Vec<String>,
    /// Refuse a level or class that training did not have, and a number far outside its range in training.
    pub strict: bool,
    /// For `evaluate`, a column of row weights. The default is the one that training had.
    pub weight: Option<String>,
    /// For `predict`, use only so many of a booster's rounds.
    pub rounds: Option<usize>,
    /// For `predict` in survival, the times at which to give the chance of no event so far.
    pub times: Vec<f64>,
    /// For `predict` in regression, also give the range that a new observation has this chance to lie in.
    pub interval: Option<f64>,
    /// For `predict` with classes, also give the set that has this chance to hold the true one.
    pub label_set: Option<f64>,
    /// For `predict`, also give so many columns that move each row's score the most.
    pub reasons: Option<usize>,
    /// For `predict` with two classes, the probability from which the positive one is given.
    pub threshold: Option<f64>,
    /// For `predict`, also give the node that each row ends in, in each tree.
    pub leaves: bool,
    /// What cannot be detected about the table.
    pub read: ReadOptions,
    /// A budget such as `200MB`, which makes the batches of a file smaller.
    pub memory: Option<String>,
    /// As in [`FitOptions::threads`].
    pub threads: Option<usize>,
}
