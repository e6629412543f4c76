//! The estimated cost of training. It is computed from the table's shape and never timed, so that
//! a search gives the same model on any machine. The unit of work is about a second of one core.

use tabmill_table::{ColumnSchema, Role};

use crate::FitInput;
use crate::parameters::{Settings, number};

/// About when early stopping ends a booster, until one has been trained.
const DEFAULT_BOOSTING_ROUNDS: f64 = 500.0;

/// The size of a job, as far as its cost depends on it.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The number of training rows.
    pub rows: f64,
    /// The number of features.
    pub features: f64,
    /// The number of categorical features with so many levels that boosters use target statistics.
    pub high_cardinality_features: usize,
    /// The number of values in a row that are not zero, including generated features.
    pub nonzeros: f64,
    /// The number of histogram bins of all features together.
    pub bins: f64,
    /// The number of raw scores for each row.
    pub outputs: f64,
    /// Whether the task is classification.
    pub has_classes: bool,
    /// The number of models that one trial trains.
    pub fits: f64,
    /// The rounds that a booster needs at the default learning rate, which tell how hard the table
    /// is.
    pub boosting_rounds: f64,
}

fn has_high_cardinality(column: &ColumnSchema) -> bool {
    column.role == Role::Categorical && column.levels.len() > 32
}

/// What one column adds to a [`Shape`].
struct ColumnSize {
    nonzeros: f64,
    bins: f64,
}

impl ColumnSize {
    /// It depends on the values alone, since sparse storage must not change the model.
    fn new(column: &ColumnSchema, rows: f64, outputs: f64, is_wide_table: bool) -> Self {
        let cuts = column.summary.as_ref().map_or(0, |summary| summary.cuts.len());
        let counts = column.summary.as_ref().map_or(&[][..], |summary| &summary.counts);
        let total = counts.iter().sum::<u64>().max(1);
        let mode_fraction = counts.iter().max().map_or(0.0, |&count| count as f64 / total as f64);
        match column.role {
            Role::Text => Self { nonzeros: 120.0, bins: 8000.0 },
            Role::Datetime => Self { nonzeros: 5.0, bins: 550.0 },
            Role::Categorical if has_high_cardinality(column) => Self {
                nonzeros: 2.0 + 2.0 * outputs.min(8.0),
                bins: 100.0 * (1.0 + outputs.min(8.0)),
            },
            Role::Categorical => Self { nonzeros: 1.0, bins: column.levels.len() as f64 + 2.0 },
            _ if mode_fraction > 0.9 && is_wide_table => {
                Self { nonzeros: 3.0 * (1.0 - mode_fraction), bins: 8.0 }
            }
            _ if cuts < 12 => Self { nonzeros: 1.0, bins: 2.0 * cuts as f64 + 2.0 },
            _ => Self { nonzeros: 1.0, bins: rows.min(200.0) },
        }
    }
}

impl Shape {
    /// The shape of `input`, for trials that each train `fits` models.
    pub fn new(input: FitInput<'_>, fits: usize) -> Self {
        let features = input.train.features.width();
        let mut shape = Self {
            rows: input.train.labels.rows() as f64,
            features: features as f64,
            high_cardinality_features: input
                .schema
                .features()
                .filter(|column| has_high_cardinality(column))
                .count(),
            nonzeros: 0.0,
            bins: 0.0,
            outputs: input.target.outputs() as f64,
            has_classes: input.target.task.has_probabilities(),
            fits: fits as f64,
            boosting_rounds: DEFAULT_BOOSTING_ROUNDS,
        };
        for column in input.schema.features() {
            let size = ColumnSize::new(column, shape.rows, shape.outputs, features > 100);
            shape.nonzeros += size.nonzeros;
            shape.bins += size.bins;
        }
        shape
    }

    /// The same with more numeric `columns`.
    #[must_use]
    pub fn with_more_columns(self, columns: usize) -> Self {
        let more = columns as f64;
        Self {
            features: self.features + more,
            nonzeros: self.nonzeros + more,
            bins: self.bins + more * self.rows.min(255.0),
            ..self
        }
    }

    /// The same with another number of `rows`.
    #[must_use]
    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows: rows as f64, ..self }
    }

    /// The factor by which a refit on all rows adds to the work of the folds.
    pub fn refit_factor(&self) -> f64 {
        1.0 + 1.0 / self.fits
    }

    /// The nanoseconds to grow a tree of so many `leaves` for each output.
    pub fn tree_nanoseconds(&self, leaves: f64, settings: &Settings) -> f64 {
        let max_features = number(settings, "max_features").unwrap_or(1.0);
        let histograms = self.rows * (25.0 + 0.15 * self.nonzeros * leaves.log2());
        let split_search = leaves * (500.0 + self.bins * (1.0 + 2.0 * max_features));
        self.outputs * (histograms + split_search)
    }
}

/// The cost of a trial that trains in steps: rounds, epochs or trees.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The work of one step in all of the trial's models.
    pub step_work: f64,
    /// The expected number of steps.
    pub steps: f64,
}

impl Cost {
    /// The cost of `steps` that each take so many `nanoseconds` in one model.
    pub fn new(shape: &Shape, nanoseconds: f64, steps: f64) -> Self {
        Self { step_work: 1e-9 * shape.fits * nanoseconds, steps }
    }

    /// The work of the whole trial.
    pub fn work(self) -> f64 {
        self.step_work * self.steps
    }
}
