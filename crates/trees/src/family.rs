//! The families `boost` and `forest`: what they support, and how a search should try them.

use tabmill_base::Result;
use tabmill_device::KernelSet;
use tabmill_learn::Distribution::{Categorical, IntLogUniform, LogUniform, Uniform};
use tabmill_learn::Effort::{Balanced, Best};
use tabmill_learn::parameters::{Parameter, Settings, json, number};
use tabmill_learn::{
    Capabilities, Cost, Family, FeatureInput, LARGE_TABLE_ROWS, Learner, Losses, Predictor, Preset,
    SearchHints, SearchSpace, Shape, Signature, Stopping, Stored, Target, WarmStart, settings,
};
use tabmill_table::{Features, Schema};

use crate::config::parameters::{BoostParameters, ForestParameters};
use crate::config::{TreeLearner, default_learning_rate};
use crate::train::MIN_COLUMNS_TO_SELECT;
use crate::{gpu_check, predict};

/// The default of `n_estimators` with early stopping.
const MAX_ROUNDS: f64 = 3000.0;
/// A work budget never leaves a booster fewer rounds.
const MIN_BUDGETED_ROUNDS: f64 = 50.0;
/// A booster with fewer rounds is of no use.
const MIN_USEFUL_ROUNDS: f64 = 10.0;
/// A table on which the default booster needs more rounds gains nothing from smaller trees.
const MAX_ROUNDS_FOR_SMALL_TREES: f64 = 1500.0;
const MAX_COLUMNS_FOR_EXTRA_TREES: f64 = 120.0;
const MIN_ROWS_FOR_LARGE_TREES: f64 = 10_000.0;

/// Gradient-boosted trees.
pub struct Boost;

/// Random and extra-random forests.
pub struct Forest;

impl Family for Boost {
    fn name(&self) -> &'static str {
        "boost"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            losses: Losses::Any,
            missing_targets: true,
            class_weight: true,
            baseline: true,
            monotone: true,
            checkpoint: true,
            warm_start: WarmStart::NewClasses,
            sharding: true,
            export: true,
            staged_predict: true,
            stopping: Stopping::Early,
            extrapolates: false,
            ..Capabilities::basic("is a gradient booster")
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        BoostParameters::declared()
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(TreeLearner::boost(settings)?))
    }

    fn load(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        Ok(Box::new(predict::load(stored, schema, target)?))
    }

    /// Interaction constraints name the table's columns, so generated features would escape them.
    fn features(&self, settings: &Settings) -> FeatureInput {
        match settings.get("interaction_cst") {
            Some(groups) if !groups.is_null() => FeatureInput::RawWithoutText,
            _ => FeatureInput::Generated,
        }
    }

    fn kernels(&self) -> Option<&'static KernelSet> {
        Some(&gpu_check::KERNELS)
    }

    fn extend_model(
        &self,
        stored: Stored,
        before: Signature<'_>,
        after: Signature<'_>,
        _: &Features<'_>,
    ) -> Result<Stored> {
        predict::widen_ensemble(&stored, before, after)
    }
}

fn scaled_learning_rate(shape: &Shape, factor: f64) -> f64 {
    (factor * default_learning_rate(shape.rows) * 1000.0).round() / 1000.0
}

fn min_samples_leaf(shape: &Shape, max: f64) -> u64 {
    (shape.rows / 100.0).clamp(2.0, max) as u64
}

/// Among few columns, a sample often misses the one that matters, and saves little time.
fn fast_max_features(shape: &Shape) -> f64 {
    if shape.features < 10.0 { 1.0 } else { 0.5 }
}

fn suits_small_trees(shape: &Shape) -> bool {
    shape.boosting_rounds <= MAX_ROUNDS_FOR_SMALL_TREES
}

/// Random thresholds are slow to draw for very many columns, such as the n-grams of a text.
fn suits_extra_trees(shape: &Shape) -> bool {
    shape.nonzeros.max(shape.features) < MAX_COLUMNS_FOR_EXTRA_TREES
}

impl SearchHints for Boost {
    fn cost(&self, shape: &Shape, settings: &Settings) -> Cost {
        let max_leaves = number(settings, "max_leaf_nodes");
        let depth = number(settings, "max_depth").map_or(6, |depth| depth.min(16.0) as u64);
        let leaves = max_leaves.unwrap_or((1_u64 << depth) as f64);
        let default_rate = default_learning_rate(shape.rows);
        let slowdown = default_rate / number(settings, "learning_rate").unwrap_or(default_rate);
        let rounds =
            shape.boosting_rounds * slowdown.sqrt() * (64.0 / leaves).sqrt().sqrt() + 100.0;
        // In leaf-wise growth each split is a pass over its rows.
        let passes = if max_leaves.is_some() { 2.0 } else { 1.0 };
        Cost::new(
            shape,
            passes * shape.tree_nanoseconds(leaves.min(shape.rows), settings),
            rounds.min(number(settings, "n_estimators").unwrap_or(MAX_ROUNDS)),
        )
    }

    /// They differ in kind, since an ensemble gains from errors that differ.
    fn presets(&self) -> Vec<Preset> {
        let with_interactions = Preset::new(
            60,
            Balanced,
            |shape| settings!("learning_rate": scaled_learning_rate(shape, 2.0), "max_features": 0.5),
        );
        vec![
            Preset::only_fast(5, |shape| {
                let mut settings = settings! {
                    "learning_rate": scaled_learning_rate(shape, 3.0).min(0.15),
                    "max_features": fast_max_features(shape), "n_iter_no_change": 30,
                };
                if shape.rows >= LARGE_TABLE_ROWS as f64 {
                    settings.clear();
                }
                if shape.features >= MIN_COLUMNS_TO_SELECT as f64 {
                    settings.extend(settings!("select_columns": true));
                }
                settings
            }),
            Preset::only_fast(6, |shape| {
                settings! {
                    "extra_trees": true, "learning_rate": scaled_learning_rate(shape, 4.0).min(0.2),
                    "max_leaf_nodes": 32, "max_features": fast_max_features(shape),
                    "min_samples_leaf": min_samples_leaf(shape, 3.0), "n_iter_no_change": 30,
                }
            })
            .only_if(|shape| suits_extra_trees(shape) && shape.rows < LARGE_TABLE_ROWS as f64),
            Preset::defaults(10, Balanced),
            Preset::new(12, Balanced, |_| settings!("max_pairs": 36, "test_pairs": false))
                .only_if(|shape| shape.high_cardinality_features >= 2),
            Preset::new(15, Balanced, |_| settings!("max_leaf_nodes": 127, "max_features": 0.5))
                .only_if(|shape| shape.rows >= MIN_ROWS_FOR_LARGE_TREES),
            Preset::new(24, Balanced, |shape| {
                settings! {
                    "extra_trees": true, "learning_rate": scaled_learning_rate(shape, 2.0),
                    "max_leaf_nodes": if shape.rows < MIN_ROWS_FOR_LARGE_TREES { 48 } else { 127 },
                    "min_samples_leaf": min_samples_leaf(shape, 3.0), "n_iter_no_change": 50,
                }
            })
            .only_if(suits_extra_trees),
            Preset::new(27, Balanced, |shape| {
                settings! {
                    "extra_trees": true, "learning_rate": scaled_learning_rate(shape, 2.0),
                    "max_depth": 7, "max_features": 0.7, "n_iter_no_change": 50,
                }
            })
            .only_if(suits_extra_trees),
            Preset::new(30, Balanced, |shape| {
                settings! {
                    "max_leaf_nodes": 24, "learning_rate": scaled_learning_rate(shape, 1.5),
                    "max_features": 0.3, "subsample": 0.8,
                    "min_samples_leaf": min_samples_leaf(shape, 10.0), "split_noise": 0.0,
                }
            })
            .only_if(|shape| shape.rows < MIN_ROWS_FOR_LARGE_TREES || suits_small_trees(shape)),
            Preset::new(110, Best, |shape| {
                settings! {
                    "max_depth": 3, "learning_rate": scaled_learning_rate(shape, 2.0),
                    "subsample": 0.7, "max_features": 0.5,
                }
            })
            .only_if(suits_small_trees),
            Preset { tries_interactions: true, ..with_interactions },
            Preset::new(
                120,
                Best,
                |_| settings!("max_depth": 8, "max_features": 0.5, "l2_regularization": 3.0),
            ),
            Preset::new(140, Best, |shape| {
                settings! {
                    "max_leaf_nodes": 127, "max_features": 0.5, "subsample": 0.7,
                    "min_samples_leaf": min_samples_leaf(shape, 5.0), "l2_regularization": 5.0,
                }
            }),
            Preset::new(150, Best, |_| {
                settings! {
                    "growth": "depthwise", "max_depth": 5, "categorical": "statistics",
                    "max_features": 0.5, "subsample": 0.8,
                }
            }),
        ]
    }

    fn search_space(&self, shape: &Shape) -> SearchSpace {
        let rate = default_learning_rate(shape.rows);
        vec![
            ("growth", Categorical(&["symmetric", "depthwise"])),
            ("max_depth", IntLogUniform(3.0, 9.0)),
            ("learning_rate", LogUniform(0.6 * rate, 2.0 * rate)),
            ("l2_regularization", LogUniform(0.1, 30.0)),
            ("min_samples_leaf", IntLogUniform(1.0, 30.0)),
            ("subsample", Uniform(0.5, 1.0)),
            ("max_features", LogUniform(0.15, 1.0)),
            ("split_noise", Uniform(0.0, 2.0)),
            ("categorical", Categorical(&["auto", "statistics"])),
        ]
    }

    fn step_limit_settings(&self, shape: &Shape, max_steps: f64) -> Settings {
        if max_steps >= MAX_ROUNDS {
            return Settings::new();
        }
        let rounds = max_steps.max(MIN_BUDGETED_ROUNDS);
        let rate = (100.0 / rounds).clamp(default_learning_rate(shape.rows), 0.3);
        settings!("n_estimators": rounds as u64, "learning_rate": rate)
    }

    fn bagging_settings(&self) -> Settings {
        settings!("refit": false)
    }

    fn is_bagged(&self, settings: &Settings) -> bool {
        settings.get("refit") == Some(&json!(false))
    }

    fn refit_settings(&self) -> Settings {
        settings!("early_stopping": false)
    }

    fn takes_interactions(&self, settings: &Settings) -> bool {
        self.features(settings) == FeatureInput::Generated
    }

    fn boosting_rounds(&self, used: &Settings) -> Option<f64> {
        number(used, "n_estimators")
    }

    fn residual_model_settings(&self) -> Option<Settings> {
        Some(settings! {
            "max_depth": 4, "learning_rate": 0.1, "n_estimators": 150, "n_iter_no_change": 20,
            "l2_regularization": 20.0, "refit": false,
        })
    }

    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        let cost = self.cost(shape, settings);
        Some(cost.step_work * cost.steps.min(MIN_USEFUL_ROUNDS))
    }

    fn cheaper_settings(&self) -> Vec<Settings> {
        [4, 3, 2].map(|depth| settings!("max_depth": depth)).into()
    }

    fn short_limit_settings(&self) -> Settings {
        settings!("refit": false, "learning_rate": 0.3)
    }
}

impl Family for Forest {
    fn name(&self) -> &'static str {
        "forest"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            losses: Losses::SquaredError,
            missing_targets: true,
            monotone: true,
            checkpoint: true,
            export: true,
            extrapolates: false,
            ..Capabilities::basic("is a random forest")
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        ForestParameters::declared()
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(TreeLearner::forest(settings)?))
    }

    fn load(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        Boost.load(stored, schema, target)
    }

    fn kernels(&self) -> Option<&'static KernelSet> {
        Boost.kernels()
    }

    fn features(&self, settings: &Settings) -> FeatureInput {
        Boost.features(settings)
    }
}

impl SearchHints for Forest {
    fn cost(&self, shape: &Shape, settings: &Settings) -> Cost {
        let tree = shape.tree_nanoseconds((shape.rows / 8.0).clamp(2.0, 1500.0), settings);
        let trees = number(settings, "n_estimators").unwrap_or(200.0);
        Cost::new(shape, 3.0 * tree * shape.refit_factor(), trees)
    }

    fn presets(&self) -> Vec<Preset> {
        vec![Preset::new(80, Balanced, |_| settings!("extra_trees": true, "n_estimators": 100))]
    }

    fn refit_settings(&self) -> Settings {
        settings!("held_out_score": false)
    }

    fn cheaper_settings(&self) -> Vec<Settings> {
        [64, 32, 16, 8, 4, 2, 1].map(|trees| settings!("n_estimators": trees)).into()
    }

    fn cheaper_steps_before_folds(&self) -> usize {
        3
    }
}
