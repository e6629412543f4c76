//! The registry of model families.

use tabmill_auto::{ENSEMBLE, ROUTED, RoutedEnsemble, WithFeatures};
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Family, Predictor, Stored, Target};
use tabmill_table::Schema;
use tabmill_transparent::Transparent;

#[cfg(test)]
mod tests;
#[cfg(test)]
mod toy;

/// Every built-in family. The first is the default where only one can be trained.
pub static FAMILIES: &[&dyn Family] = &[
    &tabmill_trees::Boost,
    &tabmill_trees::Forest,
    &tabmill_gp::Gp,
    &tabmill_tsetlin::Tsetlin,
    &tabmill_neural::MlpFamily,
    &Transparent::Glm,
    &Transparent::Scorecard,
    &Transparent::RuleFit,
    &Transparent::Additive,
    #[cfg(test)]
    &toy::Stump,
];

/// The built-in families and the external ones, which take part only if they are named.
pub fn nameable() -> impl Iterator<Item = &'static dyn Family> {
    FAMILIES
        .iter()
        .copied()
        .chain(tabmill_external::NAMED_FAMILIES.iter().map(|family| family as _))
}

/// The family that a model file calls `name`.
pub fn find(name: &str) -> Result<&'static dyn Family> {
    let mut families = nameable().chain([&tabmill_external::ESTIMATOR as _]);
    families.find(|family| family.name() == name).ok_or_else(|| {
        let hint = suggestion(name, nameable().map(Family::name));
        Error::parameter(format!("there is no model family {}. {hint}", quoted(name)))
    })
}

/// The family that an item of the option `models` stands for, and the settings that it implies.
/// Python gives a scikit-learn estimator as `estimator:DIGEST:NAME`.
pub fn parse(item: &str) -> Result<(&'static dyn Family, Settings)> {
    match item.splitn(3, ':').collect::<Vec<_>>()[..] {
        ["estimator", digest, name] => Ok(tabmill_external::estimator(name, digest)),
        _ => Ok((find(item)?, Settings::new())),
    }
}

/// Reads a predictor of the family `name`, or an ensemble.
pub fn load(
    name: &str,
    stored: &Stored,
    schema: &Schema,
    target: &Target,
) -> Result<Box<dyn Predictor>> {
    match name {
        ENSEMBLE => tabmill_auto::load(stored, schema, target, find),
        ROUTED => RoutedEnsemble::load(stored, schema, target, find),
        _ => WithFeatures::load(find(name)?, stored, schema, target),
    }
}
