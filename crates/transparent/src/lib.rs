//! Models that a person can read, and apply by hand.
//!
//! All four families give a [`sheet`] of terms, fitted to the likelihood of some [`answers`]. The
//! [`glm`], the [`scorecard`] and [`rulefit`] choose terms and leave their values to a [`linear`] solver;
//! the [`additive`] model boosts its own. [`scoring`] holds out rows for all.

mod additive;
mod answers;
mod glm;
mod linear;
mod rulefit;
mod scorecard;
mod scoring;
mod sheet;

use tabmill_learn::parameters::parse;
use tabmill_learn::{Family, Form, Manner};

macro_rules! family {
    ($module:ident, $form:ident) => {
        Family {
            name: stringify!($module),
            manner: Manner::Transparent(Form::$form),
            parameters: $module::Parameters::declared,
            learner: |settings| {
                let declared = $module::Parameters::declared();
                Ok(Box::new(parse::<$module::Parameters>(
                    stringify!($module),
                    &declared,
                    settings,
                )?))
            },
            load: |stored, schema, target| Ok(Box::new(sheet::load(stored, schema, target)?)),
            kernels: None,
        }
    };
}

/// Generalised linear models.
pub const GLM: Family = family!(glm, Coefficients);
/// Whole points for each bin of each column.
pub const SCORECARD: Family = family!(scorecard, Points);
/// A lasso over rules and clipped numbers.
pub const RULEFIT: Family = family!(rulefit, Rules);
/// Boosted curves of one column and of two.
pub const ADDITIVE: Family = family!(additive, Curves);
