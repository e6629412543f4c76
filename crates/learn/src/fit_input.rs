//! What a learner is given to train on.

use tabmill_base::Result;
use tabmill_table::{Features, Rows, Schema, Storage};

use crate::{CustomLoss, Direction, Division, Loss, Metric, Stored, Target, Truth};

/// Features and labels of the same rows: scikit-learn's `X` and `y`.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    /// The encoded features.
    pub features: &'a Features<'a>,
    /// The targets and sample weights.
    pub truth: &'a Truth,
}

/// The data and options of one fit, other than the family's own parameters.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    /// The names, roles and levels of the features.
    pub schema: &'a Schema,
    /// The task, classes and loss.
    pub target: &'a Target,
    /// The training rows.
    pub examples: Examples<'a>,
    /// Validation sets, which are scored but never trained on. The last drives early stopping.
    pub valid: &'a [Examples<'a>],
    /// The held-out rows of each validation fold; one fold for a hold-out set, and none if there is
    /// a validation set or no score is wanted. A learner does not choose these itself.
    pub parts: &'a [Vec<usize>],
    /// The metric for early stopping.
    pub metric: Metric,
    /// The weight of each class in the loss; empty if all are equal.
    pub class_weights: &'a [f64],
    /// The derivatives of [`Objective::Custom`](crate::Objective::Custom).
    pub custom_loss: Option<&'a dyn CustomLoss>,
    /// A model of the same family, schema and target to continue training from.
    pub earlier: Option<&'a Stored>,
    /// Where to save progress, so that an interrupted fit can resume.
    pub checkpoint: Option<&'a dyn Checkpoint>,
    /// Whether to do the whole fit or only one fold of it.
    pub division: Division<'a>,
    /// The monotone constraint of each feature; empty if there are none.
    pub directions: &'a [Option<Direction>],
    /// Whether to clip inputs to their training range. A family that was chosen for the user must
    /// not extrapolate.
    pub clips_inputs: bool,
    /// The seed of all random choices.
    pub seed: u64,
    /// The time limit in seconds, for a learner that must divide it among its folds itself.
    pub seconds: f64,
    /// The memory budget, and where to put what exceeds it.
    pub storage: &'a Storage,
}

impl<'a> Training<'a> {
    /// An in-memory fit of some training rows, with every option at its default.
    pub fn new(schema: &'a Schema, target: &'a Target, examples: Examples<'a>) -> Self {
        Self {
            schema,
            target,
            examples,
            valid: &[],
            parts: &[],
            metric: Metric::of(target)[0],
            class_weights: &[],
            custom_loss: None,
            earlier: None,
            checkpoint: None,
            division: Division::WHOLE,
            directions: &[],
            clips_inputs: false,
            seed: 0,
            seconds: f64::INFINITY,
            storage: &Storage::Memory,
        }
    }

    /// The same input with these cross-validation folds, or with none if the slice is empty.
    pub fn with_parts(self, parts: &'a [Vec<usize>]) -> Self {
        Self { parts, ..self }
    }

    /// Calls `work` with an input that has only the sorted `rows`, and no validation set or folds.
    pub fn on_rows<T>(self, rows: &[usize], work: impl FnOnce(Training<'_>) -> T) -> T {
        let Examples { features, truth: labels } = self.examples;
        let table_rows: Vec<usize> = rows.iter().map(|&row| features.rows().at(row)).collect();
        let examples = Examples {
            features: &features.select(Rows::List(&table_rows)),
            truth: &labels.select(rows),
        };
        work(Training {
            examples,
            valid: &[],
            checkpoint: None,
            division: Division::WHOLE,
            ..self.with_parts(&[])
        })
    }

    /// The raw scores of the best constant model.
    pub fn constant_scores(&self) -> Vec<f64> {
        let labels = self.examples.truth;
        Loss::of(self.target, labels).base_scores(labels, 0..labels.rows())
    }
}

/// Storage for the state of one fit. The caller has checked that it belongs to this fit.
pub trait Checkpoint: Sync {
    /// The state that an earlier attempt saved last.
    fn saved(&self) -> Option<&Stored>;

    /// Replaces the saved state atomically.
    fn save(&self, state: &Stored) -> Result<()>;
}
