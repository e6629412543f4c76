//! Fitting the coefficients of given terms. Their cells are the columns of a [`design`] matrix,
//! which [`newton`] solves by maximum likelihood, and [`descent`] along an elastic-net [`path`].

mod cholesky;
mod descent;
mod design;
mod newton;
mod path;

pub use design::{Design, TermConstraints};
pub use newton::{Diagnostics, solve};
pub use path::{PathResult, Penalty, fit_path};
