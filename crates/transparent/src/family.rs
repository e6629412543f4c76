//! The four transparent families: what they support, and how a search should try them.

use tabmill_base::Result;
use tabmill_learn::Effort::Balanced;
use tabmill_learn::parameters::{Parameter, Settings, json, number, parse};
use tabmill_learn::{
    Capabilities, Cost, Family, Learner, Losses, Predictor, Preset, SearchHints, Shape, Stopping,
    Stored, Target, settings,
};
use tabmill_table::Schema;

use crate::{additive, glm, rulefit, scorecard, term_model};

/// A penalised GLM with fewer passes of coordinate descent is of no use.
const MIN_USEFUL_PASSES: f64 = 10.0;

/// The transparent families, which share one predictor.
#[derive(Clone, Copy, PartialEq)]
pub enum Transparent {
    /// Generalised linear models.
    Glm,
    /// Whole points for each bin of each column.
    Scorecard,
    /// A lasso over rules and clipped numbers.
    RuleFit,
    /// Boosted shape functions of one column and of two.
    Additive,
}

impl Family for Transparent {
    fn name(&self) -> &'static str {
        match self {
            Self::Glm => "glm",
            Self::Scorecard => "scorecard",
            Self::RuleFit => "rulefit",
            Self::Additive => "additive",
        }
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            losses: Losses::ExponentialFamily,
            binary_only: *self == Self::Scorecard,
            // A scorecard's points must be the whole of its score.
            baseline: *self != Self::Scorecard,
            monotone: true,
            export: true,
            stopping: Stopping::LastResort,
            extrapolates: *self == Self::Glm,
            is_transparent: true,
            ..Capabilities::basic("is a transparent model")
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        match self {
            Self::Glm => glm::Parameters::declared(),
            Self::Scorecard => scorecard::Parameters::declared(),
            Self::RuleFit => rulefit::Parameters::declared(),
            Self::Additive => additive::Parameters::declared(),
        }
    }

    fn learner(&self, settings: &Settings) -> Result<Box<dyn Learner>> {
        let name = self.name();
        let declared = &self.parameters();
        Ok(match self {
            Self::Glm => Box::new(parse::<glm::Parameters>(name, declared, settings)?),
            Self::Scorecard => Box::new(parse::<scorecard::Parameters>(name, declared, settings)?),
            Self::RuleFit => Box::new(parse::<rulefit::Parameters>(name, declared, settings)?),
            Self::Additive => Box::new(parse::<additive::Parameters>(name, declared, settings)?),
        })
    }

    fn load(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        Ok(Box::new(term_model::load(stored, schema, target)?))
    }
}

fn is_penalised(settings: &Settings) -> bool {
    settings.get("choose_alpha") == Some(&json!(true))
        || number(settings, "alpha").is_some_and(|alpha| alpha > 0.0)
}

impl SearchHints for Transparent {
    fn cost(&self, shape: &Shape, _: &Settings) -> Cost {
        let Shape { rows, features, nonzeros, bins, outputs, .. } = *shape;
        match self {
            Self::Glm => {
                let pass = rows * (3.0 * nonzeros + 20.0 * outputs) + 10.0 * bins.min(rows);
                Cost::new(shape, outputs * pass, 200.0)
            }
            Self::Scorecard => Cost::new(shape, rows * features, 300.0),
            Self::RuleFit => Cost::new(shape, rows * outputs, 20_000.0 + 500.0 * features),
            Self::Additive => {
                Cost::new(shape, outputs * (2.0 * rows + 2000.0) * features.max(20.0), 500.0)
            }
        }
    }

    fn presets(&self) -> Vec<Preset> {
        vec![match self {
            Self::Glm => Preset::new(90, Balanced, |_| settings!("choose_alpha": true)),
            Self::Additive => Preset::defaults(91, Balanced),
            Self::Scorecard => Preset::only_if_named(170),
            Self::RuleFit => Preset::only_if_named(180),
        }]
    }

    fn is_always_bagged(&self) -> bool {
        *self == Self::Additive
    }

    fn refit_settings(&self) -> Settings {
        match self {
            Self::Glm => settings!("held_out_score": false, "choose_alpha": false),
            Self::Scorecard | Self::RuleFit => settings!("held_out_score": false),
            Self::Additive => Settings::new(),
        }
    }

    fn min_work(&self, shape: &Shape, settings: &Settings) -> Option<f64> {
        let cost = self.cost(shape, settings);
        Some(match self {
            Self::Glm if is_penalised(settings) => cost.step_work * MIN_USEFUL_PASSES,
            Self::Glm => {
                // One Newton step and the standard errors take a few Hessians and their factors.
                let unknowns = shape.outputs * shape.features;
                let hessians = unknowns * unknowns * (2.0 * shape.rows + unknowns / 2.0);
                1e-9 * shape.fits * shape.refit_factor() * hessians
            }
            _ => cost.work(),
        })
    }

    fn cheaper_settings(&self) -> Vec<Settings> {
        Vec::from_iter((*self == Self::Glm).then(|| settings!("choose_alpha": true)))
    }
}
