//! What is worth trying on any table, in order, and the ranges that tuning draws from.

use tabmill_learn::parameters::{Setting, Settings, json};
use tabmill_learn::{Family, Form, Manner};

use super::Effort::{self, Balanced, Best, Fast};
use super::tuning::Range::{self, Choice, Even, Log, Whole};
use super::work::Size;

pub struct Idea {
    pub family: &'static str,
    /// The least that has it.
    pub effort: Effort,
    pub settings: Settings,
    /// Whether it is the one that tries arithmetic and group means.
    pub enriches: bool,
}

impl Idea {
    /// A family with its own defaults.
    pub fn usual(family: &Family) -> Self {
        Self { family: family.name, effort: Fast, settings: Settings::new(), enriches: false }
    }
}

fn object(settings: Setting) -> Settings {
    if let Setting::Object(own) = settings { own } else { Settings::new() }
}

/// They differ in kind, since an ensemble gains from errors that differ.
pub fn ideas(size: &Size) -> Vec<Idea> {
    let rate = |factor: f64| (factor * size.usual_rate() * 1000.0).round() / 1000.0;
    let leaf = |most: f64| (size.rows / 100.0).clamp(2.0, most) as u64;
    let idea = |family, effort, settings| Idea {
        family,
        effort,
        settings: object(settings),
        enriches: false,
    };
    vec![
        idea("boost", Fast, json!({})),
        idea("mlp", Balanced, json!({"width": 64, "learning_rate": 0.006})),
        idea(
            "boost",
            Balanced,
            json!({"max_leaf_nodes": 24, "learning_rate": rate(1.5), "max_features": 0.3, "subsample": 0.8, "min_samples_leaf": leaf(10.0), "split_noise": 0.0}),
        ),
        idea(
            "boost",
            Balanced,
            json!({"max_depth": 3, "learning_rate": rate(2.0), "subsample": 0.7, "max_features": 0.5}),
        ),
        idea("gp", Balanced, json!({"max_iter": 25})),
        Idea {
            enriches: true,
            ..idea("boost", Balanced, json!({"learning_rate": rate(2.0), "max_features": 0.5}))
        },
        idea(
            "mlp",
            Balanced,
            json!({"width": 64, "learning_rate": 0.005, "n_pieces": 4, "dropout": 0.0, "n_layers": 3}),
        ),
        idea("forest", Balanced, json!({"extra_trees": true, "n_estimators": 100})),
        idea("glm", Balanced, json!({"choose_alpha": true})),
        idea("mlp", Best, json!({})),
        idea("additive", Best, json!({})),
        idea("boost", Best, json!({"max_depth": 8, "max_features": 0.5, "l2_regularization": 3.0})),
        idea("mlp", Best, json!({"width": 256, "n_members": 8, "dropout": 0.2})),
        idea(
            "boost",
            Best,
            json!({"max_leaf_nodes": 127, "max_features": 0.5, "subsample": 0.7, "min_samples_leaf": leaf(5.0), "l2_regularization": 5.0}),
        ),
        idea(
            "boost",
            Best,
            json!({"growth": "depthwise", "max_depth": 5, "categorical": "statistics", "max_features": 0.5, "subsample": 0.8}),
        ),
        idea("forest", Best, json!({"n_estimators": 100, "max_features": 0.3})),
        idea("scorecard", Best, json!({})),
        idea("rulefit", Best, json!({})),
        idea("tsetlin", Best, json!({})),
    ]
}

/// What a family needs so that its model is the mean of its folds.
pub fn to_average(family: &Family) -> Settings {
    object(if family.manner == Manner::Boosting { json!({"refit": false}) } else { json!({}) })
}

/// What a family needs so that its model holds no training row.
pub fn without_rows(family: &Family) -> Settings {
    object(if family.manner == Manner::Conditioning {
        json!({"store_rows": false})
    } else {
        json!({})
    })
}

/// From the parameters that a trial `used`, those of one model on all rows.
pub fn to_refit(family: &Family, used: &Settings) -> Settings {
    let mut all = used.clone();
    all.extend(object(match family.manner {
        Manner::Transparent(Form::Curves) => json!({}),
        Manner::Transparent(Form::Coefficients) => {
            json!({"held_out_score": false, "choose_alpha": false})
        }
        Manner::Averaging | Manner::Transparent(_) | Manner::Guest(_) => {
            json!({"held_out_score": false})
        }
        Manner::Conditioning => json!({"validation_fraction": 0.0}),
        // Its held-out rows also scale its votes.
        Manner::Voting => json!({}),
        Manner::Boosting | Manner::Descending => json!({"early_stopping": false}),
    }));
    all
}

/// Empty for a family that is not tuned.
pub fn ranges(family: &Family, size: &Size) -> Vec<(&'static str, Range)> {
    match family.manner {
        Manner::Boosting => vec![
            ("growth", Choice(&["symmetric", "depthwise"])),
            ("max_depth", Whole(3.0, 9.0)),
            ("learning_rate", Log(0.6 * size.usual_rate(), 2.0 * size.usual_rate())),
            ("l2_regularization", Log(0.1, 30.0)),
            ("min_samples_leaf", Whole(1.0, 30.0)),
            ("subsample", Even(0.5, 1.0)),
            ("max_features", Log(0.15, 1.0)),
            ("split_noise", Even(0.0, 2.0)),
            ("categorical", Choice(&["auto", "statistics"])),
        ],
        Manner::Descending => vec![
            ("n_layers", Whole(1.0, 3.0)),
            ("n_pieces", Whole(2.0, 64.0)),
            ("learning_rate", Log(0.001, 0.01)),
            ("weight_decay", Log(0.003, 0.5)),
            ("dropout", Even(0.0, 0.4)),
        ],
        Manner::Guest(_) => ranges_of_guest(family.name),
        _ => Vec::new(),
    }
}

/// Each library takes all of these values on the CPU and on a GPU. So CatBoost has no `rsm` or `subsample`.
fn ranges_of_guest(name: &str) -> Vec<(&'static str, Range)> {
    let own = match name {
        "lightgbm" => vec![
            ("num_leaves", Whole(4.0, 127.0)),
            ("min_data_in_leaf", Whole(2.0, 60.0)),
            ("feature_fraction", Even(0.3, 1.0)),
            ("lambda_l2", Log(0.01, 30.0)),
        ],
        "xgboost" => vec![
            ("max_depth", Whole(3.0, 10.0)),
            ("min_child_weight", Log(0.3, 10.0)),
            ("colsample_bynode", Even(0.3, 1.0)),
            ("subsample", Even(0.5, 1.0)),
            ("reg_lambda", Log(0.1, 30.0)),
        ],
        "catboost" => vec![
            ("depth", Whole(4.0, 8.0)),
            ("l2_leaf_reg", Log(1.0, 20.0)),
            ("random_strength", Even(0.0, 2.0)),
        ],
        _ => return Vec::new(),
    };
    own.into_iter().chain([("learning_rate", Log(0.02, 0.12))]).collect()
}

/// Those of the booster that learns the sizes of errors.
pub fn of_sizes() -> Settings {
    object(
        json!({"max_depth": 4, "learning_rate": 0.1, "n_estimators": 150, "n_iter_no_change": 20, "l2_regularization": 20.0, "refit": false}),
    )
}
