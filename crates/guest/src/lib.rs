//! Learners of other libraries, as families.
//!
//! The engine links none of them. A [`host`], which is the Python package, trains and runs one model
//! at a time. The [`learner`] gives it the rows of each fold, and the [`model`] keeps what it saved.

mod host;
mod learner;
mod model;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

pub use host::{Batch, Host, Job, Opened, Pulse, Trained, welcome};
pub use learner::admit;
pub use model::has_pickle;
use tabmill_learn::{Family, Guest, Manner};

macro_rules! family {
    ($name:literal, $guest:ident) => {
        Family {
            name: $name,
            manner: Manner::Guest(Guest::$guest),
            parameters: Vec::new,
            learner: |settings| {
                Ok(Box::new(learner::Invited::new($name, Guest::$guest, settings)?))
            },
            load: |stored, schema, target| {
                Ok(Box::new(model::load($name, stored, schema, target)?))
            },
            kernels: None,
        }
    };
}

/// Those that users can name.
pub const NAMED: [&Family; 5] = [
    &family!("lightgbm", Booster),
    &family!("xgboost", Booster),
    &family!("catboost", Booster),
    &family!("ft_transformer", Network),
    &family!("tabicl", InContext),
];

/// Any scikit-learn estimator. Its setting `digest` tells the host which.
pub const ESTIMATOR: Family = family!("estimator", Estimator);

/// [`ESTIMATOR`] under the name that a plan and a leaderboard are to show.
pub fn estimator_called(name: &str) -> &'static Family {
    static KNOWN: Mutex<BTreeMap<String, &'static Family>> = Mutex::new(BTreeMap::new());
    let new = || &*Box::leak(Box::new(Family { name: name.to_owned().leak(), ..ESTIMATOR }));
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_insert_with(new)
}
