use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Error, Result};
use tabmill_learn::Family;

/// Every kind of model. The first is the default.
pub const FAMILIES: [&Family; 4] =
    [&tabmill_trees::BOOST, &tabmill_trees::FOREST, &tabmill_gp::GP, &tabmill_tsetlin::TSETLIN];

pub fn find(name: &str) -> Result<&'static Family> {
    FAMILIES.into_iter().find(|family| family.name == name).ok_or_else(|| {
        let cure = suggestion(name, FAMILIES.map(|family| family.name));
        Error::parameter(format!("there is no model family {}. {cure}", quoted(name)))
    })
}
