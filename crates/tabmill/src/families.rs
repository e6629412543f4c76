use tabmill_auto::ENSEMBLE;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::{Family, Predictor, Stored, Target};
use tabmill_table::Schema;

/// Every kind of model. The first serves where only one can be trained and none is named.
pub const FAMILIES: [&Family; 9] = [
    &tabmill_trees::BOOST,
    &tabmill_trees::FOREST,
    &tabmill_gp::GP,
    &tabmill_tsetlin::TSETLIN,
    &tabmill_neural::MLP,
    &tabmill_transparent::GLM,
    &tabmill_transparent::SCORECARD,
    &tabmill_transparent::RULEFIT,
    &tabmill_transparent::ADDITIVE,
];

/// Those and the guests, which take part only if they are named.
pub fn nameable() -> impl Iterator<Item = &'static Family> {
    FAMILIES.into_iter().chain(tabmill_guest::NAMED)
}

/// The family that a model file calls so.
pub fn find(name: &str) -> Result<&'static Family> {
    nameable().chain([&tabmill_guest::ESTIMATOR]).find(|family| family.name == name).ok_or_else(
        || {
            let cure = suggestion(name, nameable().map(|family| family.name));
            Error::parameter(format!("there is no model family {}. {cure}", quoted(name)))
        },
    )
}

/// A predictor of the family `name`, or an ensemble.
pub fn load(
    name: &str,
    stored: &Stored,
    schema: &Schema,
    target: &Target,
) -> Result<Box<dyn Predictor>> {
    match name {
        ENSEMBLE => tabmill_auto::load(stored, (schema, target), find),
        _ => find(name)?.load_model(stored, schema, target),
    }
}
