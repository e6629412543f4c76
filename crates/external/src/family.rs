//! The external families: what they support, and how a search should try them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tabmill_base::Result;
use tabmill_learn::Distribution::{IntLogUniform, LogUniform, Uniform};
use tabmill_learn::parameters::{Parameter, Settings};
use tabmill_learn::{
    Capabilities, Cost, Effort, Family, FeatureInput, Learner, Predictor, Preset, SearchHints,
    SearchSpace, Shape, Stopping, Stored, Target, settings,
};
use tabmill_table::Schema;

use crate::host::host;
use crate::kind::{ESTIMATOR_NAME, Kind};
use crate::{learner, model};

/// The setting that tells the host which scikit-learn estimator is meant.
const DIGEST: &str = "digest";
/// A booster with fewer rounds is of no use.
const MIN_USEFUL_ROUNDS: f64 = 10.0;

/// The rows that a teacher reads and labels, for each training row.
const DISTILLED_PASSES: f64 = 5.0;
/// On a larger table, a teacher would take hours on a processor.
const MAX_DISTILLED_ROWS: f64 = 5000.0;
const MAX_DISTILLED_FEATURES: f64 = 100.0;

/// A family of another library.
pub struct External {
    name: &'static str,
    kind: Kind,
}

/// The external families that users can name.
pub static NAMED_FAMILIES: [External; 6] = [
    External { name: "lightgbm", kind: Kind::Booster },
    External { name: "xgboost", kind: Kind::Booster },
    External { name: "catboost", kind: Kind::Booster },
    External { name: "ft_transformer", kind: Kind::Network },
    External { name: "tabicl", kind: Kind::InContext },
    External { name: "distilled_tabicl", kind: Kind::Distilled },
];

/// The pretrained families that the effort `best` tries unasked: those that are installed, and that
/// keep training rows out of the model file.
pub fn installed_pretrained() -> impl Iterator<Item = &'static dyn Family> {
    let is_installed = |name| host(name).and_then(|host| host.is_installed(name)).unwrap_or(false);
    let distilled = NAMED_FAMILIES.iter().filter(|family| family.kind == Kind::Distilled);
    distilled.filter(move |family| is_installed(family.name)).map(|family| family as _)
}

/// Any scikit-learn estimator.
pub static ESTIMATOR: External = External { name: ESTIMATOR_NAME, kind: Kind::Estimator };

/// The family and settings of the estimator that the host knows by `digest`, and that a plan and a
/// leaderboard are to call `name`.
pub fn estimator(name: &str, digest: &str) -> (&'static dyn Family, Settings) {
    static KNOWN: Mutex<BTreeMap<String, &'static External>> = Mutex::new(BTreeMap::new());
    let new = || &*Box::leak(Box::new(External { name: name.to_owned().leak(), ..ESTIMATOR }));
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    (*known.entry(name.to_owned()).or_insert_with(new), settings!(DIGEST: digest))
}

impl Family for External {
    fn name(&self) -> &'static str {
        self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            multi_target: false,
            monotone: self.kind == Kind::Booster,
            features: match self.kind {
                // These take each column as a token.
                Kind::Network | Kind::InContext | Kind::Distilled => FeatureInput::GeneratedDense,
                Kind::Booster | Kind::Estimator => FeatureInput::Generated,
            },
            stopping: if self.kind.stops_early() { Stopping::Early } else { Stopping::Never },
            is_external: true,
            ..Capabilities::basic("is an external model")
        }
    }

    /// The library checks them.
    fn parameters(&self) -> Vec<Parameter> {
        Vec::new()
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(learner::ExternalLearner::new(self.stored_name(), self.kind, settings)?))
    }

    fn load(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        Ok(Box::new(model::load(self.stored_name(), stored, schema, target)?))
    }

    fn stored_name(&self) -> &'static str {
        if self.kind == Kind::Estimator { ESTIMATOR_NAME } else { self.name }
    }

    fn uses_gpu(&self, settings: &Settings, request: String, is_monotone: bool) -> Result<bool> {
        Ok(learner::check_device(self.stored_name(), settings, request, is_monotone)?.device
            != "cpu")
    }

    fn process_local_setting(&self) -> Option<&'static str> {
        Some(DIGEST)
    }
}

impl SearchHints for External {
    fn cost(&self, shape: &Shape, settings: &Settings) -> Cost {
        let Shape { rows, features, .. } = *shape;
        let in_context = rows * (2e6 + 300.0 * rows + 1e5 * features);
        match self.kind {
            Kind::Booster | Kind::Estimator => {
                let tree = shape.tree_nanoseconds(rows.min(64.0), settings);
                Cost::new(shape, 4.0 * tree, shape.boosting_rounds)
            }
            Kind::Network => Cost::new(shape, rows * features * 20_000.0, 30.0),
            Kind::InContext => Cost::new(shape, in_context, 8.0),
            Kind::Distilled => Cost::new(shape, DISTILLED_PASSES * in_context, 2.0),
        }
    }

    fn presets(&self) -> Vec<Preset> {
        let preset = Preset::defaults(u32::MAX, Effort::Fast);
        match self.kind {
            Kind::Distilled => vec![preset.only_if(|shape| {
                shape.rows <= MAX_DISTILLED_ROWS && shape.features <= MAX_DISTILLED_FEATURES
            })],
            _ => vec![preset],
        }
    }

    /// Each library takes all of these on the CPU and on a GPU, which rules out CatBoost's `rsm`
    /// and `subsample`.
    fn search_space(&self, _: &Shape) -> SearchSpace {
        let mut space = match self.stored_name() {
            "lightgbm" => vec![
                ("num_leaves", IntLogUniform(4.0, 127.0)),
                ("min_data_in_leaf", IntLogUniform(2.0, 60.0)),
                ("feature_fraction", Uniform(0.3, 1.0)),
                ("lambda_l2", LogUniform(0.01, 30.0)),
            ],
            "xgboost" => vec![
                ("max_depth", IntLogUniform(3.0, 10.0)),
                ("min_child_weight", LogUniform(0.3, 10.0)),
                ("colsample_bynode", Uniform(0.3, 1.0)),
                ("subsample", Uniform(0.5, 1.0)),
                ("reg_lambda", LogUniform(0.1, 30.0)),
            ],
            "catboost" => vec![
                ("depth", IntLogUniform(4.0, 8.0)),
                ("l2_leaf_reg", LogUniform(1.0, 20.0)),
                ("random_strength", Uniform(0.0, 2.0)),
            ],
            _ => return Vec::new(),
        };
        space.push(("learning_rate", LogUniform(0.02, 0.12)));
        space
    }

    fn is_bagged(&self, _: &Settings) -> bool {
        self.kind.stops_early()
    }

    fn refit_settings(&self) -> Settings {
        settings!("held_out_score": false)
    }

    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        let cost = self.cost(shape, settings);
        (self.kind == Kind::Booster).then(|| cost.step_work * cost.steps.min(MIN_USEFUL_ROUNDS))
    }
}
