//! The values of given terms. Their cells are the columns of a [`design`], which [`newton`] solves
//! exactly, and [`descent`] under an elastic net along a [`path`].

mod cholesky;
mod descent;
mod design;
mod newton;
mod path;

pub use design::{Design, Freedom, sign};
pub use newton::{Flaws, solve};
pub use path::{Penalty, along_path};
