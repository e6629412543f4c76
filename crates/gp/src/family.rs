//! The family `gp`: what it supports, and how a search should try it.

use tabmill_base::Result;
use tabmill_device::KernelSet;
use tabmill_learn::parameters::{Parameter, Settings, json, number};
use tabmill_learn::{
    Capabilities, Cost, Effort, Family, FeatureInput, Learner, Predictor, Preset, SearchHints,
    Shape, Stopping, Stored, Target, settings,
};
use tabmill_table::Schema;

use crate::{gpu, model, parameters};

/// Gaussian processes.
pub struct Gp;

impl Family for Gp {
    fn name(&self) -> &'static str {
        "gp"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            noise: true,
            export: true,
            features: FeatureInput::RawWithoutText,
            stopping: Stopping::LastResort,
            ..Capabilities::basic("is a Gaussian process")
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        parameters::Parameters::declared()
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(parameters::GpLearner::new(settings)?))
    }

    fn load(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        Ok(Box::new(model::load(stored, schema, target)?))
    }

    fn kernels(&self) -> Option<&'static KernelSet> {
        Some(&gpu::KERNELS)
    }
}

impl SearchHints for Gp {
    fn cost(&self, shape: &Shape, _: &Settings) -> Cost {
        let Shape { rows, features, outputs, has_classes, .. } = *shape;
        let points = rows.min(5000.0);
        let solves = if has_classes { 4.0 * outputs } else { 1.0 };
        let kernels = if has_classes { 1.0 } else { outputs };
        let per_entry = 0.03 * points * solves + 1.5 * features + 20.0;
        Cost::new(shape, kernels * rows * points * per_entry, 40.0)
    }

    fn presets(&self) -> Vec<Preset> {
        vec![Preset::new(50, Effort::Balanced, |_| settings!("max_iter": 25))]
    }

    fn refit_settings(&self) -> Settings {
        settings!("validation_fraction": 0.0)
    }

    fn private_settings(&self) -> Settings {
        settings!("store_rows": false)
    }

    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        let is_sparse = settings.get("solver") == Some(&json!("sparse"));
        let inducing = number(settings, "n_inducing").filter(|_| is_sparse);
        let points = shape.rows.min(inducing.unwrap_or(f64::MAX));
        // Newton's method builds the kernel matrix twice in each step.
        let solves = shape.outputs * if shape.has_classes { 12.0 } else { 2.0 };
        let solve = shape.rows * (points * (0.03 * points + 0.4 * shape.features + 10.0) + 200.0);
        Some(1e-9 * shape.fits * shape.refit_factor() * solves * solve)
    }

    fn cheaper_settings(&self) -> Vec<Settings> {
        [64, 32, 16, 8, 4].map(|points| settings!("solver": "sparse", "n_inducing": points)).into()
    }
}
