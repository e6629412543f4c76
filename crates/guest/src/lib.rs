//! External models: the learners of other libraries, as families.
//!
//! The engine links none of those libraries. A [`host`], which is the Python package, trains and
//! runs one model at a time, as a [`job`] describes. The [`learner`] gives it the rows of each
//! fold, and the [`model`] stores the bytes that the library saved.

mod host;
mod job;
mod learner;
mod model;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

pub use host::{Batch, Host, Opened, Pulse, Trained, welcome};
pub use job::Job;
pub use learner::admit;
pub use model::has_pickle;
use tabmill_learn::{Family, Guest, Manner};

macro_rules! family {
    ($name:literal, $kind:ident) => {
        Family {
            name: $name,
            manner: Manner::Guest(Guest::$kind),
            parameters: Vec::new,
            learner: |settings| {
                Ok(Box::new(learner::ExternalLearner::new($name, Guest::$kind, settings)?))
            },
            load: |stored, schema, target| {
                Ok(Box::new(model::load($name, stored, schema, target)?))
            },
            kernels: None,
        }
    };
}

/// The external families that users can choose by name.
pub const NAMED: [&Family; 5] = [
    &family!("lightgbm", Booster),
    &family!("xgboost", Booster),
    &family!("catboost", Booster),
    &family!("ft_transformer", Network),
    &family!("tabicl", InContext),
];

/// Any scikit-learn estimator. Its setting `digest` tells the host which one.
pub const ESTIMATOR: Family = family!("estimator", Estimator);

/// [`ESTIMATOR`] under the name that plans and leaderboards show.
pub fn estimator_called(name: &str) -> &'static Family {
    static FAMILIES: Mutex<BTreeMap<String, &'static Family>> = Mutex::new(BTreeMap::new());
    let new = || &*Box::leak(Box::new(Family { name: name.to_owned().leak(), ..ESTIMATOR }));
    FAMILIES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry(name.to_owned())
        .or_insert_with(new)
}
