//! How much work a trial is, from the table's shape alone, so that an effort gives the same model
//! on any machine. The unit is about a second of one core.

use tabmill_learn::parameters::{Setting, Settings, json};
use tabmill_learn::{Family, Form, Guest, Manner, Training};
use tabmill_table::Role;

use crate::Splits;

/// About when early stopping ends, before a booster has shown it.
const USUAL_ROUNDS: f64 = 500.0;
const FEWEST_ROUNDS: f64 = 50.0;
const FEWEST_EPOCHS: f64 = 3.0;
/// The least rounds, and the least epochs, that are worth having.
const MIN_ROUNDS: f64 = 10.0;
const MIN_EPOCHS: f64 = 2.0;
/// To select, measure and check, for each held-out row and output.
const NANOSECONDS_PER_SCORE: f64 = 250.0;
/// A text has about so many grams that are kept, and a column of them so many bins.
const GRAMS: [f64; 2] = [60.0, 30_000.0];

#[derive(Clone, Copy)]
pub struct Size {
    pub rows: f64,
    features: f64,
    /// Those of a row that are not zero.
    cells: f64,
    bins: f64,
    outputs: f64,
    has_classes: bool,
    pub fits: f64,
    held_out_share: f64,
    /// That a booster runs at the usual rate.
    pub rounds: f64,
}

fn is_penalised(settings: &Settings) -> bool {
    settings.get("choose_alpha") == Some(&json!(true))
        || settings.get("alpha").and_then(Setting::as_f64).is_some_and(|alpha| alpha > 0.0)
}

impl Size {
    pub fn new(Training { schema, target, examples, .. }: Training<'_>, fits: usize) -> Self {
        let rows = examples.truth.rows() as f64;
        let outputs = target.outputs() as f64;
        let mut cells = 0.0;
        let mut bins = 0.0;
        for column in schema.features() {
            let (cuts, counts) = column
                .summary
                .as_ref()
                .map_or((0, &[][..]), |own| (own.cuts.len(), &own.counts[..]));
            // By the values, since how they are kept must not change the model.
            let commonest = counts
                .iter()
                .max()
                .map_or(0.0, |&own| own as f64 / counts.iter().sum::<u64>().max(1) as f64);
            let is_rare = commonest > 0.9;
            let [more_cells, more_bins] = match column.role {
                Role::Text => GRAMS,
                Role::Datetime => [5.0, 550.0],
                Role::Categorical if column.levels.len() > 32 => {
                    [2.0 + 2.0 * outputs.min(8.0), 100.0 * (1.0 + outputs.min(8.0))]
                }
                Role::Categorical => [1.0, column.levels.len() as f64 + 2.0],
                _ if is_rare && examples.features.width() > 100 => [3.0 * (1.0 - commonest), 8.0],
                _ => [1.0, if cuts < 12 { 2.0 * cuts as f64 + 2.0 } else { rows.min(200.0) }],
            };
            (cells, bins) = (cells + more_cells, bins + more_bins);
        }
        let features = examples.features.width() as f64;
        let has_classes = target.task.has_probabilities();
        Self {
            rows,
            features,
            cells,
            bins,
            outputs,
            has_classes,
            fits: fits as f64,
            held_out_share: 1.0,
            rounds: USUAL_ROUNDS,
        }
    }

    /// With so many more numeric columns.
    pub fn wider(self, columns: usize) -> Self {
        let more = columns as f64;
        Self {
            features: self.features + more,
            cells: self.cells + more,
            bins: self.bins + more * self.rows.min(255.0),
            ..self
        }
    }

    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows: rows as f64, ..self }
    }

    /// Under these `splits` of so many `rows`.
    pub fn with_splits(self, splits: &Splits, rows: usize) -> Self {
        let held_out_share = splits.held().len() as f64 / rows as f64;
        Self { fits: splits.fits() as f64, held_out_share, ..self }
    }

    /// The work that so many `threads` do in a second. They help less and less.
    pub fn speedup(threads: usize) -> f64 {
        (threads as f64).powf(0.8)
    }

    /// That of a booster that stops early.
    pub fn usual_rate(&self) -> f64 {
        (0.1 * (self.rows / 1e5).sqrt().sqrt()).clamp(0.02, 0.2)
    }

    /// The work of a round, an epoch or a tree, and about how many there will be.
    fn steps(&self, family: &Family, settings: &Settings) -> [f64; 2] {
        let number = |name: &str| settings.get(name).and_then(Setting::as_f64);
        let Self { rows, cells, bins, outputs, features, .. } = *self;
        let columns = number("max_features").unwrap_or(1.0);
        let tree = |leaves: f64| {
            outputs
                * (rows * (25.0 + 0.15 * cells * leaves.log2())
                    + leaves * (500.0 + bins * (1.0 + 2.0 * columns)))
        };
        let [nanoseconds, steps] = match family.manner {
            Manner::Boosting => {
                let leaves = number("max_leaf_nodes").unwrap_or(
                    (1_u64 << number("max_depth").map_or(6, |own| own.min(16.0) as u64)) as f64,
                );
                let slowness =
                    self.usual_rate() / number("learning_rate").unwrap_or(self.usual_rate());
                let rounds = self.rounds * slowness.sqrt() * (64.0 / leaves).sqrt().sqrt() + 100.0;
                // Leaf by leaf, each split is a pass of its own.
                let passes = if number("max_leaf_nodes").is_some() { 2.0 } else { 1.0 };
                [
                    passes * tree(leaves.min(rows)),
                    rounds.min(number("n_estimators").unwrap_or(3000.0)),
                ]
            }
            Manner::Averaging => [
                3.0 * tree((rows / 8.0).clamp(2.0, 1500.0)) * (1.0 + 1.0 / self.fits),
                number("n_estimators").unwrap_or(200.0),
            ],
            Manner::Descending => {
                let width = number("width").unwrap_or(128.0);
                let layers = number("n_layers").unwrap_or(2.0);
                let inputs = 8.0 * cells.max(features).min(32.0);
                let weights = width * (inputs + width * (layers - 1.0) + outputs);
                let of_row = number("n_members").unwrap_or(4.0)
                    * (0.08 * weights + 3.0 * width * layers)
                    + 20.0 * cells;
                [
                    rows * of_row + rows.sqrt() * (weights + 2.0 * bins),
                    // A table that keeps a booster going keeps a network going too.
                    (25.0 + self.rounds / 30.0).min(number("epochs").unwrap_or(f64::MAX)),
                ]
            }
            Manner::Conditioning => {
                let sites = rows.min(5000.0);
                let solves = if self.has_classes { 4.0 * outputs } else { 1.0 };
                let kernels = if self.has_classes { 1.0 } else { outputs };
                [kernels * rows * sites * (0.03 * sites * solves + 1.5 * features + 20.0), 40.0]
            }
            Manner::Transparent(Form::Coefficients) => {
                [outputs * (rows * (3.0 * cells + 20.0 * outputs) + 10.0 * bins.min(rows)), 200.0]
            }
            Manner::Transparent(Form::Points) => [rows * features, 300.0],
            Manner::Transparent(Form::Rules) => [rows * outputs, 20_000.0 + 500.0 * features],
            Manner::Transparent(Form::Curves) => {
                [outputs * (2.0 * rows + 2000.0) * features.max(20.0), 500.0]
            }
            Manner::Guest(Guest::Booster | Guest::Estimator) => {
                [4.0 * tree(64.0_f64.min(rows)), self.rounds]
            }
            Manner::Guest(Guest::Network) => [rows * features * 20_000.0, 30.0],
            Manner::Guest(Guest::InContext) => [rows * (2e6 + 300.0 * rows + 1e5 * features), 8.0],
            Manner::Voting => {
                // A row teaches two classes, but every epoch copies and tests the clauses of all.
                let of_all = outputs * cells * (100.0 + 0.05 * rows);
                [number("n_clauses").unwrap_or(500.0) * (rows * (40.0 + cells) + of_all), 40.0]
            }
        };
        [1e-9 * self.fits * nanoseconds, steps]
    }

    pub fn work(&self, family: &Family, settings: &Settings) -> f64 {
        self.steps(family, settings).iter().product()
    }

    /// The work that a trial cannot be stopped short of, with that of scoring it.
    pub fn min_work(&self, family: &Family, settings: &Settings) -> f64 {
        let [step, steps] = self.steps(family, settings);
        let with_refit = 1.0 + 1.0 / self.fits;
        let training = match family.manner {
            Manner::Boosting | Manner::Guest(Guest::Booster) => step * steps.min(MIN_ROUNDS),
            Manner::Descending => step * MIN_EPOCHS,
            Manner::Voting => step * MIN_EPOCHS * with_refit,
            Manner::Conditioning => {
                let inducing = settings.get("n_inducing").and_then(Setting::as_f64);
                let is_sparse = settings.get("solver") == Some(&json!("sparse"));
                let sites = self.rows.min(inducing.filter(|_| is_sparse).unwrap_or(f64::MAX));
                // Newton's method builds the kernel matrix twice in each step.
                let solves = self.outputs * if self.has_classes { 12.0 } else { 2.0 };
                let solve =
                    self.rows * (sites * (0.03 * sites + 0.4 * self.features + 10.0) + 200.0);
                1e-9 * self.fits * with_refit * solves * solve
            }
            Manner::Transparent(Form::Coefficients) if is_penalised(settings) => step * MIN_ROUNDS,
            Manner::Transparent(Form::Coefficients) => {
                // One step of Newton's method, and the errors, take a few Hessians and their factors.
                let unknowns = self.outputs * self.features;
                1e-9 * self.fits
                    * with_refit
                    * unknowns
                    * unknowns
                    * (2.0 * self.rows + unknowns / 2.0)
            }
            _ => step * steps,
        };
        training + 1e-9 * NANOSECONDS_PER_SCORE * self.rows * self.held_out_share * self.outputs
    }

    /// Limits the rounds or epochs of a trial that could else be `most` work and far more.
    pub fn bound(&self, family: &Family, settings: &mut Settings, most: f64) {
        let steps = (most / self.steps(family, settings)[0]).floor();
        let mut set = |name: &str, value: Setting| {
            settings.entry(name).or_insert(value);
        };
        match family.manner {
            Manner::Boosting if steps < 3000.0 => {
                let rounds = steps.max(FEWEST_ROUNDS);
                set("n_estimators", json!(rounds as u64));
                set("learning_rate", json!((100.0 / rounds).clamp(self.usual_rate(), 0.3)));
            }
            Manner::Descending if steps < 200.0 => {
                set("epochs", json!(steps.max(FEWEST_EPOCHS) as u64))
            }
            _ => {}
        }
    }
}
