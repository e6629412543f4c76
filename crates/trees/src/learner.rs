//! The booster as a learner: its defaults, early stopping, and the refit that follows.

use tabmill_base::math::{exponent_above, power_of_two};
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, OrderFreeSum, Progress, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::{self, Settings, json};
use tabmill_learn::{Fitted, HeldOut, Learner, Loss, Predictor, Training, Truth, hold_out};
use tabmill_table::Rows;
use tabmill_table::bins::{Binning, ColumnBins, Layout};

use crate::bins::Binner;
use crate::boosting::{Boosted, Recipe, boost};
use crate::budget::Budget;
use crate::constraints::Constraints;
use crate::gpu::Job;
use crate::grower::Shape;
use crate::parameters::{BoostParameters, Growth};
use crate::predict::Ensemble;
use crate::store::{LocalStore, Part};
use crate::tree::MOST_LEAVES;

const HELD_OUT_SHARE: f64 = 0.2;
const MOST_HELD_OUT_ROWS: f64 = 50_000.0;
/// Fewer rows say nothing about when to stop.
const FEWEST_HELD_OUT_ROWS: usize = 5;
/// If less was held out, training again on all rows is not worth its time.
const LEAST_SHARE_TO_REFIT: f64 = 0.05;
/// About when early stopping ends, for planning.
const USUAL_ROUNDS: usize = 300;

pub struct Booster(BoostParameters);

impl Booster {
    pub fn new(settings: &Settings) -> Result<Self> {
        parameters::parse("boost", &BoostParameters::declared(), settings).map(Self)
    }

    /// Fills in what was left to the data. Only the number of rows is looked at.
    fn recipe(
        &self,
        training: Training<'_>,
        stops_early: bool,
        weights: Weights,
        histogram_bytes: usize,
    ) -> Recipe {
        let (given, truth) = (&self.0, training.examples.truth);
        let rows = truth.targets.len();
        let is_leafwise = given.growth == Growth::Leafwise;
        let (rounds, learning_rate) = match stops_early {
            true => (3000, (0.1 * (rows as f64 / 1e5).sqrt().sqrt()).clamp(0.02, 0.1)),
            false => (100, 0.1),
        };
        Recipe {
            loss: Loss::of(training.target, truth),
            shape: Shape {
                growth: given.growth,
                most_leaves: given.max_leaf_nodes.unwrap_or(if is_leafwise {
                    31
                } else {
                    MOST_LEAVES
                }),
                most_depth: given.max_depth.unwrap_or(if is_leafwise { MOST_LEAVES } else { 6 }),
                column_share: given.max_features,
            },
            rounds: given.n_estimators.unwrap_or(rounds),
            learning_rate: given.learning_rate.unwrap_or(learning_rate),
            fewest_rows: given.min_samples_leaf.unwrap_or((rows / 50).clamp(1, 20)),
            penalty: given.l2_regularization * weights.mean.min(1.0) / weights.unit,
            row_share: given.subsample,
            patience: stops_early.then_some(given.n_iter_no_change),
            seed: training.seed,
            histogram_bytes,
        }
    }

    /// That of bins which were made elsewhere, or else one from the values.
    fn binning(
        &self,
        training: Training<'_>,
        context: &Context<'_>,
    ) -> Result<(Binning, Vec<Note>)> {
        let (features, max_bins) = (training.examples.features, self.0.max_bins);
        let Some(binned) = features.binned() else {
            return Binning::fit(training.schema, features, max_bins, context);
        };
        let has_more =
            |rule: &ColumnBins| matches!(rule, ColumnBins::Edges(_)) && rule.count() > max_bins + 1;
        if binned.binning.columns.iter().any(has_more) {
            return Err(Error::parameter(format!(
                "max_bins is {max_bins}, but the table's binning has more. Leave it unset"
            )));
        }
        Ok((binned.binning.clone(), Vec::new()))
    }

    /// The parameters that would give `ensemble` again.
    fn as_used(&self, recipe: Recipe, ensemble: &Ensemble) -> Settings {
        let limit = |value: usize| (value < MOST_LEAVES).then_some(value);
        let used = BoostParameters {
            n_estimators: Some(ensemble.rounds()),
            learning_rate: Some(recipe.learning_rate),
            max_leaf_nodes: limit(recipe.shape.most_leaves).or(self.0.max_leaf_nodes),
            max_depth: limit(recipe.shape.most_depth).or(self.0.max_depth),
            min_samples_leaf: Some(recipe.fewest_rows),
            ..self.0.clone()
        };
        json!(used).as_object().cloned().unwrap_or_default()
    }
}

impl Learner for Booster {
    fn demand(&self, training: Training<'_>, threads: usize) -> Demand {
        let budget = Budget::new(training, threads);
        let unweighted = Weights { mean: 1.0, unit: 1.0 };
        let Recipe { shape, rounds, .. } =
            self.recipe(training, self.0.early_stopping, unweighted, 0);
        let rounds = if self.0.early_stopping { rounds.min(USUAL_ROUNDS) } else { rounds };
        Job {
            features: training.examples.features,
            valid: training.valid.map(|valid| valid.features),
            trees: rounds * training.target.outputs(),
            leaves: shape.most_leaves.min(1 << shape.most_depth.min(16)),
            bins: self.0.max_bins + 1,
            state_bytes: budget.state_bytes,
            room: budget.bins.bytes + budget.histogram_bytes,
        }
        .demand()
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let Training { examples, valid, .. } = training;
        let (truth, rows) = (examples.truth, examples.truth.targets.len());
        let groups = self.0.interaction_cst.as_deref();
        let constraints = Constraints::new(training.schema, training.directions, groups)?;
        context.report(Progress::Stage("binning"));
        let (binning, mut notes) = self.binning(training, context)?;

        let share = HELD_OUT_SHARE.min(MOST_HELD_OUT_ROWS / rows as f64);
        let mut held = Vec::new();
        if self.0.early_stopping && valid.is_none() {
            held = hold_out(training.target, truth, share, training.seed);
            if held.len() < FEWEST_HELD_OUT_ROWS {
                held.clear();
                let message = "there are too few rows to hold some out, so there is no early stopping and no score";
                notes.push(Note::new("too_few_rows", message).counting(rows));
            }
        }
        let stops_early = self.0.early_stopping && (valid.is_some() || !held.is_empty());
        let weights = Weights::of(truth);
        let budget = Budget::new(training, context.threads());
        let recipe = self.recipe(training, stops_early, weights, budget.histogram_bytes);
        let layout = Layout::new(&binning, training.schema, examples.features, recipe.fewest_rows);
        let binner = Binner { binning: &binning, seat, context };
        let bins = binner.bin(examples.features, &layout, true, budget.bins)?;
        notes.extend(budget.notes(bins.host.as_ref()));
        let run = |recipe: Recipe, parts: &[Part<'_>], stage: &str| {
            let mut is_held = parts[0].held_out.iter().copied().peekable();
            let learned = (0..rows).filter(move |row| is_held.next_if_eq(row).is_none());
            let base = recipe.loss.base_scores(truth, learned);
            let mut store =
                LocalStore::new(parts, &layout, seat, recipe.loss, (&base, weights.unit), context)?;
            let Boosted { trees, was_cut_short } =
                boost(recipe, &constraints, &mut store, stage, context)?;
            Result::<_>::Ok((Ensemble::new(binning.clone(), base, trees), was_cut_short))
        };

        let own = bins.part(truth, &held);
        let (mut ensemble, was_cut_short) = match valid.filter(|_| stops_early) {
            Some(valid) => {
                let (layout, room) =
                    (layout.for_table(&binning, valid.features), budget.after(bins.host.as_ref()));
                let bins = binner.bin(valid.features, &layout, false, room)?;
                let all: Vec<usize> = (0..valid.features.len()).collect();
                run(recipe, &[own, bins.part(valid.truth, &all)], "boosting")?
            }
            None => run(recipe, &[own], "boosting")?,
        };
        if was_cut_short && self.0.n_estimators.is_none() {
            let message = format!(
                "the held-out loss was still falling after {}. Raise n_estimators or learning_rate",
                count(recipe.rounds, "round")
            );
            notes.push(Note::new("round_limit", message));
        }

        let mut held_out = None;
        let role = if stops_early { ", which also chose the number of rounds" } else { "" };
        if let Some(valid) = valid {
            let method =
                format!("{} of the validation table{role}", count(valid.features.len(), "row"));
            let scores = ensemble.predict(valid.features, valid.features.rows(), seat, context)?;
            held_out = Some(HeldOut { truth: valid.truth.clone(), scores, method });
        } else if !held.is_empty() {
            let in_table: Vec<usize> =
                held.iter().map(|&row| examples.features.rows().at(row)).collect();
            let scores =
                ensemble.predict(examples.features, &Rows::List(&in_table), seat, context)?;
            let mut method = format!("{}{role}", count(held.len(), "held-out row"));
            if share >= LEAST_SHARE_TO_REFIT {
                // More rows bear a few more rounds.
                let rounds =
                    ((ensemble.rounds() as f64 * (1.0 + share / 2.0)) as usize).min(recipe.rounds);
                let again = Recipe { rounds, patience: None, ..recipe };
                ensemble = run(again, &[Part { held_out: &[], ..own }], "refitting on all rows")?.0;
                method += "; the model was then refitted on all rows";
            }
            held_out = Some(HeldOut { truth: truth.select(&held), scores, method });
        }
        notes.extend(held_out.as_ref().and_then(|held| held.doubt(training.target)));
        if ensemble.is_constant() {
            let message = "no split helped, so every row gets the same prediction. If the table is \
                           small, lower min_samples_leaf";
            notes.push(Note::new("constant_model", message));
        }
        let parameters = self.as_used(recipe, &ensemble);
        Ok(Fitted { predictor: Box::new(ensemble), held_out, parameters, notes })
    }
}

#[derive(Clone, Copy)]
struct Weights {
    mean: f64,
    /// A power of two near the mean. Weights are measured in it, so that they fit f32.
    unit: f64,
}

impl Weights {
    fn of(truth: &Truth) -> Self {
        let mean_of =
            |weights: &Vec<f64>| OrderFreeSum::of(weights.iter().copied()) / weights.len() as f64;
        let mean = truth.weights.as_ref().map_or(1.0, mean_of);
        Self { mean, unit: power_of_two(exponent_above(mean)) }
    }
}
