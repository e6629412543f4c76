//! The one declaration of each fit option. See [`super::declaration`] for the syntax.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tabmill_learn::{Direction, Task};
use tabmill_table::read::ReadOptions;
use tabmill_table::{Label, Role};

use super::declaration::Heading::{
    Classes, Columns, Resources, Resuming, Search, Target, Validation,
};
use super::declaration::{Declaration, Flag, fit_options};
use super::values::{ClassWeight, Cv, one_or_more, text_or_number};

/// The embedding model that is used if none is named. It is small, and fast on a CPU.
pub const DEFAULT_EMBEDDING: &str = "sentence-transformers/all-MiniLM-L6-v2";

// The struct is not indented, so that tests/released/interface.py finds its fields. The order of
// the fields is that of the serialised form, so a new option goes last.
fit_options! {
/// What to fit, and how. The fields are the flags of `tabmill fit`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FitOptions {
    /// The column to predict. Several columns must all hold numbers, or all hold 0 and 1.
    #[serde(deserialize_with = "one_or_more")]
    #[allowed("a list of names")]
    #[flag(long = "target", value_name = "COL", heading = Target, position = 0,
        help = "The column to predict; repeat it for multi-output regression or multilabel \
            classification")]
    pub target: Vec<String>,

    /// The task. By default it is inferred from the target.
    #[allowed("a task such as binary or regression")]
    #[flag(long = "task", value_name = "TASK", heading = Target, position = 2,
        help = "binary, multiclass, multilabel, regression, ranking or survival [default: \
                inferred from the target]")]
    pub task: Option<Task>,

    /// A loss such as `poisson` or `lambdamart`. It implies the task.
    #[allowed("text")]
    #[flag(long = "loss", value_name = "NAME", heading = Target, position = 3,
        help = "log_loss, squared_error, absolute_error, huber, quantile, poisson, gamma, \
                tweedie, lambdamart, pairwise, cox or aft; it implies the task")]
    pub loss: Option<String>,

    /// For `tweedie`, the variance power, between 1 and 2. The default is 1.5.
    #[allowed("a number between 1 and 2")]
    #[flag(long = "tweedie-power", value_name = "P", heading = Target, position = 4,
        help = "For --loss tweedie, between 1 and 2 [default: 1.5]")]
    pub tweedie_power: Option<f64>,

    /// For `huber`, the error above which the loss is linear. The default depends on the spread of
    /// the target.
    #[allowed("a number above 0")]
    #[flag(long = "huber-delta", value_name = "X", heading = Target, position = 5,
        help = "For --loss huber, the error above which the loss is linear [default: from the \
            target's spread]")]
    pub huber_delta: Option<f64>,

    /// The quantile levels to predict, in ascending order. They imply the loss `quantile`.
    #[serde(deserialize_with = "one_or_more")]
    #[allowed("a list of numbers between 0 and 1")]
    #[flag(long = "quantiles", value_name = "LEVELS", heading = Target, position = 6,
        is_comma_separated = true,
        help = "The quantiles to predict, such as 0.1,0.5,0.9")]
    pub quantiles: Vec<f64>,

    /// The metric for early stopping, which the leaderboard shows first. The default follows from
    /// the loss.
    #[allowed("text")]
    #[flag(long = "metric", value_name = "NAME", heading = Target, position = 7,
        help = "The metric for early stopping, which is also shown first [default: the loss's \
            own]")]
    pub metric: Option<String>,

    /// The weight of each class in training and in the choice of a class. Predicted probabilities
    /// are corrected back to the true prevalence.
    #[allowed("\"balanced\", or a mapping from classes to numbers")]
    #[flag(long = "class-weight", value_name = "LABEL=X", heading = Classes, position = 2,
        help = "A class's weight in training, or balanced; may be repeated")]
    pub class_weight: Option<ClassWeight>,

    /// For `tsetlin`, the full list of classes, in case these rows lack some that later rows have.
    #[allowed("a list of names")]
    pub classes: Vec<Label>,

    /// For ranking, the column that identifies each row's query.
    #[allowed("the name of a column")]
    #[flag(long = "query", value_name = "COL", heading = Columns, position = 0,
        help = "For ranking, the column that identifies each row's query")]
    pub query: Option<String>,

    /// For survival, a column that is true where the duration ended with the event.
    #[allowed("the name of a column")]
    #[flag(long = "event", value_name = "COL", heading = Columns, position = 1,
        help = "For survival, a column that is true where the duration ended with the event")]
    pub event: Option<String>,

    /// The cross-validation folds, for early stopping and scoring.
    #[allowed("a number of folds, or the name of a column, or in Python a splitter")]
    #[flag(long = "cv", value_name = "N|COL", heading = Validation, position = 1,
        help = "The number of cross-validation folds, or a column that has each row's fold")]
    pub cv: Option<Cv>,

    /// A column of times or numbers. Each row is then scored by a model of earlier rows only.
    #[allowed("the name of a column")]
    #[flag(long = "order-by", value_name = "COL", heading = Validation, position = 2,
        help = "A column of times or numbers; rows are then scored by models of earlier rows \
                alone")]
    pub order_by: Option<String>,

    /// The positive one of two classes, which raw scores, `monotone`, the threshold and F1 refer
    /// to. The default is the second in sorted order.
    #[allowed("one of the classes")]
    #[flag(long = "positive", value_name = "LABEL", heading = Classes, position = 0,
        allows_hyphen = true,
        help = "The positive class of a binary task, which scores, reasons, --monotone, the \
            threshold and f1 refer to [default: the second]")]
    pub positive: Option<Label>,

    /// By label, the cost of misclassifying a row of that class. Other classes cost 1.
    #[allowed("a mapping from classes to numbers")]
    #[flag(long = "cost", value_name = "LABEL=X", heading = Classes, position = 1,
        allows_hyphen = true,
        help = "The cost of misclassifying a row of a class, where the others cost 1; may be repeated")]
    pub cost: BTreeMap<String, f64>,

    /// A saved model to add rounds or epochs to.
    #[allowed("text")]
    #[flag(long = "init-model", value_name = "MODEL", heading = Resuming, position = 1,
        help = "A saved booster or Tsetlin machine to continue training")]
    pub init_model: Option<PathBuf>,

    /// A folder for checkpoints, from which the same job resumes if it is run again.
    #[allowed("text")]
    #[flag(long = "checkpoint", value_name = "DIR", heading = Resuming, position = 2,
        help = "A folder for checkpoints, from which the same command resumes if it is run again")]
    pub checkpoint: Option<PathBuf>,

    /// Monotone constraints, by column name.
    #[allowed("a mapping from column names to up or down")]
    #[flag(long = "monotone", value_name = "COL=WAY", heading = Columns, position = 2,
        help = "A monotone constraint on the effect of a column: up or down; may be repeated")]
    pub monotone: BTreeMap<String, Direction>,

    /// For `poisson`, `gamma` and `tweedie`, a column that the mean is proportional to. Prediction
    /// needs it too.
    #[allowed("the name of a column")]
    #[flag(long = "exposure", value_name = "COL", heading = Columns, position = 3,
        help = "A column that a count or an amount is proportional to, needed at predict too")]
    pub exposure: Option<String>,

    /// A column of row weights. Rows of weight 0 are left out.
    #[allowed("text")]
    #[flag(long = "weight", value_name = "COL", heading = Columns, position = 4,
        help = "A column of row weights; rows of weight 0 are left out")]
    pub weight: Option<String>,

    /// For `gp`, a column with the variance of each row's noise, which is then not learned.
    #[allowed("text")]
    #[flag(long = "noise", value_name = "COL", heading = Columns, position = 6,
        help = "For gp, a column with the variance of each row's noise")]
    pub noise: Option<String>,

    /// A column of group labels. The rows of one group are held out together.
    #[allowed("text")]
    #[flag(long = "group", value_name = "COL", heading = Columns, position = 5,
        help = "A column of group labels; the rows of one group stay in the same fold")]
    pub group: Option<String>,

    /// Columns of scores on the link scale that the model's scores are added to: one, or in
    /// multiclass one for each class. Prediction needs them too.
    #[allowed("a list of names")]
    #[flag(long = "baseline", value_name = "COL", heading = Columns, position = 7,
        help = "A column of scores on the link scale for the model to add to, needed at predict \
            too; in multiclass, repeat it for each class")]
    pub baseline: Vec<String>,

    /// Columns not to use.
    #[allowed("a list of names")]
    #[flag(long = "drop", value_name = "COL", heading = Columns, position = 8,
        appends = true,
        help = "A column not to use; may be repeated")]
    pub drop: Vec<String>,

    /// Column roles that override the inferred ones.
    #[allowed("a mapping from column names to roles such as categorical")]
    #[flag(long = "role", value_name = "COL=ROLE", heading = Columns, position = 9,
        help = "A column's role: numeric, categorical, text, datetime or id; may be repeated")]
    pub roles: BTreeMap<String, Role>,

    /// By column name, all the levels that the column may have.
    #[allowed("a mapping from column names to lists of levels")]
    pub categories: BTreeMap<String, Vec<Label>>,

    /// By column name, any value to store in the model's schema.
    #[allowed("a mapping from names to values")]
    pub metadata: BTreeMap<String, Value>,

    /// Settings for reading the tables, where detection is not enough.
    #[allowed("a mapping from names to values")]
    #[flag(long = "read", value_name = "KEY=VALUE", heading = Columns, position = 10,
        help = "A setting for reading the table: sheet, header_row, footer_rows, summary_rows, \
            delimiter, escape, decimal, encoding, date_order or missing; may be repeated")]
    pub read: ReadOptions,

    /// The families to try, such as `boost` or `glm`. The default is all that suit the job.
    #[allowed("a list of names")]
    #[flag(long = "models", value_name = "NAMES", heading = Search, position = 0,
        is_comma_separated = true,
        help = "The families to try: boost, forest, gp, tsetlin, mlp, glm, scorecard, rulefit or \
                additive, and the external models lightgbm, xgboost, catboost, ft_transformer, \
                tabicl or distilled_tabicl [default: all built-in families that suit the job]")]
    pub models: Vec<String>,

    /// How much work to do: `fast`, `balanced` or `best`. The default is `balanced`, or `fast` if
    /// exactly one family is named, which then trains one learner.
    #[allowed("text")]
    #[flag(long = "effort", value_name = "EFFORT", heading = Search, position = 1,
        help = "How much work to do: fast, balanced or best [default: balanced; with one family, \
                fast]")]
    pub effort: Option<String>,

    /// The longest that the fit may take, such as `90s`, `5m` or `1h`.
    #[serde(deserialize_with = "text_or_number")]
    #[allowed("text")]
    #[flag(long = "time-limit", value_name = "TIME", heading = Search, position = 2,
        help = "The longest that the fit may take, such as 90s, 5m or 1h")]
    pub time_limit: Option<String>,

    /// The maximum number of ensemble members. Each is then refitted on all rows, instead of being
    /// a mean over folds.
    #[allowed("a whole number above 0")]
    #[flag(long = "max-models", value_name = "N", heading = Search, position = 3,
        help = "The maximum number of ensemble members, each refitted on all rows, for a small \
                and quick model")]
    pub max_models: Option<usize>,

    /// Whether the model must be a single GLM, scorecard, rule set or additive model.
    #[allowed("true or false")]
    #[flag(long = "transparent", heading = Search, position = 5,
        help = "Give one GLM, scorecard, set of rules or additive model, and compare its score \
            with a booster's")]
    pub transparent: bool,

    /// Whether to use only models that [`Model::export`](crate::Model::export) can
    /// write.
    #[allowed("true or false")]
    #[flag(long = "exportable", heading = Search, position = 6,
        help = "Use only models that export can write")]
    pub exportable: bool,

    /// A sentence-transformers model or folder to embed text with. It needs the Python package.
    #[allowed("True, or the name or the folder of a sentence-transformers model")]
    #[flag(long = "embed", value_name = "MODEL", heading = Search, position = 4,
        implied_value = Some(DEFAULT_EMBEDDING),
        help = "Also embed text, with a sentence-transformers model or folder [default: \
                sentence-transformers/all-MiniLM-L6-v2]")]
    pub embed: Option<String>,

    /// Family parameters, by names such as `boost.max_depth`.
    #[allowed("a mapping from names to values")]
    #[flag(long = "set", value_name = "NAME=VALUE", heading = Search, position = 7,
        help = "A parameter, such as boost.max_depth=6; may be repeated")]
    pub params: BTreeMap<String, Value>,

    /// `cpu`, `auto`, `gpu`, `cuda[:N]`, `metal[:N]` or `vulkan[:N]`. The default is
    /// `TABMILL_DEVICE`, or else `cpu`.
    #[allowed("text")]
    #[flag(long = "device", value_name = "DEVICE", heading = Resources, position = 0,
        help = "cpu, auto, gpu, cuda[:N], metal[:N] or vulkan[:N] [default: TABMILL_DEVICE, or \
                cpu]")]
    pub device: Option<String>,

    /// The number of threads. The default is `TABMILL_THREADS`, or else every core that the process
    /// may use.
    #[allowed("a whole number that is not negative")]
    #[python("n_jobs")]
    #[flag(long = "threads", value_name = "N", heading = Resources, position = 1,
        help = "How many threads to use [default: TABMILL_THREADS, or all cores]")]
    pub threads: Option<usize>,

    /// A memory budget such as `2GB`. Cells and bins that exceed it are spilled to disk.
    #[allowed("text")]
    #[flag(long = "memory", value_name = "SIZE", heading = Resources, position = 2,
        help = "A budget such as 2GB; cells and bins that exceed it go to disk [default: none]")]
    pub memory: Option<String>,

    /// The folder that data is spilled to. The default is the system's temporary folder.
    #[allowed("text")]
    #[flag(long = "spill-dir", value_name = "DIR", heading = Resources, position = 3,
        help = "The folder for what exceeds --memory [default: the system's temporary folder]")]
    pub spill_dir: Option<PathBuf>,

    /// The seed of all random choices.
    #[allowed("a whole number that is not negative")]
    #[python("random_state")]
    #[flag(long = "seed", value_name = "N", heading = Resources, position = 4,
        help = "The seed of all random choices [default: 0]")]
    pub seed: u64,

    /// Whether to take the rows as independent, and not look for a time or a repeated entity.
    #[allowed("true or false")]
    #[flag(long = "independent-rows", heading = Validation, position = 5,
        help = "Shuffle the rows, without checking for dependence on time or on a repeated entity")]
    pub independent_rows: bool,

    /// The number of steps to forecast. The time is `order_by`, or else the only column of dates.
    #[allowed("a whole number above 0")]
    #[flag(long = "horizon", value_name = "N", heading = Validation, position = 6,
        help = "Train a model that forecasts this many steps of each series")]
    pub horizon: Option<usize>,

    /// For a forecast, the columns that together name each row's series.
    #[serde(deserialize_with = "one_or_more")]
    #[allowed("a list of names")]
    #[flag(long = "series", value_name = "COL", heading = Validation, position = 7,
        help = "With --horizon, a column that names each row's series; may be repeated")]
    pub series: Vec<String>,

    /// The maximum number of features. They are chosen by held-out loss, and the others are dropped.
    #[allowed("a whole number above 0")]
    #[flag(long = "max-features", value_name = "N", heading = Columns, position = 8,
        help = "Keep only the N features that lower the held-out loss most, so that predict needs no others")]
    pub max_features: Option<usize>,
}
}

impl FitOptions {
    pub(crate) fn fold_count(&self) -> Option<usize> {
        if let Some(Cv::Count(count)) = self.cv { Some(count) } else { None }
    }

    /// Whether any split lists its training rows, instead of training on all that it does not test.
    pub(crate) fn has_training_splits(&self) -> bool {
        matches!(&self.cv, Some(Cv::Splits(splits)) if splits.iter().any(|split| split.train.is_some()))
    }

    /// The group column, if it is a feature too. Later rows are mostly of known groups.
    pub(crate) fn group_as_feature(&self) -> Option<&String> {
        self.group.as_ref().filter(|group| self.order_by.is_some() && !self.drop.contains(group))
    }

    pub(crate) fn fold_column(&self) -> Option<&String> {
        if let Some(Cv::Column(name)) = &self.cv { Some(name) } else { None }
    }

    /// The default options for predicting the column `target`.
    pub fn new(target: impl Into<String>) -> Self {
        Self { target: vec![target.into()], ..Self::default() }
    }

    /// Sets one parameter, as in `set("boost.max_depth", 6)`. It is checked when training starts.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }
}
