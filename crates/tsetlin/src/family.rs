//! The family `tsetlin`: what it supports, and how a search should try it.

use tabmill_base::Result;
use tabmill_device::KernelSet;
use tabmill_learn::parameters::{Parameter, Settings, number};
use tabmill_learn::{
    Capabilities, Cost, Family, FeatureInput, Learner, Predictor, Preset, SearchHints, Shape,
    Signature, Stopping, Stored, Target, WarmStart, settings,
};
use tabmill_table::{Features, Schema};

use crate::parameters::Parameters;
use crate::{model, planning};

/// A machine with fewer epochs is of no use.
const MIN_USEFUL_EPOCHS: f64 = 2.0;

/// Tsetlin machines.
pub struct Tsetlin;

impl Family for Tsetlin {
    fn name(&self) -> &'static str {
        "tsetlin"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            class_weight: true,
            declared_classes: true,
            warm_start: WarmStart::SameClasses,
            features: FeatureInput::Raw,
            stopping: Stopping::LastResort,
            extrapolates: false,
            ..Capabilities::basic("is a Tsetlin machine")
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        Parameters::declared()
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        Ok(Box::new(Parameters::new(settings)?))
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
        Some(&planning::KERNELS)
    }

    fn extend_model(
        &self,
        stored: Stored,
        before: Signature<'_>,
        after: Signature<'_>,
        new_rows: &Features<'_>,
    ) -> Result<Stored> {
        model::widened(stored, before.schema, after.schema, after.target, new_rows)
    }
}

// It has no refit settings: a refit still holds rows out, since they also calibrate its votes.
impl SearchHints for Tsetlin {
    fn cost(&self, shape: &Shape, settings: &Settings) -> Cost {
        let Shape { rows, nonzeros, outputs, .. } = *shape;
        // A row trains two classes, but every epoch copies and evaluates the clauses of all.
        let all_classes = outputs * nonzeros * (100.0 + 0.05 * rows);
        let clauses = number(settings, "n_clauses").unwrap_or(500.0);
        Cost::new(shape, clauses * (rows * (40.0 + nonzeros) + all_classes), 40.0)
    }

    fn presets(&self) -> Vec<Preset> {
        vec![Preset::only_if_named(190)]
    }

    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        Some(self.cost(shape, settings).step_work * MIN_USEFUL_EPOCHS * shape.refit_factor())
    }

    fn cheaper_settings(&self) -> Vec<Settings> {
        [200, 100, 50, 20, 10, 4].map(|clauses| settings!("n_clauses": clauses)).into()
    }
}
