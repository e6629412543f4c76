//! What a learner is given to train on.

use tabmill_base::Result;
use tabmill_table::{Features, Rows, Schema, Storage};

use crate::{CustomLoss, Direction, FoldTask, Labels, Loss, Metric, Stored, Target};

/// Features and labels of the same rows: scikit-learn's `X` and `y`.
#[derive(Clone, Copy)]
pub struct LabelledData<'a> {
    /// The encoded features.
    pub features: &'a Features<'a>,
    /// The targets and sample weights.
    pub labels: &'a Labels,
}

/// The data and options of one fit, other than the family's own parameters.
#[derive(Clone, Copy)]
pub struct FitInput<'a> {
    /// The names, roles and levels of the features.
    pub schema: &'a Schema,
    /// The task, classes and loss.
    pub target: &'a Target,
    /// The training rows.
    pub train: LabelledData<'a>,
    /// Validation sets, which are scored but never trained on. The last drives early stopping.
    pub valid: &'a [LabelledData<'a>],
    /// The held-out rows of each validation fold; one fold for a hold-out set, and none if there is
    /// a validation set or no score is wanted. A learner does not choose these itself.
    pub folds: &'a [Vec<usize>],
    /// Whether those folds are only the learner's default, so that each of several targets with
    /// missing values may have folds of its own rows instead.
    pub has_default_folds: bool,
    /// The metric for early stopping.
    pub metric: Metric,
    /// The weight of each class in the loss; empty if all are equal.
    pub class_weights: &'a [f64],
    /// The derivatives of [`Objective::Custom`](crate::Objective::Custom).
    pub custom_loss: Option<&'a dyn CustomLoss>,
    /// A model of the same family, schema and target to continue training from.
    pub init_model: Option<&'a Stored>,
    /// Where to save progress, so that an interrupted fit can resume.
    pub checkpoint: Option<&'a dyn Checkpoint>,
    /// Whether to do the whole fit or only one fold of it.
    pub fold_task: FoldTask<'a>,
    /// The monotone constraint of each feature; empty if there are none.
    pub monotone: &'a [Option<Direction>],
    /// Whether to clip inputs to their training range. A family that was chosen for the user must
    /// not extrapolate.
    pub clips_inputs: bool,
    /// The seed of all random choices.
    pub seed: u64,
    /// The time limit in seconds, for a learner that must divide it among its folds itself.
    pub time_limit: f64,
    /// The memory budget, and where to put what exceeds it.
    pub storage: &'a Storage,
}

impl<'a> FitInput<'a> {
    /// An in-memory fit of some training rows, with every option at its default.
    pub fn new(schema: &'a Schema, target: &'a Target, data: LabelledData<'a>) -> Self {
        Self {
            schema,
            target,
            train: data,
            valid: &[],
            folds: &[],
            has_default_folds: false,
            metric: Metric::defaults_for(target)[0],
            class_weights: &[],
            custom_loss: None,
            init_model: None,
            checkpoint: None,
            fold_task: FoldTask::WHOLE,
            monotone: &[],
            clips_inputs: false,
            seed: 0,
            time_limit: f64::INFINITY,
            storage: &Storage::Memory,
        }
    }

    /// The same input with these cross-validation folds, or with none if the slice is empty.
    pub fn with_folds(self, parts: &'a [Vec<usize>]) -> Self {
        Self { folds: parts, ..self }
    }

    /// Calls `work` with an input that has only the sorted `rows`, and no validation set or folds.
    pub fn with_rows<T>(self, rows: &[usize], work: impl FnOnce(FitInput<'_>) -> T) -> T {
        let LabelledData { features, labels } = self.train;
        let table_rows: Vec<usize> = rows.iter().map(|&row| features.rows().at(row)).collect();
        let data = LabelledData {
            features: &features.select(Rows::List(&table_rows)),
            labels: &labels.select(rows),
        };
        work(FitInput {
            train: data,
            valid: &[],
            checkpoint: None,
            fold_task: FoldTask::WHOLE,
            has_default_folds: false,
            ..self.with_folds(&[])
        })
    }

    /// The raw scores of the best constant model.
    pub fn constant_scores(&self) -> Vec<f64> {
        let labels = self.train.labels;
        Loss::new(self.target, labels).base_scores(labels, 0..labels.rows())
    }
}

/// Storage for the state of one fit. The caller has checked that it belongs to this fit.
pub trait Checkpoint: Sync {
    /// The state that an earlier attempt saved last.
    fn saved(&self) -> Option<&Stored>;

    /// Replaces the saved state atomically.
    fn save(&self, state: &Stored) -> Result<()>;
}
