//! Transparent models, which a person can read and apply by hand.
//!
//! All four families fit a [`term_model`], a sum of terms, by maximising a [`likelihood`]. The
//! [`glm`], the [`scorecard`] and [`rulefit`] choose their terms and leave the coefficients to a
//! [`linear`] solver. The [`additive`] model boosts its terms. All use [`validation`] to score
//! their folds.

mod additive;
mod constraints;
mod family;
mod glm;
mod likelihood;
mod linear;
mod memory;
mod rulefit;
mod scorecard;
mod term_model;
mod validation;

pub use family::Transparent;
