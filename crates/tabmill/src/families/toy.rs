//! A whole family in one file: a decision stump on the first feature, for regression. It shows that
//! nothing but its line in [`FAMILIES`](super::FAMILIES) is needed, and is an example to start
//! from.

use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::parameters::{Parameter, Settings};
use tabmill_learn::{
    Capabilities, Contributions, Cost, Explainer, Family, FitInput, FitResult, LabelledData,
    Learner, Predictor, SearchHints, Shape, Stored, Target, Task, Tensor, ValidationPolicy,
    ValidationScore, complement_rows,
};
use tabmill_table::{Features, Rows, Schema};

pub struct Stump;

impl Family for Stump {
    fn name(&self) -> &'static str {
        "stump"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { multi_target: false, ..Capabilities::basic("makes one split") }
    }

    fn parameters(&self) -> Vec<Parameter> {
        Vec::new()
    }

    fn learner(&self, _: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(Self))
    }

    fn load(&self, stored: &Stored, schema: &Schema, _: &Target) -> Result<Box<dyn Predictor>> {
        let &[below, above] = stored.f64s("means")? else {
            return Err(Error::model_file("a stump has two means"));
        };
        Ok(Box::new(StumpModel { below, above, width: schema.features().count() }))
    }
}

impl SearchHints for Stump {
    fn cost(&self, shape: &Shape, _: &Settings) -> Cost {
        Cost::new(shape, shape.rows, 1.0)
    }
}

impl Learner for Stump {
    fn estimate_resources(&self, input: FitInput<'_>, _: usize) -> Result<ResourceEstimate> {
        match input.target.task {
            Task::Regression => Ok(ResourceEstimate::default()),
            _ => Err(Error::data("a stump is only for regression")),
        }
    }

    fn validation_policy(&self, _: FitInput<'_>) -> ValidationPolicy {
        ValidationPolicy::holdout(0.2)
    }

    fn fit(&self, input: FitInput<'_>, _: &DeviceHandle, _: &Context<'_>) -> Result<FitResult> {
        let labels = input.train.labels;
        let mut scores = Vec::new();
        for fold in input.folds {
            let model = input.with_rows(&complement_rows(fold, labels.rows()), StumpModel::fit);
            input.with_rows(fold, |test| {
                let features = test.train.features;
                scores.extend(model.scores(features, features.rows()));
            });
        }
        let rows = input.folds.concat();
        let method = "held-out rows".to_owned();
        let validation = ValidationScore { labels: labels.select(&rows), rows, scores, method };
        Ok(FitResult {
            predictor: Box::new(StumpModel::fit(input)),
            validation: Some(validation).filter(|validation| !validation.rows.is_empty()),
            history: Vec::new(),
            parameters: Settings::new(),
            notes: Vec::new(),
        })
    }
}

/// The mean target on each side of 0.
struct StumpModel {
    below: f64,
    above: f64,
    width: usize,
}

impl StumpModel {
    fn fit(input: FitInput<'_>) -> Self {
        let LabelledData { features, labels } = input.train;
        let values = features.values(0, features.rows());
        let mean = |is_above: bool| {
            let rows = || (0..values.len()).filter(|&row| (values[row] > 0.0) == is_above);
            rows().map(|row| labels.targets[row]).sum::<f64>() / rows().count().max(1) as f64
        };
        Self { below: mean(false), above: mean(true), width: features.width() }
    }

    fn score(&self, value: f64) -> f64 {
        if value > 0.0 { self.above } else { self.below }
    }

    fn scores(&self, features: &Features<'_>, rows: &Rows<'_>) -> Vec<f64> {
        features.values(0, rows).into_iter().map(|value| self.score(value)).collect()
    }
}

impl Predictor for StumpModel {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        _: &DeviceHandle,
        _: &Context<'_>,
    ) -> Result<Vec<f64>> {
        Ok(self.scores(features, rows))
    }

    fn estimate_resources(&self, _: &Features<'_>) -> ResourceEstimate {
        ResourceEstimate::default()
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        scores[0] = self.score(row[0]);
    }

    fn store(&self) -> Stored {
        Stored::from([("means", Tensor::F64(vec![self.below, self.above]))])
    }
}

impl Explainer for StumpModel {
    fn feature_importances(&self) -> Vec<f64> {
        (0..self.width).map(|feature| f64::from(feature == 0)).collect()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        vec![tabmill_learn::settings!("below": self.below, "above": self.above)]
    }

    fn base_scores(&self) -> &[f64] {
        &[0.0]
    }

    fn contributions(&self, features: &Features<'_>, _: &Context<'_>) -> Result<Contributions> {
        let mut values = vec![0.0; features.len() * self.width];
        for (row, score) in self.scores(features, features.rows()).into_iter().enumerate() {
            values[row * self.width] = score;
        }
        Ok(Contributions { base: vec![0.0], values })
    }
}
