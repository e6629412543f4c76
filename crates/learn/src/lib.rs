//! What all model families share.
//!
//! A [`Family`] makes a [`Learner`], which trains on a [`FitInput`] and returns a [`Predictor`] of
//! raw scores. The [`Target`] describes what is predicted and turns raw scores into probabilities
//! or values, and [`Labels`] holds each row's target and weight. An [`Objective`] declares a loss,
//! [`Loss`] computes its derivatives, and a [`Metric`] scores predictions.

mod custom_metric;
mod explainer;
mod family;
mod fit_input;
mod fold_task;
mod labels;
mod learner;
mod loss;
mod metric;
mod monotone;
mod objective;
pub mod parameters;
mod posterior;
mod predictor;
mod ranking;
mod stored;
mod survival;
mod target;
mod terms;
mod validation;
mod wrappers;

pub use custom_metric::{CustomMetric, MetricInput, SharedMetric};
pub use explainer::{
    Contributions, Explainer, PathStep, RuleExplainer, TransparentExplainer, TreeExplainer,
};
pub use family::{
    Capabilities, Cost, Distribution, Effort, Family, FeatureInput, Losses, Preset, SearchHints,
    SearchSpace, Shape, Signature, Stopping, WarmStart,
};
pub use fit_input::{Checkpoint, FitInput, LabelledData};
pub use fold_task::FoldTask;
pub use labels::{
    Baseline, LabelledRows, Labels, SpecialColumns, UnseenClasses, read_weights, rounded_weight,
};
pub use learner::{FitResult, Learner};
pub use loss::{
    CustomLoss, JointLoss, KernelLoss, Loss, MaxDerivatives, balancing_shift, weighted_quantile,
};
pub use metric::{Decile, RankedRows, Totals};
pub use monotone::Direction;
pub use objective::{LossOptions, Metric, Objective, RankingMetric, Task, TweedieLoss};
pub use posterior::{LatentPrediction, Posterior, Spread, normal_critical_value};
pub use predictor::Predictor;
pub use stored::{Stored, Tensor};
pub use tabmill_onnx as onnx;
pub use target::{DecisionRule, KernelLink, Target, argmax, expected_value};
pub use terms::{Points, TermKind};
pub use validation::{
    LARGE_TABLE_ROWS, ValidationPolicy, ValidationScore, checked_kfold_split, complement_rows,
    describe_folds, holdout_split, kfold_split,
};
pub use wrappers::{Bounds, ClippedPredictor, PerTargetPredictor};
