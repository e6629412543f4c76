//! Transparent models, which a person can read and apply by hand.
//!
//! All four families fit a [`term_model`], a sum of terms, by maximising a [`likelihood`]. The
//! [`glm`], the [`scorecard`] and [`rulefit`] choose their terms and leave the coefficients to a
//! [`linear`] solver. The [`additive`] model boosts its terms. All use [`validation`] to hold out
//! rows.

mod additive;
mod constraints;
mod glm;
mod likelihood;
mod linear;
mod memory;
mod rulefit;
mod scorecard;
mod term_model;
mod validation;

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
            load: |stored, schema, target| Ok(Box::new(term_model::load(stored, schema, target)?)),
            kernels: None,
        }
    };
}

/// Generalised linear models.
pub const GLM: Family = family!(glm, Coefficients);
/// Scorecards, which give whole points for each bin of each column.
pub const SCORECARD: Family = family!(scorecard, Points);
/// RuleFit: a lasso over tree rules and winsorised numeric columns.
pub const RULEFIT: Family = family!(rulefit, Rules);
/// Additive models with pairwise interactions, boosted like an explainable boosting machine.
pub const ADDITIVE: Family = family!(additive, Curves);
